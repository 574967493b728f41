from collections.abc import Sequence

from pydantic import Field

from seqassets.stage_api import Input, InputAsset, Output, Task
from seqassets.stages.merging.merger import Merger, MergingStage, pass_through


class Concat(MergingStage):
    """One row of one of the inputs, with that input's name in `from_asset`."""

    version = 2

    inputs: list[InputAsset] = Field(min_length=1)

    def plan(self, input: Input) -> Sequence[Task]:
        return list(Merger(list(input.assets.values()), self).passing_tasks())

    def build(self, task: Task, out: Output) -> None:
        pass_through(task, out)
