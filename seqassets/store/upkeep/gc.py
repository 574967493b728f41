"""Freeing what no current, recent, pinned or leased version needs."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any

from seqassets.store.cache import read_cached_record
from seqassets.store.layout import Store, has_ended
from seqassets.store.records import OBJECTS, Manifest, Version
from seqassets.store.shards.parts import copy_fingerprint
from seqassets.store.shards.writer import WAITING, fingerprint_in
from seqassets.store.storage.base import Entry
from seqassets.store.upkeep.leases import EVERYTHING, read_leases, sweep_lock, version_entry
from seqassets.store.versions import Versions, lines_file


@dataclass
class _Garbage:
    versions: dict[str, Path] = field(default_factory=dict)
    manifests: list[str] = field(default_factory=list)
    objects: list[str] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)


def collect(store: Store, grace_seconds: float, *, dry_run: bool) -> dict[str, Any]:
    """Free what is not needed, and report it. `waiting` says that a source is being read."""
    garbage, freed, is_waiting = _Garbage(), 0, False
    if store.exists:
        with store.scratch() as trash, sweep_lock(store):
            held, lapsed = read_leases(store)
            if not (is_waiting := EVERYTHING in held):
                garbage = _find_garbage(store, held, time.time() - grace_seconds)
            paths = [*garbage.versions.values(), *garbage.others]
            paths = [*(path for path in paths if _is_inside(store, path)), *lapsed]
            keys = [*garbage.manifests, *garbage.objects]
            keys = [key for key in keys if _is_inside(store, store.private / key)]
            freed = _freed_bytes([*paths, *(store.private / key for key in keys)])
            # Versions go first and objects last, so that nothing outlasts what it names.
            for number, path in enumerate([] if dry_run else paths):
                with suppress(FileNotFoundError):
                    shutil.move(path, trash / str(number))
            store.storage.delete([] if dry_run else keys)
    return {
        "versions": sorted(garbage.versions),
        "shards": len(garbage.manifests),
        "bytes": freed,
        "dry_run": dry_run,
        "waiting": is_waiting,
    }


def _is_inside(store: Store, path: Path) -> bool:
    return path.parent.resolve().is_relative_to(store.private.resolve())


def _find_garbage(store: Store, held: set[str], cutoff: float) -> _Garbage:
    garbage, assets = _Garbage(), Versions.of_all_assets(store)
    kept = _with_ancestors(
        store, [root for each in assets for root in _versions_to_keep(each, held, cutoff)]
    )
    shards = [shard for version in kept.values() for shard in version.shards]
    fingerprints = held | {shard.manifest.fingerprint for shard in shards}
    fingerprints.update(map(copy_fingerprint, shards))
    for versions in assets:
        # Keep the finished shards of a build that stopped short, for the next build to reuse.
        fingerprints.update(filter(None, draft.fingerprints if (draft := versions.draft()) else []))
        for name in versions.stored():
            if (entry := version_entry(versions.asset, name)) not in kept:
                garbage.versions[entry] = versions.folder / name
                garbage.others.append(store.version_cache(versions.asset, name))
    manifests = [shard.manifest for shard in shards]
    files = _find_unneeded_shards(store, garbage, fingerprints, cutoff, manifests)
    needed = [file for manifest in manifests for file in manifest.needed_files]
    keys = held | {file.key for file in needed}
    garbage.objects = [e.key for e in files if e.key not in keys and e.modified <= cutoff]
    lines = {lines_file(store, reading) for v in kept.values() for reading in v.readings}
    garbage.others += _older_than(set((store.private / "lines").glob("*")) - lines, cutoff)
    # A build may be working from parts that no version lists yet.
    if not held:
        contents = {part.content for shard in shards for part in shard.manifest.parts}
        derived = store.cache("parts").glob("*")
        garbage.others += _older_than(
            (path for path in derived if path.name not in contents), cutoff
        )
        checksums = {file.checksum for file in needed}
        notes = store.cache("checked").glob("*")
        garbage.others += _older_than(
            (path for path in notes if path.stem not in checksums), cutoff
        )
    garbage.others += _abandoned_scratch(store, is_idle=not held, cutoff=cutoff)
    return garbage


def _find_unneeded_shards(
    store: Store, garbage: _Garbage, needed: set[str], cutoff: float, kept: list[Manifest]
) -> list[Entry]:
    """Add each manifest to `garbage` or to `kept`. Gives the files that manifests may name."""
    entries = [*store.storage.list("shards"), *store.storage.list(WAITING)]
    files, staying = list(store.storage.list(OBJECTS)), []
    for entry in entries:
        if not (fingerprint := fingerprint_in(entry.key)):
            files.append(entry)
        elif fingerprint in needed or entry.modified > cutoff:
            staying.append(entry.key)
        else:
            garbage.manifests.append(entry.key)
    read = partial(read_cached_record, store, Manifest)
    kept += filter(None, store.storage.each(read, map(PurePath, staying)))
    return files


def _versions_to_keep(
    versions: Versions, held: set[str], cutoff: float
) -> Iterator[tuple[str, str]]:
    history = versions.history()
    # Stop if one of these has lost its record, since its shards would all look unused.
    for name in (needed := {*(entry.version for entry in history[-1:]), *versions.pinned()}):
        versions.require(name)
    # A version's grace period starts when the next version replaces it.
    recent = {old.version for old, new in pairwise(history) if new.time.timestamp() > cutoff}
    # A build may have published since the history was read, and then both versions stay.
    wanted = {*needed, *recent, versions.current_id(), versions.linked_id()}
    published = {entry.version for entry in history}
    for name in versions.stored():
        is_new = name not in published and not _older_than([versions.folder / name], cutoff)
        if name in wanted or is_new or version_entry(versions.asset, name) in held:
            yield versions.asset, name


def _with_ancestors(store: Store, waiting: list[tuple[str, str]]) -> dict[str, Version]:
    kept: dict[str, Version] = {}
    while waiting:
        asset, name = waiting.pop()
        entry = version_entry(asset, name)
        if entry not in kept and (version := Versions(store, asset).get(name)):
            kept[entry] = version
            waiting += version.input_versions.items()
    return kept


def _abandoned_scratch(store: Store, *, is_idle: bool, cutoff: float) -> Iterator[Path]:
    for folder in (store.private / "scratch").glob("*@*@*"):
        is_stale = is_idle and bool(_older_than([folder], cutoff))
        if has_ended(folder.name.rpartition("@")[0], if_unknown=is_stale):
            yield folder


def _older_than(paths: Iterable[Path], cutoff: float) -> list[Path]:
    found = []
    for path in paths:
        with suppress(FileNotFoundError):
            if path.lstat().st_mtime <= cutoff:
                found.append(path)
    return found


def _freed_bytes(paths: Iterable[Path]) -> int:
    """The bytes that deleting these paths frees. A file counts only if all its links are there."""
    links: Counter[int] = Counter()
    freed = 0
    for path in paths:
        inside = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
        for file in inside if path.is_dir() and not path.is_symlink() else [path]:
            with suppress(FileNotFoundError):
                status = file.lstat()
                links[status.st_ino] += 1
                freed += status.st_size if links[status.st_ino] == status.st_nlink else 0
    return freed
