"""Lengths, emptiness and previews of the values in a column of any type."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.columns.tokens import is_list, is_padded, is_text, real_tokens

PREVIEW_CHARACTERS = 200
_PREVIEW_ITEMS = 16


def has_length(kind: pa.DataType) -> bool:
    """Whether the type is text or a list."""
    return is_text(kind) or is_list(kind)


def real_lengths(batch: pa.RecordBatch, name: str) -> pa.Array:
    """Characters for text, items for lists, and for padded `input_ids` the real tokens."""
    if is_padded(batch.schema, name):
        return pa.array(np.diff(real_tokens(batch)[1]))
    column = batch[name]
    if not is_text(column.type):
        return pc.list_value_length(column)
    return pc.binary_length(column) if _is_ascii(column) else pc.utf8_length(column)


def _is_ascii(text: pa.Array) -> bool:
    """One look at all of the bytes is far quicker than counting each value's characters."""
    if not len(text):
        return False
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int32 if text.type == pa.string() else np.int64)
    own = np.frombuffer(data or b"", np.uint8)[ends[text.offset] : ends[text.offset + len(text)]]
    return bool(own.max(initial=0) < 0x80)


def text_bytes(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The UTF-8 of just these texts, end to end and not copied, and n + 1 offsets from 0."""
    texts = texts.cast(pa.large_string())
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return np.frombuffer(data, np.uint8)[edges[0] : edges[-1]], edges - edges[0]


def is_empty(column: pa.Array) -> pa.Array:
    """Where a value is null, or text or a list with nothing in it."""
    if not has_length(column.type):
        return column.is_null()
    size = pc.binary_length(column) if is_text(column.type) else pc.list_value_length(column)
    return pc.equal(size, pa.scalar(0, size.type)).fill_null(True)


def previews(values: Any, characters: int = PREVIEW_CHARACTERS) -> pa.Array:
    """The start of each value, as text."""
    column = values if isinstance(values, pa.Array) else pa.array(values)
    try:
        if is_list(column.type):
            items = pc.list_slice(column, 0, _PREVIEW_ITEMS, return_fixed_size_list=False)
            column = pc.binary_join(items.cast(pa.list_(pa.string())), " ")
        column = column if column.type == pa.string() else column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        column = pa.array([str(value) for value in column.to_pylist()], pa.string())
    if (pc.max(pc.binary_length(column)).as_py() or 0) <= characters:
        return column
    return pc.utf8_slice_codeunits(column, 0, characters)


def in_plain_layout(array: pa.Array) -> pa.Array:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return in_plain_layout(array.storage)
    if pa.types.is_dictionary(kind):
        return in_plain_layout(array.dictionary_decode())
    if pa.types.is_boolean(kind):
        return array.cast(pa.uint8())
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return array.cast(pa.large_binary())
    if pa.types.is_map(kind):
        return array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    return array
