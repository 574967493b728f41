"""Filling in the report's templates, also with one figure alone, for Dagster's UI."""

import json
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from seqassets import wording
from seqassets.catalog.matches import KINDS
from seqassets.catalog.samples import is_vector, sample_of
from seqassets.columns.music import first_row_notes
from seqassets.report.charts import chart_of
from seqassets.report.piano_roll import piano_roll_of
from seqassets.store.snapshot import Snapshot

# A source's first files may not be MIDI at all.
_ROWS_TRIED = 20


def render(template: str, **values: object) -> str:
    """Users' text is escaped, and shown as it is."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("seqassets.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": "{:,}".format,
        "counted": wording.counted,
        "size": wording.size,
        "setting": _setting,
        "abridged": wording.abridged,
    }
    templates.globals["match_kinds"] = KINDS
    return templates.get_template(template).render(values)


def _setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _visible(value: object) -> object:
    """Control characters are spelled out, as they could hide or reorder the text around them."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return wording.printable(value, keep="\n\t")
    return round(value, 2) if isinstance(value, float) else value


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
