"""Which rows make up each global batch of an epoch: a pure function of the settings."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqassets.columns.ranges import Numbers

# Sorting within windows of this many batches cuts most padding and keeps epochs different.
_WINDOW_BATCHES = 64
# Batches under a token budget are a multiple of this, so 1, 2, 4 and 8 ranks get the same ones.
_ROW_MULTIPLE = 8


class Epoch(NamedTuple):
    rows: Numbers
    starts: Numbers
    stops: Numbers

    def batch(self, step: int) -> Numbers:
        return self.rows[self.starts[step] : self.stops[step]]


@dataclass(frozen=True)
class Order:
    """Sizes and budgets here are global: those of one rank, times the number of ranks."""

    seed: int
    shuffle: bool
    drop_last: bool
    group_by_length: bool
    global_batch_size: int | None
    global_max_tokens: int | None
    row_multiple: int | None

    @staticmethod
    def multiple_for(world_size: int) -> int:
        return math.lcm(_ROW_MULTIPLE, world_size)

    def epoch(self, number: int, row_count: int, lengths: Numbers | None, ranks: int) -> Epoch:
        random = np.random.default_rng([self.seed, number])
        rows = random.permutation(row_count) if self.shuffle else np.arange(row_count)
        if self.global_max_tokens:
            assert lengths is not None
            typical = self.global_max_tokens // max(1, int(lengths.mean()))
        else:
            assert self.global_batch_size
            typical = self.global_batch_size
            if self.drop_last:  # Before sorting, so that no length is dropped more than another.
                rows = rows[: row_count - row_count % typical]
        if self.group_by_length:
            assert lengths is not None
            for start in range(0, len(rows), size := typical * _WINDOW_BATCHES):
                window = rows[start : start + size]
                window[:] = window[np.argsort(-lengths[window], kind="stable")]
        if self.global_max_tokens and lengths is not None:
            bounds = self._within_budget(lengths[rows], self.global_max_tokens, ranks)
        else:
            bounds = np.append(np.arange(0, len(rows), typical), len(rows))
        steps = np.arange(len(bounds) - 1)
        if self.group_by_length and self.shuffle:
            # The last batch may be short, and stays last.
            random.shuffle(steps if self.drop_last else steps[:-1])
        return Epoch(rows, bounds[steps], bounds[steps + 1])

    def _within_budget(self, lengths: Numbers, budget: int, ranks: int) -> Numbers:
        """Cut so that a batch's rows, each padded to its longest, stay within the budget."""
        assert self.row_multiple
        bounds = [0]
        while (start := bounds[-1]) < len(lengths):
            most = min(budget // max(1, int(lengths[start])), self.global_batch_size or budget)
            longest = np.maximum.accumulate(lengths[start : start + most])
            count = int(np.count_nonzero(longest * np.arange(1, len(longest) + 1) <= budget))
            is_the_end = start + count == len(lengths) and count < most
            if count >= self.row_multiple:
                count -= count % self.row_multiple
            elif is_the_end and self.drop_last:
                break
            elif count >= ranks:
                count = ranks << (count // ranks).bit_length() - 1
            bounds.append(start + count)
        return np.array(bounds)
