"""What a stage changed in the text of the rows that it kept."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from seqassets.catalog.picked_rows import batches_at
from seqassets.catalog.shared_words import Piece
from seqassets.columns.tokens import is_text
from seqassets.graph.concealing import Concealer
from seqassets.store.lineage.lineage import Lineage, Place, places_by_index
from seqassets.wording import counted

_EXAMPLES = 8
_SHARDS, _ROWS_TRIED = 8, 2000
# Comparing takes time with the square of these.
_LINES, _WORDS = 2000, 1500
_CONTEXT, _CHANGE_CHARACTERS, _CHANGES = 80, 500, 12
_WORD = re.compile(r"\s+|\S+")


class EditedRow(NamedTuple):
    place: Place | None
    pieces: list[Piece]
    """Of the kinds `plain`, `removed`, `added` and `gap`."""


class Edits(NamedTuple):
    rows: int
    kinds: dict[str, int]
    examples: list[EditedRow]
    shows_removed: bool


def edits_of(lineage: Lineage, conceal: Concealer, *, shows_removed: bool) -> Edits | None:
    """For a stage that counts its `edited` rows. Examples come from its setting `column`."""
    version = lineage.version
    if not (rows := (counts := version.counts).get("edited")):
        return None
    kinds = {k.removeprefix("edits_"): n for k, n in counts.items() if k.startswith("edits_")}
    found = list(_edited_texts(lineage))
    positions = np.array([position for position, _, _ in found], np.int64)
    places = places_by_index(lineage.sources(positions, first_only=True))
    examples = [
        EditedRow(places.get(n), _shortened(_changes(conceal(old), conceal(new)), shows_removed))
        for n, (_, old, new) in enumerate(found)
    ]
    return Edits(rows, kinds, examples, shows_removed)


def _edited_texts(lineage: Lineage) -> Iterator[tuple[int, str, str]]:
    """A few rows' positions, each with its text before and after."""
    version, column = lineage.version, str(lineage.version.settings.get("column"))
    for schema in (version.row_schema, lineage.parents[0].version.row_schema):
        if not (schema and column in schema.names and is_text(schema.field(column).type)):
            return
    shards = [n for n, shard in enumerate(version.shards) if shard.manifest.counts.get("edited")]
    shards.sort(key=lambda n: -version.shards[n].manifest.counts["edited"])
    seen: set[str] = set()
    for number in shards[:_SHARDS]:
        ledger = lineage.ledger(number)
        ledger = ledger.filter(ledger["row"].is_valid()).sort_by("position").slice(0, _ROWS_TRIED)
        positions, inputs = ledger["position"].to_numpy(), ledger["input"].to_numpy()
        # Only rows that keep their order, one for one, can be read side by side.
        if (
            ledger["parent"].to_numpy().any()
            or min(*np.diff(inputs), *np.diff(positions), 1, 1) < 1
        ):
            continue
        before, after = (
            _texts(lineage.parents[0], inputs, column),
            _texts(lineage, positions, column),
        )
        for position, old, new in zip(positions.tolist(), before, after, strict=True):
            # Changes of spaces alone would show nothing, and copies of a row nothing new.
            if old not in seen and old != new and old.split() != new.split():
                seen.add(old)
                yield position, old, new
                if len(seen) == _EXAMPLES:
                    return


def _texts(lineage: Lineage, positions: np.ndarray, column: str) -> Iterator[str]:
    for batch in batches_at(lineage, positions, [column]):
        yield from (value.as_py() or "" for value in batch[column])


def _changes(old: str, new: str) -> Iterator[Piece]:
    """By lines, and by words within the lines that were replaced."""
    lines = (
        [f"{line.strip()}\n" for line in text.split("\n") if line.strip()] for text in (old, new)
    )
    for tag, before, after in _compared(_LINES, *lines):
        is_reworded = tag == "replace"
        words = (_WORD.findall(text) for text in (before, after))
        for kind, gone, come in (
            _compared(_WORDS, *words) if is_reworded else [(tag, before, after)]
        ):
            if kind == "equal":
                yield Piece("plain", come)
            else:
                yield from (Piece("removed", gone), Piece("added", come))


def _compared(most: int, old: list[str], new: list[str]) -> Iterator[tuple[str, str, str]]:
    """Equal ends are taken off first. A middle of over `most` items counts as replaced whole."""
    start, end, shortest = 0, 0, min(len(old), len(new))
    while start < shortest and old[start] == new[start]:
        start += 1
    while end < shortest - start and old[-1 - end] == new[-1 - end]:
        end += 1
    head, tail = "".join(new[:start]), "".join(new[len(new) - end :])
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    yield "equal", head, head
    if max(len(old), len(new)) > most:
        yield "replace", "".join(old), "".join(new)
    else:
        for tag, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes():
            yield tag, "".join(old[a:b]), "".join(new[c:d])
    yield "equal", tail, tail


def _shortened(changes: Iterator[Piece], shows_removed: bool) -> list[Piece]:
    pieces: list[Piece] = []
    for piece in (p for p in changes if p.text and (shows_removed or p.kind != "removed")):
        if pieces and pieces[-1].kind == piece.kind:
            piece = Piece(piece.kind, pieces.pop().text + piece.text)
        pieces.append(piece)
    shown = []
    for number, (kind, text, _) in enumerate(pieces[: 2 * _CHANGES]):
        half = _CONTEXT if kind == "plain" else _CHANGE_CHARACTERS // 2
        head = 0 if kind == "plain" and number == 0 < len(pieces) - 1 else half
        tail = 0 if kind == "plain" and number == len(pieces) - 1 else half
        if (left_out := len(text) - head - tail) > _CONTEXT:
            gap = Piece("gap", counted(left_out, "character"))
            shown += [Piece(kind, text[:head]), gap, Piece(kind, text[len(text) - tail :])]
        else:
            shown.append(Piece(kind, text))
    more = [Piece("gap", "more")] * (len(pieces) > 2 * _CHANGES)
    return [piece for piece in shown if piece.text] + more
