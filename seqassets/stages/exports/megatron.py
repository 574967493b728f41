"""Megatron's indexed dataset: the ids end to end in `.bin`, and where each row lies in `.idx`."""

import struct
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from seqassets.stage_api import Batch, Output, Rows
from seqassets.stage_api.columns import (
    LOSS_MASKS,
    MADE_BY_PACK,
    TokenInfo,
    flatten,
    is_list,
    real_tokens,
)

_MAGIC = b"MMIDIDX\0\0"
_FORMAT_VERSION = 1
_TYPE_CODES = {"<u2": 8, "<i4": 4}


def write_megatron(
    rows: Rows, batches: Iterable[Batch], out: Output, *, drops_labels: bool
) -> None:
    """`drops_labels` says that the user has chosen to learn from every id."""
    limit = TokenInfo.of(rows.schema.field("input_ids")).vocab_size or 2**31
    kind, pieces = "<u2" if limit <= 2**16 else "<i4", []
    with out.file(f"{rows.split}.bin").open("wb") as file:
        for _, batch, origins in batches:
            ids, offsets = real_tokens(batch)
            if not drops_labels and (found := label_problem(batch)):
                out.refuse(origins[found[0]], loses_labels(found[1]))
            if len(ids) and not 0 <= int(ids.min()) <= int(ids.max()) < limit:
                place = np.flatnonzero((ids < 0) | (ids >= limit))[0]
                out.refuse(
                    origins[np.searchsorted(offsets, place, "right") - 1],
                    f"The id {ids[place]} is not from 0 to {limit - 1:,}. Correct the source.",
                )
            file.write(ids.astype(kind).data)
            pieces.append(np.diff(offsets).astype("<i4"))
    lengths = np.concatenate(pieces)
    starts = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(kind).itemsize
    count = len(lengths)
    with out.file(f"{rows.split}.idx").open("wb") as file:
        file.write(
            _MAGIC + struct.pack("<QBQQ", _FORMAT_VERSION, _TYPE_CODES[kind], count, count + 1)
        )
        # Each row is a document of one sequence.
        for array in (lengths, starts, np.arange(count + 1, dtype="<i8")):
            file.write(array.data)
    out.count("tokens", lengths.sum())


def label_problem(batch: pa.RecordBatch) -> tuple[int, str] | None:
    """A row, and the column that says which of its ids to learn from."""
    for column in ("labels", *LOSS_MASKS):
        if (row := _first_row_that_hides_ids(batch, column)) is not None:
            return row, column
    return None


def loses_labels(column: str) -> str:
    return (
        f'"{column}" says which ids to learn from, and Megatron\'s files hold no labels, so it '
        "would learn from every id. Add `columns: [input_ids]` if that is meant, or use "
        "`format: parquet`."
    )


def _first_row_that_hides_ids(batch: pa.RecordBatch, column: str) -> int | None:
    """The first row in which labels or a mask ask for anything but learning from every id."""
    if column not in batch.schema.names or not is_list((field := batch.schema.field(column)).type):
        return None
    # The labels that `pack` gives plain text leave out only padding and documents' first ids.
    if field.metadata == MADE_BY_PACK:
        return None
    (ids, offsets), (values, own_offsets) = flatten(batch["input_ids"]), flatten(batch[column])
    if not np.array_equal(offsets, own_offsets):
        return int(np.argmax(offsets != own_offsets)) - 1
    is_hidden = values != ids if column == "labels" else values == 0
    # No model predicts a row's first id.
    is_hidden[offsets[:-1][np.diff(offsets) > 0]] = False
    if "attention_mask" in batch.schema.names:
        is_hidden &= flatten(batch["attention_mask"])[0] != 0
    if not is_hidden.any():
        return None
    return int(np.searchsorted(offsets, is_hidden.argmax(), "right")) - 1
