"""The parts of an asset graph: a node for each asset, and the pipelines that group them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqassets.graph.operation import Schedule
from seqassets.sources.settings import Source
from seqassets.stage_api.stage import Stage


@dataclass(frozen=True)
class Node:
    """One asset, named `pipeline/stage`. It is a `SourceNode` or a `StageNode`."""

    asset: str
    place: str
    """Where the project file defines it, as in `pipelines.zinc.stages.tokens`."""
    settings: dict[str, Any]
    """As written, less any credentials."""

    @property
    def pipeline(self) -> str:
        return self.asset.partition("/")[0]

    @property
    def inputs(self) -> list[str]:
        """The assets that it reads."""
        return []

    @property
    def is_partitioned(self) -> bool:
        return True


@dataclass(frozen=True)
class SourceNode(Node):
    """An asset that is read from files."""

    source: Source


@dataclass(frozen=True)
class StageNode(Node):
    """An asset that a stage makes from other assets."""

    use: str
    stage: Stage
    row_input: str
    """The input whose rows it takes, and must account for."""
    file_inputs: Mapping[str, str]
    """By setting, the inputs whose folders it reads."""

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([self.row_input, *self.file_inputs.values()]))

    @property
    def is_partitioned(self) -> bool:
        return self.stage.partitioned


@dataclass(frozen=True)
class Pipeline:
    """Assets that share one set of shard numbers, one Dagster job and one schedule."""

    name: str
    schedule: Schedule | None
    assets: list[str]
    """In an order in which they can be built."""

    @property
    def first_asset(self) -> str:
        """It decides how many shards each partitioned asset of the pipeline has."""
        return self.assets[0]
