"""A picture of an asset, drawn from a sample of its rows."""

import io
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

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

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A source's first files may not be MIDI at all.
_ROWS_TRIED = 20
_COLOURS = 10
_INK = "#4f43dd"


class Picture(NamedTuple):
    title: str
    png: bytes


def picture_of(snapshot: Snapshot) -> Picture | None:
    """None where a picture would not help."""
    if snapshot.schema is None or not snapshot.files:
        return None
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.6, 2.6), layout="constrained")
    axes, sample = figure.subplots(), sample_of(snapshot)
    axes.spines[["top", "right"]].set_visible(False)
    for draw in (_projection, _piano_roll, _length_histogram):
        if title := draw(axes, sample):
            png = io.BytesIO()
            figure.savefig(png, format="png", dpi=100)
            return Picture(title, png.getvalue())
    return None


def _projection(axes: "Axes", rows: pa.RecordBatch) -> str | None:
    names = [field.name for field in rows.schema if is_vector(field.type)]
    if not (found := names and projection_of(rows[names[-1]])):
        return None
    x, y, shares = found
    axes.scatter(x, y, s=5, alpha=0.5, color=_INK, linewidths=0)
    axes.set(xticks=[], yticks=[], title=f"{names[-1]}, {len(x):,} rows")
    axes.set(xlabel=f"First component, {shares[0]:.0%}", ylabel=f"Second, {shares[1]:.0%}")
    return "projection"


def _piano_roll(axes: "Axes", rows: pa.RecordBatch) -> str | None:
    tried = (first_row_notes(rows.slice(number, 1)) for number in range(_ROWS_TRIED))
    if not (notes := next(filter(None, tried), None)):
        return None
    start, end = notes.in_bars(notes.start) + 1, notes.in_bars(notes.end) + 1
    for track, name in enumerate(instruments(notes)):
        own, label = notes.track == track, name if track < _COLOURS else ""
        colour = f"C{track % _COLOURS}"
        axes.hlines(notes.pitch[own], start[own], end[own], colour, linewidth=2, label=label)
    octaves = range(notes.pitch.min() // 12 * 12, notes.pitch.max() + 12, 12)
    axes.set_yticks(octaves, [pitch_name(pitch) for pitch in octaves])
    axes.locator_params("x", integer=True)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="x-small")
    axes.set(xlabel="Bar", title="The first row with notes")
    return "piano roll"


def _length_histogram(axes: "Axes", rows: pa.RecordBatch) -> str | None:
    if "input_ids" not in rows.schema.names or not holds_ids(rows["input_ids"].type):
        return None
    lengths = list_lengths(rows, "input_ids")
    axes.hist(lengths, whole_number_edges(lengths, 50).tolist(), color=_INK)
    axes.locator_params(integer=True, min_n_ticks=1)
    axes.set(xlabel="Tokens", ylabel="Rows", title=f"Lengths of {len(lengths):,} rows")
    return "lengths"
