"""The measure `cosine`: all pairs while that is quick, and then an index whose recall is measured.

The index is an inverted file that lies on the exchange, so no worker holds all the vectors. Each
row is a host in the *cell* of its nearest k-means centre, and visits the cells of its nearest few.
Two rows are compared if either visits the other's cell.
"""

from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Compared, Exchange, Holds, Rows
from seqassets.stage_api.columns import (
    VECTORS,
    Numbers,
    holds_vectors,
    k_means,
    matrix_of,
    row_hashes,
    unit_vectors,
)
from seqassets.stages.curation.measure import Pairs, Proposal
from seqassets.stages.curation.tiles import (
    BUCKET_ROWS,
    Matrix,
    TiledMeasure,
    as_tiles,
    in_blocks,
    in_steps,
)

EXACT_ROWS = 100_000
# This is added to each cosine, so that rounding in float32 hides no pair, and a copy gets 1.
_ROUNDING = 2e-6
# The share of the pairs just at the threshold that the index is tuned to find. More similar pairs
# are missed less often. A pair that `mark` misses can end up on two sides of a split.
_TUNED_RECALL = {"drop": 0.995, "mark": 0.999}
_LEAST_RECALL = {"drop": 0.99, "mark": 0.999}
_MOST_CELLS = 8192
_TRAINING_ROWS_A_CELL = 32
_TRAINING_ROUNDS = 5
_TUNING_ROWS = 8000
_RECALL_ROWS = 2000
# Where rows must visit more than this share of the cells, comparing all pairs is as quick.
_MOST_VISITED = 0.25


@dataclass(frozen=True)
class Cosine(TiledMeasure):
    name: ClassVar[str] = "cosine"
    holds: ClassVar[Holds] = VECTORS
    default_threshold: ClassVar[float] = 0.95

    @classmethod
    def is_default_for(cls, field: pa.Field) -> bool:
        return holds_vectors(field.type)

    @property
    def description(self) -> str:
        return f"cosine similarity, over all pairs up to {EXACT_ROWS:,} rows and then by an index"

    def compares_every_pair(self, rows: int) -> bool:
        return rows <= EXACT_ROWS

    def matrix(self, values: pa.Array) -> Matrix:
        return unit_vectors(values)

    def similar_pairs(
        self, queries: Matrix, targets: Matrix, least: NDArray[np.float64], only_best: bool
    ) -> Pairs:
        cosines, least = _cosines(queries, targets), least - _ROUNDING
        rows = np.flatnonzero(cosines.max(axis=1) >= least)
        if only_best:
            others = cosines[rows].argmax(axis=1)
        else:
            places, others = np.nonzero(cosines[rows] >= least[rows, None])
            rows = rows[places]
        return Pairs(rows, others, np.minimum(cosines[rows, others] + np.float64(_ROUNDING), 1))

    def tiles(self, compared: Compared, first: int | None) -> Proposal:
        """Tiles carry no vectors. Workers read those from the input, which is mapped."""
        entries = compared.exchange(partial(_entries, column=self.column))
        is_small = self.compares_every_pair(len(compared))
        indexed = None if is_small else self._in_cells(entries, compared, first)
        return indexed or Proposal(in_blocks(entries, len(compared), first))

    def _in_cells(
        self, entries: Exchange, compared: Compared, first: int | None
    ) -> Proposal | None:
        """None if no index would be quicker than all pairs."""
        cells = min(round(2 * sqrt(len(compared))), _MOST_CELLS)
        share = (cells * _TRAINING_ROWS_A_CELL + _TUNING_ROWS) / len(compared)
        reading: dict[str, Any] = {"measure": self, "splits": compared.splits}
        sample = entries.decide(partial(_sample, share=share))
        if not len(index := sample.decide(partial(_train, cells=cells, **reading)).collect()):
            return None
        visits, recall = index["visits"][0].as_py(), index["recall"][0].as_py()
        # Where most rows are copies, there are fewer centres than were asked for.
        while visits <= _MOST_VISITED * len(_matrix_in(index, "centres")):
            using = {"index": index, "visits": visits, **reading}
            placed = entries.decide(partial(_place, **using), bucket_rows=BUCKET_ROWS)
            counts = placed.decide(partial(_count_found, **using), bucket_rows=BUCKET_ROWS)
            pairs, measured = _recall(counts.collect())
            if measured >= _LEAST_RECALL[self.action]:
                tiles = placed.decide(partial(_to_cells, first=first), bucket_rows=BUCKET_ROWS)
                note = f"An index proposed the pairs. Its recall is {recall:.4f} on made-up pairs "
                note += "just at the threshold"
                if pairs:
                    recall = measured
                    note += f", and {recall:.4f} on the {pairs:,} pairs of a sample of rows"
                return Proposal(tiles, {"recall": recall, "recall_pairs": pairs}, f"{note}.")
            visits *= 2
        return None


