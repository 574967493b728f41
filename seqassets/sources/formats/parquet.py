"""Parquet files, in the plain types that every library opens, and as a Delta table sees them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqassets.errors import SeqassetsError, import_extra
from seqassets.sources import ranges as file_ranges
from seqassets.sources.chunk import Chunk
from seqassets.sources.files import text_stream as blocks
from seqassets.sources.files.opening import no_bytes, open_file, open_unpacked, read_ahead
from seqassets.sources.files.source_file import DeltaFile
from seqassets.sources.formats.joined_files import check_parquet
from seqassets.sources.formats.views import without_views
from seqassets.sources.ranges import FileRange, NotDivisible
from seqassets.sources.request import Request
from seqassets.sources.shaping.schemas import cast

_MAX_BATCH_ROWS = 1 << 16
_STORED_NAME, _FIELD_ID = b"delta.columnMapping.physicalName", b"delta.columnMapping.id"


def read(request: Request) -> Iterator[Chunk]:
    with open_unpacked(request.file) as handle:
        try:
            yield from _read(handle, request)
        except (pa.ArrowException, OSError) as error:
            raise SeqassetsError(
                f"{request.file.name} is cut off, damaged or not Parquet ({str(error).strip()}). "
                f"Copy it again, or set format: in {request.place}."
            ) from error


def ranges(request: Request) -> Iterator[FileRange]:
    """Runs of row groups."""
    with open_file(request.file) as handle:
        try:
            file = _open(handle)
        except (pa.ArrowException, OSError) as error:
            raise NotDivisible from error
    # Their unit depends on all of the file's values.
    if not file.num_row_groups or any(column.physical_type == "INT96" for column in file.schema):
        raise NotDivisible
    start = size = rows = first_row = 0
    for stop, group in enumerate(_row_groups(file), 1):
        size, rows = size + group.total_byte_size, rows + group.num_rows
        is_last = stop == file.num_row_groups
        if size >= file_ranges.RANGE_BYTES or is_last:
            yield FileRange(start, stop, first_row + 1, is_last)
            start, size, first_row = stop, 0, rows


def _read(handle: BinaryIO, request: Request) -> Iterator[Chunk]:
    if not handle.seek(0, 2):
        raise SeqassetsError(no_bytes(request.file, "Parquet"))
    file = _open(handle)
    check_parquet(handle, file.metadata, request)
    if not (delta := request.file.delta):
        names = file.schema_arrow.names
        return _chunks(file, handle, list(compress(names, request.uses(names))), request)
    columns = _delta_columns(delta, file.schema_arrow)
    used = compress(columns, request.uses([field.name for field, _ in columns]))
    chunks = _chunks(file, handle, [name for _, name in used if name], request)
    return _delta_rows(chunks, delta, columns)


def _chunks(
    file: pq.ParquetFile, handle: BinaryIO, used: list[str], request: Request
) -> Iterator[Chunk]:
    size = handle.seek(0, 2)
    features = (file.schema_arrow.metadata or {}).get(b"huggingface")
    names = file.schema_arrow.names
    file = _with_far_dates(file, handle, used)
    # The others stay as nulls, so that positions and messages are those of the whole file.
    fields = [_plain_field(f) if f.name in used else (f.name, pa.null()) for f in file.schema_arrow]
    schema = pa.schema(fields, features and {"huggingface": features})
    # Some writers leave the footer's own total at 0.
    total, done = sum(group.num_rows for group in _row_groups(file)), 0
    if not total:
        yield Chunk(pa.RecordBatch.from_pylist([], schema), np.empty(0, np.int64), position=size)
        return
    wanted = used if len(used) < len(names) else None
    groups = None
    if part := request.range:
        groups, done = range(part.start, part.stop), part.line - 1
    batches = file.iter_batches(_batch_rows(file, wanted), groups, wanted, use_threads=False)
    for batch in read_ahead(batches):
        lines = np.arange(done + 1, done + len(batch) + 1, dtype=np.int64)
        done += len(batch)
        if wanted is not None:
            columns = [batch[name] if name in used else pa.nulls(len(batch)) for name in names]
            batch = pa.record_batch(columns, names)
        rows = pa.record_batch(list(map(cast, without_views(batch).columns, schema.types)), schema)
        yield Chunk(rows, lines, position=size * done // total, is_tidy=True)


def _open(handle: BinaryIO, **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(handle, buffer_size=1 << 20, pre_buffer=False, **options)


def _row_groups(file: pq.ParquetFile) -> Iterator[pq.RowGroupMetaData]:
    return map(file.metadata.row_group, range(file.num_row_groups))


def _with_far_dates(file: pq.ParquetFile, handle: BinaryIO, used: list[str]) -> pq.ParquetFile:
    """The file, with INT96 timestamps in microseconds if one would wrap round in nanoseconds."""
    coarse = _open(handle, metadata=file.metadata, coerce_int96_timestamp_unit="us")
    pairs = zip(file.schema_arrow, coarse.schema_arrow, strict=True)
    for field in (fine for fine, other in pairs if fine != other and fine.name in used):
        for batch in coarse.iter_batches(columns=[field.name], use_threads=False):
            try:
                without_views(batch)[field.name].cast(_plain(field.type))
            except pa.ArrowInvalid:
                return coarse
    return file


def _batch_rows(file: pq.ParquetFile, columns: list[str] | None) -> int:
    """How many rows make a block. Stored sizes alone understate a column of repeats."""
    groups = _row_groups(file)
    stored = max(group.total_byte_size / group.num_rows for group in groups if group.num_rows)
    first = next(file.iter_batches(16, columns=columns, use_threads=False))
    row_bytes = max(stored, without_views(first).nbytes / len(first), 1)
    return int(min(max(blocks.BLOCK_BYTES / row_bytes, 1), _MAX_BATCH_ROWS))


def _plain_field(field: pa.Field) -> pa.Field:
    metadata = {k: v for k, v in (field.metadata or {}).items() if not k.startswith(b"PARQUET:")}
    return pa.field(field.name, _plain(field.type), metadata=metadata or None)


def _plain(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    if pa.types.is_struct(kind):
        return pa.struct(map(_plain_field, kind))
    if pa.types.is_map(kind):
        return pa.list_(pa.struct({"key": _plain(kind.key_type), "value": _plain(kind.item_type)}))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_plain(kind.value_type), kind.list_size)
    return pa.list_(_plain(kind.value_type)) if pa.types.is_nested(kind) else kind


def _delta_columns(delta: DeltaFile, stored: pa.Schema) -> list[tuple[pa.Field, str | None]]:
    """Each column of the table but its partitions, with its name in this file if that has it."""
    schema = import_extra("deltalake", "delta").Schema.from_json(delta.schema).to_arrow()
    by_name = {field.name.casefold(): field.name for field in stored}
    by_id = {(field.metadata or {}).get(b"PARQUET:field_id"): field.name for field in stored}

    def stored_as(field: pa.Field) -> str | None:
        number = (field.metadata or {}).get(_FIELD_ID, b"")
        return by_name.get(_stored_name(field).casefold()) or by_id.get(number)

    fields = (field for field in pa.schema(schema) if field.name not in delta.partition)
    return [(_plain_field(field), stored_as(field)) for field in fields]


def _delta_rows(
    chunks: Iterator[Chunk], delta: DeltaFile, columns: list[tuple[pa.Field, str | None]]
) -> Iterator[Chunk]:
    """The rows under the table's column names, and without the deleted ones."""
    deleted = np.frombuffer(delta.deleted_rows, "<i8") + 1
    for chunk in chunks:
        rows = pa.record_batch({f.name: _delta_column(chunk.rows, f, name) for f, name in columns})
        if len(deleted):
            kept = ~np.isin(chunk.lines, deleted)
            rows, chunk = rows.filter(kept), replace(chunk, lines=chunk.lines[kept])
        yield replace(chunk, rows=rows)


def _delta_column(rows: pa.RecordBatch, field: pa.Field, stored_as: str | None) -> pa.Array:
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
