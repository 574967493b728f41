"""Row-wise operations on Arrow lists of ids."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api.columns import Numbers, flatten, joined_ranges, unflatten

Piece = tuple[pa.Array | Sequence[int] | NDArray[np.int32], Numbers | int]
"""A list for each row, or ids that all rows share; and how many of them each row takes."""


def lengths_of(lists: pa.Array) -> Numbers:
    return np.asarray(np.diff(lists.offsets.to_numpy()), np.int64)


def replaced(lists: pa.Array, rows: Sequence[int] | Numbers, new: pa.Array) -> pa.Array:
    order = np.arange(len(lists))
    order[rows] = len(lists) + np.arange(len(new))
    return pa.concat_arrays([lists, new]).take(order)


def sliced(lists: pa.Array, starts: Numbers, stops: Numbers) -> pa.Array:
    """Each row from its start up to its stop."""
    (items, offsets), sizes = flatten(lists), stops - starts
    return unflatten(
        items[joined_ranges(offsets[:-1] + starts, sizes)], np.append(0, sizes.cumsum())
    )


def shared_starts(first: pa.Array, second: pa.Array) -> Numbers:
    """For each row, how many ids at its start are the same in both."""
    sizes = np.minimum(lengths_of(first), lengths_of(second))
    left, right = (flatten(joined(len(sizes), [(lists, sizes)]))[0] for lists in (first, second))
    starts, differing = sizes.cumsum() - sizes, np.append(np.flatnonzero(left != right), len(left))
    return np.asarray(np.minimum(differing[np.searchsorted(differing, starts)] - starts, sizes))


def joined(row_count: int, pieces: Sequence[Piece]) -> pa.Array:
    """For each row, the start of each piece, end to end."""
    pools: list[pa.Array] = []
    starts, sizes = np.zeros((2, row_count, len(pieces)), np.int32)
    for column, (ids, size) in enumerate(pieces):
        starts[:, column] = sum(map(len, pools))
        if isinstance(ids, pa.Array):
            starts[:, column] += ids.offsets.to_numpy()[:-1]
            pools.append(ids.values)
        else:
            pools.append(pa.array(ids, pa.int32()))
        sizes[:, column] = size
    views = pa.ListViewArray.from_arrays(starts.ravel(), sizes.ravel(), pa.concat_arrays(pools))
    return unflatten(views.flatten().to_numpy(), np.append(0, sizes.sum(axis=1).cumsum()))
