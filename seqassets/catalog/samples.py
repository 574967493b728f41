"""A few thousand rows that stand for an asset of any size, and the figures drawn from them."""

from bisect import bisect_right
from functools import cache
from itertools import accumulate, pairwise
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.columns.tokens import is_padded, real_tokens
from seqassets.store.snapshot import Snapshot

_RUNS = 80
_SAMPLE_ROWS = 4000
_SAMPLE_BYTES = 16 << 20


class Projection(NamedTuple):
    """Vectors on their first two principal components."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    shares: NDArray[np.float64]
    """Of the variance, by component."""


def sample_of(snapshot: Snapshot) -> pa.RecordBatch:
    """Runs of rows spread evenly over the asset's rows, starting with its first.

    Single rows from all over a file would have the system read all of it from the disk.
    """
    files = snapshot.files
    starts = list(accumulate((file.part.rows for file in files), initial=0))
    count = min(_RUNS, starts[-1])
    runs = list(pairwise(starts[-1] * n // count for n in range(count + 1)))
    parts = [files[bisect_right(starts, first) - 1].part for first, _ in runs]
    row_bytes = max(part.size // part.rows + 1 for part in parts)
    most = max(min(_SAMPLE_ROWS, _SAMPLE_BYTES // row_bytes), 1)
    runs = runs[:: -(-count // most)]
    # Runs no longer than a usual file keep the number of files to open small.
    length = min(most // len(runs), median_low(part.rows for part in parts))
    table, rows = cache(lambda number: files[number].table()), []
    for first, next_run in runs:
        stop = min(first + length, next_run)
        for number in range(bisect_right(starts, first) - 1, bisect_right(starts, stop - 1)):
            rows.append(table(number)[max(first - starts[number], 0) : stop - starts[number]])
    return pa.concat_batches(pa.concat_tables(rows).to_batches())


def is_vector(kind: pa.DataType) -> bool:
    is_sized = pa.types.is_fixed_size_list(kind) and kind.list_size > 1
    return bool(is_sized and pa.types.is_floating(kind.value_type))


def projection_of(column: pa.Array) -> Projection | None:
    """None for fewer than three finite vectors."""
    vectors = column.flatten().to_numpy(zero_copy_only=False).reshape(-1, column.type.list_size)
    vectors = vectors[np.isfinite(vectors).all(axis=1)].astype(np.float64)
    if len(vectors) < 3:
        return None
    vectors -= vectors.mean(axis=0)
    # A few rounds of subspace iteration find two components at a fraction of an SVD's cost.
    basis = np.random.default_rng(0).standard_normal((vectors.shape[1], 6))
    for _ in range(6):
        basis, _ = np.linalg.qr(vectors.T @ (vectors @ basis))
    scores, spread, _ = np.linalg.svd(vectors @ basis, full_matrices=False)
    shares = spread**2 / max((vectors**2).sum(), np.finfo(float).tiny)
    x, y = (scores * spread).T[:2]
    return Projection(x, y, shares[:2])


def list_lengths(rows: pa.RecordBatch, column: str) -> NDArray[Any]:
    """Padding does not count, and a null is left out."""
    rows = rows.filter(rows[column].is_valid()) if rows[column].null_count else rows
    if is_padded(rows.schema, column):
        return np.diff(real_tokens(rows)[1])
    return np.asarray(pc.list_value_length(rows[column]))


def whole_number_edges(numbers: NDArray[Any], bars: int) -> NDArray[np.float64]:
    """Each bar of a histogram covers as many whole numbers, or the picture would show a comb."""
    low, high = int(numbers.min()), int(numbers.max())
    width = (high - low + bars) // bars
    return np.array(range(low, high + width + 1, width), np.float64) - 0.5
