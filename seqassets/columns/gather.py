"""Taking rows in any order from a mapped table of many chunks.

`pyarrow.Table.take` would first join the chunks, which copies the whole table into memory.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets import _rows
from seqassets.columns.ranges import Numbers, grouped
from seqassets.columns.tokens import is_list
from seqassets.errors import SeqassetsError

_BYTE_TYPES = {pa.string(): 4, pa.binary(): 4, pa.large_string(): 8, pa.large_binary(): 8}


Places = NDArray[np.integer]


class SelectedColumn(NamedTuple):
    """A column whose rows may lie among others."""

    values: pa.ChunkedArray
    places: Places | None = None
    """Where each of its rows is in `values`. None if it has them all."""


class SelectedTable(NamedTuple):
    """Rows that can be taken by number without first being copied together."""

    schema: pa.Schema
    columns: list[SelectedColumn]

    @staticmethod
    def of(table: pa.Table) -> "SelectedTable":
        return SelectedTable(table.schema, list(map(SelectedColumn, table.columns)))

    def as_table(self) -> pa.Table | None:
        """None if any column has a selection."""
        if any(column.places is not None for column in self.columns):
            return None
        return pa.table([column.values for column in self.columns], schema=self.schema)

    def column(self, name: str) -> SelectedColumn:
        return self.columns[int(self.schema.names.index(name))]


class NativeColumn:
    """Numbers, text, or lists of numbers, copied by native code."""

    def __init__(self, name: str, column: pa.ChunkedArray, places: Places | None = None) -> None:
        self.name, self.type, self._places = name, column.type, places
        self.is_list = is_list(self.type)
        self._item_size, self._offset_size = 1, _BYTE_TYPES.get(self.type, 0)
        if self.is_list or not self._offset_size:
            self._item_size = (self.type.value_type if self.is_list else self.type).byte_width
        if self.is_list and not pa.types.is_fixed_size_list(self.type):
            self._offset_size = 8 if pa.types.is_large_list(self.type) else 4
        chunks = [self._buffers(chunk) for chunk in column.chunks if len(chunk)]
        length = getattr(self.type, "list_size", 1)
        self._column = _rows.Column(self._item_size, self._offset_size, length, chunks)

    @staticmethod
    def handles(column: pa.ChunkedArray) -> bool:
        if is_list(column.type):
            fits = _is_fixed_width(column.type.value_type)
            return fits and not any(chunk.values.null_count for chunk in column.chunks)
        return column.type in _BYTE_TYPES or _is_fixed_width(column.type)

    def select(self, rows: Numbers) -> _rows.Selection:
        try:
            return self._column.select(_placed(rows, self._places))
        except ValueError as error:
            raise SeqassetsError(
                f'The column "{self.name}" is damaged: {error}. Restore the file that holds it.'
            ) from error

    def take(self, rows: Numbers) -> pa.Array:
        found = self.select(rows)
        items = pa.allocate_buffer(found.byte_count)
        found.copy_to(items)
        buffers = [pa.array(found.validity()).buffers()[1] if found.null_count else None]
        if self._offset_size:
            offsets = pa.array(np.append(0, found.lengths().cumsum()), f"i{self._offset_size}")
            buffers.append(offsets.buffers()[1])
        if not self.is_list:
            return pa.Array.from_buffers(self.type, len(rows), [*buffers, items], found.null_count)
        count = found.byte_count // self._item_size
        child = pa.Array.from_buffers(self.type.value_type, count, [None, items])
        return pa.Array.from_buffers(self.type, len(rows), buffers, found.null_count, 0, [child])

    def _buffers(self, chunk: pa.Array) -> tuple[int, Any, Any, Any, int]:
        buffers = chunk.buffers()
        first_item = chunk.values.offset if self.is_list else 0
        offsets = None
        if self._offset_size:
            offsets = buffers[1].slice(chunk.offset * self._offset_size)
        else:
            first_item += chunk.offset * getattr(self.type, "list_size", 1)
        items = buffers[-1] and buffers[-1].slice(first_item * self._item_size)
        return len(chunk), items, offsets, buffers[0] if chunk.null_count else None, chunk.offset


class _AnyColumn:
    """Any other type, taken chunk by chunk."""

    def __init__(self, column: pa.ChunkedArray, places: Places | None) -> None:
        self._chunks, self._places = column.chunks, places
        self._starts = np.cumsum([0, *map(len, self._chunks)])

    def take(self, rows: Numbers) -> pa.Array:
        rows = _placed(rows, self._places)
        groups = list(grouped(np.searchsorted(self._starts, rows, "right") - 1))
        pieces = [self._chunks[n].take(rows[asked] - self._starts[n]) for n, asked in groups]
        order = np.concatenate([asked for _, asked in groups])
        return pa.concat_arrays(pieces).take(np.argsort(order))


def gatherer_for(name: str, column: SelectedColumn) -> NativeColumn | _AnyColumn:
    is_native = NativeColumn.handles(column.values)
    return NativeColumn(name, *column) if is_native else _AnyColumn(*column)


def _placed(rows: Numbers, places: Places | None) -> Numbers:
    return rows if places is None else places[rows].astype(np.int64)


class Gatherer:
    """Takes rows of one table by number, in batches."""

    def __init__(self, table: pa.Table | SelectedTable, batch_rows: int) -> None:
        table = table if isinstance(table, SelectedTable) else SelectedTable.of(table)
        self._schema, self._step = table.schema, batch_rows
        self._columns = list(map(gatherer_for, table.schema.names, table.columns))

    def take(self, rows: Numbers) -> Iterator[pa.RecordBatch]:
        """The rows with these numbers, in the order given."""
        for start in range(0, len(rows), self._step):
            window = rows[start : start + self._step]
            yield pa.record_batch([column.take(window) for column in self._columns], self._schema)


def _is_fixed_width(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind)
    )
