"""Finding the held-out rows that are like rows of another split, by an earlier stage's measure."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from seqassets.columns.ranges import grouped
from seqassets.columns.splits import is_held_out, split_precedence
from seqassets.engine.checks.shared_rows import Leak, as_rows, split_files, split_parts
from seqassets.engine.exchange.for_checks import check_rounds, work_of
from seqassets.engine.exchange.rounds import Run
from seqassets.graph.asset_graph import AssetGraph
from seqassets.stage_api.measuring import Compared, MeasuringStage, Similarity
from seqassets.store.cache import read_cached_table, write_cached_table
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import Version

# Measuring a row takes at least so many times as long as hashing it.
_MEASURING_WORK = 20
_PAIRS = pa.schema(
    dict.fromkeys(("split", "row", "other_split", "other_row"), pa.int64())
    | {"similarity": pa.float64()}
)


def measuring_stages(graph: AssetGraph, asset: str) -> dict[str, MeasuringStage]:
    """By their assets, those that this one's rows came through without being laid end to end."""
    reached, found = {asset}, dict[str, MeasuringStage]()
    for node in reversed(list(graph.stages(graph.with_ancestors(asset)))):
        if node.asset in reached and not node.stage.joins_rows():
            reached.update(node.row_inputs.values())
            found |= {node.asset: node.stage} if isinstance(node.stage, MeasuringStage) else {}
    return found


class SimilarRows:
    """Each held-out row that is too like one of a split that follows its own in precedence."""

    def __init__(
        self, store: Store, version: Version, run: Run | None, measure: Similarity, content: str
    ) -> None:
        """`content` names the compared values, so assets that only add columns share one result."""
        self._store, self._version, self._run, self._measure = store, version, run, measure
        filled = (split for split, rows in version.split_rows.items() if rows)
        self._splits = split_precedence(filled)[::-1]
        path = store.part_cache(digest([measure, content])) / "nearest.arrow"
        pairs = read_cached_table(store, path)
        if pairs is None:
            held_out = (n for n, split in enumerate(self._splits) if n and is_held_out(split))
            pairs = pa.concat_tables([_PAIRS.empty_table(), *map(self._nearest, held_out)])
            with suppress(OSError):
                write_cached_table(store, path, pairs.schema, pairs.to_batches())
        self._pairs = pairs
        self.is_exact = measure.compares_every_pair(version.rows)

    def leaks(self) -> Iterator[Leak]:
        pairs = self._pairs.filter(self._pairs["similarity"].to_numpy() >= self._measure.threshold)
        splits, rows, others, other_rows = (column.to_numpy() for column in pairs.columns[:4])
        for both, places in grouped(splits * len(self._splits) + others):
            split, other = (self._splits[number] for number in divmod(both, len(self._splits)))
            yield Leak(split, rows[places], other, other_rows[places])

    def highest(self) -> str:
        """What is known of the most similar pair across splits."""
        caveat = "" if self.is_exact else " The search can miss pairs, most of all distant ones."
        if not len(self._pairs):
            return f"It found no similar pair across splits.{caveat}"
        [best] = self._pairs.take([self._pairs["similarity"].to_numpy().argmax()]).to_pylist()
        # It is rounded down, so that a pair under the threshold does not seem to be at it.
        similarity = np.floor(best["similarity"] * 1000 + 1e-9) / 1000
        opening = "The" if self.is_exact else "Of the pairs that it found, the"
        return (
            f"{opening} highest similarity across splits is {similarity:.3f}, of "
            f"{self._splits[best['split']]} row {best['row']} to "
            f"{self._splits[best['other_split']]} row {best['other_row']}.{caveat}"
        )

    def _nearest(self, split: int) -> pa.Table:
        store, version, names = self._store, self._version, self._splits[: split + 1]
        splits = [as_rows(version, list(split_files(store, version, name))) for name in names]
        parts = [part for name in names for part in split_parts(store, version, name)]
        work = _MEASURING_WORK * sum(work_of(len(rows), rows.size) for rows in splits)
        compared = Compared(splits, parts, check_rounds(store, "leakage", self._run, work).start)
        starts = np.cumsum([0, *map(len, splits[:-1])])
        nearest = self._measure.nearest(compared, int(starts[-1]))
        found = nearest.decide(partial(_closest, threshold=self._measure.threshold)).collect()
        rows, others, similarities = (column.to_numpy() for column in found.columns)
        other_splits = starts.searchsorted(others, "right") - 1
        own = [np.full(len(rows), split), rows - starts[-1]]
        return pa.table(
            [*own, other_splits, others - starts[other_splits], similarities], schema=_PAIRS
        )


def _closest(bucket: pa.Table, threshold: float) -> pa.Table:
    """Each row's best pair, if that reaches the threshold or is the best of all."""
    order = [("position", "ascending"), ("similarity", "descending"), ("other", "ascending")]
    pairs = bucket.select(["position", "other", "similarity"]).sort_by(order)
    pairs = pairs.filter(np.diff(pairs["position"].to_numpy(), prepend=-1) != 0)
    similarities = pairs["similarity"].to_numpy()
    return pairs.filter(similarities >= min(threshold, similarities.max(initial=-1)))
