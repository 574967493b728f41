"""A page of an asset's rows: the first few of each split."""

from typing import NamedTuple

import numpy as np

from seqassets.catalog.describe import rows_from, type_name
from seqassets.catalog.scores import readable_cells
from seqassets.report.cells import Cell, plain_cell, special_drawers
from seqassets.store.lineage.lineage import Lineage, Place, places_by_index
from seqassets.store.snapshot import Snapshot

_ROWS = 20
_SPLITS = 5
_COLUMNS = 60


class Row(NamedTuple):
    split: str
    number: int
    place: Place | None
    cells: list[Cell]


class RowPage(NamedTuple):
    columns: dict[str, str]
    """Each one's type, by its name."""
    other_columns: int
    rows: list[Row]


def page_of_rows(snapshot: Snapshot) -> RowPage:
    schema = snapshot.schema
    assert snapshot.version and schema is not None, "only a whole version of rows has a page"
    lineage = Lineage(snapshot.store, snapshot.version)
    drawers = special_drawers(snapshot.store, schema)
    # What is drawn comes first, where it shows without scrolling.
    names = sorted(schema.names, key=lambda name: name not in drawers)[:_COLUMNS]
    filled = {file.part.split for file in snapshot.files}
    splits = [split for split in snapshot.splits if split in filled][:_SPLITS]
    rows = []
    for split in splits:
        _, table = rows_from(snapshot, split, 0, _ROWS // len(splits))
        positions = lineage.positions.of_rows(split, np.arange(len(table)))
        places = places_by_index(lineage.sources(positions, first_only=True))
        for number in range(len(table)):
            row = table.slice(number, 1)
            words, cells = readable_cells(row), []
            for name in names:
                if name in drawers and row[name][0].is_valid:
                    cells.append(drawers[name](row))
                elif name in words:
                    cells.append(Cell("phrase", words[name]))
                else:
                    cells.append(plain_cell(row[name][0]))
            rows.append(Row(split, number, places.get(number), cells))
    types = {name: type_name(schema.field(name).type) for name in names}
    return RowPage(types, len(schema) - len(names), rows)
