"""Group rows by length, so that no batch needs padding or a mask."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]
Numbers = NDArray[np.int64]


class TokenRows(NamedTuple):
    """Rows of ids laid end to end. Row `i` is `ids[offsets[i]:offsets[i + 1]]`."""

    ids: Integers
    offsets: Numbers
    types: Integers | None = None
    """Each token's segment, as in `token_type_ids`. None is the first for all."""

    @property
    def lengths(self) -> Numbers:
        return np.diff(self.offsets)

    def take(self, rows: Integers) -> "TokenRows":
        """A copy of these rows, in int64, with offsets from 0."""
        starts = self.offsets[rows, None]
        return self.splice(starts, self.offsets[rows + 1, None] - starts)

    def splice(self, starts: Numbers, counts: Numbers) -> "TokenRows":
        """New rows, each joined from a few ranges of these tokens. Both are [rows, ranges]."""
        shifts = (starts + counts).ravel() - counts.cumsum()
        places = np.arange(counts.sum()) + shifts.repeat(counts.ravel())
        types = None if self.types is None else self.types[places].astype(np.int64, copy=False)
        offsets = np.append(0, counts.sum(axis=1).cumsum())
        return TokenRows(self.ids[places].astype(np.int64, copy=False), offsets, types)

    def runs(self) -> list[tuple[int, int]]:
        """The shape [rows, length] of each run of neighbouring rows of one length."""
        lengths = self.lengths
        firsts = np.flatnonzero(np.diff(lengths, prepend=-1))
        counts = np.diff(firsts, append=len(lengths))
        return list(zip(counts.tolist(), lengths[firsts].tolist(), strict=True))

    def per_token(self, of_rows: NDArray[Any]) -> NDArray[Any]:
        """A value for each row, repeated for each of its tokens."""
        return np.repeat(of_rows, self.lengths)

    def positions(self) -> Numbers:
        """Each token's place in its row. The offsets must start at 0."""
        return np.asarray(np.arange(len(self.ids)) - self.per_token(self.offsets[:-1]))


def plan_batches(lengths: Integers, budget: int, *, mix_lengths: bool) -> Iterator[Integers]:
    """Yield the numbers of each batch's rows. It has at most `budget` tokens, or else one row.

    The longest rows come first, so a shortage of memory shows at once.
    """
    order = np.argsort(-lengths, kind="stable")
    rising, offsets, start = -lengths[order], np.append(0, lengths[order].cumsum()), 0
    while start < len(order):
        stop = max(start + 1, int(offsets.searchsorted(offsets[start] + budget, "right")) - 1)
        if not mix_lengths:
            stop = min(stop, int(rising.searchsorted(rising[start], "right")))
        yield order[start:stop]
        start = stop
