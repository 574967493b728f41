from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.encoder.base import Floats
from seqassets.stage_api import SeqassetsError
from seqassets.stages.embeddings.model_stage import ModelStage, Results, Verdict

# Of a probability, or as a share of a regression's value where that is above 1.
_MOST_ERROR = 0.05


class Classify(ModelStage):
    """One row of the input, with the `label` that a model gives it and that label's `score`."""

    version = 2

    output: str = ""

    _other_output: ClassVar[str] = "predicted_"

    def _encoder_options(self) -> dict[str, Any]:
        return {"pooling": "logits"}

    def _column_names(self, output: str) -> list[str]:
        return [f"{output}label", f"{output}score"]

    def _results(self, computed: Floats) -> Results:
        """Each row's class, by its number, and its score."""
        classes, scores = computed.argmax(axis=1), self._scores(computed).max(axis=1)
        return np.stack([classes, scores], axis=1, dtype=np.float32)

    def _to_columns(self, results: Results) -> list[pa.Array]:
        return [self._labels.take(results[:, 0].astype(np.int64)), pa.array(results[:, 1])]

    def _from_columns(self, columns: list[pa.Array]) -> Results:
        labels, scores = columns
        classes = pc.index_in(labels, self._labels).to_numpy()
        return np.stack([classes, scores.to_numpy()], axis=1, dtype=np.float32)

    def _judge(self, found: Results, expected: Floats, window: Results, exact: bool) -> Verdict:
        """The score must be right, and the class must be the best or as good as tied with it."""
        scores = self._scores(expected)
        best = scores.max(axis=1)
        labels = self._labels.to_numpy(zero_copy_only=False)
        # Two classes may share a label, and a copied row then has the number of the first.
        is_chosen = labels == labels[found[:, 0].astype(np.int64), None]
        chosen = np.where(is_chosen, scores, -np.inf).max(axis=1)
        errors = np.maximum(abs(found[:, 1] - best), best - chosen) / abs(best).clip(min=1)
        error = float(errors.max())
        fault = (
            f"gave a score that is off by {error:.3f} from the plain float32 result, which is "
            f"more than {_MOST_ERROR}. Check the model's weights"
        )
        return Verdict({"worst_score_error": error}, None if error <= _MOST_ERROR else fault)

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
