"""A few thousand rows that stand for an asset of any size, and the figures drawn from them."""

import math
from bisect import bisect_right
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.columns.tokens import is_padded, real_tokens
from seqassets.store.shards.parts import read_ranges
from seqassets.store.snapshot import Snapshot

_RUNS = 80
_SAMPLE_FILES = 16
_SAMPLE_ROWS = 4000
_SAMPLE_BYTES = 16 << 20


class Projection(NamedTuple):
    """Vectors on their first two principal components."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    shares: NDArray[np.float64]
    """Of the variance, by component."""
    rows: NDArray[np.int64]
    """The places of the vectors that it holds, which are the finite ones."""


def sample_of(snapshot: Snapshot) -> pa.RecordBatch:
    """Runs of rows from a few files, spread evenly over the asset and starting with its first."""
    shares, rows = _rows_to_take(snapshot), []
    for number, wanted in shares.items():
        file, ranges = snapshot.files[number], []
        # Single rows from all over a file would have the system read all of it from the disk.
        runs = min(math.ceil(_RUNS * wanted / sum(shares.values())), wanted)
        for run in range(runs):
            skipped = (file.part.rows - wanted) * run // runs
            first, stop = wanted * run // runs, wanted * (run + 1) // runs
            ranges.append(range(skipped + first, skipped + stop))
        rows += read_ranges(file, ranges)
    return pa.concat_batches(pa.concat_tables(rows).to_batches())


def splits_of_sample(snapshot: Snapshot) -> pa.Array:
    """The split of each row of `sample_of`."""
    shares = _rows_to_take(snapshot)
    splits = [snapshot.files[number].part.split for number in shares]
    return pa.array(np.repeat(splits, list(shares.values())))


def _rows_to_take(snapshot: Snapshot) -> dict[int, int]:
    """By the number of the file, in proportion to the rows that each file stands for."""
    parts = [file.part for file in snapshot.files]
    sizes = np.array([part.rows for part in parts])
    numbers, weights = _weighted_files(np.cumsum(sizes))
    row_bytes = max(parts[number].size // parts[number].rows + 1 for number in numbers)
    # Small files limit the whole sample, or large ones would outvote them. A stray one does not.
    limits = np.repeat(sizes[numbers] * weights.sum() // weights, weights)
    limit = np.quantile(limits, 0.1, method="lower")
    most = max(min(_SAMPLE_ROWS, _SAMPLE_BYTES // row_bytes, limit), 1)
    ends = np.ceil(np.cumsum(weights) * most / weights.sum()).astype(int)
    wanted = np.minimum(np.diff(ends, prepend=0), sizes[numbers])
    return {int(number): int(rows) for number, rows in zip(numbers, wanted, strict=True) if rows}


def _weighted_files(ends: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Lays as many even points over the rows as hit few enough files, and counts those in each."""

    def hits(points: int) -> tuple[NDArray[Any], NDArray[Any]]:
        rows = np.arange(points) * ends[-1] // points
        return np.unique(np.searchsorted(ends, rows, side="right"), return_counts=True)

    choices = range(1, min(ends[-1], _SAMPLE_ROWS) + 1)
    return hits(bisect_right(choices, _SAMPLE_FILES, key=lambda points: len(hits(points)[0])))


def is_vector(kind: pa.DataType) -> bool:
    is_sized = pa.types.is_fixed_size_list(kind) and kind.list_size > 1
    return bool(is_sized and pa.types.is_floating(kind.value_type))


def projection_of(column: pa.Array) -> Projection | None:
    """None for fewer than three finite vectors."""
    vectors = column.flatten().to_numpy(zero_copy_only=False).reshape(-1, column.type.list_size)
    is_finite = np.isfinite(vectors).all(axis=1)
    rows, vectors = (
        np.flatnonzero(column.is_valid())[is_finite],
        vectors[is_finite].astype(np.float64),
    )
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
    return Projection(x, y, shares[:2], rows)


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
