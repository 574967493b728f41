"""Rows that were set aside for being like another row, each beside that row."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.catalog.describe import rows_from
from seqassets.catalog.shared_words import Piece, compared
from seqassets.columns.conversations import conversation_text
from seqassets.columns.tokens import TokenInfo, holds_ids, is_text, real_tokens
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import Version
from seqassets.store.snapshot import Snapshot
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
    found = {reason: list(_matches(lineage, reason, count)) for reason in reasons}
    return {reason: matches for reason, matches in found.items() if matches}


def _matches(lineage: Lineage, reason: str, count: int) -> Iterator[Match]:
    kind, settings = KINDS[reason], lineage.version.settings
    column, ngram = str(settings.get("column")), settings.get("ngram", kind.ngram)
    for entry in islice(_entries(lineage, reason, count), count):
        if not (named := kind.value.match(entry["value"] or "")):
            continue
        source = lineage.parents[entry["parent"]]
        asset = named.groupdict().get("asset", source.version.asset)
        parent = next((p for p in lineage.parents if p.version.asset == asset), None)
        if not parent or int(named["row"]) >= parent.version.split_rows.get(named["split"], 0):
            continue
        position = parent.positions.start(named["split"]) + int(named["row"])
        row = _Row(source, entry["input"], column)
        other = _Row(parent, position, settings.get("other_column") or column)
        if (text := _text(row)) and (theirs := _text(other)):
            yield Match(
                named["figure"],
                _side(row, compared(text, theirs, ngram, marks_shared=kind.marks_shared)),
                _side(other, compared(theirs, text, ngram, marks_shared=kind.marks_shared)),
            )


def _entries(lineage: Lineage, reason: str, count: int) -> Iterator[dict[str, Any]]:
    """The first `count` of each shard's ledger that have this reason."""
    for number, shard in enumerate(lineage.version.shards):
        if reason in shard.manifest.set_aside:
            ledger = lineage.ledger(number)
            ledger = ledger.filter(pc.equal(ledger["reason"], reason)).sort_by("input")
            yield from ledger.slice(0, count).to_pylist()


def _split_and_number(row: _Row) -> tuple[str, int]:
    splits, numbers = row.lineage.positions.as_rows(np.array([row.position]))
    return splits[0].as_py(), int(numbers[0])


def _side(row: _Row, pieces: list[Piece]) -> Side:
    split, number = _split_and_number(row)
    name = f"{row.lineage.version.asset} {split} row {number}"
    return Side(name, row.lineage.location(row.position), pieces)


def _text(row: _Row) -> str | None:
    """Ids are decoded if the store has their tokenizer."""
    store = row.lineage.store
    snapshot = Snapshot.of_version(store, row.lineage.version)
    rows = pa.concat_batches(rows_from(snapshot, *_split_and_number(row), 1)[1].to_batches())
    if row.column not in rows.schema.names or not rows[row.column][0].is_valid:
        return None
    field, values = rows.schema.field(row.column), conversation_text(rows[row.column])
    if not holds_ids(field.type):
        return (
            pc.utf8_slice_codeunits(values, 0, _LONGEST)[0].as_py()
            if is_text(values.type)
            else None
        )
    ids = real_tokens(rows, row.column)[0][:_LONGEST].tolist()
    name = TokenInfo.of(field).tokenizer
    if name and (stored := StoredTokenizer.load(store, name)):
        return str(_backend(stored.definition).decode([token for token in ids if token >= 0]))
    return " ".join(map(str, ids))


@lru_cache(maxsize=1)
def _backend(definition: str) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_str(definition)
