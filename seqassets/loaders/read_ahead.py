"""Fetching the runs of rows that a loader is about to need, on other threads."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from seqassets.columns.gather import SelectedTable
from seqassets.columns.ranges import Numbers
from seqassets.loaders.runs import joined_runs, read_run
from seqassets.paths import user_cache
from seqassets.store.hashing import digest
from seqassets.store.shards.parts import PartFile, PartReader

_THREADS = 16

_under_way: set[Future[SelectedTable]] = set()
# A child has none of these threads, so a lock that one held at the fork would never be released.
os.register_at_fork(before=lambda: wait(_under_way.copy()), after_in_child=_under_way.clear)


class HeldRuns(NamedTuple):
    """Some runs of a split, as one table."""

    table: SelectedTable
    firsts: Numbers
    """The first row of each run in the split."""
    shifts: Numbers
    """For each run, its first row in `table` less its first in the split."""

    def places(self, rows: Numbers) -> Numbers:
        """Where these rows of the split are in `table`."""
        return rows + self.shifts[self.firsts.searchsorted(rows, "right") - 1]


class ReadAhead:
    """Keeps runs mapped from their fetch to their last use.

    A mapping outlives its file's eviction. So a cache that is full, or smaller than the runs in
    use, neither makes the loader wait for room nor makes it fetch a run twice.
    """

    def __init__(self, files: Sequence[PartFile], columns: Sequence[str], edges: Numbers) -> None:
        self._files, self._columns, self._edges = files, columns, edges
        self._first_rows = np.cumsum([0, *(file.part.rows for file in files)])
        self._runs: dict[int, Future[SelectedTable]] = {}
        # A reader keeps its part's index and selection, which the cache may not.
        self._readers: dict[int, PartReader] = {}

    def hold(self, rows: Numbers, later_rows: Iterable[Numbers]) -> HeldRuns:
        """Wait for the runs with `rows`, start on those with `later_rows`, and free all others."""
        needed = self._runs_with(rows)
        wanted = np.concatenate([needed, *map(self._runs_with, later_rows)]).tolist()
        known, threads = self._runs, ThreadPoolExecutor(_THREADS, "seqassets-loader")
        self._runs = {
            run: known.pop(run) if run in known else self._start(threads, run)
            for run in dict.fromkeys(wanted)
        }
        threads.shutdown(wait=False)
        for unwanted in known.values():
            unwanted.cancel()
        # A fetch that failed is made again now, since the outage may be over.
        ahead = {run: self._runs[run] for run in needed.tolist()}
        runs = [self._fetch(run) if it.exception() else it.result() for run, it in ahead.items()]
        firsts, stops = self._edges[needed], self._edges[needed + 1]
        return HeldRuns(joined_runs(runs), firsts, np.cumsum(stops - firsts) - stops)

    def _runs_with(self, rows: Numbers) -> Numbers:
        return np.flatnonzero(np.bincount(self._edges.searchsorted(rows, "right") - 1))

    def _start(self, threads: ThreadPoolExecutor, run: int) -> Future[SelectedTable]:
        future = threads.submit(self._fetch, run)
        _under_way.add(future)
        future.add_done_callback(_under_way.discard)
        return future

    def _fetch(self, run: int) -> SelectedTable:
        number = int(self._first_rows.searchsorted(self._edges[run], "right")) - 1
        file = self._files[number]
        rows = range(*self._edges[run : run + 2] - self._first_rows[number])
        if number not in self._readers:
            self._readers[number] = PartReader(file, self._columns)
        # `DataLoader` workers want a run at the same moment. One fetches it, and the others then
        # find it in the cache. Runs share 4,096 locks, so that the lock files do not pile up.
        with FileLock(user_cache() / "fetching" / digest([file.part.content, rows.start])[:3]):
            return read_run(self._readers[number], rows)
