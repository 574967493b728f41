"""A page of an asset's rows, the first few of each split, with each value drawn in its own kind."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.catalog.describe import rows_from, type_name
from seqassets.catalog.passages import passages, shortened
from seqassets.catalog.picked_rows import content_column, id_columns, rows_at
from seqassets.catalog.scores import NO_MUSIC, readable_cells, summary
from seqassets.columns.cells import COUNT_COLUMNS, GENE_COUNTS, GENE_LIST, GENE_POSITIONS
from seqassets.columns.conversations import holds_conversations
from seqassets.columns.music import first_row_notes, music_column
from seqassets.columns.tokens import LOSS_MASKS, TokenInfo, cut_column, holds_ids, is_list, is_text
from seqassets.graph.concealing import Concealer
from seqassets.report.molecules import can_draw_molecules, structure_of
from seqassets.report.piano_roll import piano_roll_of
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage, Place, places_by_index
from seqassets.store.name_lists import load_name_list
from seqassets.store.snapshot import Snapshot
from seqassets.store.tokenizers import StoredTokenizer
from seqassets.wording import abridged, counted

_CHARACTERS = 400
_OPENED_CHARACTERS = 10_000
_OPENED_ITEMS = 256
_TURNS = 4
_NO_ROLE = "unknown"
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
    opened: Any = None
    """More of the content, which a reader may open."""


class Turn(NamedTuple):
    role: str
    text: str


Drawer = Callable[[pa.Table], Cell]
"""Draws one column of a table of one row."""


def special_drawers(store: Store, schema: pa.Schema, conceal: Concealer) -> dict[str, Drawer]:
    """For each column that holds molecules, conversations, tokens, genes or music."""
    found: dict[str, Drawer] = {}
    for field in schema:
        name = TokenInfo.of(field).tokenizer
        if is_text(field.type) and "smiles" in field.name.lower() and can_draw_molecules():
            found[field.name] = partial(_molecule, field.name, conceal)
        elif holds_conversations(field.type):
            found[field.name] = partial(_conversation, field.name, conceal)
        elif name and holds_ids(field.type) and (stored := StoredTokenizer.load(store, name)):
            is_genes = name.startswith("geneformer-")
            draw = (
                partial(_ranked_genes, stored.display_names)
                if is_genes
                else partial(_tokens, conceal)
            )
            found[field.name] = partial(draw, stored.backend(), field.name)
    if set(COUNT_COLUMNS) <= set(schema.names):
        found[GENE_COUNTS] = partial(_counted_genes, store)
    if column := music_column(schema):
        found[column] = _music
    return found


def plain_cell(value: pa.Scalar, conceal: Concealer) -> Cell:
    if not value.is_valid:
        return Cell("absent", "null")
    if is_list(value.type):
        return _items(value.values, conceal)
    try:
        content = value.as_py()
    except (ValueError, OverflowError):
        # Python has no date as late, and no time as fine, as Arrow's can be.
        return Cell("absent", f"a value of type {value.type}")
    if isinstance(content, int | float):
        return Cell("number", abridged(content))
    text = abridged(content) if isinstance(content, bytes) else conceal(str(content))
    if len(text) <= _CHARACTERS:
        return Cell("prose" if len(text) > 32 else "word", text)
    note = _amount(len(text), _OPENED_CHARACTERS, "character")
    return Cell("prose", abridged(text, _CHARACTERS), note, abridged(text, _OPENED_CHARACTERS))


def _amount(count: int, shown: int, noun: str) -> str:
    return f"the first {shown:,} of " * (count > shown) + counted(count, noun)


def _items(values: pa.Array, conceal: Concealer) -> Cell:
    items: list[str] = []
    room = _OPENED_CHARACTERS
    for value in values[:_OPENED_ITEMS]:
        if room > 0 or len(items) < _ITEMS:
            cell = plain_cell(value, conceal)
            items.append(abridged(cell.opened or cell.content, max(room, 80)))
            room -= len(items[-1])
    start, whole = (
        f"[{', '.join(own)}{', ...' * (len(values) > len(own))}]"
        for own in ([abridged(item, 80) for item in items[:_ITEMS]], items)
    )
    if start == whole:
        return Cell("items", start)
    return Cell("items", start, _amount(len(values), len(items), "item"), whole)


def _molecule(column: str, conceal: Concealer, row: pa.Table) -> Cell:
    smiles = row[column][0].as_py()
    structure = structure_of(smiles)
    return Cell("molecule", structure, smiles) if structure else plain_cell(row[column][0], conceal)


def _conversation(column: str, conceal: Concealer, row: pa.Table) -> Cell:
    messages, turns, room = row[column][0].values, [], _OPENED_CHARACTERS
    for message in messages[:_OPENED_ITEMS].to_pylist():
        role, text = map(conceal, _turn(message))
        turns.append(Turn(abridged(role, 40), abridged(text, max(room, 80))))
        room -= len(text)
    # Any list of JSON could be a conversation, but a list of tools has no speakers.
    if all(turn.role == _NO_ROLE for turn in turns):
        return _items(messages, conceal)
    start = [Turn(role, abridged(text, _CHARACTERS // 2)) for role, text in turns[:_TURNS]]
    note = _amount(len(messages), _OPENED_ITEMS, "message")
    return Cell("conversation", start, note, None if start == turns else turns)


def _turn(message: Any) -> Turn:
    """What is said comes first, and then a line for each other field, such as calls of tools."""
    fields = json.loads(message) if isinstance(message, str) else message
    if not isinstance(fields, dict):
        return Turn(_NO_ROLE, _spelled(fields))
    fields = {name: value for name, value in fields.items() if value not in (None, "", [])}
    role = fields.pop("role", None) or fields.pop("from", _NO_ROLE)
    said = [_spelled(fields.pop(name)) for name in ("content", "value") if name in fields]
    said += [f"{name}: {_spelled(value)}" for name, value in fields.items()]
    return Turn(str(role), "\n".join(said))


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_spelled, value))
    if isinstance(value, dict):
        known = (f"{name}: {_spelled(item)}" for name, item in value.items() if item is not None)
        return "{" + ", ".join(known) + "}"
    return str(value)


def _tokens(conceal: Concealer, tokenizer: Any, column: str, row: pa.Table) -> Cell:
    names = {column, "attention_mask", "labels", *LOSS_MASKS, cut_column(row.schema, column)}
    start = {name: _start(row[name][0]) for name in row.schema.names if name in names}
    found = passages(tokenizer, row.schema, column, start)
    for passage in found:
        passage["text"] = conceal(passage["text"])
        # A preference trainer scores every token of both answers, and none of the prompt.
        passage["labelled"] |= column in ("chosen_ids", "rejected_ids")
    short = shortened(found, _DECODED_CHARACTERS)
    note = _amount(len(row[column][0]), _DECODED_TOKENS, "token")
    return Cell("tokens", short, note, None if short == found else found)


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


def cells_of(
    row: pa.Table, names: Sequence[str], drawers: dict[str, Drawer], conceal: Concealer
) -> list[Cell]:
    words, cells = readable_cells(row), []
    for name in names:
        if name in drawers and row[name][0].is_valid:
            cells.append(drawers[name](row))
        elif name in words:
            cells.append(Cell("phrase", words[name]))
        else:
            cells.append(plain_cell(row[name][0], conceal))
    return cells


class RowSummary(NamedTuple):
    """Enough of a row to know it by."""

    place: Place | None
    ids: dict[str, str]
    content: Cell | None

    def beyond_its_text(self, value: str) -> str:
        """A reject's value, less any quotation of the text that is shown beside it."""
        text = self.content and self.content.content
        if not isinstance(text, str):
            return value
        for said, quoted in (("", value), value.partition(": ")[::2]):
            # A short one may be a figure with which the text happens to start.
            if quoted == text or (len(quoted) > 32 and text.startswith(quoted)):
                return said
        return value


