"""Running a pipeline's job in this process, over the shards that are due."""

import signal
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

import dagster as dg

from seqassets.defs.assets import GPU_POOL, pipeline_definitions
from seqassets.defs.instance import (
    LOCATION_NAME,
    PROCESS_TAG,
    REPOSITORY_TAG,
    IdleConnections,
    close_dead_runs,
)
from seqassets.defs.metadata import asset_key
from seqassets.defs.partitions import job_name, range_tags, ranges_to_run, sync_keys
from seqassets.engine.background import in_background
from seqassets.engine.build import Builder
from seqassets.errors import SeqassetsError
from seqassets.graph.project_file import Pipeline
from seqassets.store.layout import process_name
from seqassets.wording import runs

Due = Mapping[str, Sequence[int]]

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_CANCELLED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


def execute(
    instance: dg.DagsterInstance,
    builder: Builder,
    pipeline: Pipeline,
    due: Due,
    tags: Mapping[str, str] = {},
) -> list[str]:
    """Run the job over the due shards of these assets, and give the ids of its runs."""
    job = pipeline_definitions(pipeline, lambda _: builder).resolve_job_def(job_name(pipeline))
    tags = {PROCESS_TAG: process_name(), REPOSITORY_TAG: f"__repository__@{LOCATION_NAME}", **tags}
    close_dead_runs(instance)
    sync_keys(instance, pipeline, len(builder.planner.plan(pipeline.raw).shards))
    if any(builder.barred.values()):
        planned = _runs_of_one_asset(pipeline, due)
    else:
        planned = _runs(pipeline, due, builder.shards is None)
    run_ids = [str(uuid.uuid4()) for _ in planned]
    for run_id, (shards, assets) in zip(run_ids, planned, strict=True):
        try:
            with _watched(instance, run_id, builder):
                job.execute_in_process(
                    run_config=_QUIET,
                    instance=instance,
                    asset_selection=[asset_key(asset) for asset in assets],
                    tags=tags | (range_tags(shards) if shards else {}),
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
def _watched(instance: dg.DagsterInstance, run_id: str, builder: Builder) -> Iterator[None]:
    """No launcher started this run, so it must itself notice that the UI has cancelled it."""
    idle = IdleConnections(instance, run_id)
    runner = threading.current_thread()

    def watch(finished: threading.Event) -> None:
        has_waited = False
        while not finished.wait(1):
            idle.open()
            if (run := instance.get_run_by_id(run_id)) and run.status in _CANCELLED:
                if runner is threading.main_thread() and runner.ident:
                    signal.pthread_kill(runner.ident, signal.SIGINT)
                return
            if _waits_for_gpu(instance, run_id):
                close_dead_runs(instance)
                if not has_waited:
                    builder.reporter.say("Waiting for another run to finish with the gpu pool.")
                has_waited = True

    with closing(idle), in_background(watch):
        yield


def _waits_for_gpu(instance: dg.DagsterInstance, run_id: str) -> bool:
    if not (storage := instance.event_log_storage).supports_global_concurrency_limits:
        return False
    steps = storage.get_concurrency_info(GPU_POOL).pending_steps
    return any(step.run_id == run_id and not step.assigned_timestamp for step in steps)


def _runs_of_one_asset(pipeline: Pipeline, due: Due) -> list[tuple[range, list[str]]]:
    """A run has one range for all its assets, which might take in a shard that has failed."""
    return [
        (shards, [asset])
        for asset, numbers in due.items()
        for shards in (runs(numbers) if pipeline.is_partitioned(asset) else [range(0)])
    ]


def _runs(pipeline: Pipeline, due: Due, may_bridge: bool) -> list[tuple[range, list[str]]]:
    """Each run's shards and assets. An asset that sums up joins the last, when all else is done."""
    sharded = {asset: set(due[asset]) for asset in due if pipeline.is_partitioned(asset)}
    numbers = set().union(*sharded.values())
    ranges = (ranges_to_run(numbers, len(due)) if may_bridge else runs(numbers)) or [range(0)]

    def takes_part(asset: str, shards: range) -> bool:
        return not sharded[asset].isdisjoint(shards) if asset in sharded else shards is ranges[-1]

    return [(shards, [asset for asset in due if takes_part(asset, shards)]) for shards in ranges]
