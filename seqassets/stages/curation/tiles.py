"""Measures that compare rows as matrices, a *tile* at a time: some visitors against some hosts.

An exchange of tiles has a `key` for the tile, and for each of its rows the `position`, a `hash` of
the value, `is_host` and `is_visitor`. Every pair of two blocks meets in a tile, so that is exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import ceil, sqrt
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Compared, Exchange, Rows
from seqassets.stage_api.columns import Numbers, grouped
from seqassets.stages.curation.components import connected
from seqassets.stages.curation.measure import Measure, Members, Pairs, Proposal, Scores, take

Matrix = NDArray[Any]

STEP_ROWS = 1024
"""So many rows are compared with as many at once."""
BUCKET_ROWS = 20_000
_HOSTS_IN_MEMORY = 32 * STEP_ROWS
# Up to so many rows are one block. Blocks grow in number as in size, with the rows' square root.
_ONE_BLOCK_ROWS = 10_000
# A row in a crowd lists only its earliest pairs, which are the likeliest to be with a kept row.
# `mark` needs only to know which rows are connected.
_LISTED_PAIRS = {"drop": 16, "mark": 0}


@dataclass(frozen=True)
class TiledMeasure(Measure):
    def matrix(self, values: pa.Array) -> Matrix:
        """A row for each of the column's values."""
        raise NotImplementedError

    def similar_pairs(
        self, queries: Matrix, targets: Matrix, least: NDArray[np.float64], only_best: bool
    ) -> Pairs:
        """The pairs that reach each query's number in `least`, or only each query's best one."""
        raise NotImplementedError

    def tiles(self, compared: Compared, first: int | None) -> Proposal:
        """A proposal with tiles in the place of pairs. With `first`, only rows from there visit."""
        raise NotImplementedError

    def tile_matrix(self, tile: pa.Table, places: Numbers, splits: list[Rows]) -> Matrix:
        """The matrix of some of a tile's rows."""
        return self.matrix_at(splits, tile["position"].to_numpy()[places])

    def matrix_at(self, splits: list[Rows], positions: Numbers) -> Matrix:
        pieces = [rows[self.column] for rows in take(splits, positions, self.columns)]
        return self.matrix(pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces))

    def propose(self, compared: Compared) -> Proposal:
        return self._searched(compared, None)

    def nearest(self, compared: Compared, first: int) -> Exchange:
        return self._searched(compared, first).pairs

    def score(self, members: Members) -> Scores:
        return Scores(members.proposed, rescore=_Rescorer(self, members))

    def _searched(self, compared: Compared, first: int | None) -> Proposal:
        proposal = self.tiles(compared, first)
        search = partial(
            _search, measure=self, splits=compared.splits, is_nearest=first is not None
        )
        return proposal._replace(pairs=proposal.pairs.decide(search, bucket_rows=BUCKET_ROWS))


def in_blocks(entries: Exchange, rows: int, first: int | None) -> Exchange:
    """Tiles in which all pairs meet. `entries` have a `position`, a `hash`, and any more."""
    spread = partial(_to_tiles, count=ceil(sqrt(rows / _ONE_BLOCK_ROWS)), first=first)
    return entries.decide(spread, bucket_rows=BUCKET_ROWS)


def in_steps(numbers: Numbers, size: int = STEP_ROWS) -> Iterator[Numbers]:
    return (numbers[start : start + size] for start in range(0, len(numbers), size))


def _to_tiles(entries: pa.Table, count: int, first: int | None) -> pa.Table:
    """Each row goes to one tile for each block. Its own is by its hash, so copies share one."""
    rows = entries.take(np.repeat(np.arange(len(entries)), count))
    own = (rows["hash"].to_numpy() % np.uint64(count)).astype(np.int64)
    other = np.tile(np.arange(count), len(entries))
    if first is None:
        is_host, is_visitor = own <= other, own >= other
    else:
        is_visitor = rows["position"].to_numpy() >= first
        is_host = ~is_visitor
    keys = np.where(is_host, own * count + other, other * count + own)
    return as_tiles(rows, keys, is_host, is_visitor)


def as_tiles(rows: pa.Table, keys: Numbers, is_host: Any, is_visitor: Any) -> pa.Table:
    added = {"key": keys.astype(np.uint64), "is_host": is_host, "is_visitor": is_visitor}
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | added)


def _search(
    bucket: pa.Table, measure: TiledMeasure, splits: list[Rows], is_nearest: bool
) -> pa.Table:
    found = []
    for _, places in grouped(bucket["key"].to_numpy().astype(np.int64)):
        tile = _Tile(bucket.slice(places[0], len(places)), measure, splits)
        pairs = tile.nearest() if is_nearest else tile.pairs()
        found.append(pairs.renumbered(tile.positions, tile.positions))
    return Pairs.joined(found).table()