def _cosines(queries: Matrix, targets: Matrix) -> Matrix:
    if queries.shape[1] != targets.shape[1]:
        # This gives the error that a mix of lengths within one batch does.
        matrix_of(pa.array([queries[0], targets[0]]))
    cosines: Matrix = queries @ targets.T
    return cosines


def _entries(part: Rows, column: str) -> pa.Table:
    """The rows whose vector has a direction. Any other is like no row."""
    hashes, has_direction = [], []
    for rows in part.select([column]).batches():
        hashes.append(row_hashes(rows, [column])[:, 0])
        has_direction.append(unit_vectors(rows[column]).any(axis=1))
    positions = np.flatnonzero(np.concatenate(has_direction))
    return pa.table({"position": positions, "hash": np.concatenate(hashes)[positions]})


def _sample(entries: pa.Table, share: float) -> pa.Table:
    rows = pa.record_batch({"row": entries["position"].to_numpy()})
    return pa.table(rows).filter(row_hashes(rows, ["row"])[:, 0] < share * 2.0**64)


def _train(sample: pa.Table, cells: int, measure: Cosine, splits: list[Rows]) -> pa.Table:
    """One row: the centres, how many a row `visits`, and the rows on which to measure recall."""
    if len(sample) < 2 * _TUNING_ROWS:
        return pa.table({"visits": np.empty(0, np.int64)})
    positions, chance = sample["row"].to_numpy(), np.random.default_rng(0)
    units, order = measure.matrix_at(splits, positions), chance.permutation(len(sample))
    # Centres lie closer to the rows that made them, which would flatter the index.
    tuning, training = order[:_TUNING_ROWS], order[_TUNING_ROWS:]
    starts = np.unique(units[training[:cells]], axis=0)
    centres = k_means(units[training], cells, rounds=_TRAINING_ROUNDS, starts=starts)
    tuned, tested = (
        _visits_needed(units[tuning], centres, measure.threshold, chance) for _ in range(2)
    )
    visits = int(np.quantile(tuned, _TUNED_RECALL[measure.action], method="higher"))
    matrices = {"centres": centres, "queries": units[tuning[:_RECALL_ROWS]]}
    lists = {name: pa.array([matrix.ravel()]) for name, matrix in matrices.items()}
    figures = {"width": [units.shape[1]], "visits": [visits], "recall": [np.mean(tested <= visits)]}
    return pa.table(lists | figures)


def _visits_needed(
    units: Matrix, centres: Matrix, cosine: float, chance: np.random.Generator
) -> Numbers:
    """For each row and a made-up partner at this cosine, how many cells they visit until they meet.

    A partner lies in a direction in which rows differ, since few others would change its cell.
    """
    sideways = chance.permutation(units) - chance.permutation(units)
    sideways = unit_vectors(sideways - units * (sideways * units).sum(axis=1, keepdims=True))
    partners = cosine * units + sqrt(1 - cosine**2) * sideways
    needed = []
    for rows in in_steps(np.arange(len(units))):
        both = np.stack([units[rows] @ centres.T, partners[rows] @ centres.T])
        to_theirs = np.take_along_axis(both, both.argmax(axis=2, keepdims=True)[::-1], axis=2)
        needed.append((both > to_theirs).sum(axis=2).min(axis=0) + 1)
    return np.concatenate(needed)


def _matrix_in(index: pa.Table, name: str) -> Matrix:
    return matrix_of(index[name]).reshape(-1, index["width"][0].as_py())


