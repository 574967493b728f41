"""The native parser's face: JSON Lines of a known Arrow type, as an array."""

from __future__ import annotations

import pyarrow as pa

from seqassets import _json

_SCALARS = {
    pa.null(): _json.Kind.NULL,
    pa.bool_(): _json.Kind.BOOLEAN,
    pa.int64(): _json.Kind.INTEGER,
    pa.float64(): _json.Kind.REAL,
    pa.string(): _json.Kind.TEXT,
}


def parse_typed(text: pa.Buffer, kind: pa.DataType) -> pa.Array | None:
    """A value for each line, or None if any line needs another type or a closer look."""
    column = _json.parse_lines(text, _shape("", kind))
    return column and _array(column, kind)


def _shape(key: str, kind: pa.DataType) -> _json.Shape:
    if pa.types.is_struct(kind):
        return _json.Kind.OBJECT, key, [_shape(field.name, field.type) for field in kind]
    if pa.types.is_list(kind):
        return _json.Kind.LIST, key, [_shape("", kind.value_type)]
    # A value of any other type is left to Python, as one under the null type is.
    return _SCALARS.get(kind, _json.Kind.NULL), key, []


def _array(column: _json.Column, kind: pa.DataType) -> pa.Array:
    length, nulls, validity, offsets, values, children = column
    if nulls == length:
        return pa.nulls(length, kind)
    buffers = [pa.py_buffer(validity) if nulls else None]
    if kind == pa.string() or pa.types.is_list(kind):
        buffers.append(pa.py_buffer(offsets))
    if not pa.types.is_nested(kind):
        buffers.append(pa.py_buffer(values))
    arrays = [_array(child, kind.field(index).type) for index, child in enumerate(children)]
    return pa.Array.from_buffers(kind, length, buffers, nulls, children=arrays)
