"""Reading one part. Only the columns asked for are read, and each is checked first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqassets.columns.batches import BATCH_ROWS, cut_batch, rows_per_batch
from seqassets.columns.ranges import Numbers
from seqassets.store.hashing import ColumnHash, digest
from seqassets.store.layout import Store
from seqassets.store.objects import read_object
from seqassets.store.records import InPlace, Part, Piece, Shard, decode_schema
from seqassets.store.shards.arrow_objects import ArrowObject, fetched_property
from seqassets.store.shards.in_place import SourceWatch, rows_in_place
from seqassets.store.shards.selections import Selection, read_selection

Columns = Sequence[str] | None
"""The names of some columns, or None for all. Rows always have them in their stored order."""

# By their hashes. All parts of an asset have one schema, so it is read once.
_SCHEMAS: dict[str, pa.Buffer] = {}


@dataclass(frozen=True)
class PartFile:
    """A part, and the store that has its objects. It is small, and holds nothing open."""

    store: Store
    part: Part
    in_place: InPlace | None = None

    @property
    def path(self) -> Path | None:
        """The user's file, for rows that are read in place."""
        return self.store.root / self.in_place.path if self.in_place else None

    def schema(self, columns: Columns = None) -> pa.Schema:
        if self.in_place:
            return narrowed(decode_schema(self.in_place.arrow_schema), columns)
        if (name := self.part.columns) not in _SCHEMAS:
            if file := self.part.schema_file:
                _SCHEMAS[name] = pa.py_buffer(read_object(self.store, file))
            else:
                first = ArrowObject(self.store, self.part.pieces[0].object)
                _SCHEMAS[name] = first.schema().serialize()
        schema = pa.ipc.read_schema(_SCHEMAS[name])
        # Empty metadata is {} or None by which part was read first, and Parquet tells them apart.
        return narrowed(schema if schema.metadata else schema.remove_metadata(), columns)

    def table(self, columns: Columns = None) -> pa.Table:
        """The rows. Columns with a selection are copied, and the others are mapped."""
        reader = PartReader(self, columns)
        return pa.Table.from_batches(reader.windows(), reader.schema)

    def batches(
        self, max_rows: int = BATCH_ROWS, columns: Columns = None
    ) -> Iterator[pa.RecordBatch]:
        """The rows in order. A source that is read in place is checked around each batch."""
        watch = watch_sources([self])
        for window in PartReader(self, columns).windows():
            for batch in cut_batch(window, max_rows):
                yield batch
                watch.check()

    @property
    def batch_rows(self) -> int:
        """How many rows, with all their columns, make a batch."""
        return rows_per_batch(self.part.rows, self.part.size, BATCH_ROWS)


class PieceReader:
    """The wanted columns of one piece. Its object is opened only when they are first needed."""

    def __init__(self, store: Store, piece: Piece, names: list[str], only: Numbers | None) -> None:
        self.piece, self.names = piece, names
        self.object = ArrowObject(store, piece.object)
        self._store, self._only = store, only

    @fetched_property
    def columns(self) -> list[int]:
        """The numbers of the columns in the object."""
        stored = self.object.index.names
        if self.names == stored:
            return list(range(len(stored)))
        numbers = {name: number for number, name in enumerate(stored)}
        return [numbers[name] for name in self.names]

    @fetched_property
    def stored(self) -> pa.Table:
        """The columns with all the rows of the object, mapped."""
        batches = None if self._only is None else self.batches_of(self._only).tolist()
        return self.object.table(self.columns, batches)

    @fetched_property
    def selection(self) -> Selection | None:
        return self.read_selection() if self.piece.selection else None

    def read_selection(self) -> Selection:
        """Unlike `selection`, it is not kept. There must be one."""
        assert self.piece.selection
        return read_selection(self._store, self.piece.selection)

    @property
    def hashes(self) -> dict[str, ColumnHash]:
        """The hashes of the selected rows, of those columns for which they are stored."""
        if self.selection:
            return self.selection.hashes
        index = self.object.index
        return dict(zip(index.names, index.hashes or [], strict=False))

    def places(self, rows: Numbers) -> Numbers:
        """Where these rows of the part are in the object."""
        return self.selection.places[rows] if self.selection else rows

    def batches_of(self, rows: Numbers) -> Numbers:
        """The object's batches that hold these rows of the part."""
        starts = self.object.index.row_starts
        return np.unique(np.searchsorted(starts, self.places(rows), "right") - 1)

    def batch_starts(self) -> Numbers:
        """The rows of the part at which the object's batches start."""
        starts = self.object.index.row_starts
        return np.searchsorted(self.selection.places, starts) if self.selection else starts


