"""CSV files, whose text stays text in a spreadsheet."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import Batch, Output, SeqassetsError
from seqassets.stage_api.columns import is_text
from seqassets.stages.exports.jsonl import as_json, floats_as_text

_FORMULA = r"^\s*[-=+@]|^[\t\r]"
# A source's numbers are text until `types:` names them, and a sign makes no formula of them.
_NUMBER = r"^\s*[-+]?(\d+[.,]?\d*|[.,]\d+)?([eE][-+]?\d+)?\s*$"


def write_csv(
    batches: Iterable[Batch], schema: pa.Schema, path: Path, escape: bool | None, out: Output
) -> None:
    """`escape` is the setting `escape_formulas`."""
    import pyarrow.csv

    names = _escaped(pa.array(schema.names), out).to_pylist() if escape else schema.names
    options = pyarrow.csv.WriteOptions(include_header=False)
    with pa.OSFile(str(path), "wb") as file:
        pyarrow.csv.write_csv(pa.schema((name, pa.string()) for name in names).empty_table(), file)
        for batch in batches:
            if escape is None:
                refuse_formulas(batch, out.refuse)
            columns = [_cells(batch, name, escape, out) for name in schema.names]
            # Readers pass over an empty line, which is what a null alone would give.
            if len(columns) == 1 and columns[0].null_count:
                columns = [columns[0].cast(pa.string()).fill_null("")]
            pyarrow.csv.write_csv(pa.record_batch(columns, names), file, options)


def _cells(batch: Batch, name: str, escape: bool | None, out: Output) -> pa.Array:
    values = _decoded(batch.rows[name])
    if pa.types.is_nested(values.type) or values.type == pa.json_():
        return as_json(values, name, out)
    if values.type == pa.float16():
        return floats_as_text(values)
    return _escaped(values, out) if escape and is_text(values.type) else values


def refuse_formulas(batch: Batch, refuse: Callable[[Any, str], NoReturn]) -> None:
    """For an export that does not set `escape_formulas`."""
    for values in map(_decoded, batch.rows.columns):
        if is_text(values.type) and (found := _first_formula(values)):
            refuse(batch.origins[found[0]], found[1])


def refuse_formula_names(names: list[str]) -> None:
    if found := _first_formula(pa.array(names, pa.string())):
        raise SeqassetsError(f"In the header: {found[1]}")


def _first_formula(text: pa.Array) -> tuple[int, str] | None:
    if (first := pc.index(_are_formulas(text), True).as_py()) < 0:
        return None
    return first, (
        f"A spreadsheet would run the cell {text[first].as_py()[:40]!r} as a formula. Add "
        "`escape_formulas: true` to put ' before such cells, or `escape_formulas: false` to "
        "write them as they are, for a file that only programs will read."
    )


def _are_formulas(text: pa.Array) -> pa.Array:
    return pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
    )


def _decoded(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _escaped(text: pa.Array, out: Output) -> pa.Array:
    if not (is_formula := _are_formulas(text)).true_count:
        return text
    out.count("escaped", is_formula.true_count)
    return pc.if_else(is_formula, pc.binary_replace_slice(text, 0, 0, "'"), text)
