"""Writing rows whose text was edited, and counting the edits in one way for every stage."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import Batch, Output


def write_edited(
    out: Output, batch: Batch, column: str, texts: pa.Array, edits: Mapping[str, int]
) -> None:
    """Write `batch` with `texts` in `column`. `edits` says how many of each kind these rows got.

    The counter `edited` has the rows that changed, and `edits_<kind>` the single edits.
    """
    field = batch.rows.schema.field(column)
    texts = texts.cast(field.type)
    out.count("edited", pc.not_equal(texts, batch.rows[column]).true_count)
    for kind, count in edits.items():
        if count:
            out.count(f"edits_{kind}", count)
    out.write_with(batch, pa.record_batch([texts], pa.schema([field])))
