"""Columns of token ids, which carry their tokenizer, vocabulary size and pad id as metadata."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.columns.ranges import joined_ranges
from seqassets.errors import SeqassetsError

Flat = tuple[NDArray[np.int32], NDArray[np.int64]]
"""Rows of ids end to end, and n + 1 offsets from 0."""

IGNORED_LABEL = -100
"""What `labels` holds where nothing is to be predicted."""

LOSS_MASKS = ("completion_mask", "assistant_masks", "loss_mask")
"""What trainers call a column that is 1 for the ids to learn from."""

MADE_BY_PACK = {b"made_by": b"pack"}
"""The metadata of `labels` that `pack` copied from the ids, for rows that had none."""

PAIR_MASKS = {f"{part}_ids": f"{part}_attention_mask" for part in ("prompt", "chosen", "rejected")}
"""The columns of a preference pair, and what the mask of each is called once it is padded."""


@dataclass(frozen=True)
class TokenInfo:
    """What a column of ids says of itself, in its Arrow metadata."""

    tokenizer: str | None = None
    """`name@commit` for a hub repository, or else a kind and a content hash. Never a path."""
    vocab_size: int | None = None
    pad_id: int | None = None

    @staticmethod
    def of(field: pa.Field) -> "TokenInfo":
        """What the field's metadata says. The rest is None."""
        found = {key.decode(): value.decode() for key, value in (field.metadata or {}).items()}
        numbers = {key: int(found[key]) for key in ("vocab_size", "pad_id") if key in found}
        return TokenInfo(found.get("tokenizer"), **numbers)

    def known(self) -> dict[str, str | int]:
        """The facts that are not None, by name."""
        return {key: value for key, value in vars(self).items() if value is not None}

    def field(self, name: str, kind: pa.DataType) -> pa.Field:
        """A field that carries these facts as its metadata."""
        known = {key: str(value) for key, value in self.known().items()}
        return pa.field(name, kind, metadata=known or None)


def cut_field(name: str, column: str) -> pa.Field:
    """A column that says how many ids of `column` come before a cut. Null means no cut."""
    return pa.field(name, pa.int32(), metadata={"cut_in": column})


def cut_column(schema: pa.Schema, column: str) -> str | None:
    """The name of the `cut_field` for a column of ids, if there is one."""
    marks = (f.name for f in schema if (f.metadata or {}).get(b"cut_in") == column.encode())
    return next(marks, None)


def is_list(kind: pa.DataType) -> bool:
    """Whether the type is a list: plain, large or of fixed size."""
    return bool(
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def is_text(kind: pa.DataType) -> bool:
    """Whether the type is a string, plain or large."""
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def holds_ids(kind: pa.DataType) -> bool:
    """Whether the type is a list of integers."""
    return is_list(kind) and pa.types.is_integer(kind.value_type)


def is_padded(schema: pa.Schema, column: str) -> bool:
    """Whether the column is `input_ids` and an `attention_mask` marks its padding."""
    return column == "input_ids" and "attention_mask" in schema.names


def flatten(lists: pa.Array) -> tuple[NDArray[np.integer], NDArray[np.int64]]:
    """A list column as its items end to end, and n + 1 offsets from 0. A null list is empty."""
    return lists.flatten().to_numpy(zero_copy_only=False), offsets_of(lists)


def offsets_of(lists: pa.Array) -> NDArray[np.int64]:
    """Where each list starts among all the items, and where the last ends. A null is empty."""
    offsets = np.zeros(len(lists) + 1, np.int64)
    np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy(), out=offsets[1:])
    return offsets


def flat_rows(rows: Sequence[Sequence[int]]) -> Flat:
    """Python lists of ids as one int32 array, and the offsets of its rows."""
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int64)
    return np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]), offsets


def with_special_tokens(rows: Flat, prefix: list[int], suffix: list[int]) -> Flat:
    """Each row between these special tokens."""
    ids, offsets = rows
    if not (specials := prefix + suffix):
        return rows
    # Joined as bytes, each row is one copy, which is several times as fast as `np.insert`.
    buffers = [None, *map(pa.py_buffer, (offsets * ids.itemsize, np.ascontiguousarray(ids)))]
    bodies = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    before, after, nothing = (
        pa.scalar(np.array(own, ids.dtype).tobytes(), bodies.type) for own in (prefix, suffix, [])
    )
    joined = pc.binary_join_element_wise(before, bodies, after, nothing)
    offsets = offsets + np.arange(len(offsets)) * len(specials)
    return np.frombuffer(joined.buffers()[2], ids.dtype, offsets[-1]), offsets


def unflatten(items: NDArray[np.integer], offsets: NDArray[np.int64]) -> pa.Array:
    """The lists that the offsets cut the items into: the reverse of `flatten`."""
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


def without_special_tokens(rows: Flat, prefix: list[int], suffix: list[int]) -> Flat:
    """Each row less the special tokens at its ends that `with_special_tokens` would add again."""
    ids, offsets = rows
    starts, stops = offsets[:-1].copy(), offsets[1:].copy()
    for specials, edges, step in ((prefix, starts, 1), (suffix, stops, -1)):
        found = np.arange(len(edges) if specials else 0)
        while len(found := found[starts[found] < stops[found]]):
            found = found[np.isin(ids[edges[found] + min(step, 0)], specials)]
            edges[found] += step
    sizes = stops - starts
    if sizes.sum() == len(ids):
        return rows
    return ids[joined_ranges(starts, sizes)], np.append(0, sizes.cumsum())
