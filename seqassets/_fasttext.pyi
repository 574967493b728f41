"""Scoring text with a supervised fastText model. Built from `native/fasttext`."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

class BadModel(Exception):
    """Its message completes a sentence that starts with the file's name."""

class Model:
    def __init__(self, file: NDArray[np.uint8]) -> None:
        """The bytes of a `.bin` or `.ftz` file, which are not copied."""

    @property
    def labels(self) -> list[bytes]: ...

class Scorer:
    def __init__(
        self,
        model: Model,
        cache_bytes: int,
        lowers_ascii: bool,
        respell: Callable[[str], str] | None,
        /,
    ) -> None:
        """`respell` gives what the model sees in place of a word that is not ASCII. It and
        `lowers_ascii` are for models with a softmax, plain or hierarchical, and no word n-grams.
        """

    def predict(
        self,
        text: NDArray[np.uint8],
        starts: NDArray[np.int64],
        stops: NDArray[np.int64],
        label: int | None,
        /,
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """For each row, `label` or else the best label, and its score. A row for which the model
        has no vector gets -1 and 0.
        """
