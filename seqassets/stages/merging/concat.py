from collections.abc import Sequence

import numpy as np
from pydantic import Field

from seqassets.stage_api import Input, InputAsset, Output, Stage, Task
from seqassets.stages.merging.columns import MergedColumns, column_params


class Concat(Stage):
    """One row of one of the inputs, with that input's name in `from_asset`."""

    version = 1

    inputs: list[InputAsset] = Field(min_length=1)

    def plan(self, input: Input) -> Sequence[Task]:
        inputs = list(input.assets.values())
        params, tasks = column_params(inputs), []
        shards = [(own, number) for own in inputs for number in range(own.shard_count)]
        count = min(len(shards), input.max_tasks or len(shards))
        for task in range(count):
            some = shards[task * len(shards) // count : (task + 1) * len(shards) // count]
            parts = {part: own.asset for own, number in some for part in own.shard(number)}
            named = {**params, "assets": list(parts.values())} if parts else {}
            tasks.append(Task(list(parts), named))
        return tasks

    def build(self, task: Task, out: Output) -> None:
        columns = MergedColumns(task, out)
        ends = np.cumsum([len(rows) for rows in task.inputs])
        for split, rows, origins in task.batches():
            asset = task.params["assets"][np.searchsorted(ends, origins[0], "right")]
            out.write(split, columns.of(rows, asset), origins)
