from typing import Annotated

from seqassets.stage_api import Column, Holds, Output, Stage, Task
from seqassets.stage_api.columns import exploded, is_list


class Explode(Stage):
    """One item of a list, in the list's place, with a copy of its row's other columns."""

    version = 1

    column: Annotated[Column, Holds("lists", is_list)]

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches():
            batch = out.keep_filled(batch, self.column)
            for rows, parents in exploded(batch.rows, self.column):
                out.write(batch.split, rows, batch.origins[parents])
