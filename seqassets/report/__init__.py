"""One HTML page that shows a project's data, made from samples.

Start at `page`, which fills the templates with what `sections` gathers about each asset.
"""
