"""Putting stored rows in front of DuckDB."""

from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    import duckdb


def connect(**config: Any) -> "duckdb.DuckDBPyConnection":
    """A connection in memory: a shared database file would let one reader block every writer."""
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False, **config})


def queryable(table: pa.Table) -> Any:
    """The table as DuckDB can scan it: it has no float16, so such columns are widened."""
    wider = {field.name: _without_float16(field.type) for field in table.schema}
    if list(wider.values()) == table.schema.types:
        return table
    return table.cast(pa.schema(wider))


def _without_float16(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_without_float16(kind.value_type), kind.list_size)
    if pa.types.is_list(kind):
        return pa.list_(_without_float16(kind.value_type))
    return kind


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".!")