class _Tile:
    """Its rows come in the order of their positions, and are numbered from 0."""

    def __init__(self, rows: pa.Table, measure: TiledMeasure, splits: list[Rows]) -> None:
        self._measure, self.positions = measure, rows["position"].to_numpy()
        self._matrix = partial(measure.tile_matrix, rows, splits=splits)
        is_host, is_visitor = rows["is_host"].to_numpy(), rows["is_visitor"].to_numpy()
        self._is_both = is_host & is_visitor
        # Only the first of equal rows is compared, so a million copies cost no million squared.
        names = rows["hash"].to_numpy() + is_host + np.uint64(2) * is_visitor
        _, firsts, which = np.unique(names, return_index=True, return_inverse=True)
        self._originals = firsts[which]
        is_first = self._originals == np.arange(len(rows))
        self._copies = np.flatnonzero(~is_first)
        self._hosts = np.flatnonzero(is_host & is_first)
        self._visitors = np.flatnonzero(is_visitor & is_first)

    def pairs(self) -> Pairs:
        measure, most = self._measure, _LISTED_PAIRS[self._measure.action]
        found: list[Pairs] = []
        for visitors, queries, hosts, targets in self._meetings():
            least = np.full(len(visitors), measure.threshold)
            met = measure.similar_pairs(queries, targets, least, False).renumbered(visitors, hosts)
            # Two rows that both visit and host meet twice, and each meets itself.
            met = met.at((met.rows > met.others) | ~self._is_both[[met.rows, met.others]].all(0))
            later, earlier = np.maximum(met.rows, met.others), np.minimum(met.rows, met.others)
            found.append(_thinned(Pairs(later, earlier, met.similarities), most))
            if len(found) > 64:
                found = [_thinned(Pairs.joined(found), most)]
        pairs = _thinned(Pairs.joined(found), most)
        copies, originals = self._copies, self._originals[self._copies]
        # The pairs of copies are not listed. They count where the original goes.
        with_copied = pairs.at(np.isin(pairs.others, originals))
        unlisted = [Pairs.unscored(copies, originals), Pairs.unscored(*with_copied[:2])]
        return Pairs.joined([pairs, Pairs(copies, originals, np.ones(len(copies))), *unlisted])

    def nearest(self) -> Pairs:
        count = len(self.positions)
        best = Pairs(np.arange(count), np.full(count, -1), np.full(count, -1.0))
        for visitors, queries, hosts, targets in self._meetings():
            met = self._measure.similar_pairs(queries, targets, best.similarities[visitors], True)
            rows = visitors[met.rows]
            best.others[rows], best.similarities[rows] = hosts[met.others], met.similarities
        best = best.at(self._originals)._replace(rows=best.rows)
        return best.at(best.others >= 0)

    def _meetings(self) -> Iterator[tuple[Numbers, Matrix, Numbers, Matrix]]:
        """Some visitors and some hosts, each with their matrix."""
        for held in in_steps(self._hosts, _HOSTS_IN_MEMORY) if len(self._visitors) else ():
            matrix = self._matrix(held)
            for visitors in in_steps(self._visitors, STEP_ROWS):
                queries = self._matrix(visitors)
                for start in range(0, len(held), STEP_ROWS):
                    hosts, targets = held[start:][:STEP_ROWS], matrix[start:][:STEP_ROWS]
                    meet_twice = self._is_both[visitors].all() and self._is_both[hosts].all()
                    if not meet_twice or hosts[0] < visitors[-1]:
                        yield visitors, queries, hosts, targets


def _thinned(pairs: Pairs, most: int) -> Pairs:
    """Each row's `most` earliest pairs, and unscored ones that connect what the rest did."""
    is_listed = ~np.isnan(pairs.similarities) & (most > 0)
    if most and len(pairs.rows) > most and np.bincount(pairs.rows).max() > most:
        order = np.argsort(pairs.rows << 32 | pairs.others)
        pairs, is_listed = pairs.at(order), is_listed[order]
        is_listed &= np.arange(len(order)) - pairs.rows.searchsorted(pairs.rows) < most
    if is_listed.all():
        return pairs
    rows, firsts = connected(pairs.rows[~is_listed], pairs.others[~is_listed])
    return Pairs.joined([pairs.at(is_listed), Pairs.unscored(rows, firsts).at(rows != firsts)])


class _Rescorer:
    """Finds all pairs of a few members. Each member's matrix row is made once, and kept on disk."""

    def __init__(self, measure: TiledMeasure, members: Members) -> None:
        self._measure, self._members = measure, members
        self._is_made = np.zeros(len(members.positions), np.bool_)
        self._kept: Matrix | None = None

    def __call__(self, rows: Numbers, others: Numbers) -> Pairs:
        groups, measure, found = self._members.groups, self._measure, []
        queries, least = self._matrix(rows), np.full(len(rows), measure.threshold)
        for step in in_steps(others[np.isin(groups[others], groups[rows])]):
            met = measure.similar_pairs(queries, self._matrix(step), least, False)
            met = met.renumbered(rows, step)
            # Which other groups are here depends on the buckets, so they must not count.
            found.append(met.at((met.others < met.rows) & (groups[met.others] == groups[met.rows])))
        return Pairs.joined(found)

    def _matrix(self, rows: Numbers) -> Matrix:
        if len(new := rows[~self._is_made[rows]]):
            made = self._measure.matrix_at(self._members.splits, self._members.positions[new])
            if self._kept is None:
                shape = (len(self._is_made), made.shape[1])
                self._kept = np.memmap(self._members.room, made.dtype, "w+", shape=shape)
            self._kept[new], self._is_made[new] = made, True
        assert self._kept is not None
        return np.asarray(self._kept[rows])
