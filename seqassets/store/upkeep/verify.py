"""Checking every stored file against its record, and clearing the way for a build to restore it."""

import errno
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path, PurePath

import pyarrow as pa

from seqassets.columns.tokens import TokenInfo
from seqassets.errors import SeqassetsError
from seqassets.store.answer_files import ANSWERS, check_answers
from seqassets.store.hashing import checksum, content_hash
from seqassets.store.layout import DamagedRecord, Store, manifest_key
from seqassets.store.name_lists import load_name_list
from seqassets.store.objects import stored_checksum
from seqassets.store.public_folder import descriptions, is_plain, linked_files
from seqassets.store.records import OBJECTS, Manifest, Record, StoredFile, Version
from seqassets.store.shards.parts import PartFile, part_files
from seqassets.store.shards.writer import fingerprint_in, waiting_key
from seqassets.store.storage.base import DamagedObject
from seqassets.store.tokenizers import tokenizer_key
from seqassets.store.upkeep.leases import blocking_gc
from seqassets.store.upkeep.suspects import Suspect, find_suspects
from seqassets.store.versions import VERSION, Versions

_UNREADABLE = "is not as it was written"


@dataclass(frozen=True)
class Damage:
    """One finding of `verify`."""

    path: Path | str
    """In a bucket, its URL."""
    problem: str
    clear: Callable[[], None]
    """Removes the damaged file or shard, so that the next build makes it again."""
    used_by: str | None = None


