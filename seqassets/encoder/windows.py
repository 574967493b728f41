"""Cutting long rows into overlapping windows, and knowing which window speaks for each token."""

from typing import NamedTuple

import numpy as np

from seqassets.encoder.batches import Numbers, TokenRows


class Windows(NamedTuple):
    """The windows of some rows, in order. A row that fits is its own only window."""

    tokens: TokenRows
    firsts: Numbers
    """The number of each row's first window, and then the count of all."""
    starts: Numbers
    stops: Numbers
    """The range of each window's tokens that it speaks for. Joined, the ranges give the rows."""


def in_windows(
    rows: TokenRows, limit: int, openings: Numbers, closings: Numbers, *, with_ends: bool = True
) -> Windows:
    """As few windows of `limit` tokens as overlap by a quarter, spread evenly over each row.

    `openings` and `closings` count the special tokens at each row's ends, which every window
    repeats. Two windows divide their overlap in the middle, where each still has context. Without
    `with_ends`, no window speaks for those special tokens.
    """
    bodies, rooms = rows.lengths - openings - closings, limit - openings - closings
    sizes = np.minimum(bodies, rooms)
    counts = 1 - (sizes - bodies) // (rooms - rooms // 4)
    firsts, row = np.append(0, counts.cumsum()), np.repeat(np.arange(len(counts)), counts)
    opening, size, closing = openings[row], sizes[row], closings[row]
    number = np.arange(len(row)) - firsts[row]
    shift = number * (bodies[row] - size) // np.maximum(counts[row] - 1, 1)

    begin, end = rows.offsets[row], rows.offsets[row + 1]
    tokens = rows.splice(
        np.stack([begin, begin + opening + shift, end - closing], axis=1),
        np.stack([opening, size, closing], axis=1),
    )
    seam = (shift + size + np.roll(shift, -1)) // 2
    starts, stops = opening + np.roll(seam, 1) - shift, opening + seam - shift
    starts[firsts[:-1]] = 0 if with_ends else openings
    stops[firsts[1:] - 1] = openings + sizes + closings * with_ends
    return Windows(tokens, firsts, starts, stops)
