"""Which ids of a sample a model learns from, and the columns that say so."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Batch, Output
from seqassets.stage_api.columns import (
    IGNORED_LABEL,
    LOSS_MASKS,
    MADE_BY_PACK,
    Numbers,
    holds_ids,
    is_list,
)
from seqassets.stages.tokens.packing.documents import Documents, token_counts

# Packing makes these anew, or they mean nothing across documents.
_NOT_CARRIED = (
    "input_ids",
    "attention_mask",
    "position_ids",
    "seq_lengths",
    "token_type_ids",
    "special_tokens_mask",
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


def have_prompts(rows: pa.RecordBatch, along: Sequence[str]) -> NDArray[np.bool_]:
    """Which rows have ids that are not learnt from, besides their first, which never is."""
    found: NDArray[np.bool_] = (token_counts(rows) > 0) & bool(along)
    if found.any():
        documents = Documents.of(rows.filter(found), np.flatnonzero(found), along)
        learned = is_learned(documents.columns)
        learned[documents.offsets[:-1]] = True
        found[documents.origins] = ~np.logical_and.reduceat(learned, documents.offsets[:-1])
    return found


def is_learned(columns: Mapping[str, NDArray[np.integer]]) -> NDArray[np.bool_]:
    """For each id, whether the labels and every loss mask have a model learn from it."""
    learned = np.ones(columns["input_ids"].shape, np.bool_)
    for name, values in columns.items():
        if name == "labels" or name in LOSS_MASKS:
            learned &= values != (IGNORED_LABEL if name == "labels" else 0)
    return learned


def labels_of(
    grids: Mapping[str, NDArray[np.integer]], wanted: NDArray[np.bool_]
) -> NDArray[np.integer]:
    """The labels, or else the ids, where they are `wanted` and no loss mask leaves them out."""
    labels = grids.get("labels", grids["input_ids"])
    return np.where(is_learned(grids) & wanted, labels, IGNORED_LABEL)


def marking_own_labels(packed: pa.RecordBatch, given: pa.Schema) -> pa.RecordBatch:
    """Mark `labels` as copies of the ids, unless the `given` rows had labels or a loss mask."""
    index = packed.schema.get_field_index("labels")
    sources = (f for f in given if f.name in ("labels", *LOSS_MASKS) and holds_flags(f.type))
    if index < 0 or any(field.metadata != MADE_BY_PACK for field in sources):
        return packed
    return packed.set_column(index, packed.field(index).with_metadata(MADE_BY_PACK), packed[index])


def keep_fitting(
    batch: Batch,
    out: Output,
    length: int,
    too_long: str | None,
    along: Sequence[str],
    *,
    keep_end: bool = False,
) -> Batch:
    """Set aside the rows over `length` that are not to be split or cut.

    A piece of a sample has half a question or half an answer, so only `too_long: cut` makes one.
    """
    is_long = token_counts(batch.rows) > length
    if not is_long.any():
        return batch
    long = batch.rows.filter(is_long)
    if too_long == "cut":
        samples = Documents.of(long, batch.origins[is_long], along)
        is_long[is_long] = (_learned_counts(samples, length, keep_end=keep_end) == 0) & (
            _learned_counts(samples) > 0
        )
        return out.keep(batch, ~is_long, "no_labels")
    # A row of the stage `prompt` is a sample even without labels.
    if too_long != "set_aside" and "prompt_length" not in long.schema.names:
        is_long[is_long] = have_prompts(long, along)
    return out.keep(batch, ~is_long, "too_long")


def _learned_counts(
    documents: Documents, length: int | None = None, *, keep_end: bool = False
) -> Numbers:
    """How many ids of each document are learnt from, once it is cut to `length`."""
    before = np.append(0, is_learned(documents.columns).cumsum())
    starts, stops = documents.offsets[:-1], documents.offsets[1:]
    ends = stops if length is None else np.minimum(stops, starts + length)
    # With `keep_end`, the last id takes the place of the last that fits.
    swapped = (ends < stops) & keep_end
    counts: Numbers = (
        before[ends - swapped] - before[starts] + before[stops] - before[stops - swapped]
    )
    return counts