class Verifier:
    """Reads every file of a store once, and lists those that are not as recorded."""

    def __init__(self, store: Store, on_bytes: Callable[[int], None] = lambda done: None) -> None:
        self._store, self._on_bytes = store, on_bytes
        # By inode, so that a file with several links is read once.
        self._checksums: dict[int, str] = {}
        self._versions: list[Version] = []
        self._current: list[Version] = []
        self._altered: set[str] = set()
        """The keys of the files that can be read and are wrong."""
        self._checked_shards: set[str] = set()
        self._in_bucket: dict[str, str | None] = {}
        """By key, the checksum of each object that has been fetched, or None if it is missing."""
        self._manifests: dict[str, Manifest | DamagedRecord | None] = {}
        self._counting = threading.Lock()
        self._answer_files = self.bytes = 0

    @property
    def files(self) -> int:
        return len(self._checksums) + sum(map(bool, self._in_bucket.values())) + self._answer_files

    def run(self) -> list[Damage]:
        store, storage = self._store, self._store.storage
        with blocking_gc(store):
            found: list[Damage] = []
            listed = storage.list("shards")
            fingerprints = list(filter(None, (fingerprint_in(entry.key) for entry in listed)))
            self._read_ahead(fingerprints)
            for versions in Versions.of_all_assets(store):
                found += self._check_asset(versions)
            for fingerprint in fingerprints:
                found += self._check_shard(fingerprint, None)
            for suspect in find_suspects(store, self._versions, self._altered):
                found.append(self._as_damage(suspect))
            prefixes = ("tokenizers", "runs", "cache/readings", "name_lists")
            keys = [entry.key for prefix in prefixes for entry in storage.list(prefix)]
            found += chain(*storage.each(self._check_other_record, keys))
            found += self._check_answers()
        # Many shards and versions can name one file. It is reported once, under the first of them.
        by_path: dict[Path | str, list[Damage]] = {}
        for damage in found:
            by_path.setdefault(damage.path, []).append(damage)
        return [replace(same[0], clear=partial(_clear_all, same)) for same in by_path.values()]

    def _read_ahead(self, fingerprints: list[str]) -> None:
        """Read the manifests and hash the objects, many at once. The checks then read neither."""
        store, each = self._store, self._store.storage.each
        manifests = [m for m in each(self._manifest, fingerprints) if isinstance(m, Manifest)]
        files = {file.key: file for manifest in manifests for file in manifest.needed_files}
        if store.url:
            each(self._check_in_bucket, files.values())
            return
        with ThreadPoolExecutor() as threads:
            paths = [store.private / key for key in files]
            list(threads.map(self._compare_with_record, paths, files.values()))

    def _manifest(self, fingerprint: str) -> Manifest | DamagedRecord | None:
        # One that was missing is asked for again, since a build may have published meanwhile.
        if self._manifests.get(fingerprint) is None:
            try:
                self._manifests[fingerprint] = self._store.manifest(fingerprint)
            except DamagedRecord as error:
                self._manifests[fingerprint] = error
        return self._manifests[fingerprint]

    def _place(self, key: str) -> Path | str:
        return self._store.storage.name(key) if self._store.url else self._store.private / key

    def _check_record(
        self, read: Callable[[], object], key: str, clear: Callable[[], None]
    ) -> list[Damage]:
        try:
            read()
        except DamagedRecord:
            return [Damage(self._place(key), _UNREADABLE, clear)]
        return []

    def _check_other_record(self, key: str) -> list[Damage]:
        store, kind = self._store, key.partition("/")[0]
        read: Callable[[], object] = partial(store.read, Record, key)
        if kind == "name_lists":
            read = partial(load_name_list, store, PurePath(key).stem)
        if kind == "tokenizers":
            return self._check_record(read, key, partial(self._remove_tokenizer, key))
        return self._check_record(read, key, partial(store.storage.delete, [key]))

    def _check_answers(self) -> Iterator[Damage]:
        for key, size, repair in check_answers(self._store):
            self._count(size)
            self._answer_files += 1
            if repair:
                problem = f"{_UNREADABLE}; a repair keeps the answers in it that are sound"
                yield Damage(self._place(key), problem, repair, "kept answers")

    def _as_damage(self, suspect: Suspect) -> Damage:
        store, version = self._store, suspect.version
        key = manifest_key(version.shards[suspect.number].manifest.fingerprint)

        def clear() -> None:
            # Its files stay as long as a version names them, so its sound vectors are reused.
            store.storage.delete([key])
            # The store's copy of a tokenizer may have been made from the damaged input too.
            if suspect.input not in version.parents:
                for name in [*version.recipe.resources.values(), *_tokenizers(version)]:
                    if not self._inherits(version, name):
                        store.storage.delete([tokenizer_key(name)])

        label = f"{version.asset} version {version.id}, shard {suspect.number}"
        problem = f"may have been built from damage in {suspect.input}"
        return Damage(self._place(key.rpartition("/")[0]), problem, clear, label)

    def _remove_tokenizer(self, key: str) -> None:
        """A stage stores its tokenizer when it builds a shard, so one of its shards is made due."""
        self._store.storage.delete([key])
        for version in self._current:
            names = [n for n in _tokenizers(version) if tokenizer_key(n) == key]
            if names and version.parents and not self._inherits(version, names[0]):
                first = next(shard.manifest for shard in version.shards if shard.manifest.parts)
                self._store.storage.delete([manifest_key(first.fingerprint)])

    def _inherits(self, version: Version, tokenizer: str) -> bool:
        """Whether the ids of this tokenizer came with the version's input."""
        inputs = (v for v in self._versions if version.input_versions.get(v.asset) == v.id)
        return any(tokenizer in _tokenizers(input) for input in inputs)

    def _check_asset(self, versions: Versions) -> Iterator[Damage]:
        history, linked = versions.commits.newest_key(), versions.linked_id()
        yield from self._check_record(versions.draft, versions.draft_key, versions.discard_draft)
        lost = self._check_record(versions.history, history, versions.rewrite_history)
        if not lost and linked and linked not in versions.ids():
            place = self._place(versions.commits.next_key())
            lost = [Damage(place, "is missing", versions.rewrite_history, versions.asset)]
        yield from lost
        current = linked if lost else versions.current_id()
        others = [name for name in versions.stored() if name != current]
        for name in [current, *others] if current else others:
            label = f"{versions.asset} version {name}"
            try:
                version = versions.get(name)
                problem = "is missing"
            except DamagedRecord:
                version, problem = None, _UNREADABLE
            if version is None:
                # Leave an older version: no build would remake it, and its rows may be whole.
                remove = partial(self._store.delete_under, versions.key(name))
                clear = remove if name == current else _leave_as_it_is
                yield Damage(self._place(versions.key(name, VERSION)), problem, clear, label)
            else:
                self._versions.append(version)
                if name == current:
                    self._current.append(version)
                yield from self._check_version(versions, version, label, is_current=name == current)

    def _check_version(
        self, versions: Versions, version: Version, label: str, *, is_current: bool
    ) -> Iterator[Damage]:
        mark_gaps = partial(versions.mark_gaps, version.id)
        for number, shard in enumerate(version.shards):
            manifest, name = shard.manifest, f"{label}, shard {number}"
            if self._manifest(manifest.fingerprint):
                yield from self._check_shard(manifest.fingerprint, name)
            elif is_current:
                place = self._place(manifest_key(manifest.fingerprint))
                yield Damage(place, "is missing", _leave_as_it_is, name)
            for file in manifest.needed_files:
                if not self._was_replaced(manifest, file):
                    yield from self._check_object(file, mark_gaps, name)
            if shard.in_place and is_current:
                for rows in part_files(self._store, shard):
                    if rows.path and not _holds_its_rows(rows):
                        # A source is never touched. The next build reads it again by itself.
                        yield Damage(rows.path, "no longer holds the rows", _leave_as_it_is, label)
        for reading in version.readings:
            yield from self._check_object(reading.lines_file, _leave_as_it_is, label)
        if not (version.is_in_place or self._store.url):
            folder = versions.data_folder(version.id)
            for path, problem in self._check_public_folder(folder, version):
                yield Damage(path, problem, mark_gaps, label)
                yield Damage(path, problem, partial(_remove, path), label)

    def _was_replaced(self, manifest: Manifest, file: StoredFile) -> bool:
        """In format 1, a repair wrote new files in a shard's folder, and left old records."""
        now = self._manifest(manifest.fingerprint) if manifest.format == 1 else None
        return isinstance(now, Manifest) and now.format == 1 and file not in now.files

    def _check_public_folder(self, folder: Path, version: Version) -> Iterator[tuple[Path, str]]:
        for name, expected in linked_files(self._store, version, folder).items():
            if problem := self._check_file(folder / name, expected):
                yield folder / name, problem
        for name, content in descriptions(version, plain=is_plain(version, folder)).items():
            if not (path := folder / name).exists():
                yield path, "is missing"
            elif path.read_bytes() != content:
                yield path, _UNREADABLE

    def _check_shard(self, fingerprint: str, label: str | None) -> Iterator[Damage]:
        if fingerprint in self._checked_shards:
            return
        self._checked_shards.add(fingerprint)
        store, key = self._store, manifest_key(fingerprint)
        if isinstance(manifest := self._manifest(fingerprint), DamagedRecord):
            yield Damage(self._place(key), _UNREADABLE, partial(store.storage.delete, [key]), label)
            return

        def make_due() -> None:
            assert isinstance(manifest, Manifest)
            store.write(waiting_key(fingerprint), manifest)
            store.storage.delete([key])

        for file in manifest.needed_files if manifest else ():
            yield from self._check_object(file, make_due, label)

    def _check_object(
        self, file: StoredFile, first: Callable[[], None], label: str | None
    ) -> Iterator[Damage]:
        """A repair calls `first`, and then removes the file."""
        path = self._place(file.key)
        is_local = isinstance(path, Path)
        if (
            problem := self._check_file(Path(path), file)
            if is_local
            else self._check_in_bucket(file)
        ):
            yield Damage(path, problem, first, label)
            yield Damage(path, problem, partial(self._store.storage.delete, [file.key]), label)

    def _check_in_bucket(self, file: StoredFile) -> str | None:
        if file.key not in self._in_bucket:
            try:
                self._in_bucket[file.key] = stored_checksum(self._store, file.key)
                self._count(file.size)
            except FileNotFoundError:
                self._in_bucket[file.key] = None
            except DamagedObject:
                self._in_bucket[file.key] = _UNREADABLE
        if (found := self._in_bucket[file.key]) in (None, file.checksum):
            return None if found else "is missing"
        self._altered.add(file.key)
        return _UNREADABLE

    def _count(self, size: int) -> None:
        with self._counting:
            self.bytes += size
            self._on_bytes(self.bytes)

    def _check_file(self, path: Path, expected: StoredFile) -> str | None:
        """What is wrong with a file or a link to it, if anything."""
        problem = self._compare_with_record(path, expected)
        if problem and path.exists():
            self._altered.add(expected.key)
        return problem

    def _compare_with_record(self, path: Path, expected: StoredFile) -> str | None:
        try:
            status = path.stat()
            if status.st_size != expected.size:
                return f"has {status.st_size:,} of {expected.size:,} bytes"
            if status.st_ino not in self._checksums:
                self._checksums[status.st_ino] = checksum(path)
                self._count(status.st_size)
        except FileNotFoundError:
            return "is missing"
        except OSError as error:
            # Any other error, such as a lost mount, says nothing of the file.
            if error.errno != errno.EIO:
                raise
            return f"cannot be read: {error.strerror}"
        return None if self._checksums[status.st_ino] == expected.checksum else _UNREADABLE


