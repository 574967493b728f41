"""A row's music in a musician's words: instruments, time signatures and the names of notes."""

from itertools import groupby

import numpy as np
import pyarrow as pa

from seqassets.catalog.instruments import DRUMS, instrument_name, pitch_name
from seqassets.columns.music import INDEX_COLUMNS, Notes, first_row_notes, music_column
from seqassets.wording import counted, size

NO_MUSIC = "No notes can be read from this row."

_OPENING_BARS = 4
_OPENING_NOTES = 32
_METER_CHANGES = 6


def instruments(notes: Notes) -> list[str]:
    """By track."""
    return [instrument_name(*sound) for sound in notes.instruments]


def summary(notes: Notes) -> str:
    """As in `8 bars, 96 notes in 3/4: Violin (64), Drums (32)`."""
    counts = np.bincount(notes.track, minlength=len(notes.instruments))
    tracks = ", ".join(
        f"{name} ({n:,})" for name, n in zip(instruments(notes), counts, strict=True)
    )
    meters = " and ".join(list(dict.fromkeys(notes.meters))[:_METER_CHANGES])
    length = f"{counted(len(notes.meters), 'bar')}, {counted(len(notes.pitch), 'note')}"
    return f"{length} in {meters}: {tracks}"


def opening(notes: Notes) -> str:
    """The first bars of the first track with a tune, as in `Violin, from bar 1: C4+E4 G4 | C5`."""
    names = instruments(notes)
    track = min(np.unique(notes.track).tolist(), key=lambda number: names[number] == DRUMS)
    if names[track] == DRUMS:
        return "Drums alone"
    own = np.flatnonzero(notes.track == track)
    own = own[np.lexsort((notes.pitch[own], notes.start[own]))]
    bars = np.searchsorted(notes.bar_starts, notes.start[own], "right")
    count = min(int((bars < bars[0] + _OPENING_BARS).sum()), _OPENING_NOTES)
    written = []
    for bar in range(bars[0], bars[count - 1] + 1):
        chords = groupby(own[:count][bars[:count] == bar], key=lambda note: notes.start[note])
        named = ("+".join(pitch_name(notes.pitch[note]) for note in chord) for _, chord in chords)
        written.append(" ".join(named) or "rest")
    more = " ..." if count < len(own) else ""
    return f"{names[track]}, from bar {bars[0]}: {' | '.join(written)}{more}"


def readable_cells(row: pa.Table) -> dict[str, str]:
    """Words to stand in for those columns of the first row that hold a piece or a MIDI file."""
    column = music_column(row.schema)
    if column in (None, "input_ids"):
        return {}
    notes = first_row_notes(row)
    if column != "notes":
        content = row[column][0].as_py()
        return {column: f"{size(len(content))}. {opening(notes)}"} if notes else {}
    if not notes:
        return {}
    runs = [f"{len(list(bars)):,} of {meter}" for meter, bars in groupby(notes.meters)]
    return {
        "notes": opening(notes),
        "tracks": ", ".join(instruments(notes)),
        "bars": ", then ".join(runs[:_METER_CHANGES]) + " ..." * (len(runs) > _METER_CHANGES),
        **dict.fromkeys(INDEX_COLUMNS, "(an index for the sampler)"),
    }
