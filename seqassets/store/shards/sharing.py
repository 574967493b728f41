"""Writing a stage's part so that it shares the columns which the stage left as they were.

Origins only say where to look. A column is shared if the stage never held it, or if what the stage
wrote equals the input's values. Whatever is decided here, the part has the same rows.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.columns.ranges import Numbers, grouped
from seqassets.errors import SeqassetsError
from seqassets.store.hashing import (
    ColumnHash,
    ContentHasher,
    content_hash,
    content_of_columns,
    schema_digest,
)
from seqassets.store.objects import describe_file
from seqassets.store.records import Part, Piece
from seqassets.store.shards.arrow_files import map_arrow
from seqassets.store.shards.parts import PartFile, PartReader, PieceReader, narrowed
from seqassets.store.shards.selections import Selection, write_selection
from seqassets.store.shards.writer import PartWriter, schema_difference

# Below this share of an object's rows, a part is written flat. That bounds the rows that a reader
# passes over, and those that `gc` cannot free.
_LEAST_SHARE = 0.5
_OPEN_READERS = 4


class InputParts:
    """The parts that a task reads, with their rows numbered end to end, as origins are."""

    def __init__(self, files: Sequence[PartFile]) -> None:
        self.files = files
        self.starts = np.cumsum([0, *(file.part.rows for file in files)])
        self.reader = lru_cache(_OPEN_READERS)(lambda n, names: PartReader(files[n], names))

    def number_of(self, origin: int) -> int:
        """The number of the part that has this row."""
        return int(np.searchsorted(self.starts, origin, "right")) - 1

    def schema_at(self, origin: int) -> pa.Schema:
        return self.files[self.number_of(origin)].schema()

    @cached_property
    def batch_rows(self) -> int:
        """How many rows, with all their columns, make a batch."""
        return min(file.batch_rows for file in self.files)

    def take(self, origins: Numbers, names: Sequence[str]) -> pa.RecordBatch:
        """These columns of these rows, in any order."""
        if (np.diff(origins) > 0).all():
            rising, order = origins, None
        else:
            rising, order = np.unique(origins, return_inverse=True)
        if (first := self.number_of(rising[0])) == self.number_of(rising[-1]):
            rows = self.reader(first, tuple(names)).take(rising - self.starts[first])
        else:
            groups = grouped(np.searchsorted(self.starts, rising, "right") - 1)
            rows = pa.concat_batches([self.take(rising[here], names) for _, here in groups])
        return rows if order is None else rows.take(order)


class _Shared(NamedTuple):
    """The columns of one input part that are shared so far."""

    number: int
    compared: list[str]
    """Those that the stage writes, unchanged."""
    unread: list[str]
    """Those that it never holds."""


class SharingWriter:
    """Takes one split's rows. Only the columns that it cannot share go to a new object."""

    def __init__(
        self, split: str, schema: pa.Schema, folder: Path, inputs: InputParts, *, may_share: bool
    ) -> None:
        self.split, self.schema, self.rows = split, schema, 0
        self._folder, self._inputs, self._may_share = folder, inputs, may_share
        self._shared: _Shared | None = None
        self._own: PartWriter | None = None
        self._origins: list[Numbers] = []
        """Those of each batch so far, while anything is shared."""
        self._compared = ContentHasher(pa.schema([]))
        self._compared_size = 0

    def write(self, schema: pa.Schema, rows: pa.RecordBatch, origins: Numbers | None) -> None:
        """Append rows of this schema. The columns that `rows` lacks are the input's at `origins`.

        `origins` is None if some row has no input row that it could equal.
        """
        if not schema.equals(self.schema):
            raise SeqassetsError(schema_difference(self.schema, schema))
        if self._shared or (self._may_share and not self.rows):
            shared = self._sharable(rows, origins)
            if shared != self._shared:
                self._rewrite(shared)
        self._append(rows, origins)
        self.rows += len(rows)

    def finish(self) -> Part:
        if self._shared and (part := self._shared_part(self._shared)):
            return part
        if self._shared:
            self._rewrite(None)
        assert self._own
        return self._own.finish()

    def _sharable(self, rows: pa.RecordBatch, origins: Numbers | None) -> _Shared | None:
        """What can be shared of these rows and of all before them."""
        if origins is None or (np.diff(origins) <= 0).any():
            return None
        number, before = self._inputs.number_of(origins[0]), self._shared
        if origins[-1] >= self._inputs.starts[number + 1]:
            return None
        held = set(rows.schema.names)
        unread = [name for name in self.schema.names if name not in held]
        if not before:
            names = self._candidates(self._inputs.files[number])
            if not names.issuperset(unread):
                return None
            compared = [name for name in self.schema.names if name in names and name in held]
            before = _Shared(number, compared, unread)
        elif (before.number, before.unread) != (number, unread):
            return None
        if self._origins and origins[0] <= self._origins[-1][-1]:
            return None
        stored = self._inputs.take(origins, before.compared) if before.compared else rows
        same = [name for name in before.compared if _are_same(rows[name], stored[name])]
        return _Shared(number, same, unread) if same or unread else None

    def _candidates(self, file: PartFile) -> set[str]:
        """The columns that the input has too, with the same type."""
        theirs = file.schema()
        has_twins = any(len(set(each.names)) < len(each) for each in (theirs, self.schema))
        # A source that is read in place may change, so nothing refers to it.
        if file.in_place or has_twins:
            return set()
        types = dict(zip(theirs.names, theirs.types, strict=True))
        return {field.name for field in self.schema if types.get(field.name) == field.type}

    def _rewrite(self, shared: _Shared | None) -> None:
        """Go on with these columns shared, and write the rows so far again to match."""
        origins, own = self._origins, self._own
        batches = [pa.record_batch({})] * len(origins)
        if own and own.object:
            own.object.close()
            batches = map_arrow(own.object.path).to_batches()
            own.object.path.unlink()
        self._shared, self._origins, self._own, self._compared_size = shared, [], None, 0
        self._compared = ContentHasher(narrowed(self.schema, shared.compared if shared else []))
        for numbers, batch in zip(origins, batches, strict=True):
            self._append(batch, numbers)

    def _append(self, rows: pa.RecordBatch, origins: Numbers | None) -> None:
        own = self.schema
        if shared := self._shared:
            assert origins is not None
            self._origins.append(origins)
            if shared.compared:
                same = self._completed(narrowed(own, shared.compared), rows, origins)
                self._compared.update(same)
                self._compared_size += same.nbytes
            own = narrowed(own, list(set(own.names) - {*shared.compared, *shared.unread}))
        if own.names:
            self._own = self._own or PartWriter(self.split, own, self._folder)
            self._own.write(self._completed(own, rows, origins))

    def _completed(
        self, schema: pa.Schema, rows: pa.RecordBatch, origins: Numbers | None
    ) -> pa.RecordBatch:
        """The columns of `schema`, from `rows` or else from the input."""
        if rows.schema.names == schema.names:
            return rows
        held = set(rows.schema.names)
        if missing := [name for name in schema.names if name not in held]:
            assert origins is not None
            stored = self._inputs.take(origins, missing)
        columns = [rows[name] if name in held else stored[name] for name in schema.names]
        return pa.record_batch(columns, schema)

    def _shared_part(self, shared: _Shared) -> Part | None:
        """None if too few of an object's rows are left."""
        file = self._inputs.files[shared.number]
        readers = PartReader(file, [*shared.compared, *shared.unread]).pieces
        if any(self.rows < _LEAST_SHARE * each.object.index.row_starts[-1] for each in readers):
            return None
        hashes = dict(zip(shared.compared, self._compared.column_hashes(), strict=True))
        size = self._compared_size + self._hash_unread(shared, readers, hashes)
        rows = np.concatenate(self._origins) - self._inputs.starts[shared.number]
        pieces = list(self._pieces(readers, rows, hashes, is_whole=self.rows == file.part.rows))
        if self._own:
            hashes |= zip(self._own.schema.names, self._own.hasher.column_hashes(), strict=True)
            own = self._own.finish()
            pieces.append(own.pieces[0].model_copy(update={"columns": self._own.schema.names}))
            size += own.size
        content = content_of_columns(self.schema, map(hashes.__getitem__, self.schema.names))
        if content == file.part.content:
            return file.part.model_copy(update={"split": self.split})
        (path := self._folder / f"{self.split}.schema").write_bytes(self.schema.serialize())
        return Part(
            split=self.split,
            rows=self.rows,
            size=size,
            content=content,
            columns=schema_digest(self.schema),
            # The first piece has the input's own columns, of which there may be hundreds.
            pieces=[pieces[0].model_copy(update={"columns": None}), *pieces[1:]],
            schema_file=describe_file(path, path.name),
        )

    def _hash_unread(
        self, shared: _Shared, readers: list[PieceReader], hashes: dict[str, ColumnHash]
    ) -> int:
        """Add the hashes of the columns that the stage never held, and give their size."""
        size, unread = 0, set(shared.unread)
        if self.rows == self._inputs.files[shared.number].part.rows:
            for reader in readers:
                stored = {name: found for name, found in reader.hashes.items() if name in unread}
                known = [n for n, name in enumerate(reader.names) if name in stored]
                hashes |= {reader.names[n]: stored[reader.names[n]] for n in known}
                whole = reader.object.size_of([reader.columns[n] for n in known])
                size += whole * self.rows // int(reader.object.index.row_starts[-1])
        schema = narrowed(self.schema, list(unread - hashes.keys()))
        hasher = ContentHasher(schema)
        for origins in self._origins if schema.names else ():
            batch = self._inputs.take(origins, schema.names).select(schema.names)
            hasher.update(batch)
            size += batch.nbytes
        hashes |= zip(schema.names, hasher.column_hashes(), strict=True)
        return size

    def _pieces(
        self,
        readers: list[PieceReader],
        rows: Numbers,
        hashes: dict[str, ColumnHash],
        *,
        is_whole: bool,
    ) -> Iterator[Piece]:
        """The input's pieces with their selections composed, so that no reader follows a chain."""
        for number, reader in enumerate(readers):
            file = reader.piece.selection
            if not is_whole:
                selection = Selection(reader.places(rows), {n: hashes[n] for n in reader.names})
                path = self._folder / f"{self.split}.{number}.selection"
                file = write_selection(path, selection, reader.object.index.row_starts[-1])
            yield Piece(object=reader.piece.object, columns=reader.names, selection=file)


def _are_same(one: pa.Array, other: pa.Array) -> bool:
    # `equals` takes 0.0 for -0.0, and no NaN for another.
    if not any(name in str(one.type) for name in ("float", "double", "extension")):
        return bool(one.equals(other))
    return content_hash(pa.table([one], [""])) == content_hash(pa.table([other], [""]))
