"""Remembering the vectors of rows that occur again later in a shard."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqassets.stage_api.task import Origins
from seqassets.store.shards.keyed_rows import Keys


class Repeats:
    """The vectors wait in a mapped file, so memory holds only a few numbers a row."""

    def __init__(self, keys: Sequence[Keys], folder: Path) -> None:
        whole = np.concatenate(keys).view("V16").ravel()
        _, firsts, kinds, counts = np.unique(whole, True, True, True)
        self._first = firsts[kinds]
        repeated = counts > 1
        self._slot = np.where(repeated, np.cumsum(repeated) - 1, -1)[kinds]
        self._slots, self._folder = int(repeated.sum()), folder
        self._vectors: NDArray[Any] | None = None

    def is_first(self, origins: Origins) -> NDArray[np.bool_]:
        return np.asarray(self._first[origins] == origins)

    def remember(self, origins: Origins, vectors: NDArray[Any]) -> None:
        slots = self._slot[origins]
        if (wanted := slots >= 0).any():
            if self._vectors is None:
                with tempfile.TemporaryFile(dir=self._folder) as file:
                    shape = (self._slots, vectors.shape[1])
                    self._vectors = np.memmap(file, vectors.dtype, "w+", shape=shape)
            self._vectors[slots[wanted]] = vectors[wanted]

    def recall(self, origins: Origins) -> NDArray[Any]:
        assert self._vectors is not None, "a repeat comes after its first"
        return np.asarray(self._vectors[self._slot[origins]])
