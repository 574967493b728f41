"""A Dagster resource, for a user's own assets that read those of a project."""

from typing import Any

import dagster as dg
import pyarrow as pa

from seqassets.asset import Asset
from seqassets.project import PROJECT_FILE, Project, open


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
