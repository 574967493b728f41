"""A pipeline's `schedule:`. Each tick starts a backfill job, or says why it does not.

That job reads the source, and then runs just the shards that are due. A tick cannot choose those
itself, because it times out, and reading a changed source can take hours.
"""

import dagster as dg

from seqassets.defs.dagster_runs import execute_runs
from seqassets.defs.instance import claim_run, close_dead_runs
from seqassets.defs.live_project import LiveProject
from seqassets.defs.partitions import (
    backfill_name,
    group_name,
    keys_needed,
    runs_in_flight,
    sync_keys,
)
from seqassets.defs.run_ranges import runs_to_start
from seqassets.engine.build import Build, is_being_built
from seqassets.engine.progress import Reporter
from seqassets.engine.reports.schedule import reason_to_skip
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Pipeline
from seqassets.graph.operation import Schedule
from seqassets.wording import counted

Tick = dg.RunRequest | dg.SkipReason

_STATE_TAG = "seqassets/state"


def schedule_definitions(project: LiveProject, pipeline: Pipeline) -> dg.Definitions:
    if not (schedule := pipeline.schedule):
        return dg.Definitions()
    graph, job = project.graph, _backfill_job(project, pipeline)
    name = f"{group_name(pipeline)}_schedule"
    about = project.described(f"Builds the missing and stale shards of {pipeline.name}.")
    if schedule.cron:

        @dg.schedule(
            name=name,
            description=about,
            job=job,
            cron_schedule=schedule.cron,
            execution_timezone=schedule.timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
        def on_cron(context: dg.ScheduleEvaluationContext) -> Tick:
            return tick(context.instance, graph, pipeline.name)

        return dg.Definitions(jobs=[job], schedules=[on_cron])

    @dg.sensor(
        name=name,
        description=about,
        job=job,
        minimum_interval_seconds=int(min(max(schedule.quiet_seconds, 1), 30)),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def on_change(context: dg.SensorEvaluationContext) -> Tick:
        return tick(context.instance, graph, pipeline.name)

    return dg.Definitions(jobs=[job], sensors=[on_change])


def tick(instance: dg.DagsterInstance, graph: AssetGraph, name: str) -> Tick:
    try:
        graph = graph.reload()
        pipeline = graph.pipelines.get(name)
        if not pipeline or not (schedule := pipeline.schedule):
            return dg.SkipReason(
                f"{(graph.path or graph.folder).name} no longer has a schedule for {name}."
            )
        close_dead_runs(instance)
        if runs_in_flight(instance, pipeline, backfills_too=True) or is_being_built(graph, name):
            return dg.SkipReason(f"A run of {name} is still going.")
        reason, state = reason_to_skip(graph, pipeline, schedule)
    except SeqassetsError as error:
        # A failed tick shows in red and can raise an alert, which a skipped one does not.
        raise dg.Failure(str(error)) from None
    if reason:
        return dg.SkipReason(reason)
    if schedule.on_change and _failures(instance, pipeline, state) >= schedule.max_attempts:
        return dg.SkipReason(
            f"The last {counted(schedule.max_attempts, 'run')} did not succeed, and nothing has "
            f"changed since. Put that right, and run: seqassets build {name}"
        )
    return dg.RunRequest(tags={_STATE_TAG: state})


def _failures(instance: dg.DagsterInstance, pipeline: Pipeline, state: str) -> int:
    ended_badly = [dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
    runs = dg.RunsFilter(
        job_name=backfill_name(pipeline), statuses=ended_badly, tags={_STATE_TAG: state}
    )
    return instance.get_runs_count(runs)


def _backfill_job(project: LiveProject, pipeline: Pipeline) -> dg.JobDefinition:
    @dg.op(name=f"{group_name(pipeline)}_due_shards")
    def due_shards_op(context: dg.OpExecutionContext) -> None:
        claim_run(context.instance, context.run)
        try:
            _backfill(context, project.graph_for(context, pipeline.assets[:1]), pipeline.name)
        except SeqassetsError as error:
            raise dg.Failure(str(error), allow_retries=False) from None

    about = f"Reads the source of {pipeline.name}, and starts runs over what is then due."

    @dg.job(
        name=backfill_name(pipeline),
        description=project.described(about),
        tags=pipeline.dagster.job_tags,
        executor_def=dg.in_process_executor,
    )
    def backfill() -> None:
        due_shards_op()

    return backfill


def _backfill(context: dg.OpExecutionContext, graph: AssetGraph, name: str) -> None:
    pipeline, reporter = graph.pipelines[name], Reporter(context.log.info, context.log.warning)
    with Build(graph, reporter, schedule=pipeline.schedule or Schedule(on_change=True)) as build:
        execute_runs(context.instance, build, runs_to_start(build, build.select(name)), context.run)
        results = build.run(name)
    counts = {asset: len(result.manifests) for asset, result in results.items()}
    sync_keys(context.instance, pipeline, keys_needed(graph, pipeline, counts))
