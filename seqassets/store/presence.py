"""Which of an asset's shards are in the store, found without a request for each.

In a bucket, the current version answers for its own shards: only `gc` and a repair take shards
away, and both mark or remove the version first. A folder is cheap to look at, and people delete
from folders by hand.
"""

from collections.abc import Iterable, Sequence

from seqassets.store.layout import manifest_key
from seqassets.store.records import Manifest, Version
from seqassets.store.versions import Versions


def missing_keys(versions: Versions, keys: Iterable[str]) -> set[str]:
    """Those of these keys of manifests, ledgers and name lists that the store lacks."""
    store, doubtful = versions.store, set(keys)
    if doubtful and (version := _vouching_version(versions)):
        doubtful -= {manifest_key(shard.manifest.fingerprint) for shard in version.shards}
        doubtful -= {reading.lines_file.key for reading in version.readings}
    entries = store.storage.each(store.storage.stat, doubtful)
    return doubtful - {entry.key for entry in entries if entry}


def find_manifests(versions: Versions, fingerprints: Sequence[str]) -> list[Manifest | None]:
    """The manifest of each of these shards of the asset, or None for one that is not built."""
    version = _vouching_version(versions)
    found: dict[str, Manifest | None] = {
        shard.manifest.fingerprint: shard.manifest for shard in (version.shards if version else ())
    }
    others = [name for name in dict.fromkeys(fingerprints) if name not in found]
    found.update(zip(others, versions.store.manifests(others), strict=True))
    return [found[name] for name in fingerprints]


def _vouching_version(versions: Versions) -> Version | None:
    current = versions.current() if versions.store.url else None
    return current if current and versions.is_complete(current.id) else None
