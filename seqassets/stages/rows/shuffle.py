from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import NonNegativeInt, model_validator

from seqassets.stage_api import Input, Output, Rows, Task
from seqassets.stage_api.columns import Numbers
from seqassets.stages.rows.gathering import (
    Draw,
    deal_in_order,
    even_bounds,
    gathering_tasks,
    numbers_in_order,
    write_drawn,
)
from seqassets.stages.rows.ranking import BY_POSITION, content_hashes, lots, table_of
from seqassets.stages.rows.split_sizes import SplittingStage, within


class Shuffle(SplittingStage):
    """One row of the input, in the order of `datasets.Dataset.shuffle(seed)` or of a hash."""

    version = 2
    reads_at_random = True

    seed: NonNegativeInt
    method: Literal["permutation", "hash"] = "permutation"

    @model_validator(mode="after")
    def _draws_only_for_splits(self) -> Self:
        if self.from_split and not self.splits:
            raise ValueError(
                "from_split: says where splits: are drawn from. Add those, or remove it"
            )
        return self

    def plan(self, input: Input) -> Sequence[Task]:
        input.leave(0)
        return gathering_tasks(input, partial(self._draws, input))

    def build(self, task: Task, out: Output) -> None:
        write_drawn(task, out, numbers_in_order if self.method == "hash" else _listed_numbers)

    def _draws(self, input: Input, split: str) -> list[Draw]:
        whole, parts = input.split(split), input.parts(split)
        if self.splits and split != self._source_split(input.splits):
            return [Draw(part, {split: len(part)}) for part in parts]
        runs = self._runs(len(whole), split) if self.splits else {split: range(len(whole))}
        bounds = even_bounds(sum(map(len, runs.values())), len(parts))
        input.leave(len(whole) - bounds[-1])
        if self.method == "hash":
            entries = input.exchange(self._hashes, parts).decide(lots)
            dealt = deal_in_order(entries, [("lot", "ascending"), BY_POSITION], len(whole), bounds)
        else:
            permutation = partial(self._permutation, count=len(whole), bounds=bounds)
            dealt = input.exchange(permutation, parts[:1]).temporary().to_tasks(len(parts))
        return [
            Draw(whole, {name: len(run) for name, run in within(runs, *pair).items()}, own)
            for pair, own in zip(pairwise(bounds), dealt, strict=True)
        ]

    def _permutation(self, unused: Rows, count: int, bounds: list[int]) -> pa.Table:
        """A list of row numbers for each task. NumPy can only make them all at once."""
        order = np.random.default_rng(self.seed).permutation(count)[: bounds[-1]]
        tasks = np.arange(len(bounds) - 1, dtype=np.uint64)
        return pa.table({"key": tasks, "numbers": pa.LargeListArray.from_arrays(bounds, order)})

    def _hashes(self, part: Rows) -> pa.Table:
        def hashes(rows: pa.RecordBatch) -> dict[str, Any]:
            keys = content_hashes(rows, "shuffle", self.seed)
            return {"key": keys, "group": np.zeros_like(keys)}

        return table_of(part, None, hashes)


def _listed_numbers(table: pa.Table) -> Numbers:
    return np.asarray(table["numbers"][0].values)
