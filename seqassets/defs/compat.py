"""Every use of a part of Dagster that is not public.

`seqassets_tests/defs/test_compat.py` shows for each that it is still needed. When one of those
tests fails on a new Dagster, use the public way and delete the code here.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import dagster as dg

NO_OUTPUT_CAPTURE = {
    "module": "dagster._core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}
"""For `compute_logs`. Capturing a step's output would take the terminal from the progress bar."""

_REPOSITORY_TAG = ".dagster/repository"


def location_tags(location: str, parent: dg.DagsterRun | None) -> dict[str, str]:
    """A job's page lists only runs that name its code location, as an in-process run does not."""
    origin = parent.remote_job_origin if parent else None
    label = origin.repository_origin.get_label() if origin else f"__repository__@{location}"
    return {_REPOSITORY_TAG: label}


def range_tags(first: str, last: str) -> dict[str, str]:
    """`execute_in_process` takes one partition key, and a range of them only as tags."""
    return {
        "dagster/asset_partition_range_start": first,
        "dagster/asset_partition_range_end": last,
    }


def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    """End another process's run, and free its pools, which else only the daemon does."""
    instance.report_run_failed(run, message)
    instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)


def waits_for_pool(instance: dg.DagsterInstance, run_id: str, pool: str) -> bool:
    if not (storage := instance.event_log_storage).supports_global_concurrency_limits:
        return False
    steps = storage.get_concurrency_info(pool).pending_steps
    return any(step.run_id == run_id and not step.assigned_timestamp for step in steps)


@contextmanager
def keys_read_once(instance: dg.DagsterInstance) -> Iterator[None]:
    """For each partition that gets metadata, Dagster would ask its database for all the keys."""
    own = vars(instance)
    own["get_dynamic_partitions"] = keys = cache(instance.get_dynamic_partitions)
    own["has_dynamic_partition"] = lambda partitions_def_name, partition_key: (
        partition_key in keys(partitions_def_name)
    )
    try:
        yield
    finally:
        del own["get_dynamic_partitions"], own["has_dynamic_partition"]


class IdleConnections:
    """Dagster connects to SQLite anew for each event, and the last connection to close merges and
    deletes the write-ahead log. While one stays open, that is not done for every partition.
    """

    def __init__(self, instance: dg.DagsterInstance, run_id: str) -> None:
        folder = Path(instance.root_directory, "history", "runs")
        self._waiting = [folder / "index.db", folder / f"{run_id}.db"]
        self._open: list[sqlite3.Connection] = []

    def open(self) -> None:
        """Those that exist by now. An instance on PostgreSQL has none."""
        for path in [path for path in self._waiting if path.exists()]:
            self._waiting.remove(path)
            with suppress(sqlite3.Error):
                self._open.append(connection := sqlite3.connect(path, check_same_thread=False))
                connection.execute("select count(*) from sqlite_master").fetchall()

    def close(self) -> None:
        for connection in self._open:
            connection.close()
