"""Which ids of a sample a model learns from, and the columns that say so."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers
from seqassets.columns.tokens import IGNORED_LABEL, holds_ids, is_list
from seqassets.stages.tokens.packing.documents import Documents, token_counts

LOSS_MASKS = ("completion_mask", "assistant_masks", "loss_mask")
"""What trainers call a column that is 1 for the ids to learn from."""
# Packing makes these anew, or they mean nothing across documents.
_NOT_CARRIED = (
    "input_ids",
    "attention_mask",
    "position_ids",
    "seq_lengths",
    "token_type_ids",
    "src_ids",
    "src_mask",
)


def holds_flags(kind: pa.DataType) -> bool:
    return holds_ids(kind) or (is_list(kind) and kind.value_type == pa.bool_())


def other_token_columns(rows: pa.RecordBatch, carried: Sequence[str]) -> list[str]:
    """The columns that have a number for each id, and that packing does not keep in line."""
    lengths = rows["input_ids"].value_lengths().cast(pa.int64())
    return [
        field.name
        for field in rows.schema
        if field.name not in (*carried, *_NOT_CARRIED)
        and is_list(field.type)
        and pa.types.is_primitive(field.type.value_type)
        and rows[field.name].value_lengths().cast(pa.int64()).equals(lengths)
    ]


def has_prompts(rows: pa.RecordBatch, along: Sequence[str]) -> bool:
    """Whether a sample has ids that are not learnt from, besides its first, which never is."""
    if not along or not len(rows := rows.filter(token_counts(rows) > 0)):
        return False
    documents = Documents.of(rows, np.arange(len(rows)), along)
    return bool((_learned_counts(documents) < np.diff(documents.offsets) - 1).any())


def loses_labels(
    rows: pa.RecordBatch, along: Sequence[str], length: int, *, keep_end: bool = False
) -> NDArray[np.bool_]:
    """Which samples have something to learn from, and would have nothing once cut to `length`."""
    lost: NDArray[np.bool_] = (token_counts(rows) > length) & bool(along)
    if lost.any():
        long = Documents.of(rows.filter(lost), np.flatnonzero(lost), along)
        kept = _learned_counts(long, length, keep_end=keep_end)
        lost[long.origins] = (kept == 0) & (_learned_counts(long) > 0)
    return lost


def _learned_counts(
    documents: Documents, length: int | None = None, *, keep_end: bool = False
) -> Numbers:
    """How many ids of each document are learnt from, once it is cut to `length`."""
    learned = np.ones(documents.size, np.bool_)
    for name, values in documents.columns.items():
        if name == "labels" or name in LOSS_MASKS:
            learned &= values != (IGNORED_LABEL if name == "labels" else 0)
    before, starts, stops = (
        np.append(0, learned.cumsum()),
        documents.offsets[:-1],
        documents.offsets[1:],
    )
    ends = stops if length is None else np.minimum(stops, starts + length)
    # With `keep_end`, the last id takes the place of the last that fits.
    swapped = (ends < stops) & keep_end
    counts: Numbers = (
        before[ends - swapped] - before[starts] + before[stops] - before[stops - swapped]
    )
    return counts
