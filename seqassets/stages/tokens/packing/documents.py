"""Rows of ids with their labels and masks, as flat arrays, and which ids a model learns from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Batch, Output, SeqassetsError
from seqassets.stage_api.columns import (
    IGNORED_LABEL,
    LOSS_MASKS,
    MADE_BY_PACK,
    Numbers,
    TokenInfo,
    holds_ids,
    is_list,
    joined_ranges,
    real_lengths,
    real_tokens,
)

Integers = NDArray[np.integer]

ID_COLUMNS = ["input_ids", "attention_mask"]
"""What it takes to tell a row's ids from its padding."""

# Packing makes these anew, or they mean nothing across documents.
_NOT_CARRIED = (
    *ID_COLUMNS,
    "position_ids",
    "seq_lengths",
    "token_type_ids",
    "special_tokens_mask",
    "src_ids",
    "src_mask",
)

FILLERS = {
    "labels": IGNORED_LABEL,
    "position_ids": 0,
    "token_type_ids": 0,
    "special_tokens_mask": 1,
}
"""Columns that are cut and padded along with `input_ids`. Any other is padded with 0."""


@dataclass(frozen=True)
class Documents:
    columns: dict[str, Integers]
    """`input_ids`, and others with an item for each id. Padding is left out."""
    offsets: Numbers
    origins: Numbers

    @staticmethod
    def of(rows: pa.RecordBatch, origins: Numbers, along: Sequence[str] = ()) -> "Documents":
        ids, offsets = real_tokens(rows)
        columns = {"input_ids": _as_int32(ids)}
        for name in (name for name in along if name in rows.schema.names):
            if not rows[name].value_lengths().equals(rows["input_ids"].value_lengths()):
                raise SeqassetsError(
                    f'A row has "{name}" of another length than its "input_ids", so they cannot '
                    f"be packed together. Correct it, or set drop: [{name}] on an earlier stage."
                )
            # In the place of the ids, a column loses the same padding.
            as_ids = rows.drop_columns("input_ids").append_column("input_ids", rows[name])
            columns[name] = _as_int32(real_tokens(as_ids)[0])
        return Documents(columns, offsets, origins)

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    def after(self, earlier: "Documents | None") -> "Documents":
        """These with `earlier` in front, unless they are a tail that begins within a document."""
        if earlier is None or not earlier.size or self.offsets[0] < 0:
            return self
        return Documents(
            {name: np.concatenate([earlier.columns[name], v]) for name, v in self.columns.items()},
            np.concatenate([earlier.offsets[:-1], self.offsets + earlier.size]),
            np.concatenate([earlier.origins, self.origins]),
        )

    def tail(self, count: int) -> "Documents":
        """The last `count` ids. A document that began before them starts at a negative offset."""
        start = max(0, self.size - count)
        first = np.searchsorted(self.offsets, start, "right") - 1
        columns = {name: values[start:] for name, values in self.columns.items()}
        return Documents(columns, self.offsets[first:] - start, self.origins[first:])


def token_counts(rows: pa.RecordBatch) -> Numbers:
    return np.asarray(real_lengths(rows, "input_ids").fill_null(0), np.int64)


def fixed_rows(grids: Mapping[str, Integers], tokens: dict[str, TokenInfo]) -> pa.RecordBatch:
    """Matrices as columns of fixed-size lists. `tokens` describes those that hold ids."""
    columns = {
        name: pa.FixedSizeListArray.from_arrays(g.ravel(), g.shape[1]) for name, g in grids.items()
    }
    fields = (tokens.get(name, TokenInfo()).field(name, c.type) for name, c in columns.items())
    return pa.record_batch(columns, pa.schema(fields))


def _as_int32(values: Integers) -> Integers:
    narrow = values.astype(np.int32, copy=False)
    if narrow is not values and not np.array_equal(narrow, values):
        raise SeqassetsError("An id does not fit in 32 bits. Check that input_ids holds token ids.")
    return narrow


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


def is_learned(columns: Mapping[str, Integers]) -> NDArray[np.bool_]:
    """For each id, whether the labels and every loss mask have a model learn from it."""
    learned = np.ones(columns["input_ids"].shape, np.bool_)
    for name, values in columns.items():
        if name == "labels" or name in LOSS_MASKS:
            learned &= values != (IGNORED_LABEL if name == "labels" else 0)
    return learned


def labels_of(grids: Mapping[str, Integers], wanted: NDArray[np.bool_]) -> Integers:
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
    batch: Batch, out: Output, length: int, too_long: str | None, along: list[str], keep_end: bool
) -> Batch:
    """Set aside the rows that are empty, or over `length` and not to be split or cut.

    A piece of a sample has half a question or half an answer, so only `too_long: cut` makes one.
    """
    batch = out.keep(batch, token_counts(batch.rows) > 0, "empty")
    is_long = token_counts(batch.rows) > length
    if not is_long.any():
        return batch
    long = batch.rows.filter(is_long)
    if too_long == "cut":
        samples = Documents.of(long, batch.origins[is_long], along)
        is_long[is_long] = _lose_every_label(samples, length, keep_end)
        return out.keep(batch, ~is_long, "no_labels")
    # A row of the stage `prompt` is a sample even without labels.
    if too_long != "set_aside" and "prompt_length" not in long.schema.names:
        is_long[is_long] = have_prompts(long, along)
    return out.keep(batch, ~is_long, "too_long")


def _lose_every_label(samples: Documents, length: int, keep_end: bool) -> NDArray[np.bool_]:
    """Which samples have ids to learn from, and none of them once they are cut to `length`."""
    learned = is_learned(samples.columns)
    before = np.append(0, learned.cumsum())
    starts, stops = samples.offsets[:-1], samples.offsets[1:]
    # With `keep_end`, the last id takes the place of the last that fits.
    is_kept = before[starts + length - keep_end] > before[starts]
    is_kept |= learned[stops - 1] & keep_end
    return np.asarray(~is_kept & (before[stops] > before[starts]))


def padded(
    documents: Documents, length: int, pad_id: int, *, keep_end: bool = False
) -> dict[str, Integers]:
    """One row for each document, cut or padded on the right, and an `attention_mask`."""
    offsets, sizes = documents.offsets, np.diff(documents.offsets)
    mask, too_long = np.arange(length) < sizes[:, None], sizes > length
    kept = joined_ranges(offsets[:-1], np.minimum(sizes, length)) if too_long.any() else slice(None)
    fillers: Mapping[str, int] = {**FILLERS, "input_ids": pad_id}
    grids: dict[str, Integers] = {}
    for name, values in documents.columns.items():
        grids[name] = np.full(mask.shape, fillers.get(name, 0), np.int32)
        grids[name][mask] = values[kept]
        if keep_end:
            grids[name][too_long, -1] = values[offsets[1:][too_long] - 1]
    return grids | {"attention_mask": mask.view(np.int8)}


def sources_of(rows: pa.RecordBatch) -> pa.RecordBatch:
    """`src_ids` and any `src_mask`, under the names that ids and their mask usually have."""
    names = {"src_ids": "input_ids", "src_mask": "attention_mask"}
    return pa.record_batch(
        {new: rows[old] for old, new in names.items() if old in rows.schema.names}
    )
