"""A project as `dagster.Definitions`."""

import os
from pathlib import Path

import dagster as dg

from seqassets.defs.assets import pipeline_definitions
from seqassets.defs.mirror import mirror, show_broken_project
from seqassets.defs.schedules import schedule_definitions
from seqassets.engine.build import Build
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.project import Project


def definitions(
    project_file: str | os.PathLike[str] | Project = "seqassets.yaml",
) -> dg.Definitions:
    """The project's assets, checks, jobs and schedules, and a sensor that mirrors its store.

    It takes the project file, or a project that `seqassets.open` or `seqassets.define` gave.

    >>> defs = dg.Definitions.merge(seqassets.definitions("seqassets.yaml"), my_definitions)
    """
    graph = (
        project_file._require_graph()
        if isinstance(project_file, Project)
        else AssetGraph.load(Path(project_file))
    )
    pipelines = graph.pipelines.values()

    def open_build(context: dg.AssetExecutionContext) -> Build:
        return Build(graph.reload(), Reporter(context.log.info, context.log.warning))

    # Each tick asks a source's server for its files, which should not be done every few seconds.
    has_urls = any("://" in str(source.settings) for source in graph.sources(graph.nodes))

    @dg.sensor(
        name=f"{next(iter(graph.pipelines))}_store_sync",
        description="Keeps the partitions and the up_to_date checks in step with the store.",
        minimum_interval_seconds=60 if has_urls else 10,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def store_sync(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        try:
            now = graph.reload()
        except SeqassetsError as error:
            show_broken_project(context.instance, graph, error)
            raise dg.Failure(str(error)) from None
        mirror(context.instance, now)
        return dg.SkipReason("The partitions match the store.")

    return dg.Definitions.merge(
        *(pipeline_definitions(graph, pipeline, open_build) for pipeline in pipelines),
        *(schedule_definitions(graph, pipeline) for pipeline in pipelines),
        dg.Definitions(sensors=[store_sync]),
    )
