"""Columns as keys that rows of two assets are matched by."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.columns.row_hashes import Hashes, row_hashes
from seqassets.columns.tokens import holds_ids, is_list, is_padded, is_text, real_tokens, unflatten
from seqassets.columns.values import is_empty


def are_comparable(a: pa.DataType, b: pa.DataType) -> bool:
    """Whether two types hold the same kind of value, whatever their widths."""
    a, b = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (a, b))
    if is_list(a) and is_list(b):
        return are_comparable(a.value_type, b.value_type)
    if pa.types.is_integer(a) and pa.types.is_integer(b):
        # No type holds both a large uint64 and a negative number.
        return pa.uint64() not in (a, b) or not any(map(pa.types.is_signed_integer, (a, b)))
    return bool(a == b or pa.null() in (a, b) or (is_text(a) and is_text(b)))


def as_keys(
    rows: pa.RecordBatch, columns: Sequence[str]
) -> tuple[pa.RecordBatch, NDArray[np.bool_]]:
    """These columns in types that compare and hash alike, and which rows have a whole key.

    A null, NaN or empty value is no key. Padding under an attention mask does not count.
    """
    keys, filled = [], np.ones(len(rows), np.bool_)
    for name in columns:
        padded = is_padded(rows.schema, name)
        keys.append(values := _widened(unflatten(*real_tokens(rows)) if padded else rows[name]))
        empty = (
            values.is_null(nan_is_null=True)
            if pa.types.is_floating(values.type)
            else is_empty(values)
        )
        filled &= ~empty.to_numpy(zero_copy_only=False)
    return pa.record_batch(keys, [f"key{number}" for number in range(len(keys))]), filled


def key_hashes(rows: pa.RecordBatch, columns: Sequence[str]) -> tuple[Hashes, NDArray[np.bool_]]:
    """128 bits for each row's key, whatever the widths of its types, and which rows have one."""
    keys, filled = as_keys(rows, columns)
    # Adding zero turns -0.0 into 0.0, which it equals.
    values = [
        pc.add(key, pa.scalar(0, key.type)) if pa.types.is_floating(key.type) else key
        for key in keys.columns
    ]
    return row_hashes(pa.record_batch(values, keys.schema.names), keys.schema.names), filled


def same_keys(a: pa.RecordBatch, b: pa.RecordBatch) -> NDArray[np.bool_]:
    """Row by row, whether two results of `as_keys` are equal."""
    if any(map(pa.types.is_nested, a.schema.types)):
        return np.asarray(
            (row_hashes(a, a.schema.names) == row_hashes(b, b.schema.names)).all(axis=1)
        )
    return np.asarray(reduce(pc.and_, map(pc.equal, a.columns, b.columns)), np.bool_)


def _widened(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_float16(values.type):
        return values.cast(pa.float32())
    if holds_ids(values.type):
        return values.cast(pa.list_(pa.int64()), safe=False)
    return values.cast(pa.int64(), safe=False) if pa.types.is_integer(values.type) else values
