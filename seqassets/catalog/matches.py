"""Rows that were set aside for being like another row, each beside that row."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.catalog.picked_rows import batches_at, content_column
from seqassets.catalog.shared_words import Piece, compared
from seqassets.columns.conversations import conversation_text
from seqassets.columns.fingerprints import is_fingerprint
from seqassets.columns.music import music_column
from seqassets.columns.tokens import TokenInfo, holds_ids, is_text, real_tokens
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import Version
from seqassets.store.tokenizers import StoredTokenizer

# Of a longer row, only so many characters or ids are compared.
_LONGEST = 200_000


class Kind(NamedTuple):
    """How the rows of one reason name their match, and how the two are shown."""

    value: re.Pattern[str]
    """The start of such a row's value. Without an `asset`, the match is in the row's own."""
    measure: str
    other_title: str
    marks_shared: bool
    """Whether to mark what the rows share, and not where they differ."""
    ngram: int
    """The stage's default."""


_ROW = r"(?P<split>\w+) row (?P<row>\d+): "
KINDS = {
    "near_duplicate": Kind(
        re.compile(rf"(?P<figure>[\d.]+) similar to {_ROW}"), "Similarity", "Kept", False, 5
    ),
    "contaminated": Kind(
        re.compile(rf"covers (?P<figure>[\d.]+) of (?P<asset>\S+) {_ROW}"),
        "Coverage",
        "The benchmark's item",
        True,
        8,
    ),
}


class Side(NamedTuple):
    name: str
    """Its asset, split and number."""
    location: str | None
    pieces: list[Piece]
    """Empty for a row that has no text, such as a song."""
    lineage: Lineage
    position: int


class Match(NamedTuple):
    figure: str
    row: Side
    other: Side


class _Row(NamedTuple):
    lineage: Lineage
    position: int
    column: str


def matches_of(store: Store, version: Version, count: int) -> dict[str, list[Match]]:
    """The first few for each reason of `KINDS`. A user's stage may give such rows too."""
    lineage = Lineage(store, version)
    reasons = (reason for reason in KINDS if reason in version.set_aside)
    found = {
        reason: matches_among(lineage, reason, islice(_entries(lineage, reason, count), count))
        for reason in reasons
    }
    return {reason: matches for reason, matches in found.items() if matches}


def matches_among(
    lineage: Lineage,
    reason: str,
    entries: Iterable[dict[str, Any]],
    conceal: Callable[[str], str] = str,
) -> list[Match]:
    """For those of a ledger's entries that name a row. Texts pass `conceal` before all else."""
    kind, settings, found = KINDS[reason], lineage.version.settings, []
    column, ngram = str(settings.get("column")), settings.get("ngram", kind.ngram)
    for entry in entries:
        if not (named := kind.value.match(entry["value"] or "")):
            continue
        source = lineage.parents[entry["parent"]]
        asset = named.groupdict().get("asset", source.version.asset)
        parent = next((p for p in lineage.parents if p.version.asset == asset), None)
        if column not in (source.version.row_schema or pa.schema([])).names:
            continue
        if not parent or int(named["row"]) >= parent.version.split_rows.get(named["split"], 0):
            continue
        position = parent.positions.start(named["split"]) + int(named["row"])
        row = _Row(source, entry["input"], column)
        other = _Row(parent, position, settings.get("other_column") or column)
        text, theirs = conceal(_text(row)), conceal(_text(other))
        sides = (
            _side(own, compared(first, second, ngram, marks_shared=kind.marks_shared))
            for own, first, second in ((row, text, theirs), (other, theirs, text))
        )
        found.append(Match(named["figure"], *sides))
    return found


def _entries(lineage: Lineage, reason: str, count: int) -> Iterator[dict[str, Any]]:
    """The first `count` of each shard's ledger that have this reason."""
    for number, shard in enumerate(lineage.version.shards):
        if reason in shard.manifest.set_aside:
            ledger = lineage.ledger(number)
            ledger = ledger.filter(pc.equal(ledger["reason"], reason)).sort_by("input")
            yield from ledger.slice(0, count).to_pylist()


def _side(row: _Row, pieces: list[Piece]) -> Side:
    lineage, position, _ = row
    splits, numbers = lineage.positions.as_rows(np.array([position]))
    name = f"{lineage.version.asset} {splits[0].as_py()} row {numbers[0]}"
    return Side(name, lineage.location(position), pieces, lineage, position)


def _text(row: _Row) -> str:
    """Ids are decoded if the store has their tokenizer. For a vector it is its row's own text."""
    store, rows = row.lineage.store, next(batches_at(row.lineage, np.array([row.position])))
    if row.column not in rows.schema.names or not rows[row.column][0].is_valid:
        return ""
    field, values = rows.schema.field(row.column), conversation_text(rows[row.column])
    if not holds_ids(field.type) or is_fingerprint(field):
        if not (is_text(values.type) or music_column(rows.schema)):
            values = conversation_text(rows[content_column(pa.table(rows)) or row.column])
        texts = pc.utf8_slice_codeunits(values, 0, _LONGEST) if is_text(values.type) else None
        return "" if texts is None else texts[0].as_py() or ""
    ids = real_tokens(rows, row.column)[0][:_LONGEST].tolist()
    name = TokenInfo.of(field).tokenizer
    if name and (stored := StoredTokenizer.load(store, name)):
        return str(_backend(stored.definition).decode([token for token in ids if token >= 0]))
    return " ".join(map(str, ids))


@lru_cache(maxsize=1)
def _backend(definition: str) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_str(definition)
