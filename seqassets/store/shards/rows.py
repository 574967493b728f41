"""Reading stored rows. Each file is checked, and then mapped from disk."""

import errno
import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from seqassets.columns.batches import BATCH_ROWS, cut_batch, rows_per_batch
from seqassets.columns.gather import Gatherer
from seqassets.errors import SeqassetsError
from seqassets.store.cache import is_cached, write_cached_table
from seqassets.store.hashing import digest, schema_digest
from seqassets.store.integrity import check_file
from seqassets.store.layout import Store
from seqassets.store.records import InPlace, Part, Shard, Span, Version, decode_schema
from seqassets.store.shards.arrow_files import map_arrow
from seqassets.store.shards.in_place import SourceWatch, rows_in_place
from seqassets.wording import size

# A worker reads every shard of an asset in turn, so it keeps only the latest tables mapped.
_RECENT_TABLES = 128
# Libraries, threads and allocators need mappings too. A few files always fit in that reserve.
_SPARE_MAPPINGS = 8192
_FEW_FILES = 32
_MAPPING_REMEDY = "Raise the limit with sysctl -w vm.max_map_count=1048576, or raise shard_rows:."


@dataclass(frozen=True)
class PartFile:
    """A part, and the file that holds it."""

    part: Part
    path: Path
    in_place: InPlace | None = None
    store: Store | None = None
    checksum: str | None = None
    """None for a user's file, and for one that is not published yet."""

    def check(self) -> None:
        """Raise `DamagedFile` unless the file has its checksum. It is read only the first time."""
        if self.store and self.checksum:
            check_file(self.store, self.path, self.checksum)

    def table(self) -> pa.Table:
        self.check()
        return self.unchecked_table()

    def unchecked_table(self) -> pa.Table:
        """For a reader that checks rows before it uses them, as `RowChecker` does."""
        place = self.in_place
        return rows_in_place(self.path, place, self.part) if place else map_arrow(self.path)

    def batches(self, max_rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
        """The rows in order. A source that is read in place is checked around each batch."""
        watch = watch_sources([self])
        for stored in self.table().to_batches():
            for batch in cut_batch(stored, max_rows):
                yield batch
                watch.check()

    def schema(self) -> pa.Schema:
        return decode_schema(self.in_place.arrow_schema) if self.in_place else self.table().schema


def part_files(store: Store, shard: Shard) -> list[PartFile]:
    manifest = shard.manifest
    if place := shard.in_place:
        if not (copy := store.manifest(copy_fingerprint(shard))):
            return [
                PartFile(part, store.root / place.path, place, store) for part in manifest.parts
            ]
        manifest = copy
    folder = store.shard_folder(manifest.fingerprint)
    checksums = {file.name: file.checksum for file in manifest.files}
    return [
        PartFile(part, folder / part.file_name, None, store, checksums.get(part.file_name))
        for part in manifest.parts
    ]


def copy_fingerprint(shard: Shard) -> str:
    """Names the shard into which `pin` copies the rows that this one reads in place."""
    return digest(["copy", shard.manifest.fingerprint])


def check_files(files: Sequence[PartFile]) -> None:
    # Workers that need the same files start at different ones, and so share the work.
    start = hash(str(os.getpid())) % max(len(files), 1)
    for file in chain(files[start:], files[:start]):
        file.check()


def watch_sources(files: Iterable[PartFile]) -> SourceWatch:
    """Start to watch the files that are sources read in place. The store's own never change."""
    return SourceWatch((file.path, file.in_place) for file in files if file.in_place)


def table_of(files: Sequence[PartFile], *, checked: bool = True) -> pa.Table:
    """The rows of any number of files, mapped. There must be at least one.

    Unless `checked`, no value may be used before a `RowChecker` has checked its row.
    """
    if not can_map(files):
        return map_arrow(joined_copy(files))
    if not checked:
        # Damage to a file's headers can raise any kind of error. The check below names the file.
        with suppress(Exception):
            tables = [file.unchecked_table() for file in files]
            table = pa.concat_tables(tables)
            table.validate()
            has_its_rows = list(map(len, tables)) == [file.part.rows for file in files]
            if has_its_rows and schema_digest(table.schema) == files[0].part.columns:
                return table
    check_files(files)
    return pa.concat_tables(file.unchecked_table() for file in files)


def can_map(files: Sequence[PartFile]) -> bool:
    """Whether this process has room to map all of these files. Linux allows about 65,000."""
    if len(files) <= _FEW_FILES or sys.platform != "linux":
        return True
    # The shards that are read in place from one file share its mapping.
    sources = {file.path for file in files if file.in_place}
    return len(sources) + sum(not file.in_place for file in files) <= free_mappings()


def free_mappings() -> int:
    limit = int(Path("/proc/sys/vm/max_map_count").read_bytes())
    return limit - Path("/proc/self/maps").read_bytes().count(b"\n") - _SPARE_MAPPINGS


def joined_copy(files: Sequence[PartFile]) -> Path:
    """One Arrow file in the store's cache with the rows of all of these. It is made only once."""
    store = files[0].store
    assert store, "these files come from part_files"
    # This is not the hash of any part, so `gc` frees the copy once no lease is held.
    path = store.part_cache(digest([file.part.content for file in files])) / "joined.arrow"
    if is_cached(store, path):
        return path
    from filelock import FileLock

    needed = sum(file.part.size for file in files)
    cause = f"{len(files):,} shards are more than this process can map"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The first worker makes it, and the others wait.
        with FileLock(path.with_suffix(".lock")):
            if not is_cached(store, path):
                if needed > shutil.disk_usage(path.parent).free:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                note = f"{cause}, so their {size(needed)} are copied to one file, once."
                print(note, _MAPPING_REMEDY, file=sys.stderr)
                batches = (batch for file in files for batch in file.batches())
                write_cached_table(store, path, files[0].schema(), batches)
    except OSError as error:
        raise SeqassetsError(
            f"{cause}, and a copy of their {size(needed)} cannot be written in {path.parent}: "
            f"{error.strerror or error}. {_MAPPING_REMEDY}"
        ) from error
    return path


class _MappedRows:
    """The mapped table of one `Rows`."""

    _recent: WeakKeyDictionary["Rows", "_MappedRows"] = WeakKeyDictionary()
    _lock = threading.Lock()

    def __init__(self, files: Sequence[PartFile]) -> None:
        self.table, self._size = table_of(files), sum(file.part.size for file in files)

    @classmethod
    def of(cls, rows: "Rows") -> "_MappedRows":
        """The mapping is kept while `rows` lives and is among the `_RECENT_TABLES` last used."""
        mapped = cls._recent.get(rows) or _MappedRows(rows._files)
        with cls._lock:
            cls._recent.pop(rows, None)
            cls._recent[rows] = mapped
            if len(cls._recent) > _RECENT_TABLES:
                del cls._recent[next(iter(cls._recent))]
        return mapped

    @cached_property
    def gatherer(self) -> Gatherer:
        return Gatherer(self.table, rows_per_batch(len(self.table), self._size, BATCH_ROWS))


class Rows:
    """Consecutive rows of one split: one part, or the parts of a run of shards."""

    def __init__(self, span: Span, files: Sequence[PartFile], shards: range | None = None) -> None:
        self._span, self._files = span, files
        self._shards = range(span.first, span.stop) if shards is None else shards
        self._count = sum(file.part.rows for file in files)

    def __len__(self) -> int:
        return self._count

    @property
    def split(self) -> str:
        return self._span.split

    @property
    def shards(self) -> range:
        """The numbers of the shards that hold these rows."""
        return self._shards

    @cached_property
    def content(self) -> str:
        """A hash of the rows."""
        return digest([file.part.content for file in self._files])

    @property
    def size(self) -> int:
        """About how many bytes the rows take, with all their columns."""
        return sum(file.part.size for file in self._files)

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns. There must be at least one row."""
        return self._files[0].schema()

    def select(self, columns: Sequence[str]) -> "Rows":
        """The same rows with only these columns, so that no other is read."""
        return self

    @property
    def table(self) -> pa.Table:
        """All the rows. They are mapped, so this takes no memory. There must be at least one."""
        return _MappedRows.of(self).table

    def batches(self, max_rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
        """The rows in order, in batches of at most `max_rows` rows and about 16 MB."""
        for file in self._files:
            yield from file.batches(max_rows)

    def take(self, numbers: Any) -> Iterator[pa.RecordBatch]:
        """The rows of these numbers, in the order given, in batches of about 16 MB."""
        if not len(numbers):
            return iter(())
        return _MappedRows.of(self).gatherer.take(np.asarray(numbers, np.int64))


def fingerprint_of(recipe: str, inputs: Sequence[Rows], params: Mapping[str, Any]) -> str:
    """The name of the shard that a recipe, given by its identity, makes of these rows."""
    return digest([recipe, [[rows.split, rows.content] for rows in inputs], dict(params)])


@dataclass(frozen=True)
class AssetFiles:
    """The files of an asset that a stage reads. A shard that is not built yet has none."""

    asset: str
    version: str | None
    splits: list[str]
    shards: list[list[PartFile]]

    @staticmethod
    def of_version(store: Store, version: Version) -> "AssetFiles":
        shards = [part_files(store, shard) for shard in version.shards]
        return AssetFiles(version.asset, version.id, version.splits, shards)

    @property
    def files(self) -> list[PartFile]:
        return list(chain.from_iterable(self.shards))

    def of_span(self, span: Span) -> list[PartFile]:
        shards = self.shards[span.first : span.stop]
        return [file for files in shards for file in files if file.part.split == span.split]
