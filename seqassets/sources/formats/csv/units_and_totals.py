"""Rows that a spreadsheet has for its readers: names or units at the top, totals at the end."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.formats.csv.records import Record
from seqassets.sources.ranges import NotDivisible
from seqassets.sources.request import Request
from seqassets.sources.shaping.casting import MISSING

_FIGURE = re.compile(r"[-+(\u2212]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[)%]?")
_RULE = re.compile(r":?[-=]{3,}:?")
_NO_UNIT = re.compile(r"|-|\(\D*\)")
_NO_NUMBER = {*MISSING, "nan", "inf", "-inf"}
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


def is_above_numbers(record: Record, below: Sequence[Record]) -> bool:
    """Whether the record has no number, and a word of it stands over a column of them."""
    if any(map(_FIGURE.fullmatch, record.cells)):
        return False
    columns = zip(*(row.cells for row in below if len(row.cells) == len(record.cells)), strict=True)
    return any(
        cell.lower() not in {*_NO_NUMBER, "-", "?"} and all(map(_FIGURE.fullmatch, column))
        for cell, column in zip(record.cells, columns, strict=False)
    )


def is_units(record: Record, below: Sequence[Record]) -> bool:
    """Whether it has words over the columns of numbers and nothing over the rest, or is a rule."""
    filled = [cell for cell in record.cells if cell]
    if len(filled) > 1 and all(map(_RULE.fullmatch, filled)):
        return True
    rows = [other.cells for other in below if len(other.cells) == len(record.cells)]
    if len(record.cells) < 2 or len(rows) < 2 or any(map(_FIGURE.fullmatch, filled)):
        return False
    over_numbers = []
    for cell, column in zip(record.cells, zip(*rows, strict=True), strict=True):
        values = [value for value in column if value.lower() not in MISSING]
        if values and all(map(_FIGURE.fullmatch, values)):
            over_numbers.append(cell.lower())
        elif not _NO_UNIT.fullmatch(cell):
            return False
    return not _NO_NUMBER.issuperset(over_numbers)


def without_units_and_totals(
    chunks: Iterable[Chunk], heading: dict[int, str], request: Request
) -> Iterator[Chunk]:
    """A row that reads like a total waits, since it is one only if no other follows."""
    waiting: Chunk | None = None
    for chunk in chunks:
        if len(chunk.lines) and (kind := heading.get(chunk.lines[0])):
            yield _set_aside(_rows(chunk, slice(1)), kind, request)
            chunk = replace(chunk, rows=chunk.rows[1:], lines=chunk.lines[1:])
        if len(chunk.lines):
            if waiting:
                yield waiting
            waiting = _rows(chunk, slice(-1, None))
            if _is_total(_cells(waiting)):
                chunk = replace(chunk, rows=chunk.rows[:-1], lines=chunk.lines[:-1])
            else:
                waiting = None
        yield chunk
    if waiting and request.range and not request.range.is_last:
        raise NotDivisible
    if waiting:
        yield _set_aside(waiting, "totals", request)


def _is_total(cells: list[str]) -> bool:
    has_label = len(cells) > 1 and _TOTAL.fullmatch(cells[0])
    return bool(has_label) and all(map(_FIGURE.fullmatch, cells[1:]))


def _rows(chunk: Chunk, span: slice) -> Chunk:
    return Chunk(chunk.rows[span], chunk.lines[span], position=chunk.position)


def _cells(row: Chunk) -> list[str]:
    return [cell for column in row.rows.columns if (cell := column[0].as_py().strip())]


def _set_aside(row: Chunk, kind: str, request: Request) -> Chunk:
    line = int(row.lines[0])
    warning = (
        f"{request.file.name}, line {line} looks like a row of {kind}, and was set aside. If it "
        f"is data, set all_rows: true in {request.place}."
    )
    skipped = Skipped(line, f"row of {kind}", ", ".join(_cells(row))[:200], malformed=False)
    return replace(_rows(row, slice(0)), skipped=[skipped], warnings=[warning])
