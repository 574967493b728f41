from collections.abc import Sequence

import pyarrow as pa
from pydantic import Field

from seqassets.stage_api import File, Output, Stage, Task, TextColumn, UsageError, suggest
from seqassets.stages.curation.fasttext_model import LABEL_PREFIX, FasttextModel, Scorer


class Fasttext(Stage):
    """One row of the input, with the `score` that a fastText classifier gives it for one label."""

    version = 1

    column: TextColumn
    model: File
    """A supervised model: a `.bin` file, or a quantised `.ftz`."""
    label: str = Field(coerce_numbers_to_str=True)
    """With or without `__label__`."""

    _scorer: Scorer

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        known = self._read_model().labels
        if self._label not in known:
            problem = f'{self.model} has no label "{self._label}". {suggest(self._label, known)}'
            raise UsageError(problem, setting="label")

    def prepare(self) -> None:
        self._scorer = Scorer(self._read_model())

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches(columns=[self.column]):
            batch = out.keep_filled(batch, self.column)
            texts = batch.rows[self.column]
            labels, scores = self._scorer.predict(texts, self._label)
            is_scored = labels >= 0
            batch = out.keep(batch, is_scored, "no_known_word", texts)
            out.add_columns(batch, pa.record_batch({"score": scores[is_scored]}))

    @property
    def _label(self) -> str:
        return self.label.removeprefix(LABEL_PREFIX)

    def _read_model(self) -> FasttextModel:
        if not (path := self.locate("model")).is_file():
            problem = f"{self.model} is a folder. Name the .bin or .ftz file in it."
            raise UsageError(problem, setting="model")
        return FasttextModel(path)
