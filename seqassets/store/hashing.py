"""Hashes that name things: values, bytes on disk, and the content of rows."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from seqassets.columns.values import in_plain_layout

_BLOCK_BYTES = 1 << 18

ColumnHash = list[Any]
"""The hashes of one column's streams, as JSON values."""


def digest(value: Any) -> str:
    """Hash JSON-like data, in which numpy arrays and Arrow tables may appear. Key order counts."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, default=_as_json).encode())


def _as_json(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        data = np.ascontiguousarray(value).tobytes()
        return [value.dtype.str, value.shape, xxhash.xxh3_128_hexdigest(data)]
    if isinstance(value, pa.Table | pa.RecordBatch):
        return content_hash(pa.table(value))
    if is_dataclass(value) and not isinstance(value, type):
        return [type(value).__qualname__, {f.name: getattr(value, f.name) for f in fields(value)}]
    raise TypeError(
        f"a {type(value).__name__} cannot be fingerprinted; "
        "use JSON values, numpy arrays or Arrow tables"
    )


def content_hash(table: pa.Table) -> str:
    hasher = ContentHasher(table.schema)
    for batch in table.to_batches():
        hasher.update(batch)
    return hasher.hexdigest()


def checksum(path: Path) -> str:
    """Hash a file's bytes."""
    hasher = xxhash.xxh3_128()
    for block in read_blocks(path):
        hasher.update(block)
    return hasher.hexdigest()


def read_blocks(path: Path, size: int | None = None) -> Iterator[memoryview]:
    """The file, or its first `size` bytes. Each block overwrites the one before."""
    with path.open("rb", buffering=0) as file:
        left = os.fstat(file.fileno()).st_size if size is None else size
        block = memoryview(bytearray(min(left, _BLOCK_BYTES)))
        while count := file.readinto(block[:left]):
            yield block[:count]
            left -= count


def schema_digest(schema: pa.Schema) -> str:
    """Hash the columns' names, types and metadata."""
    return digest([[describe_field(field) for field in schema], _metadata(schema)])


def describe_field(field: pa.Field) -> list[Any]:
    """A column's name, type, nullability and metadata, as JSON values."""
    return [field.name, str(field.type), field.nullable, _metadata(field)]


def _metadata(owner: pa.Schema | pa.Field) -> list[tuple[str, str]]:
    return sorted((key.hex(), value.hex()) for key, value in (owner.metadata or {}).items())


class ContentHasher:
    """Hashes a schema and its values, however they are cut into batches.

    Equal tables give different IPC bytes, through batch boundaries, padding and whatever lies
    under a null. So each column is taken apart into plain streams (null positions, lengths,
    values), and each stream has its own running hash.
    """

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._columns = [_ColumnHasher() for _ in schema]

    def update(self, batch: pa.RecordBatch) -> None:
        for hasher, column in zip(self._columns, batch.columns, strict=True):
            hasher.update(column)

    def column_hashes(self) -> list[ColumnHash]:
        return [column.state() for column in self._columns]

    def hexdigest(self) -> str:
        return content_of_columns(self._schema, self.column_hashes())


def content_of_columns(schema: pa.Schema, hashes: Iterable[ColumnHash]) -> str:
    """The content hash of rows whose columns have been hashed, so none need be read again."""
    return digest([schema_digest(schema), list(hashes)])


class _ColumnHasher:
    def __init__(self) -> None:
        self._count = 0
        self._nulls = xxhash.xxh3_128()
        self._values = xxhash.xxh3_128()
        self._children: dict[int, _ColumnHasher] = {}

    def state(self) -> ColumnHash:
        children = [child.state() for _, child in sorted(self._children.items())]
        return [self._count, self._nulls.hexdigest(), self._values.hexdigest(), children]

    def update(self, array: pa.Array) -> None:
        array = in_plain_layout(array)
        start, self._count = self._count, self._count + len(array)
        if array.null_count:
            positions = np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False))
            self._nulls.update((positions.astype("<i8") + start).data)
            # `drop_null` fails on an array of nulls that has an extension type inside.
            array = array.filter(array.is_valid())
        if len(array):
            self._update_valid(array)

    def _update_valid(self, array: pa.Array) -> None:
        kind = array.type
        if pa.types.is_struct(kind):
            for index, child in enumerate(array.flatten()):
                self._child(index).update(child)
        elif pa.types.is_nested(kind):
            self._values.update(array.value_lengths().to_numpy().astype("<i8").data)
            self._child(0).update(array.flatten())
        elif kind in _OFFSET_TYPES:
            _, offset_buffer, data = array.buffers()
            offsets = np.frombuffer(
                offset_buffer, _OFFSET_TYPES[kind], array.offset + len(array) + 1
            )[array.offset :]
            self._child(0).update(pa.array(np.diff(offsets)))
            self._values.update(memoryview(data or b"")[offsets[0] : offsets[-1]])
        else:
            width = kind.byte_width
            self._values.update(array.buffers()[1].slice(array.offset * width, len(array) * width))

    def _child(self, index: int) -> "_ColumnHasher":
        return self._children.setdefault(index, _ColumnHasher())


_OFFSET_TYPES = {
    pa.string(): "<i4",
    pa.binary(): "<i4",
    pa.large_string(): "<i8",
    pa.large_binary(): "<i8",
}
