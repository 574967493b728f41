"""A project as `dagster.Definitions`, as a Component, and as a resource for a user's assets."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dagster as dg
import pyarrow as pa
from pydantic import BaseModel, Field

from seqassets.asset import Asset
from seqassets.defs.assets import pipeline_definitions
from seqassets.defs.live_project import LiveProject
from seqassets.defs.mirror import mirror, show_broken_project
from seqassets.defs.partitions import group_name
from seqassets.defs.schedules import schedule_definitions
from seqassets.errors import SeqassetsError, UsageError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.paths import expand_home
from seqassets.project import PROJECT_FILE, Project, open


def definitions(
    project_file: str | os.PathLike[str] | Project = "seqassets.yaml",
    *,
    key_prefix: str | Sequence[str] = (),
) -> dg.Definitions:
    """The project's assets, checks, jobs and schedules, and a sensor that mirrors its store.

    It takes the project file, or a project that `seqassets.open` or `seqassets.define` gave. With
    `key_prefix="chem"`, the asset `zinc/raw` has the key `chem/zinc/raw`, in the job `chem_zinc`.

    >>> defs = dg.Definitions.merge(seqassets.definitions("seqassets.yaml"), my_definitions)
    """
    prefix = tuple(key_prefix.split("/") if isinstance(key_prefix, str) else key_prefix)
    if not all(isinstance(part, str) and re.fullmatch("[A-Za-z0-9_]+", part) for part in prefix):
        raise UsageError(
            f"key_prefix is {key_prefix!r}, but it also starts the names of jobs. Use letters, "
            'digits and _, as in "chem" or ["lab", "chem"].'
        )
    graph = (
        project_file._require_graph()
        if isinstance(project_file, Project)
        else AssetGraph.load(Path(project_file))
    )
    return definitions_of(LiveProject(graph.with_key_prefix(prefix)))


def definitions_of(project: LiveProject) -> dg.Definitions:
    graph = project.graph
    pipelines = list(graph.pipelines.values())

    # Each tick asks a source's server for its files, which should not be done every few seconds.
    has_urls = any("://" in str(source.settings) for source in graph.sources(graph.nodes))

    @dg.sensor(
        name=f"{group_name(pipelines[0])}_store_sync",
        description=project.described(
            "Keeps the partitions and the up_to_date checks in step with the store."
        ),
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
        *(pipeline_definitions(project, pipeline) for pipeline in pipelines),
        *(schedule_definitions(project, pipeline) for pipeline in pipelines),
        dg.Definitions(sensors=[store_sync]),
    )


class _ScaffoldOptions(BaseModel):
    path: str = Field(PROJECT_FILE, description="The project file, from the current folder.")
    key_prefix: str | None = Field(None, description="What comes before each asset's key.")


class _Scaffolder(dg.Scaffolder[_ScaffoldOptions]):
    """For `dg scaffold defs`: a `defs.yaml` that leads to the project file."""

    @classmethod
    def get_scaffold_params(cls) -> type[_ScaffoldOptions]:
        return _ScaffoldOptions

    def scaffold(self, request: dg.ScaffoldRequest[_ScaffoldOptions]) -> None:
        path = os.path.relpath(expand_home(request.params.path), request.target_path)
        attributes = request.params.model_dump(exclude_none=True) | {"path": path}
        dg.scaffold_component(request, attributes)


@dg.scaffold_with(_Scaffolder)
class ProjectComponent(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, jobs and schedules of a seqassets project file."""

    # It names the file and does not hold its content, because Dagster would put that through Jinja.
    path: str = Field(PROJECT_FILE, description="The project file, from the folder of defs.yaml.")
    key_prefix: str | list[str] | None = Field(
        None, description="What comes before each asset's key, and each job's name."
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return definitions(context.path / self.path, key_prefix=self.key_prefix or ())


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
