"""Building through runs of the pipelines' jobs, in this process."""

import signal
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress

import dagster as dg

from seqassets.defs.assets import GPU_POOL, pipeline_definitions
from seqassets.defs.compat import execute_here, has_default_launcher, job_origin, waits_for_pool
from seqassets.defs.instance import (
    BACKFILL_TAG,
    LOCATION_NAME,
    claim_tags,
    close_dead_runs,
    open_instance,
)
from seqassets.defs.metadata import asset_key
from seqassets.defs.partitions import job_name, sync_keys, tags_for_shards
from seqassets.defs.run_ranges import Run, plan_runs
from seqassets.engine.background import in_background
from seqassets.engine.build import Build
from seqassets.engine.planning.due_shards import due_shards
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.nodes import Pipeline

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_CANCELLED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


def build_through_runs(
    build: Build, assets: Sequence[str], parent: dg.OpExecutionContext | None = None
) -> list[str]:
    """Have Dagster runs build the due shards of these assets, and give the ids of the runs.

    `parent` is the op that starts them, if one does. Call `Build.run` afterwards: it does whatever
    is left, and raises the errors.
    """
    run_ids: list[str] = []
    instance = parent.instance if parent else None
    with ExitStack() as stack:
        for pipeline, own in build.graph.by_pipeline(assets):
            for run in _runs_to_start(build, pipeline, own):
                # It is opened this late so that a build with nothing due writes nothing.
                instance = instance or stack.enter_context(open_instance(build.graph.store))
                # Run monitoring fails any run for which Docker or Kubernetes has no container.
                if not has_default_launcher(instance):
                    return run_ids
                run_ids.append(build.run_id)
                _execute(instance, build, pipeline, run, parent.run if parent else None)
            # A renamed source, say, gives new versions of the same shards. That needs no run.
            for asset in own:
                build.try_step(asset)
    return run_ids


def _runs_to_start(build: Build, pipeline: Pipeline, assets: list[str]) -> Iterator[Run]:
    """Each run is to be carried out before the next is asked for."""
    graph, first = build.graph, build.states[pipeline.first_asset]
    just_read = {}
    if pipeline.first_asset in assets:
        # This reads the source, or sums up the first stage's input, to learn the number of shards.
        build.try_step(pipeline.first_asset, ())
        # Shards that were just read are part of the first run, so that it records them.
        if numbers := set(filter(first.may_build, first.built)):
            just_read = {pipeline.first_asset: numbers}
    due, previous = just_read | _due(build, assets), None
    # A stage that needs its whole input may have to wait for a second round.
    while due and due != previous:
        states = [build.states[asset] for asset in assets]
        only_due = any(state.allowed is not None for state in states)
        any_failed = any(state.failed for state in states)
        for run in plan_runs(graph, due, only_due=only_due, one_asset_each=any_failed):
            if all(map(build.may_go_on, run.assets)):
                yield run
        due, previous = _due(build, assets), due


def _due(build: Build, assets: list[str]) -> dict[str, set[int]]:
    assets = list(filter(build.may_go_on, assets))
    # If an asset cannot be planned, its step meets the same error, and keeps it.
    with suppress(SeqassetsError):
        for asset in assets:
            build.leave_out_exhausted(asset)
        return due_shards(build.planner, assets, lambda a, n: build.states[a].may_build(n))
    return {}


def create_run(
    instance: dg.DagsterInstance,
    job: dg.JobDefinition,
    run: Run,
    run_id: str,
    beside: dg.DagsterRun | None = None,
    tags: Mapping[str, str] = {},
) -> dg.DagsterRun:
    """A run of a pipeline's job that has yet to start. `beside` is a run of the same location."""
    return instance.create_run_for_job(
        job,
        run_id=run_id,
        run_config=_QUIET,
        asset_selection=set(map(asset_key, run.assets)),
        tags={**tags, **tags_for_shards(run.shards)},
        remote_job_origin=job_origin(LOCATION_NAME, job.name, beside),
    )


def job_of(build: Build, pipeline: Pipeline) -> dg.JobDefinition:
    """The pipeline's job, with steps that all call this build."""
    definitions = pipeline_definitions(build.graph, pipeline, lambda _: nullcontext(build))
    return definitions.resolve_job_def(job_name(pipeline))


def _execute(
    instance: dg.DagsterInstance,
    build: Build,
    pipeline: Pipeline,
    run: Run,
    parent: dg.DagsterRun | None,
) -> None:
    close_dead_runs(instance)
    if run.shards:
        sync_keys(instance, pipeline, len(build.planner.plan(pipeline.first_asset).shards))
    job, run_id = job_of(build, pipeline), build.run_id
    tags = claim_tags(run_id) | ({BACKFILL_TAG: parent.run_id} if parent else {})
    try:
        with _watched(instance, run_id, build.reporter):
            execute_here(instance, job, create_run(instance, job, run, run_id, parent, tags))
    except dg.DagsterExecutionInterruptedError as interruption:
        raise KeyboardInterrupt from interruption
    except dg.Failure:
        if not any(build.states[asset].errors for asset in run.assets):
            raise
    build.run_id = str(uuid.uuid4())


@contextmanager
def _watched(instance: dg.DagsterInstance, run_id: str, reporter: Reporter) -> Iterator[None]:
    """No launcher started this run, so it must itself notice that the UI has cancelled it."""
    runner = threading.current_thread()

    def watch(finished: threading.Event) -> None:
        has_waited = is_cancelled = False
        while not finished.wait(1):
            run = instance.get_run_by_id(run_id)
            if run and run.status in _CANCELLED and not is_cancelled:
                is_cancelled = True
                if runner is threading.main_thread() and runner.ident:
                    signal.pthread_kill(runner.ident, signal.SIGINT)
            if waits_for_pool(instance, run_id, GPU_POOL):
                close_dead_runs(instance)
                if not has_waited:
                    reporter.say("Waiting for another run to finish with the gpu pool.")
                has_waited = True

    with in_background(watch):
        yield