class PartReader:
    """One part, opened to read some of its columns."""

    def __init__(
        self, file: PartFile, columns: Columns = None, only: Numbers | None = None
    ) -> None:
        """If `only` some rows will be taken, just the stored batches around those are read."""
        self.file, whole = file, file.schema()
        self.schema = narrowed(whole, columns)
        named = {name for piece in file.part.pieces for name in piece.columns or ()}
        self.pieces: list[PieceReader] = []
        for piece in file.part.pieces:
            own = set(whole.names) - named if piece.columns is None else set(piece.columns)
            if names := [name for name in self.schema.names if name in own]:
                self.pieces.append(PieceReader(file.store, piece, names, only))

    def windows(self) -> Iterator[pa.RecordBatch]:
        """All rows in order, cut wherever a stored batch ends, so that few need to be copied."""
        if self.file.in_place:
            yield from self.source_rows.to_batches()
        elif len(self.pieces) == 1 and not self.pieces[0].selection:
            yield from pa.table(self.pieces[0].stored.columns, schema=self.schema).to_batches()
        else:
            starts = [piece.batch_starts() for piece in self.pieces]
            for start, stop in pairwise(np.unique(np.concatenate([[0, len(self)], *starts]))):
                yield self.take(np.arange(start, stop))

    def __len__(self) -> int:
        return self.file.part.rows

    def take(self, rows: Numbers) -> pa.RecordBatch:
        """The rows of these numbers, which must rise. There must be at least one."""
        if not self.schema.names:
            blank = pa.record_batch([pa.nulls(len(rows))], [""]).select([])
            return blank.replace_schema_metadata(self.schema.metadata)
        if self.file.in_place:
            return pa.record_batch(_take_rising(self.source_rows, rows), self.schema)
        taken = [_take_rising(piece.stored, piece.places(rows)) for piece in self.pieces]
        if len(taken) == 1:
            return pa.record_batch(taken[0], self.schema)
        names = (name for piece in self.pieces for name in piece.names)
        by_name = dict(zip(names, (column for each in taken for column in each), strict=True))
        return pa.record_batch([by_name[name] for name in self.schema.names], self.schema)

    @cached_property
    def source_rows(self) -> pa.Table:
        """The rows of a part that is read in place, mapped."""
        assert self.file.path and self.file.in_place
        table = rows_in_place(self.file.path, self.file.in_place, self.file.part)
        return table if table.schema == self.schema else table.select(self.schema.names)


def _take_rising(table: pa.Table, rows: Numbers) -> list[pa.Array]:
    first, count = int(rows[0]), int(rows[-1] - rows[0]) + 1
    table = table.slice(first, count)
    if count > len(rows):
        mask = np.zeros(count, np.bool_)
        mask[rows - first] = True
        table = table.filter(pa.array(mask))
    return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]


def narrowed(schema: pa.Schema, columns: Columns) -> pa.Schema:
    """The schema with only those of these columns that it has."""
    if columns is None:
        return schema
    wanted = set(columns)
    return pa.schema([field for field in schema if field.name in wanted], schema.metadata)


def read_ranges(file: PartFile, ranges: Iterable[range]) -> list[pa.Table]:
    """A few runs of a part's rows, checked without reading the rest of it."""
    runs = [np.arange(each.start, min(each.stop, file.part.rows)) for each in ranges]
    reader = PartReader(file, only=np.concatenate([np.empty(0, np.int64), *runs]))
    empty = pa.Table.from_batches([], reader.schema)
    return [pa.table(reader.take(rows)) if len(rows) else empty for rows in runs]


def part_files(store: Store, shard: Shard) -> list[PartFile]:
    if shard.in_place and (copy := store.manifest(copy_fingerprint(shard))):
        return [PartFile(store, part) for part in copy.parts]
    return [PartFile(store, part, shard.in_place) for part in shard.manifest.parts]


def copy_fingerprint(shard: Shard) -> str:
    """Names the shard that has a flat copy of the rows which this one shares or reads in place."""
    return digest(["copy", shard.manifest.fingerprint])


def watch_sources(files: Iterable[PartFile]) -> SourceWatch:
    """Start to watch the files that are sources read in place. The store's own never change."""
    return SourceWatch((file.path, file.in_place) for file in files if file.path and file.in_place)
