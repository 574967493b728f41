"""What `near_dedupe` asks of a measure: to propose pairs of rows, and to score them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Compared, Exchange, Holds, Rows
from seqassets.stage_api.columns import Numbers

Flags = NDArray[np.bool_]


class Pairs(NamedTuple):
    """Pairs of rows, by their numbers. A similarity of NaN is one that was not worked out."""

    rows: Numbers
    others: Numbers
    similarities: NDArray[np.float64]

    @staticmethod
    def joined(pieces: Sequence["Pairs"]) -> "Pairs":
        none = (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        return Pairs(*map(np.concatenate, zip(none, *pieces, strict=True)))

    @staticmethod
    def of_table(table: pa.Table) -> "Pairs":
        return Pairs(*(table[name].to_numpy() for name in ("position", "other", "similarity")))

    @staticmethod
    def unscored(rows: Numbers, others: Numbers) -> "Pairs":
        return Pairs(rows, others, np.full(len(rows), np.nan))

    def table(self) -> pa.Table:
        return pa.table(list(self), names=["position", "other", "similarity"])

    def at(self, places: Any) -> "Pairs":
        return Pairs(self.rows[places], self.others[places], self.similarities[places])

    def renumbered(self, rows: Numbers, others: Numbers) -> "Pairs":
        return Pairs(rows[self.rows], others[self.others], self.similarities)


class Proposal(NamedTuple):
    pairs: Exchange
    """A `position`, an earlier `other` and, if the measure `scores_at_once`, their `similarity`.

    They connect all rows that are alike. They come in any order, and may repeat.
    """
    figures: Mapping[str, float] = {}
    """For the version's record, such as the recall of an index."""
    note: str = ""
    """What the build says of the figures."""
    unfit: Exchange | None = None
    """The `position` of each row that cannot be compared, and the `problem`."""


class Members(NamedTuple):
    """The rows of some whole groups, which proposed pairs connect. They are numbered from 0."""

    splits: list[Rows]
    positions: Numbers
    groups: Numbers
    """For each row, the number of its group's first."""
    may_go: Flags
    proposed: Pairs
    room: IO[bytes]
    """A file for what does not fit in memory."""


class Scores(NamedTuple):
    pairs: Pairs
    """Members and earlier ones that are alike. A pair with a row that will go may be left out."""
    is_partial: Flags | None = None
    """The rows for which the search gave up."""
    rescore: Callable[[Numbers, Numbers], Pairs] | None = None
    """All pairs of some rows with some earlier ones. It is for rows that have a NaN in `pairs`."""


@dataclass(frozen=True)
class Measure:
    """A field that has the name of one of the stage's settings gets its value.

    The leakage check has no stage on its workers, so a measure's exchanges take functions of its
    module, to which it can give itself as a keyword.
    """

    name: ClassVar[str]
    holds: ClassVar[Holds]
    default_threshold: ClassVar[float]
    scores_at_once: ClassVar[bool] = True
    """False if proposed pairs only may be alike, and `score` decides."""
    unfit_reason: ClassVar[str] = "not_comparable"

    column: str
    threshold: float
    action: Literal["drop", "mark"]

    @classmethod
    def is_default_for(cls, field: pa.Field) -> bool:
        return False

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def description(self) -> str:
        raise NotImplementedError

    def compares_every_pair(self, rows: int) -> bool:
        return False

    def propose(self, compared: Compared) -> Proposal:
        raise NotImplementedError

    def score(self, members: Members) -> Scores:
        return Scores(members.proposed)

    def nearest(self, compared: Compared, first: int) -> Exchange:
        """See `Similarity`."""
        raise NotImplementedError


def take(splits: list[Rows], positions: Numbers, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """The rows at these rising positions."""
    starts = split_starts(splits)
    pieces = np.split(positions, positions.searchsorted(starts[1:]))
    for rows, piece, start in zip(splits, pieces, starts, strict=True):
        yield from rows.select(columns).take(piece - start)


def split_starts(splits: list[Rows]) -> Numbers:
    return np.cumsum([0, *map(len, splits[:-1])])
