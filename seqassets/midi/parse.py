"""From a column of MIDI files or Jagged records to a batch of pieces."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.errors import UsageError
from seqassets.midi import _core
from seqassets.midi.columns import holds_bytes, holds_jagged, to_arrow


@dataclass(frozen=True)
class Parsed:
    """Every input row is either in `rows` or in `rejects`."""

    pieces: pa.RecordBatch
    """In `columns.PIECE_SCHEMA`."""
    rows: NDArray[np.int64]
    """The input row of each piece, rising."""
    rejects: list[tuple[int, str]]
    """Input rows that gave no piece, each with one of a few fixed reasons, such as "not MIDI"."""
    warnings: list[tuple[int, str]]
    """Input rows that gave a piece despite a flaw; a row may have several."""


def parse_midi_files(files: pa.Array | pa.ChunkedArray, *, as_midigpt: bool = False) -> Parsed:
    """Parse a binary column of whole MIDI files, on this thread and without the GIL.

    A piece takes about twice the memory of its file, and at worst a megabyte more, so pass a
    batch at a time. A null counts as an empty file, and a file without notes is set aside.
    """
    return _parse(files, partial(_core.read_midi_files, as_midigpt=as_midigpt))


def parse_jagged_records(records: pa.Array | pa.ChunkedArray) -> Parsed:
    """Like `parse_midi_files`, for the decompressed records that `read_jagged` yields."""
    return _parse(records, _core.read_jagged_records)


def parse_column(rows: pa.RecordBatch | pa.Table, name: str, *, as_midigpt: bool = False) -> Parsed:
    """Parse a column of either kind. The `jagged` source marks its own."""
    if holds_jagged(rows.schema.field(name)):
        return parse_jagged_records(rows[name])
    return parse_midi_files(rows[name], as_midigpt=as_midigpt)


def _parse(
    column: pa.Array | pa.ChunkedArray,
    read: Callable[[NDArray[np.int64], NDArray[np.uint8]], tuple[Any, ...]],
) -> Parsed:
    if not holds_bytes(column.type):
        raise UsageError(f"This column holds {column.type}. Name the one with the files' bytes.")
    column = column.cast(pa.large_binary())
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if column.null_count:
        column = column.fill_null(b"")
    _, offsets, data = column.buffers()
    columns, hashes, rejects, warnings = read(
        np.frombuffer(offsets or b"", np.int64)[column.offset :][: len(column) + 1],
        np.frombuffer(data or b"", np.uint8),
    )
    rows = np.delete(np.arange(len(column)), [row for row, _ in rejects])
    return Parsed(to_arrow(columns, hashes), rows, rejects, warnings)
