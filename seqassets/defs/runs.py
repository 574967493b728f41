"""Carrying out a build's runs as runs of the pipeline's job, in this process."""

import signal
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import dagster as dg

from seqassets.defs.assets import GPU_POOL, pipeline_definitions
from seqassets.defs.compat import connections_kept_open, location_tags, waits_for_pool
from seqassets.defs.instance import LOCATION_NAME, PROCESS_TAG, close_dead_runs
from seqassets.defs.metadata import asset_key
from seqassets.defs.partitions import job_name, sync_keys, tags_for_shards
from seqassets.engine.background import in_background
from seqassets.engine.build import Build
from seqassets.engine.planning.runs import Run
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.store.layout import process_name

BACKFILL_TAG = "seqassets/backfill"

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_CANCELLED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


def execute_runs(
    instance: dg.DagsterInstance,
    build: Build,
    runs: Sequence[Run],
    parent: dg.DagsterRun | None = None,
) -> list[str]:
    """Give the ids of the Dagster runs. `parent` is the backfill that starts them, if one does."""
    pipeline = build.graph.pipeline_of(runs[0].assets[0])
    definitions = pipeline_definitions(build.graph, pipeline, lambda _: nullcontext(build))
    job = definitions.resolve_job_def(job_name(pipeline))
    tags = {PROCESS_TAG: process_name(), **location_tags(LOCATION_NAME, parent)}
    tags |= {BACKFILL_TAG: parent.run_id} if parent else {}
    close_dead_runs(instance)
    if any(run.shards for run in runs):
        sync_keys(instance, pipeline, len(build.result(pipeline.first_asset).manifests))
    run_ids = [str(uuid.uuid4()) for _ in runs]
    for run_id, run in zip(run_ids, runs, strict=True):
        try:
            with connections_kept_open(instance), _watched(instance, run_id, build.reporter):
                job.execute_in_process(
                    run_config=_QUIET,
                    instance=instance,
                    asset_selection=[asset_key(asset) for asset in run.assets],
                    tags=tags | tags_for_shards(run.shards),
                    run_id=run_id,
                )
        except dg.DagsterExecutionInterruptedError as interruption:
            raise KeyboardInterrupt from interruption
        except dg.Failure as failure:
            if isinstance(error := failure.__cause__, SeqassetsError):
                raise error from error.__cause__
            raise
    return run_ids


@contextmanager
def _watched(instance: dg.DagsterInstance, run_id: str, reporter: Reporter) -> Iterator[None]:
    """No launcher started this run, so it must itself notice that the UI has cancelled it."""
    runner = threading.current_thread()

    def watch(finished: threading.Event) -> None:
        has_waited = False
        while not finished.wait(1):
            if (run := instance.get_run_by_id(run_id)) and run.status in _CANCELLED:
                if runner is threading.main_thread() and runner.ident:
                    signal.pthread_kill(runner.ident, signal.SIGINT)
                return
            if waits_for_pool(instance, run_id, GPU_POOL):
                close_dead_runs(instance)
                if not has_waited:
                    reporter.say("Waiting for another run to finish with the gpu pool.")
                has_waited = True

    with in_background(watch):
        yield
