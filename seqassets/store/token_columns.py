"""Columns of token ids, which carry their tokenizer, vocabulary size and pad id as metadata."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.errors import SeqassetsError


@dataclass(frozen=True)
class TokenInfo:
    tokenizer: str | None = None
    """`name@commit` for a hub repository, or else a kind and a content hash. Never a path."""
    vocab_size: int | None = None
    pad_id: int | None = None

    @staticmethod
    def of(field: pa.Field) -> "TokenInfo":
        found = {key.decode(): value.decode() for key, value in (field.metadata or {}).items()}
        numbers = {key: int(found[key]) for key in ("vocab_size", "pad_id") if key in found}
        return TokenInfo(found.get("tokenizer"), **numbers)

    def field(self, name: str, kind: pa.DataType) -> pa.Field:
        known = {key: str(value) for key, value in vars(self).items() if value is not None}
        return pa.field(name, kind, metadata=known or None)


def is_list(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def holds_ids(kind: pa.DataType) -> bool:
    return is_list(kind) and pa.types.is_integer(kind.value_type)


def is_padded(schema: pa.Schema, column: str) -> bool:
    return column == "input_ids" and "attention_mask" in schema.names


def flatten(lists: pa.Array) -> tuple[NDArray[np.integer], NDArray[np.int64]]:
    """A list column as its items end to end, and n + 1 offsets from 0. A null list is empty."""
    offsets = np.zeros(len(lists) + 1, np.int64)
    np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy(), out=offsets[1:])
    return lists.flatten().to_numpy(zero_copy_only=False), offsets


def unflatten(items: NDArray[np.integer], offsets: NDArray[np.int64]) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(items))


def real_tokens(
    batch: pa.RecordBatch, column: str = "input_ids"
) -> tuple[NDArray[np.integer], NDArray[np.int64]]:
    """`flatten` a column of ids, less the padding that an `attention_mask` marks in `input_ids`."""
    ids, offsets = flatten(batch[column])
    if batch[column].flatten().null_count:
        raise _bad_ids(f'Column "{column}" has a null in place of a token id.')
    if not is_padded(batch.schema, column):
        return ids, offsets
    mask, mask_offsets = flatten(batch["attention_mask"])
    if not np.array_equal(offsets, mask_offsets):
        raise _bad_ids('A row has an "attention_mask" of another length than its "input_ids".')
    real = np.flatnonzero(mask)
    return ids[real], np.searchsorted(real, offsets).astype(np.int64)


def _bad_ids(cause: str) -> SeqassetsError:
    return SeqassetsError(f"{cause} Correct the source, or leave such rows out with a filter.")
