from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from seqassets import _text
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
from seqassets.stage_api.columns import row_hashes
from seqassets.stages.curation.minhash import band_size, open_finder, signatures
from seqassets.stages.curation.native_columns import TextOrIds
from seqassets.stages.curation.notes import notes, two_decimals

# A task's other params are named by splits, and no split's name has a space.
_PARTLY_COMPARED = "partly compared"
# The share of the pairs just at the threshold that bands must propose. A pair that `mark` misses
# can end up on two sides of a split, so it takes the slower search.
_RECALL = {"drop": 0.99, "mark": 0.999}

# For each part: its near-duplicates, and how many of its rows had only some of their comparisons.
_Findings = Iterator[tuple[pa.Table, int]]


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

    def summarize(self, part: Rows) -> pa.Table | None:
        if not self._is_compared(part.split):
            return None
        return pa.Table.from_batches(map(self._summary, part.batches()))

    def plan(self, input: Input) -> Sequence[Task]:
        """Each task is told, by split, its near-duplicates and what each is like."""
        ranked = split_precedence(input.splits, self.prefer)
        splits = [split for split in ranked if split in input.splits and self._is_compared(split)]
        parts = [part for split in splits for part in input.parts(split)]
        params: list[dict[str, Any]] = [{} for _ in range(input.shard_count)]
        for part, (found, partial) in zip(parts, self._search(input, splits, parts), strict=True):
            own = params[part.shards[0]]
            if len(found):
                own[part.split] = found
            if partial:
                own[_PARTLY_COMPARED] = own.get(_PARTLY_COMPARED, 0) + partial
        return [Task(input.shard(number), own) for number, own in enumerate(params)]

    def build(self, task: Task, out: Output) -> None:
        if partial := task.params.get(_PARTLY_COMPARED):
            out.count("partly_compared", partial)
        starts = np.cumsum([0, *map(len, task.inputs)])
        first_origin = {part.split: start for part, start in zip(task.inputs, starts, strict=False)}
        for batch in task.batches():
            first_row = batch.origins[0] - first_origin[batch.split]
            found = _within(task.params.get(batch.split), first_row, len(batch.rows))
            if self.action == "mark":
                self._mark(batch, found, out)
            elif self.applies_to(batch.split):
                out.write(*out.keep_filled(self._drop(batch, found, out), self.column))
            else:
                out.write(*batch)

    def _is_compared(self, split: str) -> bool:
        """A held-out split that may lose no rows is still compared, so that its copies go."""
        return self.applies_to(split) or is_held_out(split) or split in (self.prefer or [])

    def _summary(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        size = band_size(self.threshold, _RECALL[self.action])
        summary = signatures(rows, self.column, self.ngram, size)
        if self.action == "mark":
            return summary.append_column("cluster", pa.array(self._own_clusters(rows)))
        return summary

    def _own_clusters(self, rows: pa.RecordBatch) -> NDArray[np.int64]:
        """A cluster is named by its first row's value, so other rows can come and go."""
        return (row_hashes(rows, [self.column])[:, 0] >> 1).astype(np.int64)

    def _search(self, input: Input, splits: list[str], parts: list[Rows]) -> _Findings:
        if not parts:
            return
        summaries = pa.concat_tables(map(input.summary, parts))
        with temporary_file(self) as spill:
            finder = open_finder(parts, self.column, summaries, self.ngram, self.threshold, spill)
            if self.action == "mark":
                yield from _joined_rows(finder, parts, summaries["cluster"].to_numpy())
            else:
                yield from self._dropped_rows(finder, input, splits, parts)

    def _dropped_rows(
        self, finder: _text.NearDuplicateFinder, input: Input, splits: list[str], parts: list[Rows]
    ) -> _Findings:
        starts = np.cumsum([0, *(len(input.split(split)) for split in splits)])
        for part in parts:
            if not self.applies_to(part.split):
                finder.keep(len(part))
                yield pa.table({}), 0
                continue
            rows, kept_rows, similarities, partial = finder.judge(len(part))
            kept_splits = np.searchsorted(starts, kept_rows, "right") - 1
            found = {
                "row": rows,
                "kept_split": pa.array(splits).take(kept_splits),
                "kept_row": kept_rows - starts[kept_splits],
                "similarity": similarities,
            }
            yield pa.table(found), partial

    def _mark(self, batch: Batch, found: pa.RecordBatch | None, out: Output) -> None:
        clusters = self._own_clusters(batch.rows)
        if found is not None:
            clusters[found["row"].to_numpy()] = found["cluster"].to_numpy()
            out.count("near_duplicates", len(found))
        added = {"cluster": clusters}
        # The input's own clusters, such as families of proteins, mean something else.
        if "cluster" in batch.rows.schema.names:
            added["input_cluster"] = batch.rows["cluster"]
            batch = batch._replace(rows=batch.rows.drop_columns("cluster"))
        out.add_columns(batch, pa.record_batch(added))

    def _drop(self, batch: Batch, found: pa.RecordBatch | None, out: Output) -> Batch:
        if found is None:
            return batch
        rows, kept_rows = found["row"].to_numpy(), found["kept_row"].cast(pa.string())
        words = [two_decimals(found["similarity"]), " similar to ", found["kept_split"], " row "]
        values = notes([*words, kept_rows], batch.rows[self.column].take(rows))
        out.set_aside(batch.origins[rows], "near_duplicate", values)
        kept = np.ones(len(batch.rows), np.bool_)
        kept[rows] = False
        return Batch(batch.split, batch.rows.filter(kept), batch.origins[kept])


def _joined_rows(
    finder: _text.NearDuplicateFinder, parts: list[Rows], own_clusters: NDArray[np.int64]
) -> _Findings:
    """The rows that are not the first of their cluster."""
    # A later row can join two clusters, so none is known until all rows have been seen.
    partials = [finder.join(len(part)) for part in parts]
    start = 0
    for part, partial in zip(parts, partials, strict=True):
        firsts = finder.cluster_firsts(start, start + len(part))
        rows = np.flatnonzero(firsts != np.arange(start, start + len(part)))
        yield pa.table({"row": rows, "cluster": own_clusters[firsts[rows]]}), partial
        start += len(part)


def _within(found: pa.Table | None, first_row: int, count: int) -> pa.RecordBatch | None:
    """Those of a part's near-duplicates that lie in one batch, numbered from its start."""
    if found is None:
        return None
    rows = found["row"].to_numpy()
    start, stop = np.searchsorted(rows, [first_row, first_row + count])
    if start == stop:
        return None
    batch = pa.concat_batches(found.slice(start, stop - start).to_batches())
    return batch.set_column(0, "row", pa.array(rows[start:stop] - first_row))
