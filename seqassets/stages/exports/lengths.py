import pickle
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from seqassets.columns.values import has_length, real_lengths
from seqassets.stage_api.output import Output
from seqassets.stage_api.setting_types import Column
from seqassets.stage_api.stage import Stage
from seqassets.stage_api.task import Input, Task


class Lengths(Stage):
    """For each split, `<split>.pkl`: a list in which item i is the true length of row i."""

    version = 1
    partitioned = False
    holds_rows = False

    column: Column = "input_ids"

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        self._require_type(schema, self.column, has_length, "text or lists")

    def plan(self, input: Input) -> Sequence[Task]:
        return [Task([input.split(name) for name in input.splits], {"splits": input.splits})]

    def build(self, task: Task, out: Output) -> None:
        lengths: dict[str, list[int]] = {split: [] for split in task.params["splits"]}
        for split, rows, _ in task.batches():
            found = real_lengths(rows, self.column).fill_null(0).to_numpy()
            # Rows of one length share one int, so the list takes 8 bytes a row and not 36.
            distinct, which = np.unique(found, return_inverse=True)
            lengths[split] += distinct.astype(object)[which].tolist()
        for split, values in lengths.items():
            with out.file(f"{split}.pkl").open("wb") as file:
                pickle.dump(values, file, protocol=4)
