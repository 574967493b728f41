"""For a user's own code location: a project as a Dagster Component, and as a resource."""

from typing import Any

import dagster as dg
import pyarrow as pa

from seqassets.asset import Asset
from seqassets.defs.definitions import definitions
from seqassets.project import PROJECT_FILE, Project, open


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
