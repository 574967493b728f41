"""The music in a row of an asset, whether it is held as token ids, as notes or as a file."""

from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.tokens import TokenInfo, real_tokens
from seqassets.errors import SeqassetsError
from seqassets.midi.columns import (
    MUSIC,
    holds_bytes,
    missing_piece_column,
    parse_column,
    parse_midi_files,
)
from seqassets.midi.encoder import TOKENIZER_PREFIX, Encoder, EncoderName
from seqassets.midi.file_bytes import DRUM_CHANNEL, QUARTER, Event, meter_event, midi_file
from seqassets.midi.piece import Piece, read_midi

INDEX_COLUMNS = ("cells", "window_tracks", "most_tracks")
"""The columns of a piece that only help the sampler to find notes."""


@dataclass(frozen=True)
class Notes:
    """One entry a note. Times are in quarter notes from the start of the piece or window."""

    start: NDArray[np.float64]
    end: NDArray[np.float64]
    pitch: NDArray[np.int64]
    track: NDArray[np.int64]
    """From 0."""
    instruments: list[tuple[int, bool]]
    """By track, its General MIDI program and whether it is drums."""
    meters: list[str]
    """By bar, as in `3/4`."""
    bar_starts: NDArray[np.float64]
    """By bar, and then the end of the last."""

    def in_bars(self, times: NDArray[np.float64]) -> NDArray[np.float64]:
        """Times as bars from the start. What rings on after the last bar is cut there."""
        return np.interp(times, self.bar_starts, np.arange(len(self.bar_starts)))


def music_column(schema: pa.Schema) -> str | None:
    """The column that says what a row sounds like, if there is one."""
    if _encoder_of(schema):
        return "input_ids"
    if not missing_piece_column(schema):
        return "notes"
    has_files = MUSIC.name in schema.names and holds_bytes(schema.field(MUSIC.name).type)
    return MUSIC.name if has_files else None


def first_row_notes(rows: pa.RecordBatch | pa.Table) -> Notes | None:
    """The notes of the first row, or None if it holds none. Of token ids, the first window."""
    if not (piece := _first_parsed(rows)):
        return None
    start, end, track = _placed(piece)
    return Notes(
        start / QUARTER,
        end / QUARTER,
        _numbers(piece["notes"], "pitch"),
        track,
        [(own["instrument"], bool(own["is_drum"])) for own in piece["tracks"].to_pylist()],
        [f"{bar['numerator']}/{bar['denominator']}" for bar in piece["bars"].to_pylist()],
        _bar_bounds(piece["bars"]) / QUARTER,
    )


def first_row_piece(rows: pa.RecordBatch | pa.Table) -> Piece | None:
    """The same music as `first_row_notes`, to write as a file."""
    if rows.num_rows and (encoder := _encoder_of(rows.schema)):
        decoded = _decoded(rows, encoder)
        return decoded if decoded.note_count else None
    piece = _first_parsed(rows)
    return read_midi(_as_file(piece)) if piece else None


def _decoded(rows: pa.RecordBatch | pa.Table, encoder: Encoder) -> Piece:
    return encoder.decode(real_tokens(_first(rows))[0])


def _first(rows: pa.RecordBatch | pa.Table) -> pa.RecordBatch:
    return pa.concat_batches(pa.table(rows).slice(0, 1).to_batches())


def _encoder_of(schema: pa.Schema) -> Encoder | None:
    if "input_ids" not in schema.names:
        return None
    tokenizer = TokenInfo.of(schema.field("input_ids")).tokenizer
    names = (name for name in get_args(EncoderName) if tokenizer == TOKENIZER_PREFIX + name)
    return next(map(Encoder, names), None)


def _first_parsed(rows: pa.RecordBatch | pa.Table) -> dict[str, pa.Array] | None:
    """The lists of the first row, as `parse_midi` would store it."""
    if not rows.num_rows or not (column := music_column(rows.schema)):
        return None
    row = _first(rows)
    if encoder := _encoder_of(row.schema):
        row = parse_midi_files(pa.array([_decoded(row, encoder).to_bytes()])).pieces
    elif column == MUSIC.name:
        row = parse_column(row, column).pieces
    piece = {name: row[name].flatten() for name in ("notes", "tracks", "bars", "cells")}
    return piece if len(piece["notes"]) else None


def _numbers(records: pa.StructArray, name: str) -> NDArray[np.int64]:
    return np.asarray(records.field(name), np.int64)


def _bar_bounds(bars: pa.StructArray) -> NDArray[np.int64]:
    lengths = 4 * QUARTER * _numbers(bars, "numerator") // _numbers(bars, "denominator").clip(1)
    return np.concatenate([[0], lengths.cumsum()], dtype=np.int64)


def _placed(piece: dict[str, pa.Array]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Each note's start and end in ticks, and its track."""
    notes, bar_count = piece["notes"], len(piece["bars"])
    sizes = np.diff(np.asarray(piece["cells"], np.int64)).astype(np.int64)
    is_whole = len(sizes) == bar_count * len(piece["tracks"]) and sizes.sum() == len(notes)
    if not is_whole or sizes.min() < 0:
        raise SeqassetsError(
            "This row's notes, tracks, bars and cells disagree. Run seqassets verify, and leave "
            "those columns as parse_midi writes them."
        )
    track, bar = np.divmod(np.repeat(np.arange(len(sizes)), sizes), bar_count)
    start = _bar_bounds(piece["bars"])[bar] + _numbers(notes, "onset")
    return start, start + _numbers(notes, "duration"), track


def _as_file(piece: dict[str, pa.Array]) -> bytes:
    meters = [
        meter_event(bar["numerator"], bar["denominator"]) for bar in piece["bars"].to_pylist()
    ]
    conductor = list(zip(_bar_bounds(piece["bars"])[:-1].tolist(), meters, strict=True))
    # Chunks stand alone when read, so all can share a channel until the piece is written.
    channels = [DRUM_CHANNEL * bool(drums) for drums in _numbers(piece["tracks"], "is_drum")]
    programs = _numbers(piece["tracks"], "instrument").tolist()
    tracks: list[list[Event]] = [
        [(0, bytes([0xC0 | channel, program]))]
        for channel, program in zip(channels, programs, strict=True)
    ]
    sounds = (_numbers(piece["notes"], name) for name in ("pitch", "velocity"))
    notes = np.stack([*_placed(piece), *sounds], axis=1)
    # In order of start, a repeated pitch ends before it sounds again.
    for start, end, track, pitch, velocity in sorted(notes.tolist()):
        status = 0x90 | channels[track]
        tracks[track] += [
            (start, bytes([status, pitch, velocity])),
            (end, bytes([status, pitch, 0])),
        ]
    return midi_file([conductor, *tracks])
