"""Rank-value encoding on flat arrays: each cell's genes by falling count / median."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_TOKEN_BITS = 15
_TOKEN_MASK = (1 << _TOKEN_BITS) - 1
_LAST = np.iinfo(np.int64).max


class Expressed(NamedTuple):
    """The values of several cells, end to end."""

    offsets: NDArray[np.int64]
    columns: NDArray[np.int64]
    """Each value's place in `tokens`."""
    counts: NDArray[np.float32]
    tokens: NDArray[np.int16]
    """For each column of the cells' matrices its token, or -1."""
    shared: NDArray[np.bool_]
    """For each column, whether another of its matrix has the same token."""


def shared_columns(tokens: NDArray[np.int16]) -> NDArray[np.bool_]:
    shared: NDArray[np.bool_] = (np.bincount(tokens + 1)[tokens + 1] > 1) & (tokens >= 0)
    return shared


def rank(
    cells: Expressed, medians: NDArray[np.float64], room: int
) -> tuple[NDArray[np.int16], NDArray[np.int64]]:
    """Each cell's best `room` tokens, end to end, and how many known genes each cell has."""
    counts = _summed(cells)
    # An unknown gene scores zero, as does a stored zero, and zeros sort last.
    scores = counts / np.where(cells.tokens < 0, np.inf, medians[cells.tokens])[cells.columns]
    # Positive floats are ordered as their bits are. The token takes the place of the last bits, so
    # one sort of integers orders by score, to 11 digits, and then by token.
    keys = scores.view(np.int64)
    keys |= _TOKEN_MASK
    keys -= cells.tokens[cells.columns] & _TOKEN_MASK
    np.subtract(_LAST, keys, out=keys)
    # One small sort a cell stays in the cache, and leaves all of a key's bits to the score.
    rows = [keys[start:stop] for start, stop in pairwise(cells.offsets.tolist())]
    for row in rows:
        row.sort()
    zeros = np.flatnonzero(keys >= _LAST - _TOKEN_MASK)
    known = np.diff(cells.offsets - np.searchsorted(zeros, cells.offsets))
    best = [row[:n] for row, n in zip(rows, np.minimum(known, room).tolist(), strict=True)]
    return np.concatenate(best, dtype=np.int16, casting="unsafe") & _TOKEN_MASK, known


def _summed(cells: Expressed) -> NDArray[np.float32]:
    """The counts, with those that land on one gene of a cell moved into the first of them."""
    if not cells.shared.any():
        return cells.counts
    places = np.flatnonzero(cells.shared[cells.columns])
    cell = np.searchsorted(cells.offsets, places, "right")
    genes = cell << _TOKEN_BITS | cells.tokens[cells.columns[places]]
    _, first, group = np.unique(genes, return_index=True, return_inverse=True)
    counts = cells.counts.copy()
    counts[places] = 0
    counts[places[first]] = np.bincount(group, cells.counts[places])
    return counts
