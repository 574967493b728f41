"""Row-wise operations on Arrow lists of ids."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers
from seqassets.columns.tokens import unflatten

Piece = tuple[pa.Array | Sequence[int] | NDArray[np.int32], Numbers | int]
"""A list for each row, or ids that all rows share; and how many of them each row takes."""


def lengths_of(lists: pa.Array) -> Numbers:
    return np.asarray(np.diff(lists.offsets.to_numpy()), np.int64)


def replaced(lists: pa.Array, rows: Sequence[int] | Numbers, new: pa.Array) -> pa.Array:
    order = np.arange(len(lists))
    order[rows] = len(lists) + np.arange(len(new))
    return pa.concat_arrays([lists, new]).take(order)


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
