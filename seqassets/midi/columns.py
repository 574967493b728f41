"""The Arrow columns of pieces: parsing files into them, and lending them to the native core.

Times are in 480ths of a quarter note. A row has:

- `notes`, by track and then bar. `onset` counts from the start of the note's bar, and `residual`
  is how far the true onset lies from that, in 480ths of one of those units.
- `tracks`, those with notes.
- `bars`. `steps` is the length in twelfths of a quarter.
- `cells`: at `track * len(bars) + bar`, the place in `notes` of that bar's first note; and last,
  the number of notes.
- `window_tracks`: for windows of 4, 8, 12 and 16 bars in turn, how many tracks qualify from each
  bar. `most_tracks` has the greatest count for each length, and is all that opening a corpus reads.
- `notes_hash`, equal for pieces whose notes have the same times, lengths and pitches, whatever
  their resolution, tracks, instruments and velocities.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.errors import UsageError
from seqassets.midi import _core

Columns = dict[str, tuple[NDArray[np.int32], NDArray[Any]]]


def _list_of(**fields: pa.DataType) -> pa.DataType:
    return pa.list_(pa.struct(fields))


_LISTS = pa.schema(
    {
        "notes": _list_of(
            onset=pa.uint32(),
            residual=pa.int16(),
            duration=pa.uint32(),
            pitch=pa.uint8(),
            velocity=pa.uint8(),
        ),
        "tracks": _list_of(instrument=pa.uint8(), is_drum=pa.uint8()),
        "bars": _list_of(numerator=pa.uint8(), denominator=pa.uint8(), steps=pa.uint16()),
        "cells": pa.list_(pa.uint32()),
        "window_tracks": pa.list_(pa.uint8()),
        "most_tracks": pa.list_(pa.uint8()),
    }
)
PIECE_SCHEMA = _LISTS.append(pa.field("notes_hash", pa.uint64()))


MUSIC = pa.field("music", pa.binary())
"""The sources' column of unparsed files."""
JAGGED_MUSIC = MUSIC.with_metadata({"format": "jagged"})


def holds_jagged(field: pa.Field) -> bool:
    return (field.metadata or {}).get(b"format") == b"jagged"


def holds_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def missing_piece_column(schema: pa.Schema) -> str | None:
    """The first column that the sampler needs and the schema lacks, or has with another type."""
    found = dict(zip(schema.names, schema.types, strict=True))
    return next((field.name for field in _LISTS if found.get(field.name) != field.type), None)


def _to_arrow(columns: Columns, hashes: NDArray[np.uint64]) -> pa.RecordBatch:
    """Wrap what a native parser returns as a batch of `PIECE_SCHEMA`."""
    arrays = []
    for field in _LISTS:
        item = field.type.value_type
        if pa.types.is_struct(item):
            offsets, values = zip(*(columns[f"{field.name}.{p.name}"] for p in item), strict=True)
            items = pa.StructArray.from_arrays(values, fields=list(item))
            arrays.append(pa.ListArray.from_arrays(offsets[0], items))
        else:
            arrays.append(pa.ListArray.from_arrays(*columns[field.name]))
    return pa.RecordBatch.from_arrays([*arrays, pa.array(hashes)], schema=PIECE_SCHEMA)


def borrow_chunks(pieces: pa.Table) -> list[Columns]:
    """Views of each chunk's buffers. The native core checks the offsets and values in them.

    Raises:
        UsageError: The table does not hold pieces.
        _core.Damaged: Its buffers are not as long as it claims, or it has nulls.
    """
    if name := missing_piece_column(pieces.schema):
        raise UsageError(
            f'There is no column "{name}" as parse_midi writes it. '
            "Read the output of that stage, and drop none of its columns."
        )
    lists = pieces.select(_LISTS.names)
    try:
        lists.validate()
        return [dict(_borrow(batch)) for batch in lists.to_batches() if batch.num_rows]
    except (pa.ArrowInvalid, pa.ArrowIndexError) as error:
        raise _core.Damaged(str(error)) from None


def _borrow(batch: pa.RecordBatch) -> Iterator[tuple[str, tuple[NDArray[np.int32], NDArray[Any]]]]:
    for name, lists in zip(_LISTS.names, batch.columns, strict=True):
        items = lists.values
        if lists.null_count or items.null_count:
            raise _core.Damaged(f'the column "{name}" has nulls')
        offsets = _view(lists.offsets)
        if isinstance(items, pa.StructArray):
            for place, part in enumerate(items.type):
                yield f"{name}.{part.name}", (offsets, _view(items.field(place)))
        else:
            yield name, (offsets, _view(items))


def _view(array: pa.Array) -> NDArray[Any]:
    # `to_numpy` imports pandas, which takes longer than opening a corpus does.
    if array.null_count:
        raise _core.Damaged("a column has nulls")
    return np.from_dlpack(array)


@dataclass(frozen=True)
class Parsed:
    """Every input row is either in `rows` or in `rejects`."""

    pieces: pa.RecordBatch
    """In `PIECE_SCHEMA`."""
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
    return Parsed(_to_arrow(columns, hashes), rows, rejects, warnings)
