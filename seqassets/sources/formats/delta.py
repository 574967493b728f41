"""A Parquet file's rows as its Delta table sees them: renamed, and without the deleted ones."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from seqassets.errors import import_extra
from seqassets.sources.chunk import Chunk
from seqassets.sources.files.source_file import DeltaFile

_STORED_NAME, _FIELD_ID = b"delta.columnMapping.physicalName", b"delta.columnMapping.id"


def table_columns(delta: DeltaFile, stored: pa.Schema) -> list[tuple[pa.Field, str | None]]:
    """Each column of the table but its partitions, with its name in this file if that has it."""
    schema = import_extra("deltalake", "delta").Schema.from_json(delta.schema).to_arrow()
    by_name = {field.name.casefold(): field.name for field in stored}
    by_id = {(field.metadata or {}).get(b"PARQUET:field_id"): field.name for field in stored}

    def stored_as(field: pa.Field) -> str | None:
        number = (field.metadata or {}).get(_FIELD_ID, b"")
        return by_name.get(_stored_name(field).casefold()) or by_id.get(number)

    fields = (field for field in pa.schema(schema) if field.name not in delta.partition)
    return [(field, stored_as(field)) for field in fields]


def table_rows(
    chunks: Iterator[Chunk], delta: DeltaFile, columns: list[tuple[pa.Field, str | None]]
) -> Iterator[Chunk]:
    """`columns` is what `table_columns` gave, with the plain types that the chunks have."""
    deleted = np.frombuffer(delta.deleted_rows, "<i8") + 1
    for chunk in chunks:
        rows = pa.record_batch({f.name: _column(chunk.rows, f, name) for f, name in columns})
        if len(deleted):
            kept = ~np.isin(chunk.lines, deleted)
            rows, chunk = rows.filter(kept), replace(chunk, lines=chunk.lines[kept])
        yield replace(chunk, rows=rows)


def _column(rows: pa.RecordBatch, field: pa.Field, stored_as: str | None) -> pa.Array:
    named, stored = _renamed(field.type, stored=False), _renamed(field.type, stored=True)
    if stored_as is None:
        return pa.nulls(len(rows), named)
    column = rows[stored_as]
    if named == stored or pa.types.is_null(column.type):
        return column
    # The cast picks a struct's fields by their stored names, and the view renames them.
    return column.cast(stored).view(named)


def _renamed(kind: pa.DataType, *, stored: bool) -> pa.DataType:
    if pa.types.is_struct(kind):
        names = (_stored_name(field) if stored else field.name for field in kind)
        kinds = (_renamed(field.type, stored=stored) for field in kind)
        return pa.struct(zip(names, kinds, strict=True))
    return pa.list_(_renamed(kind.value_type, stored=stored)) if pa.types.is_list(kind) else kind


def _stored_name(field: pa.Field) -> str:
    return str((field.metadata or {}).get(_STORED_NAME, field.name.encode()).decode())
