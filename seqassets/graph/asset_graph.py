"""The assets of a project, and which reads which."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from seqassets.errors import UsageError, suggest
from seqassets.graph.asset_settings import DagsterAssetSettings
from seqassets.graph.document import Document
from seqassets.graph.nodes import Node, Pipeline, SourceNode, StageNode
from seqassets.graph.operation import Compute
from seqassets.graph.project_file import ProjectReader
from seqassets.graph.yaml_file import YamlFile
from seqassets.store.layout import Store


@dataclass(frozen=True)
class AssetGraph:
    """All that a project file says, checked. It is made once, never changes, and is handed on."""

    folder: Path
    """Where relative paths start."""
    path: Path | None
    """The project file. A project that is defined in Python has none."""
    content: Any
    """As written."""
    store: Store
    compute: Compute
    pipelines: Mapping[str, Pipeline]
    nodes: Mapping[str, Node]
    """By asset. Every node comes after its inputs."""

    @staticmethod
    def load(path: Path) -> "AssetGraph":
        """Read and check a project file. This reads no data and writes nothing."""
        path = path.absolute()
        return AssetGraph.of(YamlFile(path), path.parent, path)

    @staticmethod
    def of(document: Document, folder: Path, path: Path | None = None) -> "AssetGraph":
        read = ProjectReader(document, folder)
        read.store.check_format()
        return AssetGraph(
            folder,
            path,
            document.content,
            read.store,
            read.settings.compute,
            read.pipelines,
            read.nodes,
        )

    def reload(self) -> "AssetGraph":
        """What the file and the stages' code say now, for a process that outlives an edit."""
        now = self.load(self.path) if self.path else self.of(Document(self.content), self.folder)
        return now.with_key_prefix(next(iter(self.pipelines.values())).key_prefix)

    def with_key_prefix(self, prefix: tuple[str, ...]) -> "AssetGraph":
        pipelines = {name: replace(p, key_prefix=prefix) for name, p in self.pipelines.items()}
        return replace(self, pipelines=pipelines)

    def pipeline_of(self, asset: str) -> Pipeline:
        return self.pipelines[self.nodes[asset].pipeline]

    def dagster_settings(self, asset: str) -> DagsterAssetSettings:
        return self.nodes[asset].dagster.over(self.pipeline_of(asset).dagster)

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
                wanted.update(node.dependencies)
        return [asset for asset in self.nodes if asset in wanted]

    def descendants(self, asset: str) -> list[str]:
        """All that is made from this asset, directly or not."""
        found = [asset]
        for node in self.nodes.values():
            if not set(found).isdisjoint(node.dependencies):
                found.append(node.asset)
        return found[1:]

    def needs_folder(self, asset: str) -> bool:
        """Whether the asset's public folder must have its rows, for people or for a stage."""
        stages = self.stages(self.nodes)
        return all(asset not in node.inputs for node in stages) or any(
            asset in node.file_inputs.values() or (node.asset == asset and node.has_folder)
            for node in stages
        )

    def select(self, *selection: str) -> list[str]:
        """The assets that these pipelines and assets need, in order. Without any, all."""
        named: list[str] = []
        for name in selection or self.pipelines:
            if name not in (choices := [*self.pipelines, *self.nodes]):
                hint = suggest(name, choices)
                raise UsageError(f'There is no pipeline or asset "{name}". {hint}')
            named += self.pipelines[name].assets if name in self.pipelines else [name]
        return self.with_ancestors(*named)

    def by_pipeline(self, assets: Iterable[str]) -> list[tuple[Pipeline, list[str]]]:
        """Assets in order, cut where the pipeline changes or its shards are decided.

        A pipeline comes more than once if another lies between two of its stages.
        """
        groups: list[tuple[Pipeline, list[str]]] = []
        for asset in assets:
            pipeline = self.pipeline_of(asset)
            if not groups or groups[-1][0] is not pipeline or asset in pipeline.deciding_assets:
                groups.append((pipeline, []))
            groups[-1][1].append(asset)
        return groups

    def inputs_from_elsewhere(self, assets: Iterable[str]) -> list[str]:
        """What these assets read of other pipelines."""
        nodes = [self.nodes[asset] for asset in assets]
        return [a for node in nodes for a in node.inputs if self.nodes[a].pipeline != node.pipeline]

    def named_columns(self, source: str) -> list[str]:
        """The columns that its pipeline mentions. A source's columns take these spellings."""
        stages = [node.stage for node in self.stages(self.pipeline_of(source).assets)]
        # A user's plain `column: str` may be one that their stage makes, so it is not needed.
        plain = [getattr(stage, "column", None) for stage in stages]
        needed = [name for stage in stages for name in stage.needed_columns()]
        return sorted({name for name in [*plain, *needed] if isinstance(name, str)})

    def required_columns(self, source: str) -> dict[str, str]:
        """The columns that a source must have, each with the place that asks for it."""
        nodes = [
            node
            for node in self.stages(self.pipeline_of(source).assets)
            if node.row_input == source
        ]
        return {name: node.place for node in nodes for name in node.stage.needed_columns()}

    def may_have_several_splits(self, asset: str) -> bool:
        """Whether it can have more than one, judged without reading any data."""
        if isinstance(node := self.nodes[asset], SourceNode):
            return node.source.may_have_several_splits
        node = self.stage_node(asset)
        # Each of several inputs may have just one split, and not the same one.
        several = len(node.row_inputs) > 1 or self.may_have_several_splits(node.row_input)
        given = ["train", "other"] if several else ["train"]
        return node.stage.holds_rows and len(node.stage.output_splits(given)) > 1
