from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa
from pydantic import Field

from seqassets import _text
from seqassets.stage_api import Batch, DroppingStage, Limit, Other, Output, SeqassetsError, Task
from seqassets.stage_api.columns import Numbers, conversation_text, holds_conversations, is_text
from seqassets.stages.curation.native_columns import TextOrIds, native_column, read_columns
from seqassets.stages.curation.notes import notes, two_decimals

_NOT_ASKING = ("system", "assistant", "tool")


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
        theirs = self.other.schema
        kinds = [schema.field(self.column).type]
        kinds += [field.type for field in theirs if field.name == self._item_column]
        if len(kinds) < 2 or not all(is_text(kind) or holds_conversations(kind) for kind in kinds):
            self.other.check_keys(schema, {self.column: self._item_column}, "other_column")
        self.other.check_splits(self.other_splits or [], "other_splits")

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches(columns=read_columns(self.column)):
            out.write_with(self._clean_rows(batch, out) if self.applies_to(batch.split) else batch)

    def reject_limits(self, schema: pa.Schema) -> Sequence[Limit]:
        measures = "the share of a benchmark's item that a row holds"
        return [Limit("contaminated", "coverage", self.coverage, measures, figure=r"^covers (\S+)")]

    @property
    def _item_column(self) -> str:
        return self.other_column or self.column

    @cached_property
    def _item_numbers(self) -> Numbers:
        return self.other.numbers_in(self.other_splits)

    @cached_property
    def _index(self) -> _text.BenchmarkIndex:
        items = self.other.select(read_columns(self._item_column)).take(self._item_numbers)
        # An item is its question. A long answer beside it would hide a row that has only that.
        questions = (_as_text(rows, self._item_column, _NOT_ASKING) for rows in items)
        index = _text.BenchmarkIndex(native_column(questions, self._item_column), self.ngram)
        if index.is_empty:
            raise SeqassetsError(
                f'No item of {self.other.asset} has a word in "{self._item_column}", so no row '
                "could match. Name the column that holds the questions.",
                setting="other_column",
            )
        return index

    def _clean_rows(self, batch: Batch, out: Output) -> Batch:
        rows = _as_text(batch.rows, self.column)
        items, shares = self._index.overlaps(native_column([rows], self.column))
        if not (found := shares > self.coverage).any():
            return batch
        names = self.other.row_names(self._item_numbers[items[found]])
        words = ["covers ", two_decimals(shares[found]), " of ", names]
        values = notes(words, batch.rows[self.column].filter(found))
        out.set_aside(batch.origins[found], "contaminated", values)
        return batch.filter(~found)


def _as_text(rows: pa.RecordBatch, column: str, without: Sequence[str] = ()) -> pa.RecordBatch:
    place = rows.schema.get_field_index(column)
    return rows.set_column(place, column, conversation_text(rows[column], without))
