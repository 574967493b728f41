"""The exchange as checks use it: on workers for a large version, and in memory for a small one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import pyarrow as pa

from seqassets.engine.exchange.calls import Worker
from seqassets.engine.exchange.rounds import Rounds, Run
from seqassets.stage_api.exchange import Exchange
from seqassets.stage_api.stage import Stage
from seqassets.store.layout import Store
from seqassets.store.shards.rows import Rows
from seqassets.store.sorted_files import sorted_by_key, with_shift

T = TypeVar("T")

# Checking a row takes about as long as reading this many bytes of its values.
_BYTES_A_ROW = 500
_IN_MEMORY_ROWS = 500_000
_ROWS_A_CALL = 100_000


def check_rounds(
    store: Store, name: str, run: Run | None, work: int, stage: Stage | None = None
) -> Rounds:
    """`work` comes from `work_of`. `stage` is what functions get for the keyword value `STAGE`."""
    if run and work > _IN_MEMORY_ROWS:
        return _OnWorkers(store, name, run)
    return _InMemory(Worker(store, stage))


def work_of(rows: int, size: int = 0) -> int:
    return rows + size // _BYTES_A_ROW


def in_runs(items: Iterable[T], work: Callable[[T], int]) -> Iterator[list[T]]:
    """Neighbours joined until they are worth a call. Appending changes only the last run."""
    run: list[T] = []
    total = 0
    for item in items:
        run.append(item)
        total += work(item)
        if total >= _ROWS_A_CALL:
            yield run
            run, total = [], 0
    if run:
        yield run


class _OnWorkers(Rounds):
    def _keeps_keys(self, parts: Sequence[Any]) -> bool:
        """The keys of short rows would add much to the store, and are quickly made again."""
        size = sum(part.size for part in parts if isinstance(part, Rows))
        return size > _BYTES_A_ROW * sum(map(len, parts))


class _InMemory(Rounds):
    """All keys are one bucket, and no file is written, so the store may be read-only."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.store, "", None)
        self._worker = worker
        self._tables: dict[Exchange, pa.Table] = {}

    def collect(self, exchange: Exchange) -> pa.Table:
        if exchange not in self._tables:
            tables = self._made_tables(exchange, exchange._parts)
            self._tables[exchange] = sorted_by_key(pa.concat_tables(tables))
        return self._tables[exchange]

    def _made_tables(self, exchange: Exchange, parts: Sequence[Any]) -> list[pa.Table]:
        step, worker = self._step(exchange), self._worker
        if exchange._inputs:
            return [step.make_table(worker, *map(self.collect, exchange._inputs))]
        placed = zip(parts, accumulate(map(len, parts), initial=0), strict=False)
        return [with_shift(step.make_table(worker, part), start) for part, start in placed]
