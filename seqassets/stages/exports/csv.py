"""CSV files, whose text stays text in a spreadsheet."""

from collections.abc import Iterable
from pathlib import Path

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

    names = _without_formulas(pa.array(schema.names), None, escape, out).to_pylist()
    options = pyarrow.csv.WriteOptions(include_header=False)
    with pa.OSFile(str(path), "wb") as file:
        pyarrow.csv.write_csv(pa.schema((name, pa.string()) for name in names).empty_table(), file)
        for batch in batches:
            columns = [_cells(batch, name, escape, out) for name in schema.names]
            # Readers pass over an empty line, which is what a null alone would give.
            if len(columns) == 1 and columns[0].null_count:
                columns = [columns[0].cast(pa.string()).fill_null("")]
            pyarrow.csv.write_csv(pa.record_batch(columns, names), file, options)


def _cells(batch: Batch, name: str, escape: bool | None, out: Output) -> pa.Array:
    values = batch.rows[name]
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_nested(values.type) or values.type == pa.json_():
        return as_json(values, name, out)
    if values.type == pa.float16():
        return floats_as_text(values)
    return _without_formulas(values, batch, escape, out) if is_text(values.type) else values


def _without_formulas(
    text: pa.Array, batch: Batch | None, escape: bool | None, out: Output
) -> pa.Array:
    """`text` is a column of `batch`, or else the header."""
    if escape is False:
        return text
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
    )
    if not is_formula.true_count:
        return text
    if escape is None:
        first = pc.index(is_formula, True).as_py()
        problem = (
            f"A spreadsheet would run the cell {text[first].as_py()[:40]!r} as a formula. Add "
            "`escape_formulas: true` to put ' before such cells, or `escape_formulas: false` to "
            "write them as they are, for a file that only programs will read."
        )
        if batch is None:
            raise SeqassetsError(f"In the header: {problem}")
        out.refuse(batch.origins[first], problem)
    out.count("escaped", is_formula.true_count)
    marked = pc.binary_replace_slice(text, 0, 0, "'")
    return pc.if_else(is_formula, marked, text)
