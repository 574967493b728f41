"""The shapes of a piano roll of a piece's first bars."""

from typing import NamedTuple

import numpy as np

from seqassets.catalog.instruments import pitch_name
from seqassets.catalog.scores import instruments
from seqassets.columns.music import Notes

_WIDTH, _HEIGHT, _LEFT = 460, 104, 22
_BARS = 8
_NOTES = 1500


class PianoRoll(NamedTuple):
    tracks: list[tuple[str, str]]
    """Each instrument that plays in these bars, and its notes as an SVG path."""
    bar_lines: list[float]
    octaves: list[tuple[str, float]]
    thickness: float
    first_bar: int
    last_bar: int
    width: int = _WIDTH
    height: int = _HEIGHT


def piano_roll_of(notes: Notes) -> PianoRoll:
    start, end = notes.in_bars(notes.start), notes.in_bars(notes.end)
    first = min(int(start.min()), len(notes.meters) - 1)
    bars = min(_BARS, len(notes.meters) - first)
    order = np.argsort(start, kind="stable")[:_NOTES]
    shown = order[: max(int((start[order] < first + bars).sum()), 1)]
    low, high = int(notes.pitch[shown].min()) - 3, int(notes.pitch[shown].max()) + 3
    step, bar_width = _HEIGHT / (high - low), (_WIDTH - _LEFT) / bars
    x = _LEFT + (start - first) * bar_width
    lengths = ((end.clip(max=first + bars) - start) * bar_width - 0.6).clip(1.2)
    y = (high - notes.pitch) * step
    paths = (
        "".join(f"M{x[n]:.1f} {y[n]:.1f}h{lengths[n]:.1f}" for n in shown[notes.track[shown] == t])
        for t in range(len(notes.instruments))
    )
    return PianoRoll(
        [(name, path) for name, path in zip(instruments(notes), paths, strict=True) if path],
        [_LEFT + bar * bar_width for bar in range(bars + 1)],
        [(pitch_name(c), (high - c) * step) for c in range(low + 2, high - 1) if c % 12 == 0],
        float(np.clip(step, 2, 5)),
        first + 1,
        first + bars,
    )
