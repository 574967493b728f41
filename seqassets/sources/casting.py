"""Gives a column the type that `types:` names, and sets aside the rows that do not fit."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from seqassets.sources.blocks import malformed, mask
from seqassets.sources.chunk import Chunk
from seqassets.sources.schemas import as_text

_MISSING = pa.array(["", "na", "n/a", "#n/a", "null", "none", "\\n"])
# Marks between thousands, in numbers where they cannot be a decimal mark.
_GROUPED = {
    ",": r"^[-+]?[1-9]\d{0,2},\d{3}((,\d{3})+|(,\d{3})*\.\d+)$",
    r"\.": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+,\d+$",
    r"[\pZ']": r"^[-+]?[1-9]\d{0,2}([\pZ']\d{3})+([.,]\d+)?$",
}
_TRUTHS = {"yes": "true", "y": "true", "t": "true", "no": "false", "n": "false", "f": "false"}


def cast_cells(chunk: Chunk, name: str, type_name: str, *, decimal_comma: bool) -> Chunk:
    kind = pa.type_for_alias(type_name)
    column = chunk.rows.column(name)
    index = chunk.rows.schema.get_field_index(name)
    try:
        typed = as_text(column) if kind == pa.string() else _cast(column, kind)
        return replace(chunk, rows=chunk.rows.set_column(index, name, typed))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        texts = as_text(column)
    cells = _tidy(texts, kind, decimal_comma)
    unfit = pa.array(_unfit(cells.drop_null().unique(), kind), pa.string())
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


def _tidy(texts: pa.StringArray, kind: pa.DataType, decimal_comma: bool) -> pa.StringArray:
    """Respell what people and spreadsheets write as Arrow reads it."""
    cells = pc.ascii_lower(pc.utf8_trim_whitespace(texts))
    cells = pc.if_else(pc.is_in(cells, _MISSING), None, cells)
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    for mark, pattern in _GROUPED.items():
        grouped = pc.match_substring_regex(cells, pattern)
        if grouped.true_count:
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    if decimal_comma:
        cells = pc.replace_substring(cells, ",", ".")
    if not pa.types.is_floating(kind):
        # Not "1.000", which is a thousand in much of the world.
        cells = pc.replace_substring_regex(cells, r"^\+?(-?\d+)(\.00?)?$", r"\1")
        cells = pc.if_else(pc.equal(cells, "nan"), None, cells)
    if kind == pa.bool_():
        words = pc.index_in(cells, pa.array(list(_TRUTHS)))
        cells = pc.coalesce(pa.array(list(_TRUTHS.values())).take(words), cells)
    return cells


def _unfit(cells: pa.StringArray, kind: pa.DataType) -> list[str]:
    """The cells that cannot be cast, found by bisection."""
    try:
        _cast(cells, kind)
    except pa.ArrowInvalid:
        if len(cells) == 1:
            return [cells[0].as_py()]
        half = len(cells) // 2
        return _unfit(cells[:half], kind) + _unfit(cells[half:], kind)
    return []
