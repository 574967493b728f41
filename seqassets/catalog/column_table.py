"""A table for DuckDB that fetches only the columns which a query reads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.dataset as ds

from seqassets.store.sql import LazyTable

Read = Callable[[Sequence[str]], Iterable[pa.RecordBatch]]
"""Gives all rows, with these columns in the table's order."""


class ColumnTable(ds.Dataset):  # type: ignore[misc]
    """DuckDB tells a `Dataset` which columns it wants, but then leaves simple filters to it too."""

    def __init__(self, schema: pa.Schema, read: Read) -> None:
        self._stored, self._read = schema, read

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(LazyTable(self._stored, tuple))

    def scanner(
        self, columns: Sequence[str] | None = None, filter: ds.Expression | None = None
    ) -> "_Scan":
        wanted = list(self._stored.names if columns is None else columns)
        # An expression does not list its columns, but its text has all their names.
        text = "" if filter is None else str(filter)
        read = pa.schema(f for f in self._stored if f.name in wanted or f.name in text)
        return _Scan(LazyTable(read, lambda: self._read(read.names)), wanted, filter)


@dataclass(frozen=True)
class _Scan:
    """Arrow's own scanner would read ahead on threads that outlast a query with a limit."""

    table: LazyTable
    columns: list[str]
    filter: ds.Expression | None

    def to_reader(self) -> pa.RecordBatchReader:
        schema = pa.schema(self.table)
        wanted = pa.schema(map(schema.field, self.columns))
        return pa.RecordBatchReader.from_batches(wanted, self._batches())

    def _batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self.table.scan():
            rows = pa.table(batch) if self.filter is None else pa.table(batch).filter(self.filter)
            yield from rows.select(self.columns).to_batches()
