"""A project as `dagster.Definitions`."""

import os
from pathlib import Path

import dagster as dg

from seqassets.defs.assets import pipeline_definitions
from seqassets.defs.mirror import mirror
from seqassets.defs.schedules import schedule_definitions
from seqassets.engine.build import Builder
from seqassets.engine.progress import Reporter
from seqassets.graph.project_file import ProjectFile


def definitions(project_file: str | os.PathLike[str] = "seqassets.yaml") -> dg.Definitions:
    """The project's assets, checks, jobs and schedules, and a sensor that mirrors its store."""
    project = ProjectFile.load(Path(project_file))
    pipelines = project.pipelines.values()

    def builder_for(context: dg.AssetExecutionContext) -> Builder:
        # Read again, so that a run builds what the file says now.
        current = ProjectFile.load(project.path)
        return Builder(current, Reporter(context.log.info, context.log.warning))

    @dg.sensor(
        name=f"{next(iter(project.pipelines))}_store_sync",
        description="Keeps the partitions in step with the shards in the store.",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def store_sync(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        mirror(context.instance, ProjectFile.load(project.path))
        return dg.SkipReason("The partitions match the store.")

    return dg.Definitions.merge(
        *(pipeline_definitions(pipeline, builder_for) for pipeline in pipelines),
        *(schedule_definitions(project.path, pipeline) for pipeline in pipelines),
        dg.Definitions(sensors=[store_sync]),
    )
