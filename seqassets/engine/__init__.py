"""Building a project's assets. It never asks which stage it runs, and does not import Dagster.

Start with `build.Build`, which drives the rest in this order: `ingest` reads sources, `planning`
finds what is due, `execution` runs it on workers, `checks` looks at the result, and `publish` makes
it the current version. `reports` answers `plan` and `status`.
"""
