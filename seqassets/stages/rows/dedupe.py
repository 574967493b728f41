from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import model_validator

from seqassets.columns.ranges import Numbers
from seqassets.columns.row_hashes import row_hashes
from seqassets.columns.values import is_empty, previews
from seqassets.stage_api import Column, Input, Output, Rows, Task, require_splits
from seqassets.stages.rows.dropping import DroppingStage

# How many hashes are compared in memory at once.
_BUCKET_ROWS = 2_000_000


class Dedupe(DroppingStage):
    """One row of the input: the first that has its value in the column."""

    version = 1

    column: Column
    across_splits: bool = True
    prefer: list[str] | None = None
    """The splits whose copy wins, the first most. The others follow in their own order."""

    @model_validator(mode="after")
    def _prefers_only_across_splits(self) -> Self:
        if self.prefer and not self.across_splits:
            raise ValueError("prefer: has no effect with across_splits: false. Remove one")
        return self

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        require_splits("prefer", self.prefer or [], splits)

    def summarize(self, part: Rows) -> pa.Table | None:
        """The part's hashes in rising order. These files are the spill that `plan` merges."""
        if not self.applies_to(part.split):
            return None
        batches = list(part.batches())
        hashes = np.concatenate([row_hashes(batch, [self.column]) for batch in batches])
        empty = np.concatenate([is_empty(batch[self.column]).to_numpy(False) for batch in batches])
        rows = np.flatnonzero(~empty)
        rows = rows[np.argsort(hashes[rows, 0], kind="stable")]
        return pa.table({"high": hashes[rows, 0], "low": hashes[rows, 1], "row": rows})

    def plan(self, input: Input) -> Sequence[Task]:
        in_order = dict.fromkeys([*(self.prefer or []), *input.splits])
        splits = [split for split in in_order if self.applies_to(split)]
        repeats: list[dict[str, pa.Table]] = [{} for _ in range(input.shard_count)]
        for group in [splits] if self.across_splits else [[split] for split in splits]:
            parts = [part for split in group for part in input.parts(split)]
            starts = np.cumsum([0, *map(len, parts)])
            later, first = _repeats([input.summary(part) for part in parts], starts)
            split_starts = np.cumsum([0, *(len(input.split(split)) for split in group)])
            first_split = np.searchsorted(split_starts, first, "right") - 1
            names, first_row = pa.array(group, pa.string()), first - split_starts[first_split]
            bounds = np.searchsorted(later, starts)
            for part, start, low, high in zip(parts, starts, bounds, bounds[1:], strict=False):
                if low < high:
                    found = {
                        "row": later[low:high] - start,
                        "first_split": names.take(first_split[low:high]),
                        "first_row": first_row[low:high],
                    }
                    repeats[part.shards[0]][part.split] = pa.table(found)
        return [Task(input.shard(number), params) for number, params in enumerate(repeats)]

    def build(self, task: Task, out: Output) -> None:
        starts = np.cumsum([0, *map(len, task.inputs)])
        first_origin = {part.split: start for part, start in zip(task.inputs, starts, strict=False)}
        self._warn_of_smaller_held_out_splits(task, out)
        for batch in task.batches():
            if (repeats := task.params.get(batch.split)) is not None:
                origins = repeats["row"].to_numpy() + first_origin[batch.split]
                which = pc.index_in(batch.origins, pa.array(origins))
                notes = _notes(repeats.take(which), batch.rows[self.column], which.is_valid())
                batch = out.keep(batch, which.is_null(), "duplicate", notes)
            if self.applies_to(batch.split):
                batch = out.keep_filled(batch, self.column)
            out.write(*batch)

    def _warn_of_smaller_held_out_splits(self, task: Task, out: Output) -> None:
        for split, repeats in task.params.items():
            winners = set(repeats["first_split"].unique().to_pylist()) - {split}
            for winner in sorted(winners) if split != "train" and self.prefer is None else []:
                out.warn(
                    f"Rows of {split} were removed because {winner} has them too, so scores on it "
                    f"cannot be compared with others'. Set prefer: [{split}] to remove them from "
                    f"{winner} instead, or prefer: [{winner}] to confirm this."
                )


def _repeats(summaries: Sequence[pa.Table], starts: Numbers) -> tuple[Numbers, Numbers]:
    """In order, the rows whose hash came before, and for each the row that had it first.

    Hashes are even, so a narrow range of them, cut from every sorted summary, fits in memory.
    """
    columns = [[column.to_numpy() for column in summary.columns] for summary in summaries]
    count = int(starts[-1]) // _BUCKET_ROWS + 1
    edges = np.array([(number << 64) // count for number in range(count)], np.uint64)
    cuts = [[*np.searchsorted(high, edges), len(high)] for high, _, _ in columns]
    found = [np.empty((2, 0), np.int64)]
    for bucket in range(count if columns else 0):
        pieces = [
            (high[here], low[here], row[here] + start)
            for (high, low, row), cut, start in zip(columns, cuts, starts, strict=False)
            for here in [slice(cut[bucket], cut[bucket + 1])]
        ]
        high, low, rows = map(np.concatenate, zip(*pieces, strict=True))
        # The sort is stable, so equal hashes stay in the order of their rows.
        order = np.lexsort((low, high))
        high, low, rows = high[order], low[order], rows[order]
        is_repeat = np.zeros(len(rows), np.bool_)
        is_repeat[1:] = (high[1:] == high[:-1]) & (low[1:] == low[:-1])
        firsts = rows[~is_repeat][np.cumsum(~is_repeat) - 1]
        found.append(np.stack([rows[is_repeat], firsts[is_repeat]]))
    later, first = np.concatenate(found, axis=1)
    order = np.argsort(later)
    return later[order], first[order]


def _notes(firsts: pa.Table, values: pa.Array, is_repeat: pa.Array) -> pa.Array:
    """As in `same as train row 12: CCO`. Rows that are no repeat get null."""
    shown = previews(values.filter(is_repeat))
    shown = pc.replace_with_mask(pa.nulls(len(values), pa.string()), is_repeat, shown)
    split, row = firsts["first_split"], firsts["first_row"].cast(pa.string())
    return pc.binary_join_element_wise(
        "same as ", split, " row ", row, ": ", shown, ""
    ).combine_chunks()
