"""Rows of ids, and the columns that run alongside them, as flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import SeqassetsError
from seqassets.stage_api.columns import IGNORED_LABEL, Numbers, TokenInfo, real_lengths, real_tokens

Ids = NDArray[np.int32]


@dataclass(frozen=True)
class Separator:
    """The token that goes between the documents of a block."""

    id: int
    starts: tuple[int, ...] = ()
    ends: tuple[int, ...] = ()
    """A document needs none if its first id is in `starts`, or its last is `id` or in `ends`."""

    def is_lacking(self, ids: NDArray[np.integer], offsets: Numbers) -> NDArray[np.bool_]:
        lacking: NDArray[np.bool_] = np.diff(offsets) > 0
        first, last = ids[offsets[:-1][lacking]], ids[offsets[1:][lacking] - 1]
        lacking[lacking] = ~np.isin(first, self.starts) & ~np.isin(last, [self.id, *self.ends])
        return lacking


@dataclass(frozen=True)
class Documents:
    columns: dict[str, Ids]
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
            as_ids = rows.set_column(
                rows.schema.get_field_index("input_ids"), "input_ids", rows[name]
            )
            columns[name] = _as_int32(real_tokens(as_ids)[0])
        return Documents(columns, offsets, origins)

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    def with_separator(self, separator: "Separator | None") -> "Documents":
        """These, each ending with the separator unless it is set off already. None may be empty."""
        if separator is None:
            return self
        lacking = separator.is_lacking(self.columns["input_ids"], self.offsets)
        if not len(ends := self.offsets[1:][lacking]):
            return self
        columns = {}
        for name, values in self.columns.items():
            # In a mask, and in whether it is learnt, the separator follows the id before it.
            added = values[ends - 1]
            if name in ("input_ids", "labels"):
                added = np.where(added == IGNORED_LABEL, added, separator.id)
            columns[name] = np.insert(values, ends, added)
        return Documents(columns, self.offsets + np.append(0, lacking.cumsum()), self.origins)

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


def fixed_rows(
    grids: Mapping[str, NDArray[np.integer]], tokens: dict[str, TokenInfo]
) -> pa.RecordBatch:
    """Matrices as columns of fixed-size lists. `tokens` describes those that hold ids."""
    arrays = [
        pa.FixedSizeListArray.from_arrays(grid.ravel(), grid.shape[1]) for grid in grids.values()
    ]
    fields = [
        tokens.get(name, TokenInfo()).field(name, array.type)
        for name, array in zip(grids, arrays, strict=True)
    ]
    return pa.record_batch(arrays, pa.schema(fields))


def _as_int32(values: NDArray[np.integer]) -> Ids:
    narrow = values.astype(np.int32, copy=False)
    if narrow is not values and not np.array_equal(narrow, values):
        raise SeqassetsError("An id does not fit in 32 bits. Check that input_ids holds token ids.")
    return narrow
