"""Comparing and judging rows of text. Built from `native/text`. No call holds the GIL for long."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MIN_HASHES: int

class Column:
    def __init__(
        self, chunks: Sequence[tuple[NDArray[Any], NDArray[np.int64], NDArray[np.int64], bool]], /
    ) -> None:
        """A chunk is its items, where each row starts and stops in them, and if they are text."""

def sign(
    rows: Column, ngram: int, band_size: int, /
) -> tuple[NDArray[np.uint64], NDArray[np.uint8], NDArray[np.int64]]:
    """Every row's first band, then their second, and so on; their sketches; and those' offsets."""

def link_band(band: NDArray[np.uint64], /) -> NDArray[np.uint64]:
    """From all rows' values of one band, a link from each to the last that had its value."""

class NearDuplicateFinder:
    def __init__(
        self,
        rows: Column,
        sketches: Column,
        links: NDArray[np.uint64],
        ngram: int,
        threshold: float,
    ) -> None:
        """`links` are those of each band, end to end. The finder writes to them."""

    def judge(
        self, count: int, /
    ) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64], int]:
        """Judge the next rows. Gives the places of the near-duplicates among them, the number of
        the kept row that each is like, their similarities, and how many rows were kept after only
        some of their comparisons.
        """

    def keep(self, count: int, /) -> None:
        """Keep the next rows whatever they are like, so that later rows are compared with them."""

    def join(self, count: int, /) -> int:
        """In place of `judge`, join the next rows to the clusters of all rows that are like them.
        Gives how many of them had only some of their comparisons.
        """

    def cluster_firsts(self, start: int, stop: int, /) -> NDArray[np.int64]:
        """For each of these joined rows, the number of the first row of its cluster."""

class BenchmarkIndex:
    def __init__(self, items: Column, ngram: int, /) -> None: ...
    @property
    def is_empty(self) -> bool:
        """Whether no item has a word."""

    def overlaps(self, rows: Column, /) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """For each row, the item that it covers the most of, or -1, and that share."""

def judge_quality(
    rows: Column, rule_sets: Sequence[tuple[str, dict[str, Any]]], is_unspaced: bool, /
) -> tuple[list[str], NDArray[np.int32], NDArray[np.uint8], NDArray[np.int64]]:
    """The names of the rules that were broken; for each row, the number of its own, or -1; and
    as bytes and offsets, each row's edited text, or else the figure that broke the rule.
    """
