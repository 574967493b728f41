"""The lasting Dagster instance that `build` and `ui` share."""

import os
from pathlib import Path

import dagster as dg

from seqassets.config.project_file import Pipeline
from seqassets.defs.partitions import runs_in_flight
from seqassets.store.durable import write_file
from seqassets.store.layout import Store, has_ended

PROCESS_TAG = "seqassets/process"

_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
"""


def dagster_home(store: Store) -> Path:
    """The user's `DAGSTER_HOME`, or else a home inside the store."""
    if own := os.environ.get("DAGSTER_HOME"):
        return Path(own).expanduser()
    home = store.private / "dagster"
    if not (home / "dagster.yaml").exists():
        write_file(home / "dagster.yaml", _SETTINGS)
    return home


def open_instance(store: Store) -> dg.DagsterInstance:
    from filelock import FileLock

    overrides = {
        # Capturing a step's output would take the terminal away from the progress bar.
        "compute_logs": {
            "module": "dagster._core.storage.noop_compute_log_manager",
            "class": "NoOpComputeLogManager",
        },
        "telemetry": {"enabled": False},
    }
    # Two processes that create the instance's tables at once would trip over each other.
    with FileLock(store.private / "dagster.lock"):
        return dg.DagsterInstance.local_temp(str(dagster_home(store)), overrides=overrides)


def close_dead_runs(instance: dg.DagsterInstance, pipeline: Pipeline) -> None:
    """A killed `build` cannot end its own run, which would stay in progress for ever."""
    for run in runs_in_flight(instance, pipeline):
        if PROCESS_TAG in run.tags and has_ended(run.tags[PROCESS_TAG]):
            instance.report_run_failed(run, "The process was killed. Finished shards are kept.")
