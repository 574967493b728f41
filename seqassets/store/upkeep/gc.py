"""Freeing what no current, recent, pinned or leased version needs.

`gc` marks its sweep, waits until every build and reader can have seen that, and only then decides
what to delete. `leases` says why that is safe beside them.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any

from seqassets.store.cache import read_cached_record
from seqassets.store.layout import Store, has_ended
from seqassets.store.records import LINES_FOLDER, OBJECTS, Manifest, Version
from seqassets.store.shards.parts import copy_fingerprint
from seqassets.store.shards.writer import WAITING, fingerprint_in
from seqassets.store.storage.base import Entry
from seqassets.store.upkeep.leases import EVERYTHING, Sweep, read_leases, version_entry
from seqassets.store.versions import VERSION, Versions

_KEYS_AT_ONCE = 512


@dataclass
class _Garbage:
    """What can go from one storage, in the order of deletion: nothing outlasts what it names."""

    store: Store
    versions: dict[str, str] = field(default_factory=dict)
    """By `version_entry`, the prefix of each."""
    prefixes: list[str] = field(default_factory=list)
    manifests: list[Entry] = field(default_factory=list)
    others: list[Entry] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.versions or self.prefixes or self.manifests or self.others)

    def size(self) -> int:
        prefixes, entries = self._prefixes(), [*self.manifests, *self.others]
        if not self.store.url:
            keys = [*prefixes, *self._inside(entry.key for entry in entries)]
            return _freed_bytes(self.store.private / key for key in keys)
        for listed in self.store.storage.each(self.store.storage.list, prefixes):
            entries += listed
        return sum(entry.size for entry in entries)

    def delete(self, sweep: Sweep) -> None:
        storage = self.store.storage

        def delete_under(prefix: str) -> None:
            sweep.require_unbroken()
            self.store.delete_under(prefix)

        def delete(key: str) -> None:
            sweep.require_unbroken()
            storage.delete([key])

        storage.each(delete_under, self._prefixes())
        for entries in (self.manifests, self.others):
            keys = self._inside(entry.key for entry in entries)
            for start in range(0, len(keys), _KEYS_AT_ONCE):
                storage.each(delete, keys[start : start + _KEYS_AT_ONCE])

    def _prefixes(self) -> list[str]:
        return self._inside([*self.versions.values(), *self.prefixes])

    def _inside(self, keys: Iterable[str]) -> list[str]:
        """A link that someone made in the store must not lead `gc` out of it."""
        private = self.store.private.resolve()
        is_inside = cache(lambda folder: (private / folder).resolve().is_relative_to(private))
        return [key for key in keys if is_inside(key.rpartition("/")[0])]


def collect(store: Store, grace_seconds: float, *, dry_run: bool) -> dict[str, Any]:
    """Free what is not needed, and report it. `waiting` says that a source is being read."""
    finder = _Finder(store, grace_seconds)
    # Builds wait for a sweep. In a bucket that takes seconds, so it starts only if there is work.
    if dry_run or store.url:
        found = finder.find(0)
        if dry_run or not any(found):
            return _report(store, found, dry_run)
    if not store.exists:
        return _report(store, [_Garbage(store)], dry_run)
    with Sweep(store) as sweep:
        found = finder.find(sweep.clock_lead)
        report = _report(store, found, dry_run)
        for garbage in found:
            garbage.delete(sweep)
    return report


def _report(store: Store, found: Sequence[_Garbage], dry_run: bool) -> dict[str, Any]:
    garbage = found[0] if found else _Garbage(store)
    return {
        "versions": sorted(garbage.versions),
        "shards": len(garbage.manifests),
        "bytes": garbage.size(),
        "dry_run": dry_run,
        "waiting": not found,
    }


class _Finder:
    def __init__(self, store: Store, grace_seconds: float) -> None:
        self._store, self._grace_seconds = store, grace_seconds
        # A second search reads only the manifests that have changed.
        self._manifest = cache(_read_manifest)

    def find(self, clock_lead: float) -> list[_Garbage]:
        """The garbage in the store, and then that which this machine keeps of a bucket.

        There is none while a lease holds everything.
        """
        store, cutoff = self._store, time.time() - self._grace_seconds
        held, lapsed = read_leases(store, clock_lead)
        if EVERYTHING in held:
            return []
        assets = Versions.of_all_assets(store)
        roots = [root for a in assets for root in _versions_to_keep(a, held, cutoff, clock_lead)]
        kept = _with_ancestors(store, roots)
        # Keep the finished shards of a build that stopped short, for the next build to reuse.
        drafts = filter(None, (versions.draft() for versions in assets))
        drafted = {name for draft in drafts for name in draft.fingerprints if name}
        found = [self._unneeded(store, kept, held, drafted, cutoff + clock_lead)]
        found[0].others += lapsed
        if store.url:
            found.append(self._unneeded(store.local, kept, held, drafted, cutoff))
        found[-1].prefixes += _abandoned_scratch(store, is_idle=not held, cutoff=cutoff)
        return found

    def _unneeded(
        self,
        store: Store,
        kept: dict[str, Version],
        held: set[str],
        drafted: set[str],
        cutoff: float,
    ) -> _Garbage:
        garbage, storage = _Garbage(store), store.storage
        for versions in Versions.of_all_assets(store):
            for name in versions.stored():
                # A build may have stored a version that it holds since `kept` was worked out.
                if (entry := version_entry(versions.asset, name)) not in kept and entry not in held:
                    garbage.versions[entry] = versions.key(name)
                    garbage.prefixes.append(str(store.version_cache(versions.asset, name)))
        shards = [shard for version in kept.values() for shard in version.shards]
        manifests = [shard.manifest for shard in shards]
        fingerprints = {*held, *drafted, *map(copy_fingerprint, shards)}
        fingerprints.update(manifest.fingerprint for manifest in manifests)
        files, staying = [*storage.list(OBJECTS), *storage.list(LINES_FOLDER)], []
        for listed in (*storage.list("shards"), *storage.list(WAITING)):
            if not (fingerprint := fingerprint_in(listed.key)):
                files.append(listed)
            elif fingerprint in fingerprints or listed.modified > cutoff:
                staying.append(listed)
            else:
                garbage.manifests.append(listed)
        manifests += filter(None, storage.each(lambda entry: self._manifest(store, entry), staying))
        needed = [file for manifest in manifests for file in manifest.needed_files]
        needed += [reading.lines_file for version in kept.values() for reading in version.readings]
        keys = held | {file.key for file in needed}
        garbage.others = [e for e in files if e.key not in keys and e.modified <= cutoff]
        # A build may be working from parts that no version lists yet.
        if not held:
            contents = {part.content for shard in shards for part in shard.manifest.parts}
            garbage.others += _stale_results(store, "parts", contents, cutoff)
            garbage.others += _stale_results(store, "checked", {f.checksum for f in needed}, cutoff)
            garbage.others += _stale_results(store, "sent", set(), cutoff)
            # These are only indexes. The kept answers themselves are never freed.
            garbage.others += _stale_results(store, "answers", set(), cutoff)
        return garbage


def _read_manifest(store: Store, entry: Entry) -> Manifest | None:
    return read_cached_record(store, Manifest, PurePath(entry.key))


def _stale_results(store: Store, kind: str, subjects: set[str], cutoff: float) -> list[Entry]:
    """The cached results about anything but these subjects. Those about one go together."""
    by_subject = defaultdict(list)
    for entry in store.storage.list(str(store.cache(kind))):
        by_subject[entry.key.split("/")[2].partition(".")[0]].append(entry)
    stale = (
        entries
        for subject, entries in by_subject.items()
        if subject not in subjects and all(entry.modified <= cutoff for entry in entries)
    )
    return [entry for entries in stale for entry in entries]


def _versions_to_keep(
    versions: Versions, held: set[str], cutoff: float, clock_lead: float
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
        record = name not in published and versions.store.storage.stat(versions.key(name, VERSION))
        is_new = record and record.modified > cutoff + clock_lead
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


def _abandoned_scratch(store: Store, *, is_idle: bool, cutoff: float) -> Iterator[str]:
    for name in store.local.storage.children("scratch"):
        entry = store.local.storage.stat(f"scratch/{name}") if name.count("@") >= 2 else None
        is_stale = bool(is_idle and entry and entry.modified <= cutoff)
        if entry and has_ended(name.rpartition("@")[0], if_unknown=is_stale):
            yield entry.key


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
