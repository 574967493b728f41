"""A project that is edited while Dagster has it loaded."""

from dataclasses import dataclass
from typing import NamedTuple

import dagster as dg

from seqassets.defs.compat import launch_time
from seqassets.defs.metadata import readable_text
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph

CANNOT_BE_LOADED = "The project cannot be loaded."


class BrokenFile(NamedTuple):
    """What was wrong with the project file when the definitions were loaded."""

    error: str
    saved_at: float


@dataclass
class LiveProject:
    """Gives each step the project as it is by then, or as it last was while it could be loaded."""

    graph: AssetGraph
    broken: BrokenFile | None = None
    """Set if `graph` is from before the file's last edit."""

    def described(self, about: str) -> str:
        """The description of a job or an asset, whose place the error takes while there is one."""
        return readable_text(f"{CANNOT_BE_LOADED} {self.broken.error}") if self.broken else about

    def graph_for(
        self, context: dg.AssetExecutionContext | dg.OpExecutionContext, assets: list[str]
    ) -> AssetGraph:
        """A graph that has these assets. An edit that breaks the project stops no earlier run."""
        try:
            now = self.graph.reload()
        except SeqassetsError as error:
            # Whoever launches a run after an edit means the new settings, and not the old ones.
            if self.broken and launch_time(context.instance, context.run) > self.broken.saved_at:
                raise
            context.log.warning(f"{CANNOT_BE_LOADED} This run keeps its settings. {error}")
        else:
            if now.nodes.keys() >= set(assets):
                self.graph = now
        return self.graph
