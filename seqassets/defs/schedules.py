"""A pipeline's `schedule:`. Each tick starts a backfill, or says why it does not."""

from pathlib import Path

import dagster as dg

from seqassets.defs.backfill import backfill_job
from seqassets.defs.instance import close_dead_runs
from seqassets.defs.partitions import backfill_name, runs_in_flight
from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.ingest.quiet_period import seconds_until_quiet
from seqassets.engine.planning.due import due_shards, given_up
from seqassets.engine.planning.planner import Planner
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.operation import Schedule
from seqassets.graph.project_file import Pipeline, ProjectFile
from seqassets.store.hashing import digest
from seqassets.store.versions import Versions
from seqassets.wording import counted, spans

Tick = dg.RunRequest | dg.SkipReason

_STATE_TAG = "seqassets/state"


def schedule_definitions(project_file: Path, pipeline: Pipeline) -> dg.Definitions:
    if not (schedule := pipeline.schedule):
        return dg.Definitions()
    job, name = backfill_job(project_file, pipeline), f"{pipeline.name}_schedule"
    about = f"Builds the missing and stale shards of {pipeline.name}."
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
            return tick(context.instance, project_file, pipeline.name)

        return dg.Definitions(jobs=[job], schedules=[on_cron])

    @dg.sensor(
        name=name,
        description=about,
        job=job,
        minimum_interval_seconds=int(min(max(schedule.quiet_seconds, 1), 30)),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def on_change(context: dg.SensorEvaluationContext) -> Tick:
        return tick(context.instance, project_file, pipeline.name)

    return dg.Definitions(jobs=[job], sensors=[on_change])


def tick(instance: dg.DagsterInstance, project_file: Path, name: str) -> Tick:
    """It looks at the files' sizes and times and at manifests, and reads no data."""
    try:
        # Read again, so that an edit needs no restart.
        project = ProjectFile.load(project_file)
        pipeline = project.pipelines.get(name)
        if not pipeline or not pipeline.schedule:
            return dg.SkipReason(f"{project_file.name} no longer has a schedule for {name}.")
        close_dead_runs(instance)
        if runs_in_flight(instance, pipeline, backfills_too=True):
            return dg.SkipReason(f"A run of {name} is still going.")
        return _decide(instance, project, pipeline, pipeline.schedule)
    except SeqassetsError as error:
        # A failed tick shows in red and can raise an alert, which a skipped one does not.
        raise dg.Failure(str(error)) from None


def _decide(
    instance: dg.DagsterInstance, project: ProjectFile, pipeline: Pipeline, schedule: Schedule
) -> Tick:
    ingest = Ingest(project, pipeline, Reporter())
    raw, due = ingest.recall(), {}
    if raw and Versions(project.store, raw.asset).is_published(raw):
        planner = Planner(project)
        planner.start_from(raw)
        failed = given_up(planner, pipeline.assets, schedule)
        due = due_shards(planner, pipeline.assets, barred=failed)
        versions = filter(None, (planner.plan(asset).version for asset in pipeline.nodes))
        if not due and all(Versions(project.store, v.asset).is_published(v) for v in versions):
            return dg.SkipReason(_nothing_due(failed, schedule))
    # A cron tick may not come again for a day, so its run does the waiting instead.
    elif schedule.on_change and seconds_until_quiet(ingest, schedule.quiet_seconds):
        return dg.SkipReason("The source has just changed, and may still be being written.")
    state = digest(
        [project.path.read_bytes().hex(), [s.model_dump() for s in ingest.stamps.values()], due]
    )
    if schedule.on_change and _failures(instance, pipeline, state) >= schedule.max_attempts:
        return dg.SkipReason(
            f"The last {counted(schedule.max_attempts, 'run')} did not succeed, and nothing has "
            f"changed since. Put that right, and run: seqassets build {pipeline.name}"
        )
    return dg.RunRequest(tags={_STATE_TAG: state})


def _nothing_due(failed: dict[str, dict[int, str]], schedule: Schedule) -> str:
    if not failed:
        return "Nothing is due."
    shards = "; ".join(f"shard {spans(errors)} of {asset}" for asset, errors in failed.items())
    error = next(error for errors in failed.values() for error in errors.values())
    return (
        f"Gave up on {shards} after {counted(schedule.max_attempts, 'attempt')}: {error} "
        "Nothing else is due. `seqassets build` tries again."
    )


def _failures(instance: dg.DagsterInstance, pipeline: Pipeline, state: str) -> int:
    ended_badly = [dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
    runs = dg.RunsFilter(
        job_name=backfill_name(pipeline), statuses=ended_badly, tags={_STATE_TAG: state}
    )
    return instance.get_runs_count(runs)
