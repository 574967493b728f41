"""Opening a project's Dagster instance, and closing the runs whose process has died."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from sqlalchemy.exc import DBAPIError

from seqassets.defs.compat import NO_OUTPUT_CAPTURE, fail_run
from seqassets.defs.partitions import unfinished_runs
from seqassets.errors import SeqassetsError
from seqassets.paths import expand_home
from seqassets.store.durable import publish_folder, write_file
from seqassets.store.layout import Store, has_ended, process_name

LOCATION_NAME = "seqassets"
PROCESS_TAG = "seqassets/process"
BACKFILL_TAG = "seqassets/backfill"
"""The run whose process started this one, and carries it out."""

# A run that is executed again inherits every tag, so this says which run the process belongs to.
_CLAIMED_RUN_TAG = "seqassets/process_of_run"
# The list of runs shows every tag, and the end of an id is enough to tell them apart.
_SHORT_ID = slice(-12, None)

_SETTINGS = """\
# seqassets writes this file again. For settings of your own, set DAGSTER_HOME.
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  pools: {default_limit: 1, granularity: op}
run_queue:
  dequeue_interval_seconds: 1
  dequeue_use_threads: true
  # The code location cannot be reached for a moment when it is loaded again.
  max_user_code_failure_retries: 5
  user_code_failure_retry_delay: 2
run_monitoring:
  enabled: true
  free_slots_after_run_end_seconds: 1
  poll_interval_seconds: 10
"""


def dagster_home(store: Store) -> Path:
    """The user's `DAGSTER_HOME`, or else a home inside the store."""
    own = os.environ.get("DAGSTER_HOME")
    return expand_home(own) if own else store.dagster_home


@contextmanager
def open_instance(store: Store, home: Path | None = None) -> Iterator[dg.DagsterInstance]:
    from filelock import FileLock

    home = home or dagster_home(store)
    try:
        store.private.mkdir(parents=True, exist_ok=True)
        # Two processes that create the instance's tables at once would trip over each other.
        with FileLock(store.private / "dagster.lock"):
            if home == store.dagster_home:
                _prepare_home(store, home)
            instance = _instance_at(home)
        with instance:
            yield instance
    except (sqlite3.Error, DBAPIError) as error:
        raise SeqassetsError(
            f"Dagster cannot keep its records in {home}: {getattr(error, 'orig', error)}. Check "
            "that it has space and can be written, and run again; finished shards are kept."
        ) from error


def _prepare_home(store: Store, home: Path) -> None:
    if (settings := home / "dagster.yaml").exists():
        # A home that an earlier release made gets this one's settings.
        if settings.read_text() != _SETTINGS:
            write_file(settings, _SETTINGS)
        return
    # Make it in a scratch folder, since Dagster cannot open a database with half its tables.
    with store.scratch() as draft:
        (draft / "dagster.yaml").write_text(_SETTINGS)
        _instance_at(draft).dispose()
        store.discard(home)
        publish_folder(draft, home)


def _instance_at(home: Path) -> dg.DagsterInstance:
    overrides = {"compute_logs": NO_OUTPUT_CAPTURE, "telemetry": {"enabled": False}}
    return dg.DagsterInstance.local_temp(str(home), overrides=overrides)


def claim_tags(run_id: str) -> dict[str, str]:
    """The tags that name this process as the run's, so that its death can be noticed."""
    return {PROCESS_TAG: process_name(), _CLAIMED_RUN_TAG: run_id[_SHORT_ID]}


def claim_run(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    if not (tags := claim_tags(run.run_id)).items() <= run.tags.items():
        instance.add_run_tags(run.run_id, tags)


def close_dead_runs(instance: dg.DagsterInstance) -> None:
    """A killed process cannot end its own run, which would stay in progress and hold its GPU."""
    for run in unfinished_runs(instance):
        # Read the run again: it may have succeeded, and its process exited, since it was listed.
        now = instance.get_run_by_id(run.run_id) if _has_lost_its_process(run) else None
        if now and not now.is_finished:
            fail_run(instance, now, "The process was killed. Finished shards are kept.")


def _has_lost_its_process(run: dg.DagsterRun) -> bool:
    is_own_tag = run.tags.get(_CLAIMED_RUN_TAG) == run.run_id[_SHORT_ID]
    return is_own_tag and has_ended(run.tags[PROCESS_TAG])
