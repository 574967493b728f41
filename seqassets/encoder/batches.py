"""Group rows by length, so that no batch needs padding or a mask."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]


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


def gather_run(ids: Integers, offsets: Integers, run: Integers) -> NDArray[np.int64]:
    """The ids of a run, as [rows, length]."""
    length = offsets[run[0] + 1] - offsets[run[0]]
    return ids[offsets[run, None] + np.arange(length)].astype(np.int64, copy=False)
