"""What the cells of a record say of whether it is a header or a row."""

import re
from itertools import pairwise

from seqassets.sources.formats.csv.records import Record

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_YEAR = re.compile(r"(1[89]|20)\d\d")
_SMILES = re.compile(r"(?=.{3})(Cl|Br|[CNOSPF]|[cnos]|\[[^]]+\]|[-=#()/\\.%\d])+")


def is_above_numbers(record: Record, below: list[Record]) -> bool:
    """Whether the record has no number, and a word of it stands over a column of them."""
    if any(map(_NUMBER.fullmatch, record.cells)):
        return False
    columns = zip(*(other.cells for other in below), strict=False)
    pairs = zip(record.cells, columns, strict=False)
    return any(cell and all(map(_NUMBER.fullmatch, column)) for cell, column in pairs)


def recurs_as_value(record: Record, below: list[Record]) -> bool:
    """Whether a cell is also a value of its column, in a row that otherwise differs."""
    for other in below:
        same = [a == b for a, b in zip(record.cells, other.cells, strict=False) if a and b]
        if any(same) and not all(same) and not other.cells[0].startswith("\ufeff"):
            return True
    return False


def looks_like_data(record: Record, others: list[Record]) -> bool:
    """Whether a cell is of one kind with the cell below it: number, molecule or serial id."""
    below = next((other.cells for other in others if other.line > record.line), [])
    pairs = list(zip(record.cells, below, strict=False))
    if _are_numbered_columns([pair for pair in pairs if _NUMBER.fullmatch(pair[0])]):
        pairs = [pair for pair in pairs if not _NUMBER.fullmatch(pair[0])]
    for cell, under in pairs:
        if any(kind.fullmatch(cell) and kind.fullmatch(under) for kind in (_NUMBER, _SMILES)):
            return True
        if (shape := re.sub(r"\d+", "0", cell)) != cell and shape == re.sub(r"\d+", "0", under):
            return True
    return False


def _are_numbered_columns(pairs: list[tuple[str, str]]) -> bool:
    """Whether these numbers, each with the cell below it, name columns as years or doses do.

    They are whole and rise, and stand over fractions, or are years that stand over other things.
    """
    cells, below = [cell for cell, _ in pairs], [under for _, under in pairs]
    if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
        return False
    if not all(float(left) < float(right) for left, right in pairwise(cells)):
        return False
    are_years = all(map(_YEAR.fullmatch, cells)) and not all(map(_YEAR.fullmatch, below))
    return are_years or 2 * sum("." in under or "," in under for under in below) > len(below)
