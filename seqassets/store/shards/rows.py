"""Runs of parts: the rows that a stage's task reads, and the files of a whole asset."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from seqassets.columns.batches import BATCH_ROWS, rows_per_batch
from seqassets.columns.gather import Gatherer, SelectedTable
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import Span, Version
from seqassets.store.shards.parts import Columns, PartFile, part_files
from seqassets.store.shards.tables import selected_table, table_of

# A worker reads every shard of an asset in turn, so it keeps only the latest tables mapped.
_RECENT_TABLES = 128
# Those with a selection take a few bytes of memory for each row, so fewer of them are kept.
_RECENT_SELECTIONS = 16


class _MappedRows:
    """The mapped columns of one `Rows`."""

    _recent: WeakKeyDictionary["Rows", "_MappedRows"] = WeakKeyDictionary()
    _last_copy: ClassVar[WeakKeyDictionary["Rows", pa.Table]] = WeakKeyDictionary()
    _lock = threading.Lock()

    def __init__(self, rows: "Rows") -> None:
        self._mapped: SelectedTable = selected_table(rows._files, rows._columns)
        self._table = self._mapped.as_table()

    @classmethod
    def of(cls, rows: "Rows") -> "_MappedRows":
        """The mapping is kept while `rows` lives and is among those last used."""
        mapped = cls._recent.get(rows) or _MappedRows(rows)
        with cls._lock:
            cls._recent.pop(rows, None)
            cls._recent[rows] = mapped
            selected = [key for key, each in cls._recent.items() if each._table is None]
            for old in {*list(cls._recent)[:-_RECENT_TABLES], *selected[:-_RECENT_SELECTIONS]}:
                del cls._recent[old]
        return mapped

    def table(self, rows: "Rows") -> pa.Table:
        if self._table is not None:
            return self._table
        if (copy := self._last_copy.get(rows)) is None:
            self._last_copy.clear()
            copy = self._last_copy[rows] = table_of(rows._files, rows._columns)
        return copy

    @cached_property
    def gatherer(self) -> Gatherer:
        columns = [each.values for each in self._mapped.columns]
        # `nbytes` would read offsets all over the files.
        row_bytes = sum(column.get_total_buffer_size() // len(column) for column in columns)
        return Gatherer(self._mapped, rows_per_batch(1, row_bytes, BATCH_ROWS))


class Rows:
    """Consecutive rows of one split: one part, or the parts of a run of shards."""

    def __init__(
        self,
        span: Span,
        files: Sequence[PartFile],
        shards: range | None = None,
        columns: Columns = None,
    ) -> None:
        self._span, self._files, self._columns = span, files, columns
        self._shards = range(span.first, span.stop) if shards is None else shards
        self._count = sum(file.part.rows for file in files)
        self._views: dict[frozenset[str], Rows] = {}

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
        """A hash of the rows, with all their columns."""
        return digest([file.part.content for file in self._files])

    @property
    def size(self) -> int:
        """About how many bytes the rows take, with all their columns."""
        return sum(file.part.size for file in self._files)

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns. There must be at least one row."""
        return self._files[0].schema(self._columns)

    def select(self, columns: Sequence[str]) -> "Rows":
        """The same rows with only those of these columns that they have. No other is then read.

        >>> scores = rows.select(["score"]).table["score"]
        """
        if (key := frozenset(columns)) not in self._views:
            names = [name for name in key if self._columns is None or name in self._columns]
            self._views[key] = Rows(self._span, self._files, self._shards, names)
        return self._views[key]

    @property
    def table(self) -> pa.Table:
        """All the rows. There must be at least one.

        They are mapped, which takes no memory. But columns from which an earlier stage dropped
        rows must be copied together, into memory or if large to the disk, so `select` first.
        """
        return _MappedRows.of(self).table(self)

    def batches(self, max_rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
        """The rows in order, in batches of at most `max_rows` rows and about 16 MB."""
        for file in self._files:
            yield from file.batches(max_rows, self._columns)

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
