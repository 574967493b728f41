from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from seqassets.stage_api import Input, Output, Rows, Task
from seqassets.stage_api.columns import Numbers
from seqassets.stages.rows.split_sizes import SplittingStage, within

Draw = tuple[Rows, dict[str, Numbers]]
"""Some input rows, and by output split the numbers of those to take."""


class Shuffle(SplittingStage):
    """One row of the input, in the order that `datasets.Dataset.shuffle(seed)` gives."""

    version = 1
    reads_at_random = True

    seed: NonNegativeInt

    @model_validator(mode="after")
    def _draws_only_for_splits(self) -> Self:
        if self.from_split and not self.splits:
            raise ValueError(
                "from_split: says where splits: are drawn from. Add those, or remove it"
            )
        return self

    def plan(self, input: Input) -> Sequence[Task]:
        source = self._source_split(input.splits) if self.splits else None
        draws: dict[int, list[Draw]] = defaultdict(list)
        for split in input.splits:
            parts = input.parts(split)
            if source in (None, split):
                made = self._shuffled(input, split)
            else:
                made = [(part, {split: np.arange(len(part))}) for part in parts]
            # A split stays in the shards that it came in, so a change to another leaves it alone.
            for part, draw in zip(parts, made, strict=True):
                if draw[1]:
                    draws[part.shards[0]].append(draw)
        return [_task(draws[number]) for number in range(input.shard_count)]

    def build(self, task: Task, out: Output) -> None:
        total = sum(len(numbers) for taken in task.params["taken"] for numbers in taken.values())
        first_origin = done = 0
        for rows, taken in zip(task.inputs, task.params["taken"], strict=True):
            for split, numbers in taken.items():
                for batch in rows.take(numbers):
                    out.write(split, batch, numbers[: len(batch)] + first_origin)
                    numbers, done = numbers[len(batch) :], done + len(batch)
                    task.report(done / total)
            first_origin += len(rows)

    def _shuffled(self, input: Input, split: str) -> list[Draw]:
        """One draw for each of the split's parts."""
        whole, parts = input.split(split), input.parts(split)
        if self.splits:
            runs = self._runs(len(whole), whole.split)
        else:
            runs = {whole.split: range(len(whole))}
        count = sum(map(len, runs.values()))
        input.leave(len(whole) - count)
        order = np.random.default_rng(self.seed).permutation(len(whole))[:count].copy()
        bounds = [count * number // max(1, len(parts)) for number in range(len(parts) + 1)]
        return [
            (
                whole,
                {name: order[run.start : run.stop] for name, run in within(runs, *pair).items()},
            )
            for pair in pairwise(bounds)
        ]


def _task(draws: Sequence[Draw]) -> Task:
    if not draws:
        return Task()
    return Task([rows for rows, _ in draws], {"taken": [taken for _, taken in draws]})
