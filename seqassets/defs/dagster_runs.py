"""Building through runs of the pipelines' jobs, in this process."""

import signal
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import dagster as dg

from seqassets.defs.assets import pipeline_definitions, pool_of
from seqassets.defs.compat import execute_here, has_default_launcher, job_origin, waits_for_pool
from seqassets.defs.instance import BACKFILL_TAG, LOCATION_NAME, claim_tags, close_dead_runs
from seqassets.defs.live_project import LiveProject
from seqassets.defs.partitions import (
    asset_key,
    job_name,
    key_of,
    keys_needed,
    sync_keys,
    tags_for_shards,
)
from seqassets.defs.run_ranges import Run
from seqassets.engine.build import Build
from seqassets.engine.progress import Reporter, in_background
from seqassets.graph.asset_graph import AssetGraph

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_CANCELLED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


def execute_runs(
    instance: dg.DagsterInstance,
    build: Build,
    runs: Iterable[Run],
    parent: dg.DagsterRun | None = None,
) -> list[str]:
    """Carry out each of `runs_to_start`, and give their ids. `parent` is the run that asks, if any.

    Call `Build.run` afterwards: it does whatever is left, and raises the errors.
    """
    # Run monitoring fails any run for which a Docker or Kubernetes launcher has no container.
    if not has_default_launcher(instance):
        return []
    run_ids = []
    for run in runs:
        pipeline, run_id = build.graph.pipeline_of(run.assets[0]), build.run_id
        close_dead_runs(instance)
        if run.shards:
            needed = build.graph.with_ancestors(*run.assets)
            counts = {asset: len(build.planner.plan(asset).shards) for asset in needed}
            sync_keys(instance, pipeline, keys_needed(build.graph, pipeline, counts))
        keys = list(map(key_of, range(run.shards.stop)))
        definitions = pipeline_definitions(LiveProject(build.graph), pipeline, build, keys)
        job = definitions.resolve_job_def(job_name(pipeline))
        tags = claim_tags(run_id) | ({BACKFILL_TAG: parent.run_id} if parent else {})
        pools = {pool for asset in run.assets if (pool := pool_of(build.graph.nodes[asset]))}
        try:
            with _watched(instance, run_id, pools, build.reporter):
                created = create_run(instance, build.graph, job, run, run_id, parent, tags)
                execute_here(instance, job, created)
        except dg.DagsterExecutionInterruptedError as interruption:
            raise KeyboardInterrupt from interruption
        except dg.Failure:
            if not any(build.states[asset].errors for asset in run.assets):
                raise
        run_ids.append(run_id)
        build.run_id = str(uuid.uuid4())
    return run_ids


def create_run(
    instance: dg.DagsterInstance,
    graph: AssetGraph,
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
        asset_selection={asset_key(graph, asset) for asset in run.assets},
        tags={**job.run_tags, **tags, **tags_for_shards(run.shards)},
        remote_job_origin=job_origin(LOCATION_NAME, job.name, beside),
    )


@contextmanager
def _watched(
    instance: dg.DagsterInstance, run_id: str, pools: set[str], reporter: Reporter
) -> Iterator[None]:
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
            if awaited := [pool for pool in pools if waits_for_pool(instance, run_id, pool)]:
                close_dead_runs(instance)
                if not has_waited:
                    reporter.say(f"Waiting for another run to finish with the {awaited[0]} pool.")
                has_waited = True

    with in_background(watch):
        yield
