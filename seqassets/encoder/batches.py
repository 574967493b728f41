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
    offsets: Integers
    types: Integers | None = None
    """Each token's segment, as in `token_type_ids`. None is the first for all."""

    @property
    def lengths(self) -> Integers:
        return np.diff(self.offsets)

    def take(self, rows: Integers) -> "TokenRows":
        """A copy of these rows, in int64, with offsets from 0."""
        starts = self.offsets[rows].astype(np.int64)
        lengths = self.offsets[rows + 1].astype(np.int64) - starts
        offsets = np.append(0, lengths.cumsum())
        places = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
        types = None if self.types is None else self.types[places].astype(np.int64, copy=False)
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


def plan_batches(lengths: Integers, budget: int, *, mix_lengths: bool) -> Iterator[list[Integers]]:
    """Yield each batch as a list of runs. A run is the numbers of some rows of one length.

    A batch holds at most `budget` tokens, or else a single row. The longest rows come first, so a
    shortage of memory shows at once.
    """
    order = np.argsort(-lengths, kind="stable")
    batch: list[Integers] = []
    room = budget
    for rows in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        while len(rows):
            length = int(lengths[rows[0]])
            if batch and (length > room or not mix_lengths):
                yield batch
                batch, room = [], budget
            run, rows = np.split(rows, [max(1, room // length)])
            batch.append(run)
            room -= len(run) * length
    if batch:
        yield batch
