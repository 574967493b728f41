"""Runs: consecutive rows of a split, of which each is fetched from a bucket as a whole.

A small part is one run. A large one is cut where its stored batches end, so that neighbouring runs
fetch few of the same bytes.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from seqassets.columns.gather import SelectedColumn, SelectedTable
from seqassets.columns.ranges import Numbers
from seqassets.store.shards.parts import PartFile, PartReader, PieceReader

# Both sizes decide the order of a streaming loader, so a change refuses every saved state.
_WHOLE_PART_BYTES = 8 << 20
_LEAST_RUN_BYTES = 2 << 20


def run_edges(files: Sequence[PartFile]) -> Numbers:
    """The row at which each run starts, counted through the parts, and then the count of rows."""
    sizes = files[0].store.storage.each(_run_sizes, files)
    return np.cumsum(np.concatenate([[0], *sizes]))


def _run_sizes(file: PartFile) -> Numbers:
    part, edges = file.part, [0]
    if part.size > _WHOLE_PART_BYTES:
        # The largest piece decides, so the runs are the same whichever columns are read.
        largest = max(part.pieces, key=lambda piece: piece.object.size)
        least = max(1, part.rows * _LEAST_RUN_BYTES // part.size)
        for start in PieceReader(file.store, largest, [], None).batch_starts().tolist():
            if edges[-1] + least <= start <= part.rows - least:
                edges.append(start)
    return np.diff([*edges, part.rows])


def read_run(
    reader: PartReader, rows: range | None = None, *, lengths_only: bool = False
) -> SelectedTable:
    """These rows of a part or all, checked and mapped. They outlive the eviction of a local copy.

    With `lengths_only`, the columns must be lists, and only their lengths may be used.
    """
    rows = rows or range(len(reader))
    found: dict[str, SelectedColumn] = {}
    for piece in reader.pieces:
        places = piece.places(np.arange(rows.start, rows.stop))
        starts = piece.object.index.row_starts
        first, last = np.searchsorted(starts, places[[0, -1]], "right") - 1
        batches = range(first, last + 1)
        table = piece.object.read_batches(piece.columns, batches, lengths_only=lengths_only)
        table = table.slice(places[0] - starts[first], places[-1] - places[0] + 1)
        kept = places - places[0] if len(places) < len(table) else None
        found |= {name: SelectedColumn(table[name], kept) for name in piece.names}
    return SelectedTable(reader.schema, [found[name] for name in reader.schema.names])


def joined_runs(runs: Sequence[SelectedTable]) -> SelectedTable:
    """The rows of these runs, end to end. No value is copied."""
    by_column = zip(*(run.columns for run in runs), strict=True)
    return SelectedTable(runs[0].schema, list(map(_joined_column, by_column)))


def _joined_column(columns: Sequence[SelectedColumn]) -> SelectedColumn:
    chunks = [chunk for column in columns for chunk in column.values.chunks]
    values = pa.chunked_array(chunks, columns[0].values.type)
    if all(column.places is None for column in columns):
        return SelectedColumn(values)
    places, start = [], 0
    for column in columns:
        count = len(column.values)
        places.append(start + (np.arange(count) if column.places is None else column.places))
        start += count
    return SelectedColumn(values, np.concatenate(places))
