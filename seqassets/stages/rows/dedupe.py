from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field, model_validator

from seqassets.stage_api import (
    Batch,
    Column,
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
from seqassets.stage_api.columns import Numbers, is_empty, previews, row_hashes, with_cx_block
from seqassets.stages.rows.repeats import first_copies


class Dedupe(DroppingStage):
    """One row of the input: of those with its value, the first in the split that wins."""

    version = 2

    column: Column | Annotated[list[Column], Field(min_length=1)]
    across_splits: bool = True
    prefer: list[str] | None = None
    """The splits whose copy wins, the first most. By default test, other held-out splits, train."""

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
        if not self._is_compared(part.split):
            return None
        batches = list(part.batches())
        columns = with_cx_block(self._columns, batches[0].schema)
        hashes = np.concatenate([row_hashes(batch, columns) for batch in batches])
        rows = np.flatnonzero(np.concatenate([self._is_filled(batch) for batch in batches]))
        rows = rows[np.argsort(hashes[rows, 0])]
        return pa.table({"high": hashes[rows, 0], "low": hashes[rows, 1], "row": rows})

    def plan(self, input: Input) -> Sequence[Task]:
        splits = list(filter(self._is_compared, split_precedence(input.splits, self.prefer)))
        repeats = [_Repeats() for _ in range(input.shard_count)]
        for group in [splits] if self.across_splits else [[split] for split in splits]:
            parts = [part for split in group for part in input.parts(split)]
            starts = np.cumsum([0, *map(len, parts)])
            firsts = first_copies(parts, input.summary, lambda: temporary_file(self))
            split_starts = np.cumsum([0, *(len(input.split(split)) for split in group)])
            for part, start in zip(parts, starts, strict=False):
                own = firsts[start : start + len(part)]
                if self.applies_to(part.split) and own.any():
                    repeats[part.shards[0]].parts[part.split] = _Copies(own, group, split_starts)
        return [Task(input.shard(number), params) for number, params in enumerate(repeats)]

    def build(self, task: Task, out: Output) -> None:
        starts = np.cumsum([0, *map(len, task.inputs)])
        first_origin = {part.split: start for part, start in zip(task.inputs, starts, strict=False)}
        by_split = dict(task.params)
        for batch in task.batches():
            if (repeats := by_split.get(batch.split)) is not None:
                rows = repeats["row"].to_numpy()
                first = batch.origins[0] - first_origin[batch.split]
                low, high = rows.searchsorted([first, first + len(batch.rows)])
                is_repeat = np.zeros(len(batch.rows), np.bool_)
                is_repeat[rows[low:high] - first] = True
                notes = _notes(repeats[low:high], batch.rows[self._columns[0]].filter(is_repeat))
                out.set_aside(batch.origins[is_repeat], "duplicate", notes)
                batch = Batch(batch.split, batch.rows.filter(~is_repeat), batch.origins[~is_repeat])
            if self.applies_to(batch.split):
                batch = out.keep(batch, self._is_filled(batch.rows), "empty")
            out.write(*batch)

    @property
    def _columns(self) -> list[str]:
        return [self.column] if isinstance(self.column, str) else self.column

    def _is_compared(self, split: str) -> bool:
        """A held-out split that `only_splits` leaves out loses no row, but its rows still win."""
        still_wins = self.across_splits and (is_held_out(split) or split in (self.prefer or []))
        return still_wins or self.applies_to(split)

    def _is_filled(self, rows: pa.RecordBatch) -> pa.Array:
        return pc.invert(reduce(pc.and_, (is_empty(rows[name]) for name in self._columns)))


class _Copies(NamedTuple):
    """A part's share of `first_copies`, which counts through `splits`, each from its start."""

    firsts: NDArray[Any]
    splits: list[str]
    starts: Numbers


class _Repeats(Mapping[str, pa.Table]):
    """A task's params: by split, each `row` that is a repeat, its `first_split` and `first_row`.

    A table is made only when it is asked for, so a plan holds no more than `first_copies`.
    """

    def __init__(self) -> None:
        self.parts: dict[str, _Copies] = {}

    def __getitem__(self, split: str) -> pa.Table:
        firsts, splits, starts = self.parts[split]
        rows = np.flatnonzero(firsts)
        first = firsts[rows].astype(np.int64) - 1
        which = np.searchsorted(starts, first, "right") - 1
        names = pa.array(splits, pa.string()).take(which)
        return pa.table({"row": rows, "first_split": names, "first_row": first - starts[which]})

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts)

    def __len__(self) -> int:
        return len(self.parts)


def _notes(repeats: pa.Table, values: pa.Array) -> pa.Array:
    """As in `same as train row 12: CCO`."""
    split, row = repeats["first_split"], repeats["first_row"].cast(pa.string())
    return pc.binary_join_element_wise(
        "same as ", split, " row ", row, ": ", previews(values), ""
    ).combine_chunks()
