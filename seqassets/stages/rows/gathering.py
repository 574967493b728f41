"""Tasks that gather their rows from a whole split, for `sort`, `shuffle` and `aggregate`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.stage_api import Decisions, Exchange, Input, Output, Rows, Task
from seqassets.stage_api.columns import Numbers
from seqassets.stages.rows.ranking import Order, decide_in_order, ranks


class Draw(NamedTuple):
    """What one task takes of one split."""

    rows: Rows
    counts: dict[str, int]
    """How many rows it gives to each output split, in turn."""
    decisions: Decisions | None = None
    """Which rows it takes. None takes all, in their order."""


def gathering_tasks(input: Input, draws_of: Callable[[str], Sequence[Draw]]) -> list[Task]:
    """`draws_of` gives a draw for each part of a split that has rows."""
    by_shard: dict[int, list[Draw]] = defaultdict(list)
    for split in input.splits:
        parts = input.parts(split)
        # A split stays in the shards that it came in, so a change to another leaves it alone.
        for part, draw in zip(parts, draws_of(split) if parts else [], strict=True):
            if any(draw.counts.values()):
                by_shard[part.shards[0]].append(draw)
    return [_task(by_shard[number]) for number in range(input.shard_count)]


def drawn(task: Task) -> Iterator[tuple[Draw, int]]:
    """Each of a task's draws, with the origin of the first row of its `rows`."""
    origin = 0
    for number, rows in enumerate(task.inputs):
        yield Draw(rows, task.params["counts"][number], task.params[f"draw{number}"]), origin
        origin += len(rows)


def even_bounds(count: int, tasks: int) -> list[int]:
    return [count * number // tasks for number in range(tasks + 1)]


def deal_in_order(
    entries: Exchange, order: Order, row_count: int, bounds: list[int], keep: Sequence[str] = ()
) -> list[Decisions]:
    """For each task, the entries whose `place` in the order is within its `bounds`.

    They have the columns in `keep` too.
    """
    dealt = decide_in_order(entries, order, row_count, _dealt, bounds=bounds, keep=keep)
    return dealt.to_tasks(len(bounds) - 1)


def numbers_in_order(table: pa.Table) -> Numbers:
    """The row numbers in a table of `deal_in_order`, where every entry has the weight 1."""
    places, numbers = table["place"].to_numpy(), np.empty(len(table), np.int64)
    numbers[places - places.min()] = table["position"].to_numpy()
    return numbers


def write_drawn(task: Task, out: Output, numbers_of: Callable[[pa.Table], Numbers]) -> None:
    """Copy the rows of a task's draws. `numbers_of` reads them from a draw's decisions."""
    total, done = sum(sum(counts.values()) for counts in task.params.get("counts", [])), 0
    for (rows, counts, decisions), origin in drawn(task):
        numbers = np.arange(len(rows)) if decisions is None else numbers_of(decisions.table())
        for split, count in counts.items():
            for batch in rows.take(numbers[:count]):
                out.write(split, batch, numbers[: len(batch)] + origin)
                numbers, done = numbers[len(batch) :], done + len(batch)
                task.report(done / total)


def _task(draws: Sequence[Draw]) -> Task:
    if not draws:
        return Task()
    decisions = {f"draw{number}": draw.decisions for number, draw in enumerate(draws)}
    return Task([draw.rows for draw in draws], {"counts": [d.counts for d in draws], **decisions})


def _dealt(bucket: pa.Table, bounds: list[int], keep: Sequence[str], **ranking: Any) -> pa.Table:
    found = ranks(bucket, **ranking)
    tasks = np.searchsorted(bounds, found.before, "right").astype(np.uint64) - np.uint64(1)
    table = found.rows.select(["position", *keep]).append_column("place", [found.before])
    return table.append_column("key", [tasks]).filter(found.before < bounds[-1])
