from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa
from pydantic import Field

from seqassets import _text
from seqassets.stage_api import Batch, DroppingStage, Other, Output, SeqassetsError, Task
from seqassets.stage_api.columns import Numbers
from seqassets.stages.curation.native_columns import TextOrIds, native_column, read_columns
from seqassets.stages.curation.notes import notes, two_decimals


class Decontaminate(DroppingStage):
    """One row of the input that does not hold much of any item of the other asset."""

    version = 2

    column: TextOrIds
    other: Other
    other_column: str | None = None
    other_splits: list[str] | None = Field(None, min_length=1)
    ngram: int = Field(8, ge=1, le=1000)
    coverage: float = Field(0.5, ge=0, lt=1)
    """A row goes if the n-grams that it shares with an item cover more of the item than this.
    Words that many items share, such as an instruction, do not count."""

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        self.other.check_keys(schema, {self.column: self._item_column}, "other_column")
        self.other.check_splits(self.other_splits or [], "other_splits")

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches(columns=read_columns(self.column)):
            out.write_with(self._clean_rows(batch, out) if self.applies_to(batch.split) else batch)

    @property
    def _item_column(self) -> str:
        return self.other_column or self.column

    @cached_property
    def _item_numbers(self) -> Numbers:
        return self.other.numbers_in(self.other_splits)

    @cached_property
    def _index(self) -> _text.BenchmarkIndex:
        items = self.other.select(read_columns(self._item_column)).take(self._item_numbers)
        index = _text.BenchmarkIndex(native_column(items, self._item_column), self.ngram)
        if index.is_empty:
            raise SeqassetsError(
                f'No item of {self.other.asset} has a word in "{self._item_column}", so no row '
                "could match. Name the column that holds the questions.",
                setting="other_column",
            )
        return index

    def _clean_rows(self, batch: Batch, out: Output) -> Batch:
        items, shares = self._index.overlaps(native_column([batch.rows], self.column))
        if not (found := shares > self.coverage).any():
            return batch
        names = self.other.row_names(self._item_numbers[items[found]])
        words = ["covers ", two_decimals(shares[found]), " of ", names]
        values = notes(words, batch.rows[self.column].filter(found))
        out.set_aside(batch.origins[found], "contaminated", values)
        return batch.filter(~found)
