"""Building a project's assets. It never asks which stage it runs, and does not import Dagster.

Start with `build.Build`, which drives the rest in this order: `ingest` reads sources, `planning`
finds what is due, `execution` runs it on workers, and `publish` makes a version current once its
`checks` pass. `reports` answers `plan` and `status`.
"""
