"""The assets of a project, and which reads which."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from seqassets.errors import UsageError, suggest
from seqassets.graph.nodes import Node, Pipeline, SourceNode, StageNode
from seqassets.graph.operation import Compute
from seqassets.graph.project_file import read_project_file
from seqassets.store.layout import Store


@dataclass(frozen=True)
class AssetGraph:
    """All that a project file says, checked. It is made once, never changes, and is handed on."""

    path: Path
    store: Store
    compute: Compute
    pipelines: Mapping[str, Pipeline]
    nodes: Mapping[str, Node]
    """By asset. Every node comes after its inputs."""

    @staticmethod
    def load(path: Path) -> "AssetGraph":
        """Read and check a project file. This reads no data and writes nothing."""
        settings, pipelines, nodes = read_project_file(path := path.absolute())
        store = Store((path.parent / Path(settings.store).expanduser()).resolve())
        store.check_format()
        return AssetGraph(path, store, settings.compute, pipelines, nodes)

    def reload(self) -> "AssetGraph":
        """What the file says now, for a process that outlives an edit."""
        return AssetGraph.load(self.path)

    @property
    def folder(self) -> Path:
        return self.path.parent

    def pipeline_of(self, asset: str) -> Pipeline:
        return self.pipelines[self.nodes[asset].pipeline]

    def stage_node(self, asset: str) -> StageNode:
        node = self.nodes[asset]
        assert isinstance(node, StageNode), f"{asset} is a source"
        return node

    def stages(self, assets: Iterable[str]) -> list[StageNode]:
        """The stages among these assets."""
        return [node for asset in assets if isinstance(node := self.nodes[asset], StageNode)]

    def sources(self, assets: Iterable[str]) -> list[SourceNode]:
        """The sources among these assets."""
        return [node for asset in assets if isinstance(node := self.nodes[asset], SourceNode)]

    def with_ancestors(self, *assets: str) -> list[str]:
        """These assets and all that they are made from, in an order in which they can be built."""
        wanted = set(assets)
        for node in reversed(list(self.nodes.values())):
            if node.asset in wanted:
                wanted.update(node.inputs)
        return [asset for asset in self.nodes if asset in wanted]

    def descendants(self, asset: str) -> list[str]:
        """All that is made from this asset, directly or not."""
        found = [asset]
        for node in self.nodes.values():
            if not set(found).isdisjoint(node.inputs):
                found.append(node.asset)
        return found[1:]

    def select(self, *selection: str) -> dict[str, list[str]]:
        """By pipeline, the assets that these pipelines and assets need. Without any, all."""
        named: list[str] = []
        for name in selection or self.pipelines:
            if name not in (choices := [*self.pipelines, *self.nodes]):
                hint = suggest(name, choices)
                raise UsageError(f'There is no pipeline or asset "{name}". {hint}')
            named += self.pipelines[name].assets if name in self.pipelines else [name]
        by_pipeline = groupby(self.with_ancestors(*named), lambda asset: self.nodes[asset].pipeline)
        return {name: list(assets) for name, assets in by_pipeline}

    def named_columns(self, source: str) -> list[str]:
        """The columns that later stages mention. A source's columns take these spellings."""
        stages = [node.stage for node in self.stages(self.descendants(source))]
        # A user's plain `column: str` may be one that their stage makes, so it is not needed.
        plain = [getattr(stage, "column", None) for stage in stages]
        needed = [name for stage in stages for name in stage.needed_columns()]
        return sorted({name for name in [*plain, *needed] if isinstance(name, str)})

    def required_columns(self, source: str) -> dict[str, str]:
        """The columns that a source must have, each with the place that asks for it."""
        nodes = [node for node in self.stages(self.nodes) if node.row_input == source]
        return {name: node.place for node in nodes for name in node.stage.needed_columns()}

    def may_have_several_splits(self, asset: str) -> bool:
        """Whether it can have more than one, judged without reading any data."""
        if isinstance(node := self.nodes[asset], SourceNode):
            return node.source.may_have_several_splits
        node = self.stage_node(asset)
        given = ["train", "other"] if self.may_have_several_splits(node.row_input) else ["train"]
        return node.stage.holds_rows and len(node.stage.output_splits(given)) > 1
