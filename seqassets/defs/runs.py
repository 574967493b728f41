"""Carrying out a build's runs as runs of the pipeline's job, in this process."""

import signal
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import dagster as dg

from seqassets.defs.assets import GPU_POOL, pipeline_definitions
from seqassets.defs.compat import (
    assets_of_run,
    hidden_from_monitoring,
    in_code_location,
    leave_pools,
    waits_for_pool,
)
from seqassets.defs.compat.sqlite import fast_event_log
from seqassets.defs.instance import BACKFILL_TAG, LOCATION_NAME, claim_tags, close_dead_runs
from seqassets.defs.metadata import asset_key
from seqassets.defs.partitions import job_name, sync_keys, tags_for_shards
from seqassets.defs.steps import StepBuild, shards_to_build
from seqassets.engine.background import in_background
from seqassets.engine.build import Build
from seqassets.engine.planning.runs import Run
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_CANCELLED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


def execute_runs(
    instance: dg.DagsterInstance,
    build: Build,
    runs: Sequence[Run],
    parent: dg.DagsterRun | None = None,
) -> list[str]:
    """Give the ids of the Dagster runs. `parent` is the run that starts them, if one does."""
    pipeline, runner = build.graph.pipeline_of(runs[0].assets[0]), threading.current_thread()

    def interrupt() -> None:
        if runner is threading.main_thread() and runner.ident:
            signal.pthread_kill(runner.ident, signal.SIGINT)

    close_dead_runs(instance)
    if any(run.shards for run in runs):
        sync_keys(instance, pipeline, len(build.result(pipeline.first_asset).manifests))
    run_ids = [str(uuid.uuid4()) for _ in runs]
    for run_id, run in zip(run_ids, runs, strict=True):
        with watched(instance, run_id, build.reporter, on_cancel=interrupt):
            execute_run(instance, build, run, run_id, parent)
    return run_ids


def execute_run(
    instance: dg.DagsterInstance,
    build: StepBuild,
    run: Run,
    run_id: str,
    parent: dg.DagsterRun | None = None,
) -> None:
    """One Dagster run. A failure or an interruption is raised as the build raised it."""
    pipeline = build.graph.pipeline_of(run.assets[0])
    definitions = pipeline_definitions(build.graph, pipeline, lambda _: nullcontext(build))
    job = definitions.resolve_job_def(job_name(pipeline))
    tags = {BACKFILL_TAG: parent.run_id} if parent else {}
    try:
        with (
            fast_event_log(instance),
            in_code_location(instance, LOCATION_NAME, job.name, parent),
            hidden_from_monitoring(instance, run_id),
        ):
            job.execute_in_process(
                run_config=_QUIET,
                instance=instance,
                asset_selection=[asset_key(asset) for asset in run.assets],
                tags=tags | claim_tags(run_id) | tags_for_shards(run.shards),
                run_id=run_id,
            )
    except dg.DagsterExecutionInterruptedError as interruption:
        raise KeyboardInterrupt from interruption
    except dg.Failure as failure:
        if isinstance(error := failure.__cause__, SeqassetsError):
            raise error from error.__cause__
        raise


def run_unaffected(context: dg.AssetExecutionContext, build: Build) -> None:
    """Dagster drops every step after one that fails, so the good shards go on in new runs."""
    graph, planned = build.graph, assets_of_run(context)
    for failed in (key.to_user_string() for key in context.selected_asset_keys):
        own = {a for a in graph.pipeline_of(failed).assets if asset_key(a) in planned}
        later = own.intersection(graph.descendants(failed))
        assets = [asset for asset in graph.with_ancestors(*later) if asset in own]
        leave_pools(context.instance, context.run.run_id, context.op_def.name)
        runner = partial(execute_runs, context.instance, parent=context.run)
        try:
            build.run_unaffected(assets, shards_to_build(context, build, failed), runner)
        except SeqassetsError as error:
            context.log.error(str(error))


@contextmanager
def watched(
    instance: dg.DagsterInstance,
    run_id: str,
    reporter: Reporter,
    *,
    on_cancel: Callable[[], None],
    while_waiting: Callable[[dg.DagsterRun], None] = lambda run: None,
) -> Iterator[None]:
    """No launcher started this run, so it must itself notice that the UI has cancelled it.

    `while_waiting` is called each second that the run waits for the gpu pool.
    """

    def watch(finished: threading.Event) -> None:
        has_waited = is_cancelled = False
        while not finished.wait(1):
            if not (run := instance.get_run_by_id(run_id)):
                continue
            if run.status in _CANCELLED and not is_cancelled:
                is_cancelled = True
                on_cancel()
            if waits_for_pool(instance, run_id, GPU_POOL):
                close_dead_runs(instance)
                if not has_waited:
                    reporter.say("Waiting for another run to finish with the gpu pool.")
                has_waited = True
                while_waiting(run)

    with in_background(watch):
        yield
