"""Remembering the vectors of rows that occur again later in a shard."""

from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from seqassets.stage_api.columns import Hashes, Numbers


class RepeatedRows:
    """Knows which rows of a shard repeat earlier ones, and keeps those vectors in a mapped file."""

    def __init__(self, keys: Sequence[Hashes], temporary_file: Callable[[], IO[bytes]]) -> None:
        whole = np.concatenate(keys).view("V16").ravel()
        _, firsts, kinds, counts = np.unique(whole, True, True, True)
        self._first = firsts[kinds]
        repeated = counts > 1
        self._slot = np.where(repeated, np.cumsum(repeated) - 1, -1)[kinds]
        self._slots, self._temporary_file = int(repeated.sum()), temporary_file
        self._vectors: NDArray[Any] | None = None

    def is_first(self, origins: Numbers) -> NDArray[np.bool_]:
        return np.asarray(self._first[origins] == origins)

    def remember(self, origins: Numbers, vectors: NDArray[Any]) -> None:
        slots = self._slot[origins]
        if (wanted := slots >= 0).any():
            if self._vectors is None:
                with self._temporary_file() as file:
                    shape = (self._slots, vectors.shape[1])
                    self._vectors = np.memmap(file, vectors.dtype, "w+", shape=shape)
            self._vectors[slots[wanted]] = vectors[wanted]

    def recall(self, origins: Numbers) -> NDArray[Any]:
        assert self._vectors is not None, "a repeat comes after its first"
        return np.asarray(self._vectors[self._slot[origins]])
