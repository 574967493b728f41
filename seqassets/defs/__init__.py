"""Assets, jobs, schedules and runs. Nothing outside this package imports Dagster."""
