"""What differs between two versions of an asset, and between the versions behind them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.row_hashes import Hashes, row_hashes
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import Shard, Version
from seqassets.store.shards.parts import part_files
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
        "sources": _source_changes(store, olds.values(), news.values()),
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


class _Read(NamedTuple):
    """One reading of a source's version, with the shards that it gave."""

    version: Version
    number: int
    shards: list[Shard]


def _source_changes(
    store: Store, olds: Iterable[Version], news: Iterable[Version]
) -> dict[str, list[str]]:
    before, after = _readings(olds), _readings(news)
    old, new = _file_states(store, before, after), _file_states(store, after, before)
    return {
        "added": [file for file in new if file not in old],
        "changed": [file for file in new if old.get(file, new[file]) != new[file]],
        "removed": [file for file in old if file not in new],
    }


def _readings(versions: Iterable[Version]) -> dict[str, _Read]:
    """Each reading, by a hash that changes when its files, their rows or their lines do."""
    found = {}
    for version in sorted(versions, key=lambda version: version.asset):
        shards = iter(version.shards)
        for number, reading in enumerate(version.readings):
            own = list(islice(shards, reading.shard_count))
            rows = [shard.manifest.parts[0].content for shard in own]
            state = digest([reading.files, reading.sizes, rows, reading.lines.checksum])
            found[state] = _Read(version, number, own)
    return found


def _file_states(
    store: Store, readings: Mapping[str, _Read], others: Mapping[str, _Read]
) -> dict[str, list[str]]:
    """For each file, hashes that differ from those of the other side if the file has changed."""
    grouped = {file for each in others.values() if len(_files(each)) > 1 for file in _files(each)}
    states = defaultdict(list)
    for state, read in readings.items():
        reading = read.version.readings[read.number]
        # Files that were read together share shards, so only their rows tell which one changed.
        is_shared = len(reading.files) > 1 or reading.files[0] in grouped
        rows = _row_hashes_by_file(store, read) if is_shared and state not in others else None
        for file, size in zip(reading.files, reading.sizes, strict=True):
            states[file].append(state if rows is None else digest([size, rows.get(file)]))
    return states


def _files(read: _Read) -> list[str]:
    return read.version.readings[read.number].files


def _row_hashes_by_file(store: Store, read: _Read) -> dict[str, str]:
    batches: dict[str, list[Hashes]] = defaultdict(list)
    for file in (file for shard in read.shards for file in part_files(store, shard)):
        batches[file.part.split] += [row_hashes(b, b.schema.names) for b in file.batches()]
    lines = pa.concat_tables(Lineage(store, read.version).lines(read.number))
    found: dict[str, str] = {}
    for split, hashes in ((split, np.concatenate(each)) for split, each in batches.items()):
        own = lines.filter(pc.equal(lines["split"], split))
        by_file = own.group_by("file", use_threads=False).aggregate([("row", "list")])
        for name, rows in zip(by_file["file"].to_pylist(), by_file["row_list"], strict=True):
            found[name] = digest([found.get(name), hashes[rows.values.to_numpy()].tobytes().hex()])
    return found
