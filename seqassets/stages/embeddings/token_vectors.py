"""Results that have a vector for each token, as under `pooling: none`.

Rows differ in length, so their results are an array of objects [rows, 1], each [tokens, width].
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Batch
from seqassets.stage_api.columns import Hashes, Numbers, grouped, offsets_of
from seqassets.stages.embeddings.model_inputs import tokens_of
from seqassets.stages.embeddings.stored_results import RepeatedRows

_BATCH_BYTES = 64 << 20


def small_batches(batch: Batch, width: int) -> Iterator[Batch]:
    """The batch in pieces whose vectors fit in memory."""
    for _, rows in grouped(tokens_of(batch.rows).offsets[:-1] * 4 * width // _BATCH_BYTES):
        yield batch._replace(rows=batch.rows.take(rows), origins=batch.origins[rows])


def ragged(rows: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return np.fromiter(rows, object, len(rows))[:, None]


def all_vectors(results: NDArray[Any]) -> NDArray[Any]:
    """[vectors, width] of results of either kind. Ragged ones must have a row."""
    return np.concatenate(results[:, 0]) if results.dtype == object else results


def to_column(results: NDArray[Any]) -> pa.Array:
    """A fixed-size list a row, or for ragged results a list of those."""
    vectors = all_vectors(results)
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    if results.dtype != object:
        return column
    return pa.ListArray.from_arrays(np.cumsum([0, *map(len, results[:, 0])]), column)


def from_column(column: pa.Array) -> NDArray[Any]:
    if pa.types.is_fixed_size_list(column.type):
        return np.asarray(column.flatten().to_numpy().reshape(len(column), -1))
    return ragged(np.split(from_column(column.flatten()), offsets_of(column)[1:-1]))


@contextmanager
def repeated_token_vectors(
    keys: Hashes, temporary_file: Callable[[], IO[bytes]]
) -> Iterator[RepeatedRows]:
    with temporary_file() as file:
        yield _RepeatedInFile(keys, temporary_file, file)


class _RepeatedInFile(RepeatedRows):
    """The vectors of a repeated row lie in `file`, and the base class remembers where."""

    def __init__(
        self, keys: Hashes, temporary_file: Callable[[], IO[bytes]], file: IO[bytes]
    ) -> None:
        super().__init__(keys, temporary_file)
        self._file = file

    def remember(self, origins: Numbers, vectors: NDArray[Any]) -> None:
        places = np.zeros((len(origins), 1), np.int64)
        for row in np.flatnonzero(self._slot[origins] >= 0):
            places[row] = self._file.seek(0, os.SEEK_END)
            np.save(self._file, vectors[row, 0])
        super().remember(origins, places)

    def recall(self, origins: Numbers) -> NDArray[Any]:
        rows = []
        for place in super().recall(origins).ravel().tolist():
            self._file.seek(place)
            rows.append(np.load(self._file))
        return ragged(rows)
