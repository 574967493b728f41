"""A project as Dagster sees it. Nothing outside this package imports Dagster.

Dagster is a caller and a view, and decides nothing about what is due. Start with `definitions`.
`steps` calls a `Build` and turns its results into events. `dagster_runs` starts such runs in this
process. `mirror` shows what was built with no run, as by the command.
"""