def _nearest_cells(units: Matrix, centres: Matrix, visits: int) -> NDArray[np.int16]:
    """Each row's own cell, and then the others that it visits."""
    cosines, rows = _cosines(units, centres), np.arange(len(units))
    cells = np.empty((len(units), visits), np.int16)
    # For a few of many, this is quicker than `argpartition`.
    for number in range(visits):
        cells[:, number] = cosines.argmax(axis=1)
        cosines[rows, cells[:, number]] = -np.inf
    return cells


def _place(
    entries: pa.Table, index: pa.Table, visits: int, measure: Cosine, splits: list[Rows]
) -> pa.Table:
    centres, cells = _matrix_in(index, "centres"), [np.empty((0, visits), np.int16)]
    for positions in in_steps(entries["position"].to_numpy()):
        cells.append(_nearest_cells(measure.matrix_at(splits, positions), centres, visits))
    lists = pa.FixedSizeListArray.from_arrays(np.concatenate(cells).ravel(), visits)
    return entries.append_column("cells", lists)


def _count_found(
    placed: pa.Table, index: pa.Table, visits: int, measure: Cosine, splits: list[Rows]
) -> pa.Table:
    """Each sampled row's `pairs` with these rows, by brute force, and how many are `found`."""
    centres, queries = _matrix_in(index, "centres"), _matrix_in(index, "queries")
    theirs, cells = _nearest_cells(queries, centres, visits), matrix_of(placed["cells"])
    positions, least = placed["position"].to_numpy(), np.full(len(queries), measure.threshold)
    they_visit = _visited(theirs, len(centres))
    pairs, found = np.zeros((2, len(queries)), np.int64)
    for rows in in_steps(np.arange(len(placed))):
        met = measure.similar_pairs(
            queries, measure.matrix_at(splits, positions[rows]), least, False
        )
        # A row always meets itself and its copies, which would flatter the index.
        met, own = met.at(met.similarities < 1 - 5 * _ROUNDING), cells[rows]
        will_meet = they_visit[met.rows, own[met.others, 0]]
        will_meet |= _visited(own, len(centres))[met.others, theirs[met.rows, 0]]
        pairs += np.bincount(met.rows, minlength=len(queries))
        found += np.bincount(met.rows[will_meet], minlength=len(queries))
    counts = pa.table({"sampled": np.arange(len(queries)), "pairs": pairs, "found": found})
    return counts.filter(pairs > 0)


def _visited(cells: NDArray[np.int16], count: int) -> NDArray[np.bool_]:
    """For each row and each cell, whether the row visits it."""
    visited = np.zeros((len(cells), count), np.bool_)
    np.put_along_axis(visited, cells, True, axis=1)
    return visited


def _recall(counts: pa.Table) -> tuple[int, float]:
    """How many pairs the sample has, and the share of them that the index finds.

    The many pairs of one crowd could hide that lone pairs are missed, so the share is no more than
    the mean of the rows' own shares.
    """
    if not len(counts):
        return 0, 1.0
    _, rows = np.unique(counts["sampled"].to_numpy(), return_inverse=True)
    pairs, found = (np.bincount(rows, counts[name].to_numpy()) for name in ("pairs", "found"))
    return int(pairs.sum()), float(min(found.sum() / pairs.sum(), np.mean(found / pairs)))


def _to_cells(placed: pa.Table, first: int | None) -> pa.Table:
    cells = matrix_of(placed["cells"]).astype(np.int64)
    rows = placed.drop_columns("cells").take(np.repeat(np.arange(len(placed)), cells.shape[1]))
    is_home = np.tile(np.arange(cells.shape[1]) == 0, len(placed))
    if first is None:
        return as_tiles(rows, cells.ravel(), is_home, np.ones(len(rows), np.bool_))
    # A cell is two tiles. One has the later rows that are at home there, and all earlier ones.
    # The other has the later rows that only visit, and the earlier ones that are at home.
    is_later = rows["position"].to_numpy() >= first
    once = as_tiles(rows, 2 * cells.ravel() + (is_later & ~is_home), ~is_later, is_later)
    twice = as_tiles(rows, 2 * cells.ravel() + 1, ~is_later, is_later).filter(~is_later & is_home)
    return pa.concat_tables([once, twice])
