"""One of the report's figures as an SVG image of its own, for Dagster's UI."""

from typing import NamedTuple

from seqassets.catalog.samples import is_vector, sample_of
from seqassets.columns.music import first_row_notes
from seqassets.report.charts import chart_of
from seqassets.report.piano_roll import piano_roll_of
from seqassets.report.rendering import render
from seqassets.store.snapshot import Snapshot

# A source's first files may not be MIDI at all.
_ROWS_TRIED = 20


class Picture(NamedTuple):
    title: str
    svg: str


def picture_of(snapshot: Snapshot) -> Picture | None:
    """Vectors, else notes, else the lengths of token ids. None where a picture would not help."""
    if snapshot.schema is None or not snapshot.files:
        return None
    rows = sample_of(snapshot)
    vectors = [field.name for field in rows.schema if is_vector(field.type)]
    if vectors and (chart := chart_of(rows, vectors[-1])):
        return Picture("projection", render("preview.svg", chart=chart))
    tried = (first_row_notes(rows.slice(number, 1)) for number in range(_ROWS_TRIED))
    if notes := next(filter(None, tried), None):
        return Picture("piano roll", render("preview.svg", roll=piano_roll_of(notes)))
    if "input_ids" in rows.schema.names and (chart := chart_of(rows, "input_ids")):
        return Picture("lengths", render("preview.svg", chart=chart))
    return None
