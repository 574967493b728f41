"""The parts of an asset graph: a node for each asset, and the pipelines that group them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from seqassets.graph.asset_settings import DagsterAssetSettings, DagsterPipelineSettings
from seqassets.graph.card_settings import CardSettings
from seqassets.graph.operation import Schedule
from seqassets.graph.recorded_settings import full_settings
from seqassets.sources.settings import Source
from seqassets.stage_api.stage import Stage


@dataclass(frozen=True)
class Node:
    """One asset, named `pipeline/stage`. It is a `SourceNode` or a `StageNode`."""

    asset: str
    place: str
    """Where the project file defines it, as in `pipelines.zinc.stages.tokens`."""
    settings: dict[str, Any]
    """As written. A stage's may hold keys, so show `public_settings` instead."""
    dagster: DagsterAssetSettings = field(default_factory=DagsterAssetSettings, kw_only=True)
    """Its own `dagster:`, without the pipeline's."""

    @property
    def public_settings(self) -> dict[str, Any]:
        """What a version records: no `RunOnly` value and no credential, and a stage's defaults."""
        return self.settings

    @property
    def pipeline(self) -> str:
        return self.asset.partition("/")[0]

    @property
    def inputs(self) -> list[str]:
        """The assets that it reads."""
        return []

    @property
    def dependencies(self) -> list[str]:
        """The assets that must be planned before it: its inputs, and what decides its shards."""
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
    code: str
    """The stage's version, or a hash of its code."""
    definition: object | None
    """The class or function, if a worker could not import it, as from a notebook."""
    row_inputs: Mapping[str, str]
    """By the name as written, the inputs whose rows it takes, and must account for."""
    lookups: Mapping[str, str]
    """By setting, the inputs that it looks rows up in."""
    file_inputs: Mapping[str, str]
    """By setting, the inputs whose folders it reads."""
    shards_from: str | None
    """The asset that decides its number of shards. None if it has one, or decides that itself."""
    has_folder: bool = False
    """Whether `folder: true` asks for a plain public folder, though a later stage reads it."""

    @property
    def public_settings(self) -> dict[str, Any]:
        return full_settings(self.stage, self.use)

    @property
    def row_input(self) -> str:
        """The only one, or the first."""
        return next(iter(self.row_inputs.values()))

    @property
    def inputs(self) -> list[str]:
        named = (self.row_inputs, self.lookups, self.file_inputs)
        return list(dict.fromkeys(asset for assets in named for asset in assets.values()))

    @property
    def dependencies(self) -> list[str]:
        return list(dict.fromkeys([*self.inputs, *filter(None, [self.shards_from])]))

    @property
    def whole_inputs(self) -> list[str]:
        """The inputs that must be complete before any of its shards can be planned."""
        is_neighbour = self.row_input.startswith(f"{self.pipeline}/") and len(self.row_inputs) == 1
        if self.shards_from and is_neighbour and not self.stage.needs_whole_input():
            return [*self.lookups.values(), *self.file_inputs.values()]
        return self.inputs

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
    deciding_assets: list[str]
    """Those that decide a number of shards, for themselves and for the stages that read them.

    They are its source or first partitioned stage, and each stage that merges assets. The pipeline
    has as many shard numbers as the largest of them.
    """
    dagster: DagsterPipelineSettings
    card: CardSettings
    key_prefix: tuple[str, ...] = ()
    """What comes before its name in Dagster. The store knows nothing of it."""
