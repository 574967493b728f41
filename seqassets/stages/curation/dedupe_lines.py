from collections.abc import Sequence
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
    Limit,
    Output,
    Rows,
    Task,
    TextColumn,
    is_held_out,
    require_splits,
    split_precedence,
)
from seqassets.stage_api.columns import Numbers, row_hashes, sort_order
from seqassets.stages.curation.edits import write_edited
from seqassets.stages.curation.native_columns import from_bytes, text_chunk

# An odd number, whose multiples are spread evenly over all keys.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


class DedupeLines(DroppingStage):
    """One row of the input, less the lines or paragraphs that came earlier in any row."""

    version = 1

    column: TextColumn
    unit: Literal["line", "paragraph"] = "line"
    """Blank lines set paragraphs apart."""
    max_copies: int = Field(1, ge=1)
    """How many copies stay: the first ones."""
    min_chars: int = Field(0, ge=0)
    """A shorter line or paragraph always stays."""
    prefer: list[str] | None = None
    """The splits whose copy wins, the first most. By default test, other held-out splits, train."""

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        require_splits("prefer", self.prefer or [], splits)

    def plan(self, input: Input) -> Sequence[Task]:
        # A held-out split that `only_splits` leaves out loses no line, but its lines still win.
        compared = [
            part
            for split in split_precedence(input.splits, self.prefer)
            if self.applies_to(split) or is_held_out(split) or split in (self.prefer or [])
            for part in input.parts(split)
        ]
        surplus = input.exchange(self._keys, compared).decide(self._surplus).to_rows()
        shards = map(input.shard, range(input.shard_count))
        return [Task(parts, {"surplus": surplus.of(parts)} if parts else {}) for parts in shards]

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches(columns=[self.column]):
            if not self.applies_to(batch.split):
                out.write_with(batch)
                continue
            batch = out.keep_filled(batch, self.column)
            if len(surplus := task.params["surplus"].on(batch)):
                self._write_without(surplus, batch, out)
            else:
                out.count("edited", 0)
                out.write_with(batch.without_columns())

    def reject_limits(self, schema: pa.Schema) -> Sequence[Limit]:
        reason, measures = f"only_repeated_{self.unit}s", f"the copies of a {self.unit}"
        note = f"A row's value is the number of its {self.unit}s, which were all past that limit."
        return [Limit(reason, "max_copies", self.max_copies, measures, figure=None, note=note)]

    def _keys(self, part: Rows) -> pa.Table:
        """For each unit that may go: 96 bits of its hash, its row, and its number in that row."""
        tables, start = [], 0
        for batch in part.select([self.column]).batches():
            units = Units(batch[self.column], self.unit)
            may_go = ~units.is_blank
            if self.min_chars:
                may_go &= np.asarray(pc.utf8_length(units.texts)) >= self.min_chars
            hashes = row_hashes(pa.record_batch({"text": units.texts}), ["text"])
            rows = np.repeat(np.arange(len(batch)), np.diff(units.firsts))
            keys = {
                "key": hashes[:, 0],
                "low": hashes[:, 1].astype(np.uint32),
                "position": rows + start,
                "number": (np.arange(len(rows)) - units.firsts[rows]).astype(np.uint32),
            }
            tables.append(pa.table(keys).filter(may_go))
            start += len(batch)
        table = pa.concat_tables(tables)
        table = table.take(sort_order(table["key"].to_numpy()))
        # The copies that this part alone rules out need not meet the others. With keys of their
        # own, a line that is on every page cannot fill one worker's memory.
        is_surplus, spread = self._is_surplus(table), table["key"].to_numpy().copy()
        spread[is_surplus] += _SPREAD * np.arange(1, is_surplus.sum() + 1, dtype=np.uint64)
        return table.set_column(0, "key", [spread]).append_column("is_surplus", [is_surplus])

    def _surplus(self, bucket: pa.Table) -> pa.Table:
        goes = self._is_surplus(bucket) | bucket["is_surplus"].to_numpy()
        return bucket.select(["position", "number"]).filter(goes)

    def _is_surplus(self, keys: pa.Table) -> NDArray[np.bool_]:
        """Which units come after `max_copies` equal ones. The table is sorted by key."""
        high, low = keys["key"].to_numpy(), keys["low"].to_numpy()
        order: Numbers | slice = slice(None)
        if ((high[1:] == high[:-1]) & (low[1:] != low[:-1])).any():
            # Two texts share a key, which is very rare, so their copies are mingled.
            order = np.lexsort((low, high))
        high, low, copies = high[order], low[order], self.max_copies
        in_order, is_surplus = np.zeros((2, len(keys)), np.bool_)
        in_order[copies:] = (high[copies:] == high[:-copies]) & (low[copies:] == low[:-copies])
        is_surplus[order] = in_order
        return np.asarray(is_surplus)

    def _write_without(self, surplus: pa.Table, batch: Batch, out: Output) -> None:
        units, rows = Units(batch.rows[self.column], self.unit), surplus["row"].to_numpy()
        stays = np.ones(len(units.texts), np.bool_)
        stays[units.firsts[rows] + surplus["number"].to_numpy()] = False
        removed = np.bincount(rows, minlength=len(batch.origins))
        has_text = np.logical_or.reduceat(stays & ~units.is_blank, units.firsts[:-1])
        is_kept, texts = has_text | (removed == 0), units.joined(stays)
        if not is_kept.all():
            # The value quotes no text, since a `mask` stage may still be to come.
            batch = out.keep(batch, is_kept, f"only_repeated_{self.unit}s", removed)
            texts = texts.filter(is_kept)
        edits = {f"repeated_{self.unit}": removed[is_kept].sum()}
        write_edited(out, batch, self.column, texts, edits)


