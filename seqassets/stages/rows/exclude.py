from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from seqassets.stage_api import Batch, Column, DroppingStage, Other, Output, Task
from seqassets.stage_api.columns import previews


class Exclude(DroppingStage):
    """One row of the input whose value the other asset does not have."""

    version = 1

    other: Other
    column: Column
    other_column: str | None = None
    other_splits: list[str] | None = Field(None, min_length=1)

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        self.other.check_keys(schema, self._keys, "other_column")
        self.other.check_splits(self.other_splits or [], "other_splits")

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches(columns=[self.column, "attention_mask"]):
            out.write_with(self._kept(batch, out) if self.applies_to(batch.split) else batch)

    @property
    def _keys(self) -> dict[str, str]:
        return {self.column: self.other_column or self.column}

    def _kept(self, batch: Batch, out: Output) -> Batch:
        found = self.other.find(batch.rows, self._keys, self.other_splits)
        if not (matched := found >= 0).any():
            return batch
        names, values = self.other.row_names(found[matched]), batch.rows[self.column]
        notes = pc.binary_join_element_wise(
            "same as ", names, ": ", previews(values.filter(matched)), ""
        )
        out.set_aside(batch.origins[matched], "excluded", notes)
        return batch.without_columns().filter(~matched)
