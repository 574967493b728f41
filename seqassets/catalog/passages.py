"""A row of ids as text, divided where its labels start and stop, and where it was cut."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from os.path import commonprefix
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from seqassets.catalog.scores import NO_MUSIC, summary
from seqassets.columns.music import first_row_notes, music_column
from seqassets.columns.tokens import IGNORED_LABEL, LOSS_MASKS, cut_column, holds_ids, is_padded


class Passage(TypedDict):
    text: str
    labelled: bool
    cut_after: bool


def passages(
    tokenizer: Any, schema: pa.Schema, column: str, row: Mapping[str, Any]
) -> list[Passage]:
    ids = np.array(row[column] or [], np.int64)
    real = ids >= 0
    if is_padded(schema, column):
        real &= np.array(row["attention_mask"] or [], np.bool_)
    labelled = np.zeros(len(ids), np.bool_)
    has_labels = "labels" in schema.names and holds_ids(schema.field("labels").type)
    if column == "input_ids" and has_labels and len(row["labels"] or []) == len(ids):
        labelled = np.array(row["labels"] or []) != IGNORED_LABEL
    for mask in LOSS_MASKS if column == "input_ids" and not has_labels else ():
        if isinstance(row.get(mask), list) and len(row[mask]) == len(ids):
            labelled = np.array(row[mask], np.bool_)
    cut = row.get(cut_column(schema, column) or "")
    tokens, labelled = ids[real].tolist(), labelled[real]

    stops = {len(tokens), *(np.flatnonzero(np.diff(labelled)) + 1).tolist()}
    if cut is not None and cut <= len(tokens):
        stops.add(cut)
    bounds = [0, *sorted(stops)]
    # A piece decoded alone could lose its leading space, or half of a character.
    starts = [tokenizer.decode(tokens[:stop], skip_special_tokens=False) for stop in bounds]
    whole = starts[-1]
    shared = (len(commonprefix([start, whole])) for start in starts)  # noqa: RUF071
    places = accumulate(shared, max)
    return [
        Passage(text=whole[a:b], labelled=bool(labelled[first:stop].any()), cut_after=stop == cut)
        for (first, stop), (a, b) in zip(pairwise(bounds), pairwise(places), strict=True)
    ]


def shortened(found: Sequence[Passage], characters: int) -> list[Passage]:
    """A long passage loses its middle, so that every mark shows with the text around it."""
    half = max(characters // (2 * len(found) or 1), 100)

    def cut(text: str) -> str:
        if len(text) <= 2 * half + 40:
            return text
        return f"{text[:half]} ...({len(text) - 2 * half:,} characters)... {text[-half:]}"

    return [{**passage, "text": cut(passage["text"])} for passage in found]


def music_passages(rows: pa.Table) -> dict[str, list[Passage]]:
    """Under the column that holds the first row's music, if any does, a line that sums it up."""
    if not (column := music_column(rows.schema)):
        return {}
    text = summary(notes) if (notes := first_row_notes(rows)) else NO_MUSIC
    return {column: [Passage(text=text, labelled=False, cut_after=False)]}
