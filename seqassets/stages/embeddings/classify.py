from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from seqassets.encoder.base import Floats
from seqassets.encoder.batches import TokenRows
from seqassets.stage_api import SeqassetsError, UsageError, suggest
from seqassets.stages.embeddings.model_stage import ModelStage, Results, Verdict

# Of a probability, or as a share of a regression's value where that is above 1.
_MOST_ERROR = 0.05


class Classify(ModelStage):
    """One row of the input, with the `label` that a model gives it and that label's `score`."""

    version = 2

    output: str = ""
    label: str | None = Field(None, coerce_numbers_to_str=True)
    """One of the model's labels. Then the only new column is `score`, and it is this label's."""

    _other_output: ClassVar[str] = "predicted_"

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        if self.label is not None and self.label not in (known := self._facts.labels):
            problem = f'{self.model} has no label "{self.label}". {suggest(self.label, known)}'
            raise UsageError(problem, setting="label")

    def _key_mark(self, tokens: TokenRows) -> int:
        """The score of one label must never be copied as that of another."""
        return 0 if self.label is None else (self._facts.labels.index(self.label) + 1) << 40

    def _encoder_options(self) -> dict[str, Any]:
        return {"pooling": "logits"}

    def _column_names(self, output: str) -> list[str]:
        return [f"{output}label", f"{output}score"] if self.label is None else [f"{output}score"]

    def _results(self, computed: Floats) -> Results:
        """Each row's class, by its number, and its score. With `label`, only the score."""
        if self.label is not None:
            return self._score_of_label(computed)[:, None].astype(np.float32)
        classes, scores = computed.argmax(axis=1), self._scores(computed).max(axis=1)
        return np.stack([classes, scores], axis=1, dtype=np.float32)

    def _to_columns(self, results: Results) -> list[pa.Array]:
        if self.label is not None:
            return [pa.array(results[:, 0])]
        return [self._labels.take(results[:, 0].astype(np.int64)), pa.array(results[:, 1])]

    def _from_columns(self, columns: list[pa.Array]) -> Results:
        if self.label is not None:
            return np.asarray(columns[0].to_numpy()[:, None], np.float32)
        labels, scores = columns
        classes = pc.index_in(labels, self._labels).to_numpy()
        return np.stack([classes, scores.to_numpy()], axis=1, dtype=np.float32)

    def _judge(self, found: Results, expected: Floats, window: Results, exact: bool) -> Verdict:
        """The score must be right, and the class must be the best or as good as tied with it."""
        if self.label is None:
            scores = self._scores(expected)
            right = scores.max(axis=1)
            labels = self._labels.to_numpy(zero_copy_only=False)
            # Two classes may share a label, and a copied row then has the number of the first.
            is_chosen = labels == labels[found[:, 0].astype(np.int64), None]
            chosen = np.where(is_chosen, scores, -np.inf).max(axis=1)
        else:
            right = chosen = self._score_of_label(expected)
        errors = np.maximum(abs(found[:, -1] - right), right - chosen) / abs(right).clip(min=1)
        error = float(errors.max())
        fault = (
            f"gave a score that is off by {error:.3f} from the plain float32 result, which is "
            f"more than {_MOST_ERROR}. Check the model's weights"
        )
        return Verdict({"worst_score_error": error}, None if error <= _MOST_ERROR else fault)

    def _score_of_label(self, logits: Floats) -> Floats:
        """Where classes share the label, their sum, or the largest if they are independent."""
        scores = self._scores(logits)[:, [name == self.label for name in self._facts.labels]]
        are_independent = self._facts.problem_type == "multi_label_classification"
        return np.asarray(scores.max(axis=1) if are_independent else scores.sum(axis=1))

    def _scores(self, logits: Floats) -> Floats:
        """Each class's probability, or else the value of a regression."""
        problem = self._facts.problem_type
        if problem == "multi_label_classification":
            return np.asarray(np.exp(-np.logaddexp(0, -logits)))
        if logits.shape[1] == 1:
            return logits
        if problem == "regression":
            raise SeqassetsError(
                f"{self.model} predicts {logits.shape[1]} values a row, and classify stores one.",
                setting="model",
            )
        return np.asarray(np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)))

    @cached_property
    def _labels(self) -> pa.Array:
        return pa.array(self._facts.labels)
