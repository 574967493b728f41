"""A project as `dagster.Definitions`, as a Component, and as a resource for a user's assets."""

import os
from pathlib import Path
from typing import Any

import dagster as dg
import pyarrow as pa

from seqassets.asset import Asset
from seqassets.defs.assets import pipeline_definitions
from seqassets.defs.mirror import mirror, show_broken_project
from seqassets.defs.schedules import schedule_definitions
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.project import PROJECT_FILE, Project, open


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
        *(pipeline_definitions(graph, pipeline) for pipeline in pipelines),
        *(schedule_definitions(graph, pipeline) for pipeline in pipelines),
        dg.Definitions(sensors=[store_sync]),
    )


class ProjectComponent(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, jobs and schedules of a seqassets project file."""

    # It names the file and does not hold its content, because Dagster would put that through Jinja.
    path: str = PROJECT_FILE
    """Relative to the folder of the component's `defs.yaml`."""

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return definitions(context.path / self.path)


class ProjectResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Reads a project's assets. Depend on one with `deps=[dg.AssetKey(["zinc", "embeddings"])]`."""

    path: str = PROJECT_FILE
    """The project file, or a store's folder."""

    def open(self) -> Project:
        return open(self.path)

    def asset(self, name: str, *, version: str | None = None) -> Asset:
        return self.open().asset(name, version=version)

    def sql(self, query: str, parameters: Any = None) -> pa.Table:
        return self.open().sql(query, parameters)
