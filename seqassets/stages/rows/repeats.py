"""Finding the rows whose hash came before, by merging runs of sorted hashes."""

from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Rows
from seqassets.stage_api.columns import Numbers

# How many hashes are compared in memory at once.
_BUCKET_ROWS = 500_000
# How many runs are open at once. Each takes one of the mappings that a process may have.
_OPEN_RUNS = 2048

_ENTRY = np.dtype([("high", np.uint64), ("low", np.uint64), ("row", np.int64)])


class _Run(NamedTuple):
    """Hashes in the rising order of their high halves, with the number of each one's row."""

    high: NDArray[np.uint64]
    low: NDArray[np.uint64]
    row: Numbers
    start: int = 0
    """What `row` counts from."""


def first_copies(
    parts: Sequence[Rows], summary: Callable[[Rows], pa.Table], spill: Callable[[], IO[bytes]]
) -> NDArray[Any]:
    """For each row, 0 if its hash is new, or else one more than the row that had it first.

    Rows count through the parts, and `summary` gives each part's sorted hashes. The result takes
    four bytes a row, up to four billion rows. `spill` opens a temporary file.
    """
    starts = np.cumsum([0, *map(len, parts)])

    def runs(first: int) -> list[_Run]:
        return [
            _Run(table["high"].to_numpy(), table["low"].to_numpy(), table["row"].to_numpy(), start)
            for table, start in zip(
                map(summary, parts[first : first + _OPEN_RUNS]), starts[first:], strict=False
            )
        ]

    groups = range(0, len(parts), _OPEN_RUNS)
    found = np.zeros(starts[-1], np.min_scalar_type(starts[-1]))
    merged = [_merged(runs(first), spill) for first in groups] if len(groups) > 1 else runs(0)
    for high, low, rows, _ in _buckets(merged):
        order = np.argsort(high)
        is_tied = _equals_previous(high[order])
        is_tied[:-1] |= is_tied[1:]
        # Sorting by three keys is slow, so it is kept for the rows that may be copies.
        tied = order[is_tied]
        tied = tied[np.lexsort((rows[tied], low[tied], high[tied]))]
        is_repeat = _equals_previous(high[tied]) & _equals_previous(low[tied])
        firsts = rows[tied[~is_repeat]][np.cumsum(~is_repeat) - 1]
        found[rows[tied[is_repeat]]] = firsts[is_repeat] + 1
    return found


def _buckets(runs: Sequence[_Run]) -> Iterator[_Run]:
    """Hashes are even, so a narrow range of them, cut from every run, fits in memory.

    The buckets come in rising order, but each is unsorted.
    """
    count = sum(len(run.high) for run in runs) // _BUCKET_ROWS + 1
    edges = np.array([(number << 64) // count for number in range(count)], np.uint64)
    cuts = [np.append(run.high.searchsorted(edges), len(run.high)) for run in runs]
    for bucket in range(count if runs else 0):
        pieces = [
            (run.high[here], run.low[here], run.row[here] + run.start)
            for run, cut in zip(runs, cuts, strict=True)
            for here in [slice(cut[bucket], cut[bucket + 1])]
        ]
        high, low, rows = map(np.concatenate, zip(*pieces, strict=True))
        yield _Run(high, low, rows)


def _merged(runs: Sequence[_Run], spill: Callable[[], IO[bytes]]) -> _Run:
    """The runs as one, mapped from a temporary file."""
    if not any(len(run.high) for run in runs):
        return runs[0]
    with spill() as file:
        for bucket in _buckets(runs):
            order = np.argsort(bucket.high)
            file.write(np.rec.fromarrays([column[order] for column in bucket[:3]], _ENTRY).data)
        file.flush()
        entries = np.asarray(np.memmap(file, _ENTRY, "r"))
    return _Run(entries["high"], entries["low"], entries["row"])


def _equals_previous(values: NDArray[np.uint64]) -> NDArray[np.bool_]:
    same = np.zeros(len(values), np.bool_)
    same[1:] = values[1:] == values[:-1]
    return same
