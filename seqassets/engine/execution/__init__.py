"""Running a stage's tasks. `stage_run` hands them out, and `job` is what a worker does."""
