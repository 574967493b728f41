"""Checking every stored file against its record, and clearing the way for a build to restore it."""

import errno
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from seqassets.errors import SeqassetsError
from seqassets.store.hashing import checksum
from seqassets.store.layout import MANIFEST, DamagedRecord, Store, read_record
from seqassets.store.name_lists import load_name_list
from seqassets.store.public_folder import descriptions, linked_files
from seqassets.store.records import Manifest, Record, StoredFile, Version
from seqassets.store.shards.rows import part_files
from seqassets.store.upkeep.leases import blocking_gc
from seqassets.store.versions import VERSION, Versions, lines_file

_UNREADABLE = "is not as it was written"


@dataclass(frozen=True)
class Damage:
    path: Path
    problem: str
    clear: Callable[[], None]
    """Takes the damaged thing away, which makes it due."""
    used_by: str | None = None


class Verifier:
    """Reads every file of a store once, and lists those that are not as recorded."""

    def __init__(self, store: Store, on_bytes: Callable[[int], None] = lambda done: None) -> None:
        self._store, self._on_bytes = store, on_bytes
        # By inode, so that a file with several links is read once.
        self._checksums: dict[int, str] = {}
        self.bytes = 0

    @property
    def files(self) -> int:
        return len(self._checksums)

    def run(self) -> list[Damage]:
        with blocking_gc(self._store):
            found: list[Damage] = []
            for versions in Versions.of_all_assets(self._store):
                found += self._asset(versions)
            for folder in self._store.shard_folders():
                found += self._shard(folder, None)
            for pattern in ("tokenizers/*.json", "runs/*.json", "cache/readings/*.json"):
                for path in self._store.private.glob(pattern):
                    found += _record(partial(read_record, Record, path), path, path.unlink)
            for path in (self._store.private / "name_lists").glob("*.json"):
                found += _record(partial(load_name_list, self._store, path.stem), path, path.unlink)
        # A shard is met once for each version that has it, and the latest comes first.
        distinct: dict[Path, Damage] = {}
        for damage in found:
            distinct.setdefault(damage.path, damage)
        return list(distinct.values())

    def _asset(self, versions: Versions) -> Iterator[Damage]:
        history, draft = versions.folder / "history.json", versions.folder / "draft.json"
        yield from _record(versions.draft, draft, versions.discard_draft)
        if lost := list(_record(versions.history, history, versions.rewrite_history)):
            yield from lost
        elif not history.exists() and versions.linked_id():
            yield Damage(history, "is missing", versions.rewrite_history, versions.asset)
        current = versions.linked_id() if lost else versions.current_id()
        others = [name for name in versions.stored() if name != current]
        for name in [current, *others] if current else others:
            folder, label = versions.folder / name, f"{versions.asset} version {name}"
            try:
                version = versions.get(name)
                problem = "is missing"
            except DamagedRecord:
                version, problem = None, _UNREADABLE
            if version is None:
                # No build makes an older version again, and its rows may well be whole.
                clear = partial(_remove, folder) if name == current else _leave
                yield Damage(folder / VERSION, problem, clear, label)
            else:
                yield from self._version(versions, version, label, is_current=name == current)

    def _version(
        self, versions: Versions, version: Version, label: str, *, is_current: bool
    ) -> Iterator[Damage]:
        for number, shard in enumerate(version.shards):
            folder = self._store.shard_folder(shard.manifest.fingerprint)
            yield from self._shard(folder, f"{label}, shard {number}")
            if shard.in_place and is_current:
                for file in part_files(self._store, shard):
                    try:
                        file.table()
                    except SeqassetsError:
                        # A source is never touched. The next build reads it again by itself.
                        yield Damage(file.path, "no longer holds the rows", _leave, label)
        for reading in version.readings:
            path = lines_file(self._store, reading)
            if problem := self._file(path, reading.lines):
                yield Damage(path, problem, partial(_remove, path), label)
        if not version.is_in_place:
            for path, problem in self._public_folder(versions.data_folder(version.id), version):
                yield Damage(
                    path, problem, partial(versions.remove_damaged, version.id, path), label
                )

    def _public_folder(self, folder: Path, version: Version) -> Iterator[tuple[Path, str]]:
        for name, (_, expected) in linked_files(self._store, version).items():
            if problem := self._file(folder / name, expected):
                yield folder / name, problem
        for name, content in descriptions(version).items():
            if not (path := folder / name).exists():
                yield path, "is missing"
            elif path.read_bytes() != content:
                yield path, _UNREADABLE

    def _shard(self, folder: Path, label: str | None) -> Iterator[Damage]:
        clear = partial(self._store.discard, folder)
        try:
            manifest = read_record(Manifest, folder / MANIFEST)
        except DamagedRecord:
            yield Damage(folder / MANIFEST, _UNREADABLE, clear, label)
            return
        if manifest is None:
            yield Damage(folder / MANIFEST, "is missing", clear, label)
            return
        for file in manifest.files:
            if problem := self._file(folder / file.name, file):
                yield Damage(folder / file.name, problem, clear, label)

    def _file(self, path: Path, expected: StoredFile) -> str | None:
        try:
            status = path.stat()
            if status.st_size != expected.size:
                return f"has {status.st_size:,} of {expected.size:,} bytes"
            if status.st_ino not in self._checksums:
                self._checksums[status.st_ino] = checksum(path)
                self.bytes += status.st_size
                self._on_bytes(self.bytes)
        except FileNotFoundError:
            return "is missing"
        except OSError as error:
            # Any other error, such as a lost mount, says nothing of the file.
            if error.errno != errno.EIO:
                raise
            return f"cannot be read: {error.strerror}"
        return None if self._checksums[status.st_ino] == expected.checksum else _UNREADABLE


def stored_bytes(store: Store) -> int:
    """About how much a `Verifier` will read."""
    total = 0
    for path in (store.private / "shards").rglob("*.*"):
        with suppress(OSError):
            total += path.stat().st_size
    return total


def repair(store: Store, found: list[Damage]) -> None:
    """Take away what is damaged. A build then makes it again, as it would if it had never been."""
    for damage in found:
        damage.clear()
    # These have no checksums, and cost little to work out again.
    for kind in ("parts", "versions", "checksums"):
        store.discard(store.cache(kind))
    for versions in Versions.of_all_assets(store):
        versions.fill_gaps()


def _record(read: Callable[[], object], path: Path, clear: Callable[[], None]) -> Iterator[Damage]:
    try:
        read()
    except DamagedRecord:
        yield Damage(path, _UNREADABLE, clear)


def _leave() -> None:
    pass


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
