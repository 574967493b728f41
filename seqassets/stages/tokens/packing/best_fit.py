"""Whole documents, longest first, each into the fullest row that has room for it."""

from bisect import bisect_left, insort
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.stage_api import Batch, Output, Rows, Task
from seqassets.stage_api.columns import Numbers, TokenInfo, grouped, joined_ranges, unflatten
from seqassets.stages.tokens.packing.documents import (
    FILLERS,
    ID_COLUMNS,
    Documents,
    Integers,
    fixed_rows,
    keep_fitting,
    labels_of,
    marking_own_labels,
    token_counts,
)

_IDS_AT_ONCE = 1 << 20


class _Pieces(NamedTuple):
    """Runs of ids, each from one input row, and the output row that each goes to."""

    source: Numbers
    start: Numbers
    size: Numbers
    target: Numbers

    def at(self, index: Numbers | slice) -> "_Pieces":
        return _Pieces(*(values[index] for values in self))


class BestFit(NamedTuple):
    """The settings of `mode: best_fit`."""

    length: int
    tokens: TokenInfo
    along: list[str]
    too_long: str
    seq_lengths: bool

    def write(self, task: Task, out: Output) -> None:
        length, start, step = self.length, 0, max(1, _IDS_AT_ONCE // self.length)
        for whole in task.inputs:
            rows = whole.select([*ID_COLUMNS, "prompt_length", *self.along])
            pieces = _placed(self._sizes(rows, start, out), length)
            count = int(pieces.target.max(initial=-1)) + 1
            out.count("padding", count * length - pieces.size.sum())
            for first in range(0, count, step):
                bounds = pieces.target.searchsorted(np.arange(first, min(first + step, count) + 1))
                some, bounds = pieces.at(slice(bounds[0], bounds[-1])), bounds - bounds[0]
                packed = fixed_rows(self._filled(rows, some, bounds), {"input_ids": self.tokens})
                packed = marking_own_labels(packed, whole.schema)
                if self.seq_lengths:
                    lengths = _seq_lengths(some.size, bounds, length)
                    packed = packed.append_column("seq_lengths", lengths)
                origins = pa.LargeListArray.from_arrays(bounds, start + some.source)
                out.write(rows.split, packed, origins)
            start += len(rows)

    def _sizes(self, rows: Rows, start: int, out: Output) -> Numbers:
        """How many ids to take of each row, or 0 if it is set aside. Origins count from `start`."""
        found, first, splits = np.zeros(len(rows), np.int64), start, self.too_long == "split"
        for part in rows.batches():
            batch, start = Batch(rows.split, part, start + np.arange(len(part))), start + len(part)
            batch = keep_fitting(batch, out, self.length, self.too_long, self.along, False)
            sizes = token_counts(batch.rows)
            out.count("split" if splits else "truncated", np.count_nonzero(sizes > self.length))
            found[batch.origins - first] = sizes if splits else np.minimum(sizes, self.length)
        return found

    def _filled(self, rows: Rows, pieces: _Pieces, bounds: Numbers) -> dict[str, Integers]:
        """`bounds` has the first piece of each output row, and then the number of pieces."""
        shape, before = (len(bounds) - 1, self.length), np.cumsum(pieces.size) - pieces.size
        shifts = np.arange(shape[0]) * self.length - before[bounds[:-1]]
        places = before + np.repeat(shifts, np.diff(bounds))
        grids: dict[str, Integers] = {
            # Padding is masked and has no labels, so any id will do where none is known.
            "input_ids": np.full(shape, self.tokens.pad_id or 0, np.int32),
            "attention_mask": np.zeros(shape, np.int8),
            "position_ids": np.zeros(shape, np.int32),
        }
        grids |= {name: np.full(shape, FILLERS.get(name, 0), np.int32) for name in self.along}
        sources, which = np.unique(pieces.source, return_inverse=True)
        done = 0
        for batch in rows.take(sources):
            documents = Documents.of(batch, sources[done : done + len(batch)], self.along)
            here = np.flatnonzero((which >= done) & (which < done + len(batch)))
            sizes = pieces.size[here]
            read = joined_ranges(documents.offsets[which[here] - done] + pieces.start[here], sizes)
            written = joined_ranges(places[here], sizes)
            for name, values in documents.columns.items():
                grids[name].ravel()[written] = values[read]
            grids["attention_mask"].ravel()[written] = 1
            grids["position_ids"].ravel()[written] = written - np.repeat(places[here], sizes)
            done += len(batch)
        # Rows always get labels, since a trainer that makes its own would learn the padding. A
        # document's first id has none: it would be predicted from another document's last.
        grids["labels"] = labels_of(grids, grids["position_ids"] > 0)
        return grids


def best_fit(sizes: Numbers, length: int) -> Numbers:
    """The row that each size goes to. Equal sizes are placed together, many rows at a step."""
    targets = np.empty(len(sizes), np.int64)
    by_room: dict[int, list[int]] = {}
    rooms: list[int] = []
    opened = 0
    for negated, waiting in grouped(-sizes):
        size = -negated
        while len(waiting):
            index = bisect_left(rooms, size)
            room = rooms[index] if index < len(rooms) else length
            # A row that takes one is then the fullest, so it takes as many as fit.
            each = min(room // size, len(waiting))
            wanted = len(waiting) // each
            if room == length:
                chosen, opened = list(range(opened, opened + wanted)), opened + wanted
            else:
                chosen = by_room[room][-wanted:]
                del by_room[room][-wanted:]
                if not by_room[room]:
                    del by_room[room], rooms[index]
            placed, waiting = np.split(waiting, [len(chosen) * each])
            targets[placed] = np.repeat(chosen, each)
            if (left := room - each * size) not in by_room:
                insort(rooms, left)
            by_room.setdefault(left, []).extend(chosen)
    return targets


def _placed(sizes: Numbers, length: int) -> _Pieces:
    """Each document in pieces of at most `length`, in the order in which they are written."""
    counts = -(-sizes // length)
    source = np.repeat(np.arange(len(sizes)), counts)
    start = joined_ranges(np.zeros_like(counts), counts) * length
    size = np.minimum(sizes[source] - start, length)
    target = best_fit(size, length)
    return _Pieces(source, start, size, target).at(np.lexsort((-size, target)))


def _seq_lengths(sizes: Numbers, bounds: Numbers, length: int) -> pa.Array:
    """Each row's document lengths. Any padding counts as a last one, so that they fill the row."""
    padding = length - np.add.reduceat(sizes, bounds[:-1])
    lengths = np.insert(sizes, bounds[1:][padding > 0], padding[padding > 0])
    return unflatten(lengths.astype(np.int32), bounds + np.append(0, np.cumsum(padding > 0)))
