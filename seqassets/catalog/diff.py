"""What differs between two versions of an asset, and between the versions behind them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import Version
from seqassets.store.versions import Versions


def diff(store: Store, old: Version, new: Version) -> dict[str, Any]:
    olds, news = _ancestry(store, old), _ancestry(store, new)
    before, after = ({s.manifest.fingerprint for s in v.shards} for v in (old, new))
    rebuilt = [n for n, shard in enumerate(new.shards) if shard.manifest.fingerprint not in before]
    gone = range(len(new.shards), len(old.shards))
    return {
        "asset": new.asset,
        "old": old.id,
        "new": new.id,
        "settings": {
            asset: changes
            for asset in reversed({**news, **olds})
            if (changes := _setting_changes(olds.get(asset), news.get(asset)))
        },
        "sources": _source_changes(_files(olds.values()), _files(news.values())),
        "shards": {
            "added": [number for number in rebuilt if number >= len(old.shards)],
            "changed": [number for number in rebuilt if number < len(old.shards)],
            "removed": [n for n in gone if old.shards[n].manifest.fingerprint not in after],
            "same": len(new.shards) - len(rebuilt),
        },
        "counts": _changes(_counts(old), _counts(new), absent=0),
    }


def _ancestry(store: Store, version: Version) -> dict[str, Version]:
    found, waiting = {version.asset: version}, [version]
    while waiting:
        for asset, name in waiting.pop().input_versions.items():
            if asset not in found and (earlier := Versions(store, asset).get(name)):
                found[asset] = earlier
                waiting.append(earlier)
    return found


def _setting_changes(old: Version | None, new: Version | None) -> dict[str, Any]:
    # A default that only one of the two records holds is no change.
    uses = [version.recipe.use for version in (old, new) if version and version.has_defaults]
    with_defaults = len(uses) == 2 and uses[0] == uses[1]
    return _changes(_settings(old, with_defaults), _settings(new, with_defaults))


def _settings(version: Version | None, with_defaults: bool) -> dict[str, Any]:
    if version is None:
        return {}
    recipe = version.recipe
    # Another asset's content is left to that asset's own entry.
    pipeline = version.asset.partition("/")[0]
    assets = {
        *version.input_versions,
        *(a.removeprefix(f"{pipeline}/") for a in version.input_versions),
    }
    contents = {
        f"{name} (content)": identity
        for name, identity in recipe.resources.items()
        if str(version.settings.get(name)) not in assets and not identity.startswith("asset:")
    }
    settings = {
        n: v for n, v in version.settings.items() if with_defaults or not version.is_default(n)
    }
    return {"use": recipe.use, "code": recipe.code, **settings, **contents}


def _counts(version: Version) -> dict[str, int]:
    by_split = version.split_rows if len(version.splits) > 1 else {}
    return {
        "rows": version.rows,
        **{f"rows in {split}": rows for split, rows in by_split.items()},
        **{f"set aside: {reason}": rows for reason, rows in version.set_aside.items()},
        "unselected": version.unselected,
        **version.counts,
    }


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], absent: Any = None) -> dict[str, Any]:
    pairs = {name: (old.get(name, absent), new.get(name, absent)) for name in {**old, **new}}
    return {name: {"old": a, "new": b} for name, (a, b) in pairs.items() if digest(a) != digest(b)}


def _files(versions: Iterable[Version]) -> dict[str, str]:
    """For each file, a hash that changes when its rows or their lines do."""
    states: dict[str, list[Any]] = defaultdict(list)
    sources = sorted((v for v in versions if v.readings), key=lambda version: version.asset)
    shards = (shard for version in sources for shard in version.shards)
    for reading in (reading for version in sources for reading in version.readings):
        rows = [next(shards).manifest.parts[0].content for _ in range(reading.shard_count)]
        for file, size in zip(reading.files, reading.sizes, strict=True):
            # Files of one row each share shards, so a shard's change says nothing of any one.
            states[file].append(
                [size, *([rows, reading.lines.checksum] * (len(reading.files) == 1))]
            )
    return {file: digest(state) for file, state in states.items()}


def _source_changes(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, list[str]]:
    return {
        "added": [file for file in new if file not in old],
        "changed": [file for file in new if old.get(file, new[file]) != new[file]],
        "removed": [file for file in old if file not in new],
    }