def summaries_of(
    lineage: Lineage, positions: Sequence[int], conceal: Concealer, column: Any = None
) -> dict[int, RowSummary]:
    """By position. Their content is `column`, unless that cannot be read or only names the row."""
    if not (rows := rows_at(lineage, positions)):
        return {}
    table = pa.concat_tables(rows.values())
    drawers, text = special_drawers(lineage.store, table.schema, conceal), content_column(table)
    names = id_columns(table, 2, text)
    column = str(column)
    # A list of numbers, such as a vector, means nothing to a reader.
    is_readable = column in drawers or (
        column in table.column_names and not pa.types.is_nested(table[column].type)
    )
    if not is_readable or column in names:
        # Token ids only repeat the text that they were made from.
        pictures = (name for name in drawers if not (text and holds_ids(table[name].type)))
        column = text if text in drawers else next(pictures, text or table.column_names[0])
    names = [name for name in names if name != column]
    places = places_by_index(lineage.sources(np.array(list(rows)), first_only=True))
    found = {}
    for number, (position, row) in enumerate(rows.items()):
        ids = {name: abridged(plain_cell(row[name][0], conceal).content, 200) for name in names}
        (content,) = cells_of(row, [column], drawers, conceal)
        found[position] = RowSummary(places.get(number), ids, content)
    return found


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


def page_of_rows(snapshot: Snapshot, conceal: Concealer) -> RowPage:
    schema = snapshot.schema
    assert snapshot.version and schema is not None, "only a whole version of rows has a page"
    lineage = Lineage(snapshot.store, snapshot.version)
    drawers = special_drawers(snapshot.store, schema, conceal)
    # What is drawn comes first, where it shows without scrolling.
    fields = sorted(schema, key=lambda f: (f.name not in drawers, holds_conversations(f.type)))
    names = [field.name for field in fields[:_COLUMNS]]
    filled = {file.part.split for file in snapshot.files}
    splits = [split for split in snapshot.splits if split in filled][:_SPLITS]
    rows = []
    for split in splits:
        _, table = rows_from(snapshot, split, 0, _ROWS // len(splits))
        positions = lineage.positions.of_rows(split, np.arange(len(table)))
        places = places_by_index(lineage.sources(positions, first_only=True))
        for number in range(len(table)):
            cells = cells_of(table.slice(number, 1), names, drawers, conceal)
            rows.append(Row(split, number, places.get(number), cells))
    types = {name: type_name(schema.field(name).type) for name in names}
    return RowPage(types, len(schema) - len(names), rows)
