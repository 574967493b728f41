import pickle
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from seqassets.stage_api import Column, Input, Output, Stage, Task
from seqassets.stage_api.columns import TEXT_OR_LISTS, real_lengths


class Lengths(Stage):
    """For each split, `<split>.pkl`: a list in which item i is the true length of row i."""

    version = 1
    partitioned = False
    holds_rows = False

    column: Annotated[Column, TEXT_OR_LISTS] = "input_ids"

    def plan(self, input: Input) -> Sequence[Task]:
        return [Task([input.split(name) for name in input.splits], {"splits": input.splits})]

    def build(self, task: Task, out: Output) -> None:
        lengths: dict[str, list[int]] = {split: [] for split in task.params["splits"]}
        for split, rows, _ in task.batches(columns=[self.column, "attention_mask"]):
            found = real_lengths(rows, self.column).fill_null(0).to_numpy()
            # Rows of one length share one int, so the list takes 8 bytes a row and not 36.
            distinct, which = np.unique(found, return_inverse=True)
            lengths[split] += distinct.astype(object)[which].tolist()
        for split, values in lengths.items():
            with out.file(f"{split}.pkl").open("wb") as file:
                pickle.dump(values, file, protocol=4)