def stored_bytes(store: Store) -> int:
    """About how much a `Verifier` will read. A bucket lists only the compressed sizes."""
    if store.url:
        current = filter(
            None, store.storage.each(_current_unless_damaged, Versions.of_all_assets(store))
        )
        manifests = [shard.manifest for version in current for shard in version.shards]
        return sum({file.key: file.size for m in manifests for file in m.needed_files}.values())
    tops = (OBJECTS, "shards", ANSWERS)
    return sum(entry.size for top in tops for entry in store.storage.list(top))


def _current_unless_damaged(versions: Versions) -> Version | None:
    with suppress(DamagedRecord):
        return versions.current()
    return None


def repair(store: Store, found: list[Damage]) -> None:
    """Remove what is damaged. The shards that name it, or may be built from it, are then due."""
    _clear_all(found)
    # An earlier release may have worked these out from damaged files.
    for kind in ("parts", "versions", "sources"):
        store.delete_under(str(store.cache(kind)))
    for versions in Versions.of_all_assets(store):
        if store.url:
            # Plain folders on this machine are fetched again when they are next asked for.
            store.discard(store.private / versions.key())
        current = _current_unless_damaged(versions)
        if current and versions.vouches_wrongly(current):
            versions.mark_gaps(current.id)
        versions.relink_repaired_files()


def _holds_its_rows(file: PartFile) -> bool:
    """Reading trusts a source whose size and times are unchanged. This compares the rows too."""
    try:
        table = file.table()
        table.validate(full=True)
    except (SeqassetsError, pa.ArrowException):
        return False
    return content_hash(table) == file.part.content


def _tokenizers(version: Version) -> list[str]:
    """The tokenizers that the version's columns of ids name."""
    names = (TokenInfo.of(field).tokenizer for field in version.row_schema or ())
    return [name for name in names if name]


def _clear_all(found: list[Damage]) -> None:
    for damage in found:
        damage.clear()


def _leave_as_it_is() -> None:
    pass


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
