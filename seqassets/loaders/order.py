"""Which rows make up each global batch of an epoch: a pure function of the settings.

In a folder, an epoch is a permutation of all rows. From a bucket, rows are fetched in runs. The
runs are shuffled and cut into equal *lanes*, each of which mixes the rows of a few runs at a time.
A global batch takes rows from the lanes in turn, and has them in the order of their lanes. A rank
takes a slice of it, so it needs only the runs of its own lanes, whatever the number of ranks.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqassets.columns.ranges import Numbers, grouped, joined_ranges

# Sorting within windows of this many batches cuts most padding and keeps epochs different.
_WINDOW_BATCHES = 64
# Batches under a token budget are a multiple of this, so 1, 2, 4 and 8 ranks get the same ones.
_ROW_MULTIPLE = 8
# More lanes serve more ranks, and have more runs in use at once. Their number is a power of two.
_FEWEST_LANES, _MOST_LANES = 8, _WINDOW_BATCHES
_RUNS_FOR_A_LANE = 64
_MIXED_RUNS = 2


class Epoch(NamedTuple):
    rows: Numbers
    starts: Numbers
    stops: Numbers
    lanes: int = 1

    def batch(self, step: int) -> Numbers:
        start = self.starts[step]
        rows = self.rows[start : self.stops[step]]
        if self.lanes == 1:
            return rows
        return rows[_by_lane(self.lanes, int(start) % self.lanes, len(rows))]

    def own_rows(self, step: int, rank: int, ranks: int) -> Numbers:
        rows = self.batch(step)
        return rows[_own_slice(len(rows), rank, ranks)]

    def own_rows_in(self, steps: range, rank: int, ranks: int) -> Numbers:
        """A rank's rows in all of these steps, in any order."""
        starts, stops = self.starts[steps.start : steps.stop], self.stops[steps.start : steps.stop]
        # Batches of one size that start in one lane have a rank's rows in the same places.
        shapes = (stops - starts) * self.lanes + starts % self.lanes
        found: list[Numbers] = []
        for shape, alike in grouped(shapes):
            count, first_turn = divmod(shape, self.lanes)
            own = _own_slice(count, rank, ranks)
            found.append(np.add.outer(starts[alike], _by_lane(self.lanes, first_turn, count)[own]))
        places: Numbers = np.concatenate(found, axis=None)
        return self.rows[places]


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

    @staticmethod
    def cut_for(world_size: int) -> int:
        """Without its factors of two, the number cuts the last rows alike on 1, 2, 4 and 8."""
        return world_size // (world_size & -world_size)

    def epoch(
        self,
        number: int,
        row_count: int,
        lengths: Numbers | None,
        ranks: int,
        run_edges: Numbers | None = None,
    ) -> Epoch:
        """Under a token budget, the last rows are cut into steps that so many `ranks` can share.

        Given `run_edges`, where each run starts and the last ends, the order is for a bucket.
        """
        random, lanes = np.random.default_rng([self.seed, number]), 1
        if self.shuffle and run_edges is not None:
            lanes = _lane_count(len(run_edges) - 1)
            rows = _through_lanes(run_edges, lanes, random)
        else:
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
                for lane in range(lanes):
                    window = rows[start + lane : start + size : lanes]
                    window[:] = window[np.argsort(-lengths[window], kind="stable")]
        if self.global_max_tokens and lengths is not None:
            bounds = self._within_budget(lengths[rows], self.global_max_tokens, ranks)
        else:
            bounds = np.append(np.arange(0, len(rows), typical), len(rows))
        steps = np.arange(len(bounds) - 1)
        if self.group_by_length and self.shuffle:
            # The last batch may be short, and stays last.
            full = steps if self.drop_last else steps[:-1]
            # With lanes, a step stays in its window, whose runs are at hand.
            cuts = np.flatnonzero(np.diff(bounds[full] // (typical * _WINDOW_BATCHES))) + 1
            for window in np.split(full, cuts) if lanes > 1 else [full]:
                random.shuffle(window)
        return Epoch(rows, bounds[steps], bounds[steps + 1], lanes)

    def steps_in_a_window(self, epoch: Epoch, run_count: int) -> int:
        """About how many steps use up the runs that are mixed at one time."""
        steps = len(epoch.starts) * _lane_count(run_count) * _MIXED_RUNS // run_count
        return max(steps, 2 * _WINDOW_BATCHES) if self.group_by_length else steps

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


def _own_slice(count: int, rank: int, ranks: int) -> slice:
    each, extra = divmod(count, ranks)
    start = rank * each + min(rank, extra)
    return slice(start, start + each + (rank < extra))


def _lane_count(run_count: int) -> int:
    lanes = min(max(run_count // _RUNS_FOR_A_LANE, _FEWEST_LANES), _MOST_LANES)
    return 1 << lanes.bit_length() - 1


def _turns(lanes: int) -> Numbers:
    """The lanes in the order in which they give a row: 0, 4, 2, 6, 1, 5, 3, 7 for eight.

    Any 2, 4 or 8 rows in succession then have one from each half, quarter or eighth of the lanes,
    so a batch of any size that the ranks divide gives each rank rows of its own lanes.
    """
    if lanes == 1:
        return np.zeros(1, np.int64)
    return np.append(2 * _turns(lanes // 2), 2 * _turns(lanes // 2) + 1)


@lru_cache(maxsize=1024)
def _by_lane(lanes: int, first_turn: int, count: int) -> Numbers:
    return np.argsort(_turns(lanes)[(first_turn + np.arange(count)) % lanes], kind="stable")


def _through_lanes(edges: Numbers, lanes: int, random: np.random.Generator) -> Numbers:
    """All rows, taken from the lanes in turn."""
    runs = random.permutation(len(edges) - 1)
    sizes = np.diff(edges)[runs]
    in_line, starts = joined_ranges(edges[runs], sizes), np.append(0, sizes.cumsum())
    rows = np.empty_like(in_line)
    # Reversing bits undoes itself, so `_turns` also gives the turn of each lane.
    places = [rows[turn::lanes] for turn in _turns(lanes)]
    cuts = np.cumsum([0, *map(len, places)])
    # Lanes that share a run get random rows of it.
    for run in np.unique(starts[:-1].searchsorted(cuts[1:-1], "right") - 1):
        random.shuffle(in_line[starts[run] : starts[run + 1]])
    for lane, (first, stop) in enumerate(pairwise(cuts)):
        inner = starts[(first < starts) & (starts < stop)]
        # Neighbours change their runs at different times, which evens out the fetching.
        windows = np.split(in_line[first:stop], inner[lane % _MIXED_RUNS :: _MIXED_RUNS] - first)
        for window in windows:
            random.shuffle(window)
        # Every other lane goes backwards, so two lanes use the run that they share at one time.
        places[lane][:] = in_line[first:stop][:: -1 if lane % 2 else 1]
    return rows
