"""Gives a column the type that `types:` names, and sets aside the rows that do not fit."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk
from seqassets.sources.files.text_stream import malformed, mask
from seqassets.sources.request import Request
from seqassets.sources.shaping.schemas import as_text

MISSING = ("", "na", "n/a", "#n/a", "null", "none", "\\n")
# One mark before three digits: a thousand and more, or a fraction.
_AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}%s\d{3}$"
# Marks between thousands, in numbers where they cannot be a decimal mark.
_GROUPED = {
    ",": r"^[-+]?[1-9]\d{0,2},\d{3}((,\d{3})+|(,\d{3})*\.\d+)$",
    r"\.": r"^[-+]?[1-9]\d{0,2}\.\d{3}((\.\d{3})+|(\.\d{3})*,\d+)$",
    r"[\pZ']": r"^[-+]?[1-9]\d{0,2}([\pZ']\d{3})+([.,]\d+)?$",
}
_TRUTHS = {"yes": "true", "y": "true", "t": "true", "no": "false", "n": "false", "f": "false"}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """`point` or `comma`, if all the numbers that can be read in just one way agree on it."""
    marks = set()
    for cell in cells:
        cell = re.sub(r"[\s'\u2212]|[eE][-+]?\d+$", "", cell)
        if re.match(_GROUPED[","], cell) or re.match(_GROUPED[r"\."], cell):
            last = max(",.", key=cell.rfind)
            marks.add(last if cell.count(last) == 1 else ",.".replace(last, ""))
        elif (one := re.fullmatch(r"[-+]?\d*([.,])\d+", cell)) and not re.match(
            _AMBIGUOUS % "[.,]", cell
        ):
            marks.add(one[1])
    return {".": "point", ",": "comma"}.get("".join(marks))


def cast_cells(chunk: Chunk, name: str, type_name: str, request: Request) -> Chunk:
    kind = pa.type_for_alias(type_name)
    column = chunk.rows.column(name)
    index = chunk.rows.schema.get_field_index(name)
    stated = request.file.settings.decimal
    decimal = stated or request.number_format.decimal
    if kind == pa.string():
        return replace(chunk, rows=chunk.rows.set_column(index, name, as_text(column)))
    if decimal != "comma" or column.type != pa.string():
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return replace(chunk, rows=chunk.rows.set_column(index, name, _cast(column, kind)))
    texts = as_text(column)
    cells = _without_thousands_marks(texts, decimal if column.type == pa.string() else None)
    if stated == "comma" or (request.number_format.decimal_comma and not stated):
        if not decimal and kind != pa.bool_():
            _refuse_ambiguous(cells, chunk, name, request)
        cells = pc.replace_substring(cells, ",", ".")
    cells = _as_integers_or_bools(cells, kind)
    unfit = pa.array(_uncastable(cells.drop_null().unique(), kind), pa.string())
    bad = mask(pc.is_in(cells, unfit))
    skipped = [
        malformed(line, f'"{name}" is not {type_name}', text)
        for line, text in zip(chunk.lines[bad], texts.filter(bad).to_pylist(), strict=True)
    ]
    rows = chunk.rows.filter(~bad).set_column(index, name, _cast(cells.filter(~bad), kind))
    return replace(chunk, rows=rows, lines=chunk.lines[~bad], skipped=[*chunk.skipped, *skipped])


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    # Arrow would take any number for true, and a number too large for its float for infinity.
    if kind == pa.bool_() and column.type != kind:
        column = as_text(column)
    typed = column.cast(kind)
    if pa.types.is_floating(kind):
        infinite = as_text(column.filter(pc.is_inf(typed)))
        if pc.match_substring(infinite, "inf", ignore_case=True).false_count:
            raise pa.ArrowInvalid("out of range")
    return typed


def _without_thousands_marks(texts: pa.StringArray, decimal: str | None) -> pa.StringArray:
    """Respell what people and spreadsheets write as Arrow reads it, but for a decimal comma."""
    cells = pc.ascii_lower(pc.utf8_trim_whitespace(texts))
    cells = pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    patterns = list(_GROUPED.items())
    if decimal:
        thousands = "," if decimal == "point" else r"\."
        patterns.append((thousands, _AMBIGUOUS % thousands))
    for mark, pattern in patterns:
        grouped = pc.match_substring_regex(cells, pattern)
        if grouped.true_count:
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    return cells


def _refuse_ambiguous(cells: pa.StringArray, chunk: Chunk, name: str, request: Request) -> None:
    either = mask(pc.match_substring_regex(cells, _AMBIGUOUS % ","))
    if either.any():
        cell = cells[int(either.argmax())].as_py()
        raise SeqassetsError(
            f'{request.file.name}, line {chunk.lines[either][0]}: {cell} in "{name}" may be '
            f"{cell.replace(',', '.')} or {cell.replace(',', '')}. Set decimal: in "
            f"{request.place} to comma for the first, or to point for the second."
        )


def _as_integers_or_bools(cells: pa.StringArray, kind: pa.DataType) -> pa.StringArray:
    """Respell integers and truth values as Arrow reads them."""
    if not pa.types.is_floating(kind):
        # Not "1.000", which is a thousand in much of the world.
        cells = pc.replace_substring_regex(cells, r"^\+?(-?\d+)(\.00?)?$", r"\1")
        cells = pc.if_else(pc.equal(cells, "nan"), None, cells)
    if kind == pa.bool_():
        words = pc.index_in(cells, pa.array(list(_TRUTHS)))
        cells = pc.coalesce(pa.array(list(_TRUTHS.values())).take(words), cells)
    return cells


def _uncastable(cells: pa.StringArray, kind: pa.DataType) -> list[str]:
    """The cells that cannot be cast, found by bisection."""
    try:
        _cast(cells, kind)
    except pa.ArrowInvalid:
        if len(cells) == 1:
            return [cells[0].as_py()]
        half = len(cells) // 2
        return _uncastable(cells[:half], kind) + _uncastable(cells[half:], kind)
    return []
