"""DuckDB connections, and tables that stream stored rows into them."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    import duckdb


def connect(**config: Any) -> "duckdb.DuckDBPyConnection":
    """A connection in memory: a shared database file would let one reader block every writer."""
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False, **config})


class LazyTable:
    """Batches that are made only when a query scans them, and anew for each scan.

    DuckDB has no float16, so such columns are widened on the way, a batch at a time.
    """

    def __init__(self, schema: pa.Schema, batches: Callable[[], Iterable[pa.RecordBatch]]) -> None:
        self._schema = pa.schema((field.name, _without_float16(field.type)) for field in schema)
        self._batches = batches

    def __arrow_c_schema__(self) -> Any:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return pa.RecordBatchReader.from_batches(self._schema, self.scan()).__arrow_c_stream__()

    def scan(self) -> Iterator[pa.RecordBatch]:
        for batch in self._batches():
            yield batch if batch.schema == self._schema else batch.cast(self._schema)


def _without_float16(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_without_float16(kind.value_type), kind.list_size)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        item = _without_float16(kind.value_type)
        return kind if item == kind.value_type else pa.list_(item)
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_without_float16(field.type)) for field in kind)
    return kind


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".!")
