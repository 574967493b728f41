"""Cutting the keys of sorted files into buckets, from the files' indexes alone."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers, joined_ranges
from seqassets.store.sorted_files import BLOCK, LAST_KEY, POSITION, Index, SortedFile

BUCKET_BYTES = 16 << 20
# Beyond so many reads for each block, merging the files first is quicker than reading from all.
_READS_A_BLOCK = 2
# A read of fewer blocks than this costs more for itself than for its bytes.
_BLOCKS_A_READ = 4

Keys = NDArray[np.uint64]
Range = tuple[int, int]
"""The lowest and the highest key of a bucket."""


class Files:
    """The files of one exchange, in the order of the parts or buckets that gave them."""

    def __init__(self, files: Sequence[SortedFile], indexes: Sequence[Index]) -> None:
        self.files, self.columns = files, {index.column for index in indexes}
        counts = [len(index.blocks) for index in indexes]
        self.blocks: NDArray[Any] = np.concatenate(
            [np.empty(0, BLOCK), *(index.blocks for index in indexes)]
        )
        owners = np.repeat(np.arange(len(files)), counts)
        if self.columns == {POSITION}:
            shifts = np.array([file.shift for file in files], np.uint64)[owners]
            for name in ("first", "last", "sample"):
                self.blocks[name] += shifts
        # The arrays below have an item for each file that has a row.
        self._filled, self._starts, self._counts = np.unique(
            owners, return_index=True, return_counts=True
        )
        self._lowest = self.blocks["first"][self._starts]
        self._highest = np.maximum.reduceat(self.blocks["last"], self._starts)
        self._highest_so_far = np.maximum.accumulate(self._highest)
        self._lowest_to_come = np.minimum.accumulate(self._lowest[::-1])[::-1].copy()

    def within(self, low: int, high: int) -> list[SortedFile]:
        """Those that may hold keys of this range. There is at least one, to give the columns."""
        return self._files_at(self._overlapping(low, high)) or list(self.files[:1])

    def runs_within(self, low: int, high: int) -> list[list[SortedFile]]:
        """The same files, in runs that each hold about a bucket's worth of the range."""
        if not len(places := self._overlapping(low, high)):
            return []
        counts = self._counts[places]
        blocks = self.blocks[joined_ranges(self._starts[places], counts)]
        is_sampled = (blocks["sample"] >= low) & (blocks["sample"] <= high)
        loads = np.add.reduceat(_weights(blocks) * is_sampled, counts.cumsum() - counts)
        count = max(1, round(loads.sum()))
        before = (loads.cumsum() - loads) / max(loads.sum(), 1e-9)
        runs = (before * count).astype(np.int64).clip(max=count - 1)
        return list(map(self._files_at, np.split(places, np.flatnonzero(np.diff(runs)) + 1)))

    def reads(self, edges: Keys) -> int:
        """How many pairs of a file and one of these buckets may have keys in common."""
        first, last = (edges.searchsorted(keys, "right") for keys in (self._lowest, self._highest))
        return int((last - first + 1).sum())

    def merges(self, edges: Keys) -> Iterator[tuple[list[SortedFile], Range]]:
        """What to merge first, if reading these buckets would take files times buckets requests.

        Each merge reads a few blocks of many files, and writes many blocks of a narrow range.
        So the requests of a round grow with the keys alone, for any number of files and buckets.
        """
        if (reads := self.reads(edges)) > _READS_A_BLOCK * (len(self.blocks) + len(edges)):
            for low, high in ranges(edges[:: _BLOCKS_A_READ * reads // len(self.blocks)]):
                yield from ((run, (low, high)) for run in self.runs_within(low, high))

    def _overlapping(self, low: int, high: int) -> Numbers:
        """Merged files come in the order of their ranges, so few of them need a look."""
        start = self._highest_so_far.searchsorted(np.uint64(low))
        stop = self._lowest_to_come.searchsorted(np.uint64(high), "right")
        is_near = (self._lowest[start:stop] <= high) & (self._highest[start:stop] >= low)
        return np.flatnonzero(is_near) + int(start)

    def _files_at(self, places: Numbers) -> list[SortedFile]:
        return [self.files[number] for number in self._filled[places].tolist()]


def cut(sources: Sequence[Files], bucket_rows: int | None = None) -> Keys:
    """The lowest key of each bucket. A key that fills a bucket has it to itself."""
    samples = np.concatenate([files.blocks["sample"] for files in sources])
    weights = np.concatenate([_weights(files.blocks, bucket_rows) for files in sources])
    keys, which = np.unique(samples, return_inverse=True)
    loads = np.bincount(which, weights, len(keys))
    count = int(np.ceil(loads.sum()))
    even = keys[loads.cumsum().searchsorted(np.arange(1, count) * loads.sum() / max(count, 1))]
    frequent = keys[(loads >= 1) & (keys < LAST_KEY)]
    return np.unique(np.concatenate([np.zeros(1, np.uint64), even, frequent, frequent + 1]))


def ranges(edges: Keys) -> list[Range]:
    lows = edges.tolist()
    return list(zip(lows, [*(low - 1 for low in lows[1:]), LAST_KEY], strict=True))


def _weights(blocks: NDArray[Any], bucket_rows: int | None = None) -> NDArray[np.float64]:
    """The share of a bucket that each block fills."""
    shares: NDArray[np.float64] = (blocks["stop"] - blocks["start"]) / BUCKET_BYTES
    if bucket_rows:
        shares = np.maximum(shares, blocks["rows"] / bucket_rows)
    return shares
