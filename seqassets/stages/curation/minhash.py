"""How `near_dedupe` compares words: MinHash bands propose pairs, and exact Jaccard decides.

The native side is `native/text/signatures.h` and `near_duplicates.h`.
"""

from collections.abc import Iterable
from functools import cache, partial
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets import _text
from seqassets.stage_api import Exchange, Input, Rows
from seqassets.stages.curation.native_columns import mapped_column, native_column, read_columns


class Words(NamedTuple):
    """The measure of text and ids. These three methods are all that `near_dedupe` asks of one."""

    column: str
    ngram: int
    threshold: float
    recall: float
    """The share of the pairs just at the threshold that must be proposed."""

    def propose(self, input: Input, parts: list[Rows]) -> Exchange:
        """Pairs of a `position` and an `other`, which connect all rows that may be alike."""
        keys = partial(_band_keys, column=self.column, ngram=self.ngram, size=self._band_size)
        return input.exchange(keys, parts).decide(_pairs_with_first, with_first=True)

    def kept_matches(
        self, rows: Iterable[pa.RecordBatch], may_go: NDArray[np.bool_], room: IO[bytes]
    ) -> pa.Table:
        """For each row, the kept one that it is `like`, or itself, and their `similarity`."""
        like, similarity, is_partial = _text.kept_matches(*self._search(rows, room), may_go)
        return pa.table({"like": like, "similarity": similarity, "is_partial": is_partial > 0})

    def cluster_firsts(self, rows: Iterable[pa.RecordBatch], room: IO[bytes]) -> pa.Table:
        """For each row, as `like`, the first that a chain of near-duplicates leads to."""
        like, is_partial = _text.cluster_firsts(*self._search(rows, room))
        return pa.table({"like": like, "is_partial": is_partial > 0})

    @property
    def _band_size(self) -> int:
        return band_size(self.threshold, self.recall)

    def _search(
        self, rows: Iterable[pa.RecordBatch], room: IO[bytes]
    ) -> tuple[_text.Column, int, int, float]:
        return mapped_column(rows, self.column, room), self.ngram, self._band_size, self.threshold


@cache
def band_size(threshold: float, recall: float = 0.99) -> int:
    """How many MinHashes make a band: as many as can, since long bands propose fewer pairs."""
    sizes = range(1, _text.MIN_HASHES + 1)
    return max(n for n in sizes if 1 - (1 - threshold**n) ** (_text.MIN_HASHES // n) >= recall)


def bands(rows: pa.RecordBatch, column: str, ngram: int, size: int) -> NDArray[np.uint64]:
    """For each band of `size` hashes, its value in every row. That is 0 in a row with no word."""
    return _text.bands(native_column([rows], column), ngram, size).reshape(-1, len(rows))


def _band_keys(part: Rows, column: str, ngram: int, size: int) -> pa.Table:
    batches = part.select(read_columns(column)).batches()
    values = np.concatenate([bands(rows, column, ngram, size) for rows in batches], axis=1)
    positions = np.flatnonzero(values[0])
    keys = values.take(positions, axis=1)
    return pa.table({"key": keys.ravel(), "position": np.tile(positions, len(keys))})


def _pairs_with_first(bucket: pa.Table) -> pa.Table:
    """Each row is paired only with the first of its band, so a crowded one costs a pair a row."""
    keys, positions = bucket["key"].to_numpy(), bucket["position"].to_numpy()
    later = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    first = keys.searchsorted(keys[later])
    return pa.table({"position": positions[later], "other": positions[first]})
