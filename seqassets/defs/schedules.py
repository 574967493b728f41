"""A pipeline's schedule, which starts a run only when something is due."""

from pathlib import Path

import dagster as dg

from seqassets.config.project_file import Pipeline, ProjectFile
from seqassets.defs.partitions import job_name, key_count, range_tags, runs_in_flight, sync_keys
from seqassets.engine.due import due_shards
from seqassets.engine.ingest import Ingest
from seqassets.engine.planner import Planner
from seqassets.engine.progress import Reporter
from seqassets.store.versions import Versions


def schedule_of(project_file: Path, pipeline: Pipeline) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"{pipeline.name}_schedule",
        job_name=job_name(pipeline),
        cron_schedule=str(pipeline.schedule),
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if runs_in_flight(context.instance, pipeline):
            return dg.SkipReason(f"A run of {pipeline.name} is still going.")
        if not key_count(context.instance, pipeline):
            sync_keys(context.instance, pipeline, 1)
        project = ProjectFile.load(project_file)
        keys = range(key_count(context.instance, pipeline))
        shards = _due_range(project, project.pipelines[pipeline.name], keys)
        return (
            dg.RunRequest(tags=range_tags(shards)) if shards else dg.SkipReason("Nothing is due.")
        )

    return tick


def _due_range(project: ProjectFile, pipeline: Pipeline, keys: range) -> range:
    """A tick times out, so it reads no data: a changed source is left for the run to read."""
    raw = Ingest(project, pipeline, Reporter()).recall()
    if raw is None or not Versions(project.store, raw.asset).is_published(raw):
        return keys
    planner = Planner(project)
    planner.start_from(raw)
    due = [number for found in due_shards(planner, pipeline.assets).values() for number in found]
    if due:
        return keys[min(due) : max(due) + 1] or keys
    versions = [planner.plan(asset).version for asset in pipeline.nodes]
    published = all(v and Versions(project.store, v.asset).is_published(v) for v in versions)
    return keys[:0] if published else keys[:1]
