from collections.abc import Sequence
from functools import reduce
from typing import Annotated, Any, Self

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
    digest,
    is_held_out,
    require_splits,
    split_precedence,
)
from seqassets.stage_api.columns import is_empty, previews, row_hashes, with_cx_block


class Dedupe(DroppingStage):
    """One row of the input: of those with its value, the first in the split that wins."""

    version = 3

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

    def plan(self, input: Input) -> Sequence[Task]:
        splits = filter(self._is_compared, split_precedence(input.splits, self.prefer))
        keys = input.exchange(self._keys, [part for split in splits for part in input.parts(split)])
        repeats = keys.decide(_repeats, with_first=True).to_rows(names=["first"])
        shards = map(input.shard, range(input.shard_count))
        return [Task(parts, {"repeats": repeats.of(parts)} if parts else {}) for parts in shards]

    def build(self, task: Task, out: Output) -> None:
        others = self._other_columns(task.inputs[0].schema)
        for batch in task.batches(columns=self._columns):
            is_kept = np.ones(len(batch.origins), np.bool_)
            if self.applies_to(batch.split):
                is_filled = self._is_filled(batch.rows).to_numpy(zero_copy_only=False)
                if len(repeats := task.params["repeats"].on(batch)):
                    self._set_aside(batch, repeats, out)
                    _count_disagreements(repeats, others, out)
                    is_kept[repeats["row"].to_numpy()] = False
                out.set_aside(batch.origins[~is_filled], "empty")
                is_kept &= is_filled
            out.write_with(batch.without_columns().filter(is_kept))

    def _keys(self, part: Rows) -> pa.Table:
        """96 bits of each row's hash, and 32 bits of the hash of each of its other columns."""
        columns, others = (
            with_cx_block(self._columns, part.schema),
            self._other_columns(part.schema),
        )
        salt = 0 if self.across_splits else int(digest(part.split)[:16], 16)
        batches, start = [], 0
        for rows in part.batches():
            hashes = row_hashes(rows, columns)
            keys = {
                "key": hashes[:, 0] ^ np.uint64(salt),
                "low": hashes[:, 1].astype(np.uint32),
                "position": np.arange(start, start := start + len(rows)),
            }
            if others:
                marks = [row_hashes(rows, [name])[:, 0].astype(np.uint32) for name in others]
                keys["others"] = _as_bytes(np.stack(marks, axis=1))
            batch, is_filled = pa.record_batch(keys), self._is_filled(rows)
            batches.append(batch.filter(is_filled) if is_filled.false_count else batch)
        return pa.Table.from_batches(batches)

    def _set_aside(self, batch: Batch, repeats: pa.Table, out: Output) -> None:
        rows = repeats["row"].to_numpy()
        values = previews(batch.rows[self._columns[0]].take(rows))
        notes = pc.binary_join_element_wise("same as ", repeats["first"], ": ", values, "")
        out.set_aside(batch.origins[rows], "duplicate", notes.combine_chunks())

    def _other_columns(self, schema: pa.Schema) -> list[str]:
        compared = with_cx_block(self._columns, schema)
        return [name for name in schema.names if name not in compared]

    @property
    def _columns(self) -> list[str]:
        return [self.column] if isinstance(self.column, str) else self.column

    def _is_compared(self, split: str) -> bool:
        """A held-out split that `only_splits` leaves out loses no row, but its rows still win."""
        still_wins = self.across_splits and (is_held_out(split) or split in (self.prefer or []))
        return still_wins or self.applies_to(split)

    def _is_filled(self, rows: pa.RecordBatch) -> pa.Array:
        return pc.invert(reduce(pc.and_, (is_empty(rows[name]) for name in self._columns)))


def _repeats(bucket: pa.Table) -> pa.Table:
    """The rows whose hash came before, each with the `first` that had it, and where they differ."""
    high, low = bucket["key"].to_numpy(), bucket["low"].to_numpy()
    later = np.flatnonzero(high[1:] == high[:-1]) + 1
    if (low[later] != low[later - 1]).any():
        # Two values share the 64 bits that the bucket is sorted by, which is very rare.
        bucket = bucket.take(np.lexsort((low, high)))
        low = bucket["low"].to_numpy()
        later = later[low[later] == low[later - 1]]
    # Each run of consecutive repeats follows its first row.
    first = np.maximum.accumulate(np.where(np.diff(later, prepend=-1) > 1, later - 1, 0))
    positions = bucket["position"].to_numpy()
    found = {"position": positions[later], "first": positions[first]}
    if "others" in bucket.schema.names:
        marks = _as_matrix(bucket["others"]).view(np.uint32)
        found["differs"] = _as_bytes(np.packbits(marks[later] != marks[first], axis=1))
    return pa.table(found)


def _count_disagreements(repeats: pa.Table, others: Sequence[str], out: Output) -> None:
    if others and (bits := _as_matrix(repeats["differs"])).any():
        out.count("disagreeing", bits.any(axis=1).sum())
        for name, count in zip(others, np.unpackbits(bits, axis=1).sum(axis=0), strict=False):
            if count:
                out.count(f"disagreeing_in_{name}", count)


def _as_bytes(matrix: NDArray[Any]) -> pa.Array:
    kind = pa.binary(matrix.shape[1] * matrix.itemsize)
    return pa.Array.from_buffers(kind, len(matrix), [None, pa.py_buffer(matrix.ravel())])


def _as_matrix(column: pa.ChunkedArray) -> NDArray[np.uint8]:
    array, width = column.combine_chunks(), column.type.byte_width
    data = np.frombuffer(
        array.buffers()[1] or b"", np.uint8, len(array) * width, array.offset * width
    )
    return data.reshape(len(array), width)
