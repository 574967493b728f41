from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field

from seqassets.stage_api import (
    Batch,
    DroppingStage,
    Input,
    Output,
    Rows,
    Task,
    is_held_out,
    require_splits,
    split_precedence,
    temporary_file,
)
from seqassets.stage_api.columns import Numbers, row_hashes
from seqassets.stages.curation.components import components
from seqassets.stages.curation.minhash import Words
from seqassets.stages.curation.native_columns import TextOrIds, read_columns
from seqassets.stages.curation.notes import notes, two_decimals

# The share of the pairs just at the threshold that bands must propose. A pair that `mark` misses
# can end up on two sides of a split, so it takes the slower search.
_RECALL = {"drop": 0.99, "mark": 0.999}
# Judging a row takes far longer than its few bytes in a bucket suggest.
_JUDGED_ROWS = 20_000


class NearDedupe(DroppingStage):
    """One row of the input that is not nearly the same as an earlier row that was kept."""

    version = 2

    column: TextOrIds
    threshold: float = Field(0.8, ge=0.1, le=1)
    """The least Jaccard similarity of two rows' sets of shingles at which the later one goes."""
    ngram: int = Field(5, ge=1, le=1000)
    """The words in a shingle."""
    action: Literal["drop", "mark"] = "drop"
    """`mark` keeps every row, and adds a `cluster` that a whole chain of near-duplicates shares."""
    prefer: list[str] | None = None
    """The splits whose copy wins, the first most. Held-out splits follow, and then training."""

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        require_splits("prefer", self.prefer or [], splits)

    def plan(self, input: Input) -> Sequence[Task]:
        """No row bears on one outside its group of proposed pairs, so groups are judged apart."""
        ranked = split_precedence(input.splits, self.prefer)
        splits = [split for split in ranked if split in input.splits and self._is_compared(split)]
        parts = [part for split in splits for part in input.parts(split)]
        judge = partial(self._judge, splits=list(map(input.split, splits)))
        groups = components(self._measure.propose(input, parts))
        judged = groups.decide(judge, bucket_rows=_JUDGED_ROWS)
        found = judged.to_rows(names=["like"] if self.action == "drop" else [])
        shards = map(input.shard, range(input.shard_count))
        return [Task(own, {"found": found.of(own)} if own else {}) for own in shards]

    def build(self, task: Task, out: Output) -> None:
        # Only a batch that has all its columns can give one up.
        is_renaming = self.action == "mark" and "cluster" in task.inputs[0].schema.names
        for batch in task.batches(columns=None if is_renaming else read_columns(self.column)):
            if len(found := task.params["found"].on(batch)):
                if partly_compared := pc.sum(found["is_partial"]).as_py():
                    out.count("partly_compared", partly_compared)
                found = found.filter(found["like"].is_valid())
            if self.action == "mark":
                self._mark(batch, found, out)
            elif self.applies_to(batch.split):
                out.write_with(out.keep_filled(self._drop(batch, found, out), self.column))
            else:
                out.write_with(batch)

    @property
    def _measure(self) -> Words:
        return Words(self.column, self.ngram, self.threshold, _RECALL[self.action])

    def _is_compared(self, split: str) -> bool:
        """A held-out split that may lose no rows is still compared, so that its copies go."""
        return self.applies_to(split) or is_held_out(split) or split in (self.prefer or [])

    def _judge(self, groups: pa.Table, splits: list[Rows]) -> pa.Table:
        """The rows of some whole groups that are `like` an earlier one, or were partly compared.

        `like` is the position of the kept row, or for `mark` the cluster.
        """
        positions = np.sort(groups["position"].to_numpy())
        rows = self._take(splits, positions)
        with temporary_file(self) as room:
            if self.action == "mark":
                found = self._measure.cluster_firsts(rows, room)
            else:
                counts = list(map(len, _by_split(splits, positions)))
                may_go = np.repeat([self.applies_to(each.split) for each in splits], counts)
                found = self._measure.kept_matches(rows, may_go, room)
        like = positions[found["like"].to_numpy()]
        is_alike = like != positions
        if self.action == "mark" and is_alike.any():
            firsts, which = np.unique(like[is_alike], return_inverse=True)
            clusters = map(self._own_clusters, self._take(splits, firsts))
            like[is_alike] = np.concatenate(list(clusters))[which]
        found = found.drop_columns("like").append_column("like", pa.array(like, mask=~is_alike))
        is_reported = is_alike | found["is_partial"].to_numpy()
        return found.append_column("position", pa.array(positions)).filter(is_reported)

    def _take(self, splits: list[Rows], positions: Numbers) -> Iterator[pa.RecordBatch]:
        for rows, numbers in zip(splits, _by_split(splits, positions), strict=True):
            yield from rows.select(read_columns(self.column)).take(numbers)

    def _own_clusters(self, rows: pa.RecordBatch) -> NDArray[np.int64]:
        """A cluster is named by its first row's value, so other rows can come and go."""
        return (row_hashes(rows, [self.column])[:, 0] >> 1).astype(np.int64)

    def _mark(self, batch: Batch, found: pa.Table, out: Output) -> None:
        clusters = self._own_clusters(batch.rows)
        if len(found):
            clusters[found["row"].to_numpy()] = found["like"].to_numpy()
            out.count("near_duplicates", len(found))
        added = {"cluster": clusters}
        # The input's own clusters, such as families of proteins, mean something else.
        if "cluster" in batch.rows.schema.names:
            added["input_cluster"] = batch.rows["cluster"]
            batch = batch._replace(rows=batch.rows.drop_columns("cluster"))
        out.add_columns(batch, pa.record_batch(added))

    def _drop(self, batch: Batch, found: pa.Table, out: Output) -> Batch:
        if not len(found):
            return batch
        rows, is_kept = found["row"].to_numpy(), np.ones(len(batch.origins), np.bool_)
        words = [two_decimals(found["similarity"]), " similar to ", found["like"].combine_chunks()]
        values = notes(words, batch.rows[self.column].take(rows))
        out.set_aside(batch.origins[rows], "near_duplicate", values)
        is_kept[rows] = False
        return batch.filter(is_kept)


def _by_split(splits: list[Rows], positions: Numbers) -> list[Numbers]:
    """Rising positions through these splits, as the numbers of rows in each."""
    starts = np.cumsum([0, *map(len, splits[:-1])])
    pieces = np.split(positions, positions.searchsorted(starts[1:]))
    return [piece - start for piece, start in zip(pieces, starts, strict=True)]
