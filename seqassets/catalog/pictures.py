"""A picture of an asset, drawn from a sample of its rows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.catalog.canvas import Canvas, whole_ticks
from seqassets.catalog.instruments import pitch_name
from seqassets.catalog.samples import (
    is_vector,
    list_lengths,
    projection_of,
    sample_of,
    whole_number_edges,
)
from seqassets.catalog.scores import instruments
from seqassets.columns.music import first_row_notes
from seqassets.columns.tokens import holds_ids
from seqassets.store.snapshot import Snapshot

# A source's first files may not be MIDI at all.
_ROWS_TRIED = 20
_INK, _SEE_THROUGH_INK = "#4f43dd", "#4f43dd80"
_COLOURS = (_INK, "#e8830c", "#2a9d4b", "#d62f3a", "#19a7c9", "#8a5a3c", "#d959b5", "#777777")


class Picture(NamedTuple):
    title: str
    png: bytes


def picture_of(snapshot: Snapshot) -> Picture | None:
    """None where a picture would not help."""
    if snapshot.schema is None or not snapshot.files:
        return None
    sample = sample_of(snapshot)
    return _projection(sample) or _piano_roll(sample) or _length_histogram(sample)


def _projection(rows: pa.RecordBatch) -> Picture | None:
    names = [field.name for field in rows.schema if is_vector(field.type)]
    if not (found := names and projection_of(rows[names[-1]])):
        return None
    x, y, shares = found
    canvas = Canvas(_with_margins(x), _with_margins(y))
    for point in zip(x, y, strict=True):
        canvas.dot(*point, _SEE_THROUGH_INK)
    canvas.x_axis(f"First component, {shares[0]:.0%}")
    canvas.y_axis(f"Second, {shares[1]:.0%}")
    return Picture("projection", canvas.png(f"{names[-1]}, {len(x):,} rows"))


def _piano_roll(rows: pa.RecordBatch) -> Picture | None:
    tried = (first_row_notes(rows.slice(number, 1)) for number in range(_ROWS_TRIED))
    if not (notes := next(filter(None, tried), None)):
        return None
    starts, ends = notes.in_bars(notes.start) + 1, notes.in_bars(notes.end) + 1
    low, high = int(notes.pitch.min()) // 12 * 12, int(notes.pitch.max()) // 12 * 12 + 12
    bars, legend = (1, ends.max()), list(zip(instruments(notes), _COLOURS, strict=False))
    canvas = Canvas(bars, (low - 1, high), legend)
    columns = (starts, ends, notes.pitch.tolist(), notes.track.tolist())
    for start, end, pitch, track in zip(*columns, strict=True):
        canvas.box((start, end), (pitch - 0.4, pitch + 0.4), _COLOURS[track % len(_COLOURS)])
    canvas.x_axis("Bar", whole_ticks(*bars))
    canvas.y_axis("", {pitch: pitch_name(pitch) for pitch in range(low, high + 1, 12)})
    return Picture("piano roll", canvas.png("The first row with notes"))


def _length_histogram(rows: pa.RecordBatch) -> Picture | None:
    if "input_ids" not in rows.schema.names or not holds_ids(rows["input_ids"].type):
        return None
    if not len(lengths := list_lengths(rows, "input_ids")):
        return None
    counts, edges = np.histogram(lengths, whole_number_edges(lengths, 50))
    tokens, heights = _with_margins(edges), (0, counts.max())
    canvas = Canvas(tokens, heights)
    for bar in np.flatnonzero(counts):
        canvas.box((edges[bar], edges[bar + 1]), (0, counts[bar]), _INK)
    canvas.x_axis("Tokens", whole_ticks(*tokens))
    canvas.y_axis("Rows", whole_ticks(*heights))
    return Picture("lengths", canvas.png(f"Lengths of {len(lengths):,} rows"))


def _with_margins(values: NDArray[np.float64]) -> tuple[float, float]:
    margin = np.ptp(values) / 30
    return values.min() - margin, values.max() + margin
