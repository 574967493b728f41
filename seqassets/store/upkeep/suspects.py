"""Finding the shards that a release before 0.3.0 may have built from a damaged file.

Only the shards that read the file are looked for. Where one of them comes out differently when it
is built again, its new content makes the shards after it due.
"""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from seqassets.store.layout import DamagedRecord, Store, manifest_key
from seqassets.store.records import Shard, Version


class Suspect(NamedTuple):
    """A shard, by its version and number, and the input that was damaged."""

    version: Version
    number: int
    input: str


def find_suspects(
    store: Store, versions: Sequence[Version], damaged: Container[str]
) -> Iterator[Suspect]:
    """`damaged` has the keys of the files that fail their checksum."""
    by_id = {(version.asset, version.id): version for version in versions}
    harmed = {key: _damaged_parts(version, damaged) for key, version in by_id.items()}
    for version in versions:
        for asset, id in version.input_versions.items():
            if not (input := by_id.get((asset, id))):
                continue
            parts = harmed[asset, id] + _parts_repaired_since(store, input, version)
            for number, shard in enumerate(version.shards if parts else ()):
                if _reads(version, shard, asset, parts) and _was_built_unchecked(store, shard):
                    yield Suspect(version, number, asset)


# The number of a shard, and the split whose rows are meant. None is any file of the shard.
_Parts = list[tuple[int, str | None]]


def _damaged_parts(version: Version, damaged: Container[str]) -> _Parts:
    found: _Parts = []
    for number, shard in enumerate(version.shards if damaged else ()):
        manifest = shard.manifest
        for part in manifest.parts:
            found += [(number, part.split) for file in part.files if file.key in damaged]
        if any(file.key in damaged for file in manifest.own_files.values()):
            found.append((number, None))
    return found


def _parts_repaired_since(store: Store, input: Version, version: Version) -> _Parts:
    """An earlier release repaired a damaged shard, and left what it had built from that shard.

    Only a repair gives an input a record that is newer than a version made from it.
    """
    found: _Parts = []
    for number, shard in enumerate(input.shards if input.created > version.created else ()):
        built = store.storage.stat(manifest_key(shard.manifest.fingerprint))
        if built and built.modified > version.created.timestamp():
            found.append((number, None))
    return found


def _reads(version: Version, shard: Shard, asset: str, parts: _Parts) -> bool:
    # An input whose rows the stage does not take is named by a setting, and every task reads it.
    return asset not in version.parents or any(
        span.first <= number < span.stop and split in (None, span.split)
        for span in shard.inputs
        if (span.asset or version.input) == asset
        for number, split in parts
    )


def _was_built_unchecked(store: Store, shard: Shard) -> bool:
    """The manifest in the store decides, since the shard may have been rebuilt."""
    with suppress(DamagedRecord):
        manifest = store.manifest(shard.manifest.fingerprint)
        return manifest is not None and not manifest.inputs_checked
    return False
