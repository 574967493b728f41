from collections.abc import Sequence
from itertools import islice
from typing import Any, Literal, Self, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from seqassets import _text
from seqassets.stage_api import (
    Batch,
    DroppingStage,
    Input,
    Output,
    SeqassetsError,
    Task,
    TextColumn,
)
from seqassets.stage_api.columns import Numbers, grouped, is_text
from seqassets.stages.curation.native_columns import from_bytes, native_column
from seqassets.stages.curation.quality_rules import (
    C4,
    ENGLISH,
    WRITINGS,
    FineWeb,
    Gopher,
    GopherRepetition,
    Writing,
    writings_of,
)

RuleSet = Literal["gopher_repetition", "gopher", "c4", "fineweb"]

_SAMPLE_ROWS = 200
# An English text of so many bytes nearly always has two stop words.
_PROSE_BYTES = 300


class Quality(DroppingStage):
    """One row of the input whose text passes the rules, less the lines that C4's rules remove."""

    version = 2

    column: TextColumn
    rules: list[RuleSet] = Field(list(get_args(RuleSet)), min_length=1)
    """The rule sets to apply, in order. Each has its thresholds under a setting of its name."""
    language: str | None = None
    """The code of every page's language. Without it, a column `language` tells, or else English."""
    gopher_repetition: GopherRepetition = GopherRepetition()
    gopher: Gopher = Gopher()
    c4: C4 = C4()
    fineweb: FineWeb = FineWeb()

    @field_validator("language", mode="before")
    @classmethod
    def _with_norwegian(cls, code: Any) -> Any:
        """YAML reads a bare `no` as false."""
        return "no" if code is False else code

    @model_validator(mode="after")
    def _sets_only_rules_in_use(self) -> Self:
        for name in get_args(RuleSet):
            if name not in self.rules and getattr(self, name).model_dump(exclude_defaults=True):
                raise ValueError(f"{name}: has no effect unless rules: lists it. Add it there")
        return self

    def plan(self, input: Input) -> Sequence[Task]:
        for split in filter(self.applies_to, input.splits):
            for rows in islice(
                input.split(split).select([self.column, "language"]).batches(_SAMPLE_ROWS), 1
            ):
                if self._languages(rows) is None:
                    self._require_english(rows)
        return super().plan(input)

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches(columns=[self.column, "language"]):
            if not self.applies_to(batch.split):
                out.write_with(batch)
                continue
            passed, texts = self._judged(batch, out)
            batch, edited = batch.filter(passed), None
            if "c4" in self.rules and passed.any():
                field = batch.rows.schema.field(self.column)
                edited = pa.record_batch(
                    [texts.filter(passed).cast(field.type)], pa.schema([field])
                )
                out.count("edited", pc.not_equal(edited[0], batch.rows[self.column]).true_count)
            out.write_with(batch, edited)

    def _languages(self, rows: pa.RecordBatch) -> pa.Array | None:
        if self.language:
            return pa.repeat(self.language, len(rows))
        is_known = "language" in rows.schema.names and is_text(rows["language"].type)
        return rows["language"] if is_known else None

    def _require_english(self, rows: pa.RecordBatch) -> None:
        """Stop if most pages would go for not being English, when nothing says that they are."""
        given = self.gopher.model_dump(exclude_defaults=True)
        if "gopher" not in self.rules or "stop_words" in given or "min_stop_words" in given:
            return
        texts = rows[self.column]
        texts = texts.filter(pc.greater_equal(pc.binary_length(texts), _PROSE_BYTES))
        stop_words = set(self.gopher.stop_words)
        foreign = sum(len(stop_words & set(text.split())) < 2 for text in texts.to_pylist())
        if foreign > max(1, len(texts) / 2):
            raise SeqassetsError(
                f"{foreign} of the first {len(texts)} pages do not look English, and the rules "
                "for English would drop them all. Put a language stage before this one, or name "
                "their language, as in language: de. To drop them, set language: en.",
                setting="language",
            )

    def _judged(self, batch: Batch, out: Output) -> tuple[NDArray[np.bool_], pa.Array]:
        """Set aside the rows that break a rule. Gives which pass, and the text that each keeps."""
        pages, languages = batch.rows.select([self.column]), self._languages(batch.rows)
        writings = None if languages is None else writings_of(pages[0], languages)
        if writings is None or not writings.any():
            return self._judged_as(ENGLISH, pages, batch.origins, out)
        passed, texts = np.empty(len(pages), np.bool_), []
        for number, rows in grouped(writings):
            writing, origins = WRITINGS[number], batch.origins[rows]
            passed[rows], own = self._judged_as(writing, pages.take(rows), origins, out)
            texts.append(own)
        return passed, pa.concat_arrays(texts).take(writings.argsort(kind="stable").argsort())

    def _judged_as(
        self, writing: Writing, pages: pa.RecordBatch, origins: Numbers, out: Output
    ) -> tuple[NDArray[np.bool_], pa.Array]:
        rule_sets = [(name, writing.limits(name, getattr(self, name))) for name in self.rules]
        column = native_column([pages], self.column)
        names, broken, data, offsets = _text.judge_quality(column, rule_sets, writing.is_unspaced)
        # A row that broke a rule has the figure in place of its text.
        texts = from_bytes(pa.large_string(), data, offsets)
        for number, name in enumerate(names):
            chosen = broken == number
            out.set_aside(origins[chosen], name, None if name == "empty" else texts.filter(chosen))
        return broken < 0, texts
