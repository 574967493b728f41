"""A page of an asset's rows, the first few of each split, with each value drawn in its own kind."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.catalog.describe import rows_from, type_name
from seqassets.catalog.passages import passages, shortened
from seqassets.catalog.scores import NO_MUSIC, readable_cells, summary
from seqassets.columns.cells import COUNT_COLUMNS, GENE_COUNTS, GENE_LIST, GENE_POSITIONS
from seqassets.columns.music import first_row_notes, music_column
from seqassets.columns.tokens import TokenInfo, cut_column, holds_ids, is_list, is_text
from seqassets.report.molecules import can_draw_molecules, structure_of
from seqassets.report.piano_roll import piano_roll_of
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage, Place, places_by_index
from seqassets.store.name_lists import load_name_list
from seqassets.store.snapshot import Snapshot
from seqassets.store.tokenizers import StoredTokenizer
from seqassets.wording import abridged, counted

_CHARACTERS = 400
_DECODED_CHARACTERS = 700
_DECODED_TOKENS = 8192
_ITEMS = 12
_GENES = 12

_ROWS = 20
_SPLITS = 5
_COLUMNS = 60


class Cell(NamedTuple):
    kind: str
    """The name of the macro that draws `content`."""
    content: Any
    note: str = ""


Drawer = Callable[[pa.Table], Cell]
"""Draws one column of a table of one row."""


def special_drawers(store: Store, schema: pa.Schema) -> dict[str, Drawer]:
    """For each column that holds molecules, tokens, genes or music."""
    found: dict[str, Drawer] = {}
    for field in schema:
        name = TokenInfo.of(field).tokenizer
        if is_text(field.type) and "smiles" in field.name.lower() and can_draw_molecules():
            found[field.name] = partial(_molecule, field.name)
        elif name and holds_ids(field.type) and (stored := StoredTokenizer.load(store, name)):
            is_genes = name.startswith("geneformer-")
            draw = partial(_ranked_genes, stored.display_names) if is_genes else _tokens
            found[field.name] = partial(draw, stored.backend(), field.name)
    if set(COUNT_COLUMNS) <= set(schema.names):
        found[GENE_COUNTS] = partial(_counted_genes, store)
    if column := music_column(schema):
        found[column] = _music
    return found


def plain_cell(value: pa.Scalar) -> Cell:
    if not value.is_valid:
        return Cell("absent", "null")
    if is_list(value.type):
        count = len(value.values)
        items = [plain_cell(item).content for item in value.values[:_ITEMS]]
        text = ", ".join(abridged(item, 80) for item in items) + ", ..." * (count > _ITEMS)
        return Cell("items", f"[{text}]", counted(count, "item") if count > _ITEMS else "")
    try:
        content = value.as_py()
    except (ValueError, OverflowError):
        # Python has no date as late, and no time as fine, as Arrow's can be.
        return Cell("absent", f"a value of type {value.type}")
    text = abridged(content, _CHARACTERS)
    if isinstance(content, int | float):
        return Cell("number", text)
    is_cut = isinstance(content, str) and len(content) > _CHARACTERS
    note = counted(len(content), "character") if is_cut else ""
    return Cell("prose" if len(text) > 32 else "word", text, note)


def _molecule(column: str, row: pa.Table) -> Cell:
    smiles = row[column][0].as_py()
    structure = structure_of(smiles)
    return Cell("molecule", structure, smiles) if structure else plain_cell(row[column][0])


def _tokens(tokenizer: Any, column: str, row: pa.Table) -> Cell:
    names = {column, "attention_mask", "labels", cut_column(row.schema, column)}
    start = {name: _start(row[name][0]) for name in row.schema.names if name in names}
    found = passages(tokenizer, row.schema, column, start)
    note = counted(count := len(row[column][0]), "token")
    if count > _DECODED_TOKENS:
        note = f"the first {_DECODED_TOKENS:,} of {note}"
    return Cell("tokens", shortened(found, _DECODED_CHARACTERS), note)


def _start(value: pa.Scalar) -> Any:
    if is_list(value.type) and value.is_valid:
        return value.values[:_DECODED_TOKENS].to_pylist()
    return value.as_py()


def _ranked_genes(symbols: dict[str, str], tokenizer: Any, column: str, row: pa.Table) -> Cell:
    names = (tokenizer.id_to_token(token) for token in row[column][0].as_py() if token >= 0)
    genes = [(symbols.get(name, name), None) for name in names if name and not name.startswith("<")]
    return Cell("genes", genes[:_GENES], f"{counted(len(genes), 'gene')}, by rank")


def _counted_genes(store: Store, row: pa.Table) -> Cell:
    names = load_name_list(store, row[GENE_LIST][0].as_py())
    places, counts = (np.asarray(row[name][0].values) for name in (GENE_POSITIONS, GENE_COUNTS))
    top = np.argsort(-counts.astype(np.float64), kind="stable")[:_GENES]
    genes = [(names[places[index]], f"{counts[index]:g}") for index in top]
    return Cell("genes", genes, f"{counted(len(counts), 'gene')}, by count")


def _music(row: pa.Table) -> Cell:
    if not (notes := first_row_notes(row)):
        return Cell("absent", NO_MUSIC)
    return Cell("piano_roll", piano_roll_of(notes), abridged(summary(notes), 200))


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
