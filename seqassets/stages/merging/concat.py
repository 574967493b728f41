from collections.abc import Sequence

from pydantic import Field

from seqassets.stage_api import Input, InputAsset, Output, Task
from seqassets.stages.merging.merger import Merger, MergingStage, write_part


class Concat(MergingStage):
    """One row of one of the inputs, with that input's name in `from_asset`."""

    version = 2

    inputs: list[InputAsset] = Field(min_length=1)

    def plan(self, input: Input) -> Sequence[Task]:
        inputs = list(input.assets.values())
        merger, tasks = Merger(inputs, self), []
        for own in inputs:
            for number in range(own.shard_count):
                parts = dict.fromkeys(own.shard(number), own.asset)
                tasks.append(Task(list(parts), merger.params(parts)) if parts else Task())
        return tasks

    def build(self, task: Task, out: Output) -> None:
        for number in range(len(task.inputs)):
            write_part(task, number, out)
