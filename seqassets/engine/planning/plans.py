"""A plan: the shards that an asset should have, and which of them exist."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from seqassets.stage_api.context import Context
from seqassets.store.layout import Store, manifest_key
from seqassets.store.presence import missing_keys
from seqassets.store.records import InPlace, Manifest, Recipe, Shard, Span, Version
from seqassets.store.versions import Versions


@dataclass
class PlannedShard:
    """One shard that an asset should have."""

    fingerprint: str | None = None
    """None while the shard's inputs have yet to be built."""
    manifest: Manifest | None = None
    """None until the shard is built."""
    inputs: list[Span] = field(default_factory=list)
    params: Mapping[str, Any] = field(default_factory=dict)
    input_rows: int = 0
    in_place: InPlace | None = None

    @property
    def built(self) -> Shard | None:
        if self.manifest is None:
            return None
        return Shard(manifest=self.manifest, inputs=self.inputs, in_place=self.in_place)


@dataclass
class AssetPlan:
    """The shards that an asset should have, given its settings and its inputs' plans."""

    asset: str
    shards: list[PlannedShard]
    splits: list[str]
    version: Version | None = None
    """What the asset amounts to, once every shard exists."""
    recipe: Recipe | None = None
    context: Context | None = None
    unsummarized: list[Span] = field(default_factory=list)
    """The parts that the stage must sum up before it can be planned."""
    exchanges: bool = False
    """True if the stage's `plan` uses the exchange, so that a build calls it with workers."""
    is_undecided: bool = False
    """True if it needs a result of the exchange that is not stored."""
    unselected: dict[str, int | None] = field(default_factory=dict)
    """By input, how many rows the stage's `plan` said that it leaves."""

    @staticmethod
    def of_version(store: Store, version: Version) -> "AssetPlan":
        keys = [manifest_key(shard.manifest.fingerprint) for shard in version.shards]
        shards, missing = [], missing_keys(Versions(store, version.asset), keys)
        for shard, key in zip(version.shards, keys, strict=True):
            fingerprint = shard.manifest.fingerprint
            manifest = None if key in missing else shard.manifest
            shards.append(
                PlannedShard(fingerprint, manifest, shard.inputs, in_place=shard.in_place)
            )
        whole = all(shard.manifest for shard in shards)
        return AssetPlan(version.asset, shards, version.splits, version if whole else None)

    @property
    def due(self) -> list[int]:
        """The shards that have no manifest in the store, or cannot yet be given a fingerprint."""
        return [number for number, shard in enumerate(self.shards) if shard.manifest is None]

    @property
    def ready(self) -> list[int]:
        """The due shards whose inputs exist."""
        return [number for number in self.due if self.shards[number].fingerprint]

    @property
    def is_planned_afresh(self) -> bool:
        """False if the plan was copied from a stored version, without asking the stage."""
        return self.recipe is not None
