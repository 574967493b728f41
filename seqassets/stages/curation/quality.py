from typing import Literal, Self, get_args

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from seqassets import _text
from seqassets.stage_api import Batch, DroppingStage, Output, Task, TextColumn
from seqassets.stages.curation.native_columns import from_bytes, native_column
from seqassets.stages.curation.quality_rules import C4, FineWeb, Gopher, GopherRepetition

RuleSet = Literal["gopher_repetition", "gopher", "c4", "fineweb"]


class Quality(DroppingStage):
    """One row of the input whose text passes the rules, less the lines that C4's rules remove."""

    version = 1

    column: TextColumn
    rules: list[RuleSet] = Field(list(get_args(RuleSet)), min_length=1)
    """The rule sets to apply, in order. Each has its thresholds under a setting of its name."""
    gopher_repetition: GopherRepetition = GopherRepetition()
    gopher: Gopher = Gopher()
    c4: C4 = C4()
    fineweb: FineWeb = FineWeb()

    @model_validator(mode="after")
    def _sets_only_rules_in_use(self) -> Self:
        for name in get_args(RuleSet):
            if name not in self.rules and getattr(self, name).model_dump(exclude_defaults=True):
                raise ValueError(f"{name}: has no effect unless rules: lists it. Add it there")
        return self

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches():
            out.write(*(self._passed(batch, out) if self.applies_to(batch.split) else batch))

    def _passed(self, batch: Batch, out: Output) -> Batch:
        rule_sets = [(name, getattr(self, name).model_dump()) for name in self.rules]
        rows, origins = batch.rows, batch.origins
        pages = native_column([rows], self.column)
        names, broken, text_bytes, offsets = _text.judge_quality(pages, rule_sets)
        # A row that broke a rule has the figure in place of its text.
        texts = from_bytes(pa.large_string(), text_bytes, offsets)
        for number, name in enumerate(names):
            chosen = broken == number
            out.set_aside(origins[chosen], name, None if name == "empty" else texts.filter(chosen))
        passed = broken < 0
        if "c4" in self.rules and passed.any():
            index = rows.schema.get_field_index(self.column)
            texts = texts.cast(rows[index].type)
            out.count("edited", pc.not_equal(texts, rows[index]).filter(passed).true_count)
            rows = rows.set_column(index, rows.schema.field(index), texts)
        return Batch(batch.split, rows.filter(passed), origins[passed])
