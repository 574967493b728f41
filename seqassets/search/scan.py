"""Comparing queries with every row of a column, a block at a time, and keeping the best."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.fingerprints import is_fingerprint, tanimoto
from seqassets.columns.ranges import Numbers
from seqassets.columns.vectors import matrix_of
from seqassets.errors import UsageError
from seqassets.store.shards.parts import PartFile, watch_sources
from seqassets.store.shards.tables import can_map, selected_table

_BLOCK_ROWS = 4096
# torch widens float16 several times as fast as NumPy. Importing it pays from a second search on.
_ROWS_WORTH_TORCH = 200_000
_QUERIES_AT_ONCE = 256
_PARTS_AT_ONCE = 4
# A mapped file of a bucket keeps its place on the disk, so this bounds that too.
_MOST_MAPPED_BYTES = 8 << 30


class _Block:
    """Consecutive stored rows. `rows` has each one's number in the split, or -1 if it has none."""

    def __init__(self, values: pa.Array, rows: Numbers, is_bits: bool) -> None:
        self._values, self.rows, self._is_bits = values, rows, is_bits
        self._weights: NDArray[np.float32] | None = None

    def matrix(self, by_torch: bool) -> NDArray[Any]:
        """Packed bits, or vectors in float32."""
        matrix = matrix_of(self._values)
        if self._is_bits:
            return matrix
        if by_torch and matrix.dtype == np.float16:
            import torch

            with warnings.catch_warnings(action="ignore"):  # It warns that they are read-only.
                return torch.from_numpy(matrix).float().numpy()
        return matrix.astype(np.float32, copy=False)

    def scores(self, queries: NDArray[Any], matrix: NDArray[Any]) -> NDArray[np.floating]:
        """For each query, each row's score. It is NaN for a row that must not be found."""
        if self._weights is None:
            self._weights = self._inverse_lengths(matrix)
        if self._is_bits:
            return tanimoto(queries, matrix) * self._weights
        if not matrix.shape[1]:
            return np.full((len(queries), len(matrix)), np.nan)
        if matrix.shape[1] != queries.shape[1]:
            raise UsageError(
                f"The query has {queries.shape[1]:,} numbers, and the vectors have "
                f"{matrix.shape[1]:,}. Give one that was made as they were."
            )
        with np.errstate(invalid="ignore"):
            return np.asarray(queries @ matrix.T * self._weights)

    def _inverse_lengths(self, matrix: NDArray[Any]) -> NDArray[np.float32]:
        """With these kept, a later search reads the vectors only once."""
        if self._is_bits:
            lengths = self._values.is_valid().to_numpy(zero_copy_only=False).astype(np.float32)
        else:
            lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
        counts = (self.rows >= 0) & np.isfinite(lengths) & (lengths > 0)
        return np.asarray(1 / np.where(counts, lengths, np.float32(np.nan)), np.float32)


class Scan:
    """One column of a split. If it fits in memory, it stays mapped for the next search."""

    def __init__(self, files: Sequence[PartFile], field: pa.Field) -> None:
        self._files, self._field = files, field
        self.watch = watch_sources(files)
        room = min(psutil.virtual_memory().available // 2, _MOST_MAPPED_BYTES)
        self._fits = sum(file.part.size for file in files) <= room and can_map(files)
        self._rows_searched = 0
        self._kept: list[_Block] | None = None

    def best(self, queries: NDArray[Any], k: int) -> pa.Table:
        """Each `query`'s best rows, with their `score`. Of equal ones, the earlier comes first."""
        starts = range(0, len(queries), _QUERIES_AT_ONCE)
        groups = [_Best(start, queries[start : start + _QUERIES_AT_ONCE], k) for start in starts]
        by_torch = self._rows_searched >= _ROWS_WORTH_TORCH
        self._rows_searched += sum(file.part.rows for file in self._files)
        with self.watch.unchanged():
            if self._fits and self._kept is None:
                self._kept = list(self._blocks())
            for block in self._kept or self._blocks():
                matrix = block.matrix(by_torch)
                for group in groups:
                    group.add(block.scores(group.queries, matrix), block.rows)
        return pa.concat_tables(group.table() for group in groups)

    def _blocks(self) -> Iterator[_Block]:
        first, is_bits = 0, is_fingerprint(self._field)
        read = partial(selected_table, columns=[self._field.name])
        for start in range(0, len(self._files), _PARTS_AT_ONCE):
            parts = [[file] for file in self._files[start : start + _PARTS_AT_ONCE]]
            for table in parts[0][0].store.storage.each(read, parts):
                # Rows that a stage dropped are scored where they lie, which saves copying the rest.
                values, places = table.columns[0]
                places = np.arange(len(values)) if places is None else places
                rows = np.full(len(values), -1)
                rows[places] = np.arange(first, first := first + len(places))
                for batch in pa.table([values], ["values"]).to_batches(_BLOCK_ROWS):
                    if len(batch):
                        yield _Block(batch[0], rows[: len(batch)], is_bits)
                    rows = rows[len(batch) :]


class _Best:
    """The best rows so far of some queries, the first of which has the number `first`."""

    def __init__(self, first: int, queries: NDArray[Any], k: int) -> None:
        self._first, self.queries, self._k = first, queries, k
        self._asked, self._rows = np.empty(0, np.int64), np.empty(0, np.int64)
        self._scores = np.empty(0)
        self._to_beat = np.full((len(queries), 1), -np.inf)

    def add(self, scores: NDArray[np.floating], numbers: Numbers) -> None:
        """`numbers` are those of the rows that were scored, and follow all earlier ones."""
        k, is_better = self._k, scores > self._to_beat
        if not (count := np.count_nonzero(is_better)):
            return
        if count > k * len(scores):
            # NaN sorts last, and a comparison with it is false.
            kth = -np.partition(-scores, k - 1, axis=1)[:, k - 1 : k]
            is_better &= ~(scores < kth)
        asked, places = np.nonzero(is_better)
        all_scores = np.append(self._scores, scores[asked, places])
        asked, rows = np.append(self._asked, asked), np.append(self._rows, numbers[places])
        order = np.lexsort((rows, -all_scores, asked))
        ranks = np.arange(len(order)) - np.searchsorted(asked[order], asked[order])
        kept, last = order[ranks < k], order[ranks == k - 1]
        self._asked, self._rows, self._scores = asked[kept], rows[kept], all_scores[kept]
        self._to_beat[asked[last], 0] = all_scores[last]

    def table(self) -> pa.Table:
        # Rounding can take a cosine just past 1.
        scores = self._scores.clip(-1, 1)
        return pa.table({"query": self._first + self._asked, "row": self._rows, "score": scores})
