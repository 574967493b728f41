"""Comparing and judging rows of text. Built from `native/text`. No call holds the GIL for long."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MIN_HASHES: int

class Column:
    def __init__(
        self, chunks: Sequence[tuple[NDArray[Any], NDArray[np.int64], NDArray[np.int64], bool]], /
    ) -> None:
        """A chunk is its items, where each row starts and stops in them, and if they are text."""

def bands(rows: Column, ngram: int, band_size: int, /) -> NDArray[np.uint64]:
    """Every row's first band, then their second, and so on. Those of a row with no word are 0."""

def kept_matches(
    rows: Column, ngram: int, band_size: int, threshold: float, may_go: NDArray[np.bool_], /
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.uint8]]:
    """For each row: the earlier kept row that it is like, or itself if it is kept; their
    similarity; and whether it was kept after only some of its comparisons.
    """

def nearest_matches(
    rows: Column, ngram: int, band_size: int, is_query: NDArray[np.bool_], /
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """For each query: the most similar earlier row that is no query and shares a band with it,
    and their similarity. Any other row gets itself.
    """

def cluster_firsts(
    rows: Column, ngram: int, band_size: int, threshold: float, /
) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """For each row: the first of its cluster, and whether it had only some of its comparisons."""

class BenchmarkIndex:
    def __init__(self, items: Column, ngram: int, /) -> None: ...
    @property
    def is_empty(self) -> bool:
        """Whether no item has a word."""

    def overlaps(self, rows: Column, /) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """For each row, the item that it covers the most of, or -1, and that share."""

def judge_quality(
    rows: Column,
    rule_sets: Sequence[tuple[str, dict[str, Any]]],
    is_unspaced: bool,
    /,
    count_edits: Callable[[dict[str, int]], None] | None = None,
) -> tuple[list[str], NDArray[np.int32], NDArray[np.uint8], NDArray[np.int64]]:
    """The names of the rules that were broken; for each row, the number of its own, or -1; and
    as bytes and offsets, each row's edited text, or else the figure that broke the rule.

    `count_edits` is given, by kind, the number of edits to the rows that passed.
    """
