"""Whole documents, longest first, each into the fullest row that has room for it."""

from bisect import bisect_left, insort
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers, grouped, joined_ranges
from seqassets.columns.tokens import IGNORED_LABEL, TokenInfo
from seqassets.stage_api import Output, Rows
from seqassets.stages.tokens.packing.documents import Documents, fixed_rows, token_counts

_IDS_AT_ONCE = 1 << 20


class _Pieces(NamedTuple):
    """Runs of ids, each from one input row, and the output row that each goes to."""

    source: Numbers
    start: Numbers
    size: Numbers
    target: Numbers

    def at(self, index: Numbers | slice) -> "_Pieces":
        return _Pieces(*(values[index] for values in self))


def write_best_fit(
    rows: Rows, first_origin: int, out: Output, length: int, tokens: TokenInfo, *, cut: bool
) -> None:
    sizes = np.concatenate([token_counts(batch) for batch in rows.batches()])
    out.set_aside(first_origin + np.flatnonzero(sizes == 0), "empty")
    out.count("truncated" if cut else "split", np.count_nonzero(sizes > length))
    pieces = _placed(np.minimum(sizes, length) if cut else sizes, length)
    row_count, step = int(pieces.target.max(initial=-1)) + 1, max(1, _IDS_AT_ONCE // length)
    out.count("padding", row_count * length - pieces.size.sum())
    for first in range(0, row_count, step):
        bounds = np.searchsorted(pieces.target, np.arange(first, min(first + step, row_count) + 1))
        some, bounds = pieces.at(slice(bounds[0], bounds[-1])), bounds - bounds[0]
        grids = _filled(rows, some, bounds, length, tokens)
        origins = pa.LargeListArray.from_arrays(bounds, first_origin + some.source)
        out.write(rows.split, fixed_rows(grids, {"input_ids": tokens}), origins)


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


def _filled(
    rows: Rows, pieces: _Pieces, bounds: Numbers, length: int, tokens: TokenInfo
) -> dict[str, NDArray[np.integer]]:
    """`bounds` has the first piece of each output row, and then the number of pieces."""
    assert tokens.pad_id is not None
    shape, before = (len(bounds) - 1, length), np.cumsum(pieces.size) - pieces.size
    shifts = np.arange(shape[0]) * length - before[bounds[:-1]]
    places = before + np.repeat(shifts, np.diff(bounds))
    grids: dict[str, NDArray[np.integer]] = {
        "input_ids": np.full(shape, tokens.pad_id, np.int32),
        "attention_mask": np.zeros(shape, np.int8),
        "position_ids": np.zeros(shape, np.int32),
    }
    if "labels" in rows.table.column_names:
        grids["labels"] = np.full(shape, IGNORED_LABEL, np.int32)
    sources, which = np.unique(pieces.source, return_inverse=True)
    done = 0
    for batch in rows.take(sources):
        documents = Documents.of(batch, sources[done : done + len(batch)])
        here = np.flatnonzero((which >= done) & (which < done + len(batch)))
        sizes = pieces.size[here]
        read = joined_ranges(documents.offsets[which[here] - done] + pieces.start[here], sizes)
        written = joined_ranges(places[here], sizes)
        for name, values in documents.columns.items():
            grids[name].ravel()[written] = values[read]
        grids["attention_mask"].ravel()[written] = 1
        grids["position_ids"].ravel()[written] = written - np.repeat(places[here], sizes)
        done += len(batch)
    if "labels" in grids:
        # A model predicts each label from the id before it, which here is another document's.
        grids["labels"].ravel()[places] = IGNORED_LABEL
    return grids
