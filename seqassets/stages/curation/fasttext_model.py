"""Reading a supervised fastText model, and scoring columns of text with it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets import _fasttext
from seqassets.stage_api import SeqassetsError
from seqassets.stage_api.columns import Numbers
from seqassets.stages.curation.native_columns import text_chunk

LABEL_PREFIX = "__label__"
# This holds the sums of 350,000 words for the language model. It is filled only as words come.
CACHE_BYTES = 32 << 20


class FasttextModel:
    """A `.bin` or `.ftz` file. It is mapped, so all workers share one copy of its vectors."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self.reporting_damage():
            self.native = _fasttext.Model(
                np.frombuffer(pa.memory_map(str(path)).read_buffer(), np.uint8)
            )
        names = (label.decode(errors="replace") for label in self.native.labels)
        self.labels = [name.removeprefix(LABEL_PREFIX) for name in names]

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except _fasttext.BadModel as error:
            raise SeqassetsError(
                f"{self._path} {error}. Use a whole .bin or .ftz file that was trained with "
                "`fasttext supervised`."
            ) from None


class Scorer:
    """Gives the library's scores. It keeps each word's sum of vectors, which changes no score."""

    def __init__(
        self,
        model: FasttextModel,
        *,
        lowers_ascii: bool = False,
        respell: Callable[[str], str] | None = None,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        """`respell` gives what the model sees in place of a word that is not ASCII."""
        self._model = model
        self._native = _fasttext.Scorer(model.native, cache_bytes, lowers_ascii, respell)

    def predict(
        self, texts: pa.Array, label: str | None = None
    ) -> tuple[Numbers, NDArray[np.float64]]:
        """For each text, the number of `label` or else of the best label, and its score.

        A text for which the model has no vector gets -1 and 0.
        """
        number = None if label is None else self._model.labels.index(label)
        chunk = text_chunk(texts)
        with self._model.reporting_damage():
            return self._native.predict(chunk.items, chunk.starts, chunk.stops, number)
