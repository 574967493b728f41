"""Stages that say how alike two rows are, so that the leakage check can compare splits that way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from seqassets.stage_api.exchange import Exchange, Function
from seqassets.stage_api.stage import Stage
from seqassets.store.shards.rows import Rows


@dataclass(frozen=True)
class Compared:
    """The rows of some splits, laid end to end. A position counts through them."""

    splits: list[Rows]
    parts: list[Rows]
    """The same rows, in the same order."""
    start: Callable[[Function, Sequence[Rows]], Exchange]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def exchange(self, function: Function) -> Exchange:
        return self.start(function, self.parts)


class Similarity(Protocol):
    """A dataclass of JSON values. The functions of its exchanges are those of a module."""

    @property
    def columns(self) -> list[str]:
        """All that it reads, with the one that it is named for first."""

    @property
    def threshold(self) -> float:
        """The least similarity at which two rows must not be in two splits."""

    @property
    def description(self) -> str:
        """What it measures, to follow the word "by"."""

    def compares_every_pair(self, rows: int) -> bool:
        """Whether, among so many rows, `nearest` is sure to find the most similar pair."""

    def nearest(self, compared: Compared, first: int) -> Exchange:
        """Pairs of a `position` from `first` on, an `other` before `first`, and their `similarity`.

        Among them is each position's best, at least if that reaches the threshold.
        """


class MeasuringStage(Stage):
    """The leakage checks of this stage's asset, and of later ones, compare rows as it does."""

    def similarity(self, schema: pa.Schema) -> Similarity | None:
        """How to compare rows with these columns, or None if they lack what that needs."""
        raise NotImplementedError

    def cluster_column(self) -> str | None:
        """The column, if it adds one, whose value rows that are alike share."""
        return None
