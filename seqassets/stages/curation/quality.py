from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal, Self, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator, model_validator

from seqassets import _text
from seqassets.stage_api import (
    Batch,
    DroppingStage,
    Input,
    Limit,
    Output,
    SeqassetsError,
    Task,
    TextColumn,
)
from seqassets.stage_api.columns import Numbers, grouped, is_text
from seqassets.stages.curation.edits import write_edited
from seqassets.stages.curation.native_columns import from_bytes, native_column
from seqassets.stages.curation.quality_rules import (
    C4,
    WRITINGS,
    Dclm,
    FineWeb,
    Gopher,
    GopherRepetition,
    Writing,
    writings_of,
)
from seqassets.stages.curation.rule_limits import limits_of

RuleSet = Literal["gopher_repetition", "gopher", "c4", "fineweb", "dclm"]

_SAMPLE_ROWS = 200
# An English text of so many bytes nearly always has two stop words.
_PROSE_BYTES = 300


class Quality(DroppingStage):
    """One row of the input whose text passes the rules, less the lines that they remove."""

    version = 3

    column: TextColumn
    rules: list[RuleSet] = Field(["gopher_repetition", "gopher", "c4", "fineweb"], min_length=1)
    """The rule sets to apply, in order. Each has its thresholds under a setting of its name."""
    language: str | None = None
    """The code of every page's language. Without it, a column `language` tells, or else English."""
    gopher_repetition: GopherRepetition = GopherRepetition()
    gopher: Gopher = Gopher()
    c4: C4 = C4()
    fineweb: FineWeb = FineWeb()
    dclm: Dclm = Dclm()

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
                if (languages := self._languages(rows)) is None:
                    self._require_english(rows)
                else:
                    self._require_stop_words(languages.unique().drop_null().to_pylist())
        return super().plan(input)

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches(columns=[self.column, "language"]):
            if not self.applies_to(batch.split):
                out.write_with(batch)
                continue
            if "c4" in self.rules or "dclm" in self.rules:
                passed, texts, edits = self._judged(batch, out)
                write_edited(out, batch.filter(passed), self.column, texts.filter(passed), edits)
            else:
                out.write_with(batch.filter(self._judged(batch, out)[0]))

    def reject_limits(self, schema: pa.Schema) -> Sequence[Limit]:
        return [limit for name in self.rules for limit in limits_of(name, getattr(self, name))]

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

    def _require_stop_words(self, languages: Sequence[str]) -> None:
        """Stop at a language whose pages could neither pass nor fail the rule on stop words."""
        if "gopher" not in self.rules:
            return
        if unknown := sorted(c for c in languages if self.gopher.stop_words_for(c) is None):
            lists = ", ".join(f"{code}: []" for code in unknown)
            raise SeqassetsError(
                f"Gopher's rules look for a language's stop words, and none are known for "
                f"{', '.join(unknown)}. Leave such pages out with keep: in a language stage, or "
                "list some frequent words in these brackets. Left empty, they skip that rule:\n"
                f"  gopher: {{stop_words_by_language: {{{lists}}}}}\n"
                "To skip it for every language, set gopher: {min_stop_words: null}."
            )

    def _judged(self, batch: Batch, out: Output) -> tuple[pa.Array, pa.Array, Counter[str]]:
        """Set aside the rows that break a rule. Gives which pass, their texts, and their edits."""
        pages, edits = batch.rows.select([self.column]), Counter[str]()
        passed, texts, order = np.empty(len(pages), np.bool_), [], []
        for language, writing, rows in self._alike(batch.rows):
            own = pages if len(rows) == len(pages) else pages.take(rows)
            limits = [(n, writing.limits(n, getattr(self, n), language)) for n in self.rules]
            names, broken, data, offsets = _text.judge_quality(
                native_column([own], self.column), limits, writing.is_unspaced, edits.update
            )
            # A row that broke a rule has the figure in place of its text.
            texts.append(from_bytes(pa.large_string(), data, offsets))
            for number, name in enumerate(names):
                figures = None if name == "empty" else texts[-1].filter(broken == number)
                out.set_aside(batch.origins[rows[broken == number]], name, figures)
            passed[rows] = broken < 0
            order.append(rows)
        if len(texts) > 1:
            texts = [pa.concat_arrays(texts).take(np.concatenate(order).argsort())]
        return pa.array(passed), texts[0], edits

    def _alike(self, rows: pa.RecordBatch) -> Iterator[tuple[str, Writing, Numbers]]:
        """The rows that the same limits hold for. A page of no known language counts as English."""
        known = self._languages(rows)
        languages = pa.repeat("en", len(rows)) if known is None else known.fill_null("en")
        encoded = languages.dictionary_encode()
        codes, texts = encoded.dictionary.to_pylist(), rows[self.column]
        self._require_stop_words(codes)
        for code, places in grouped(np.asarray(encoded.indices, np.int64)):
            own = texts if len(codes) == 1 else texts.take(places)
            for writing, among in grouped(writings_of(own, codes[code])):
                yield codes[code], WRITINGS[writing], places[among]
