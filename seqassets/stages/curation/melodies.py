"""The measure `notes`: MinHash over runs of pitch intervals and rhythm.

A run follows a voice by pitch alone, since saving a file again can merge or reorder its tracks.
It holds only differences of pitch and ratios of time, so key, tempo and resolution do not count.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from seqassets.stage_api import Holds
from seqassets.stage_api.columns import Numbers, first_row_notes, is_list
from seqassets.stages.curation.minhash import Shingles
from seqassets.stages.curation.native_columns import Chunk

_PIECE_COLUMNS = ["notes", "tracks", "bars", "cells", "window_tracks", "most_tracks"]
_TICKS_A_QUARTER = 480
# The semitones by which a voice may move, nearest first. Wider leaps would reach other voices.
_LEAPS = np.array([0, -1, 1, -2, 2, -3, 3, -4, 4])
# Notes sound together if they start within this share of the usual time in which a pitch recurs.
_TOGETHER = 1 / 14
# A note's key is its pitch times this, plus its tick.
_NEVER = 1 << 40
_MIX = np.uint64(0x9E3779B97F4A7C15)


def _holds_notes(kind: pa.DataType) -> bool:
    is_records = is_list(kind) and pa.types.is_struct(kind.value_type)
    return is_records and {"onset", "pitch"} <= set(kind.value_type.names)


@dataclass(frozen=True)
class Melodies(Shingles):
    name: ClassVar[str] = "notes"
    holds: ClassVar[Holds] = Holds("the notes that parse_midi makes", _holds_notes)
    default_threshold: ClassVar[float] = 0.4

    @classmethod
    def is_default_for(cls, field: pa.Field) -> bool:
        return _holds_notes(field.type)

    @property
    def columns(self) -> list[str]:
        return [self.column, *_PIECE_COLUMNS[1:]]

    @property
    def description(self) -> str:
        return (
            f"the Jaccard similarity of runs of {self.ngram} intervals with their rhythm, in pairs "
            "that MinHash finds"
        )

    @property
    def shingle_items(self) -> int:
        return 1

    def chunk(self, rows: pa.RecordBatch) -> Chunk:
        rows = rows.select(self.columns).rename_columns(_PIECE_COLUMNS)
        runs = [self._runs_of(rows.slice(row, 1)) for row in range(len(rows))]
        offsets = np.cumsum([0, *map(len, runs)])
        return Chunk(np.concatenate(runs), offsets[:-1], offsets[1:], is_text=False)

    def _runs_of(self, row: pa.RecordBatch) -> Numbers:
        if not (notes := first_row_notes(row)):
            return np.empty(0, np.int64)
        # Drums are not transposed with the rest, and different songs share their patterns.
        is_drum = np.array([drums for _, drums in notes.instruments])[notes.track]
        counts = ~is_drum | is_drum.all()
        ticks = np.rint(notes.start[counts] * _TICKS_A_QUARTER).astype(np.int64)
        return runs(ticks, notes.pitch[counts], self.ngram)


def runs(ticks: Numbers, pitches: Numbers, length: int) -> Numbers:
    """The distinct hashes of the runs of `length` intervals that start at each note."""
    keys = np.unique(pitches * _NEVER + ticks)
    following, leaps, waits = _voices(keys)
    # Half an octave of time tells a dotted note from a plain one, and is blind to rounding.
    ratios = np.rint(2 * np.log2(waits[following] / waits)).clip(-9, 9).astype(np.int64)
    at, hashes = np.arange(len(keys)), np.zeros(len(keys), np.uint64)
    for number in range(length):
        # The last interval has no later one within the run to give its time a ratio.
        step = leaps[at] * 32 + ratios[at] * (number < length - 1)
        hashes, at = (hashes + step.view(np.uint64)) * _MIX, following[at]
    return np.unique(hashes).view(np.int64)


def _voices(keys: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """For each note, the one that follows it, the leap to it, and the ticks until it starts.

    That is the nearest in pitch among the next to start. A voice's last note follows itself.
    """
    notes, slack = np.arange(len(keys)), _slack(keys)
    moved, ended = keys + _LEAPS[:, None] * _NEVER, np.append(keys, np.iinfo(np.int64).max // 2)
    nexts = ended.searchsorted(moved + slack, "right")
    waits = np.where(ended[nexts] // _NEVER == moved // _NEVER, ended[nexts] - moved, _NEVER)
    chosen = (waits <= waits.min(axis=0) + slack).argmax(axis=0)
    goes_on = waits[chosen, notes] < _NEVER
    leaps = np.where(goes_on, _LEAPS[chosen], _LEAPS.max() + 1)
    return np.where(goes_on, nexts[chosen, notes], notes), leaps, waits[chosen, notes]


def _slack(keys: Numbers) -> int:
    """The ticks within which notes sound together. It scales with the piece's times."""
    gaps = np.diff(keys)[np.diff(keys // _NEVER) == 0]
    if not len(gaps):
        return 0
    # Two tracks that play one note a hair apart would drag the mean down.
    gaps = gaps[gaps > np.quantile(gaps, 0.9) / 64]
    return int(np.exp(np.log(gaps).mean()) * _TOGETHER)
