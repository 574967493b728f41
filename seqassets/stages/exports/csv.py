"""CSV files, whose text stays text in a spreadsheet."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.tokens import is_text
from seqassets.stage_api import Batch, Output
from seqassets.stages.exports.jsonl import as_json, floats_as_text

_FORMULA = r"^\s*[-=+@]|^[\t\r]"
# A source's numbers are text until `types:` names them, and a sign makes no formula of them.
_NUMBER = r"^\s*[-+]?(\d+[.,]?\d*|[.,]\d+)?([eE][-+]?\d+)?\s*$"


def write_csv(
    batches: Iterable[Batch], schema: pa.Schema, path: Path, escape: bool | None, out: Output
) -> None:
    """`escape` is the setting `escape_formulas`."""
    import pyarrow.csv

    names = _without_formulas(pa.array(schema.names), "the header", escape, out).to_pylist()
    options = pyarrow.csv.WriteOptions(include_header=False)
    with pa.OSFile(str(path), "wb") as file:
        pyarrow.csv.write_csv(pa.schema((name, pa.string()) for name in names).empty_table(), file)
        for batch in batches:
            columns = [_cells(batch.rows[name], name, escape, out) for name in schema.names]
            # Readers pass over an empty line, which is what a null alone would give.
            if len(columns) == 1 and columns[0].null_count:
                columns = [columns[0].cast(pa.string()).fill_null("")]
            pyarrow.csv.write_csv(pa.record_batch(columns, names), file, options)


def _cells(values: pa.Array, name: str, escape: bool | None, out: Output) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_nested(values.type) or values.type == pa.json_():
        return as_json(values, name, out)
    if values.type == pa.float16():
        return floats_as_text(values)
    return _without_formulas(values, f'"{name}"', escape, out) if is_text(values.type) else values


def _without_formulas(text: pa.Array, where: str, escape: bool | None, out: Output) -> pa.Array:
    if escape is False:
        return text
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
    )
    if not is_formula.true_count:
        return text
    out.count("escaped", is_formula.true_count)
    if escape is None:
        out.warn(
            f"A spreadsheet would run some cells of {where} as formulas, so they now start with '. "
            "Set escape_formulas: false to write them as they are, or true to confirm this."
        )
    marked = pc.binary_replace_slice(text, 0, 0, "'")
    return pc.if_else(is_formula, marked, text)
