"""Numbering a version's rows. A row's position counts through the splits, laid end to end."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from seqassets.columns.ranges import Numbers
from seqassets.store.records import Span, Version


class Positions:
    """Converts between a version's positions, its splits' rows and its shards."""

    def __init__(self, version: Version) -> None:
        self.splits = version.splits
        self._shard_count = len(version.shards)
        rows = np.zeros((len(self.splits), self._shard_count), np.int64)
        for number, shard in enumerate(version.shards):
            for part in shard.manifest.parts:
                rows[self.splits.index(part.split), number] = part.rows
        self._starts = np.concatenate([[0], rows.cumsum()])

    def start(self, split: str, shard: int = 0) -> int:
        """The position of the split's first row in this shard or a later one."""
        return int(self._starts[self.splits.index(split) * self._shard_count + shard])

    def of_rows(self, split: str, rows: Numbers) -> Numbers:
        return rows + self.start(split)

    def as_rows(self, positions: Numbers) -> tuple[pa.Array, Numbers]:
        """Each position's split, and its row within that."""
        starts = self._starts[: -1 : self._shard_count]
        which = np.searchsorted(starts, positions, "right") - 1
        return pa.array(self.splits, pa.string()).take(which), positions - starts[which]

    def shards_of(self, positions: Numbers) -> Numbers:
        return (np.searchsorted(self._starts, positions, "right") - 1) % self._shard_count

    def of_span(self, span: Span) -> slice:
        return slice(self.start(span.split, span.first), self.start(span.split, span.stop))


class InputPositions:
    """Turns the origins in a shard's ledger into positions in the versions that it read."""

    def __init__(self, inputs: Iterable[Version]) -> None:
        versions = list(inputs)
        self._assets = [version.asset for version in versions]
        self._positions = list(map(Positions, versions))

    def of_span(self, span: Span) -> tuple[int, slice]:
        """Which input has these rows, and where."""
        number = self._assets.index(span.asset) if span.asset else 0
        return number, self._positions[number].of_span(span)

    def as_origins(self, spans: Sequence[Span], input: int, positions: Numbers) -> Numbers:
        """The origins of those of an input's rows that lie in the spans."""
        found, first = [positions[:0]], 0
        for number, rows in map(self.of_span, spans):
            if number == input:
                inside = positions[(positions >= rows.start) & (positions < rows.stop)]
                found.append(inside - rows.start + first)
            first += rows.stop - rows.start
        return np.concatenate(found)

    def of_origins(self, spans: Sequence[Span], origins: Numbers) -> tuple[Numbers, Numbers]:
        """For each origin, which input has the row, and its position there."""
        located = [self.of_span(span) for span in spans]
        inputs = np.array([number for number, _ in located], np.int64)
        firsts = np.cumsum([0, *(rows.stop - rows.start for _, rows in located)])[:-1]
        shifts = np.array([rows.start for _, rows in located], np.int64) - firsts
        which = np.searchsorted(firsts, origins, "right") - 1
        return inputs[which], origins + shifts[which]
