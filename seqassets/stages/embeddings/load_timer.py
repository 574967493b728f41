"""Telling the time that a build spends once, on loading, from the time that each shard takes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from seqassets.stage_api import Output


class LoadTimer:
    def __init__(self) -> None:
        self._total = self._reported = self._not_again = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        """Count the block as loading. One such block within another counts once."""
        before, started = self._total, time.perf_counter()
        yield
        self._total = before + time.perf_counter() - started

    def will_not_recur(self) -> None:
        """The next build is spared all the loading so far."""
        self._not_again = self._total

    def report(self, out: Output) -> None:
        out.loaded(self._total - self._reported, next_time=self._total - self._not_again)
        self._reported = self._total