class Units:
    """The lines or paragraphs of a column. Each is a text, and then the gap before the next."""

    def __init__(self, column: pa.Array, unit: str) -> None:
        items, starts, stops, _ = text_chunk(column.fill_null(""))
        self._bytes = items[starts[0] : stops[-1]]
        row_bounds = np.append(starts, stops[-1]) - starts[0]
        bounds = _merged(np.flatnonzero(self._bytes == ord("\n")) + 1, row_bounds)
        lines = from_bytes(pa.large_string(), self._bytes, bounds)
        self.is_blank = pc.utf8_is_space(lines).to_numpy(zero_copy_only=False)
        if unit == "line":
            texts = self.texts = pc.ascii_rtrim(lines, "\r\n")
        else:
            is_start = ~self.is_blank & np.append(True, self.is_blank[:-1])
            line_starts, bounds = bounds[:-1], _merged(bounds[:-1][is_start], row_bounds)
            self.is_blank = self.is_blank[line_starts.searchsorted(bounds[:-1])]
            paragraphs = from_bytes(pa.large_string(), self._bytes, bounds)
            texts = self.texts = pc.utf8_rtrim_whitespace(paragraphs)
            if (self._bytes == ord("\r")).any():
                self.texts = pc.replace_substring(texts, "\r\n", "\n")
        self.firsts = bounds.searchsorted(row_bounds)
        """The number of each row's first unit, and last the number of all units."""
        # These are the bounds of the pieces: a text, its gap, the next text, and so on.
        self._piece_bounds = np.repeat(bounds, 2)[:-1]
        self._piece_bounds[1::2] += np.asarray(pc.binary_length(texts))

    def joined(self, stays: NDArray[np.bool_]) -> pa.Array:
        """Each row with only these units. No row may be empty to begin with."""
        # A row still ends as it did, so its last gap takes the place of the last one that stays.
        last_kept = np.maximum.reduceat(stays * np.arange(1, len(stays) + 1), self.firsts[:-1])
        is_wanted = np.repeat(stays, 2)
        is_wanted[2 * last_kept[last_kept > 0] - 1] = False
        is_wanted[2 * self.firsts[1:] - 1] = True
        pieces = from_bytes(pa.large_string(), self._bytes, self._piece_bounds).filter(is_wanted)
        offsets = np.append(0, np.cumsum(np.diff(self._piece_bounds) * is_wanted))
        return from_bytes(pa.large_string(), text_chunk(pieces).items, offsets[2 * self.firsts])


def _merged(some: Numbers, others: Numbers) -> Numbers:
    """The distinct numbers of two sorted arrays, in order."""
    both = np.sort(np.concatenate([some, others]), kind="stable")
    return both[np.diff(both, prepend=-1) > 0]
