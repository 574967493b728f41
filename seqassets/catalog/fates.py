"""What became of each row of a version's input: used, set aside or unselected."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.batches import BATCH_ROWS
from seqassets.columns.ranges import Numbers
from seqassets.store.lineage.lineage import NOWHERE, Lineage
from seqassets.store.lineage.positions import Positions

FATES = pa.schema(
    {
        "input_split": pa.string(),
        "input_row": pa.int64(),
        "fate": pa.string(),
        "split": pa.string(),
        "row": pa.int64(),
        "reason": pa.string(),
        "value": pa.string(),
    }
)


def fates_of(
    lineage: Lineage, parent: int, only: Numbers | None = None
) -> Iterator[pa.RecordBatch]:
    """One entry for each link from a parent's row to a row, and one for each row with none.

    `only` narrows that to the parent's rows at these positions.
    """
    inputs, version = lineage.parents[parent].positions, lineage.version
    only = None if only is None else np.unique(only)
    # These have an item for each row that is asked about.
    unseen = np.ones(lineage.parents[parent].version.rows if only is None else len(only), np.bool_)
    given = np.zeros(len(unseen), np.bool_)

    def items(positions: Any) -> Any:
        return positions if only is None else only.searchsorted(positions)

    for number, shard in enumerate(version.shards):
        located = (rows for n, rows in map(lineage.inputs.of_span, shard.inputs) if n == parent)
        slices = [slice(*items([rows.start, rows.stop])) for rows in located]
        if not any(span.start < span.stop for span in slices):
            continue
        if only is None:
            ledger = lineage.ledger(number)
            ledger = ledger.filter(pc.equal(ledger["parent"], parent))
        else:
            ledger = lineage.entries_of_inputs(number, parent, only)
        unseen[items(ledger["input"].to_numpy())] = False
        if len(ledger):
            yield _from_ledger(ledger.combine_chunks().to_batches()[0], inputs, lineage.positions)
        # Files are made from all the rows that their task was given.
        for span in slices if version.arrow_schema is None else []:
            given[span] = True
    for fate, is_given in (("used", True), ("unselected", False)):
        for start in range(0, len(unseen), BATCH_ROWS):
            here = slice(start, start + BATCH_ROWS)
            if len(left := start + np.flatnonzero(unseen[here] & (given[here] == is_given))):
                splits, rows = inputs.as_rows(left if only is None else only[left])
                nulls = [pa.nulls(len(rows), field.type) for field in list(FATES)[3:]]
                yield pa.record_batch([splits, rows, pa.repeat(fate, len(rows)), *nulls], FATES)


def _from_ledger(ledger: pa.RecordBatch, inputs: Positions, outputs: Positions) -> pa.RecordBatch:
    positions = ledger["position"].to_numpy()
    unused = positions == NOWHERE
    rows = np.zeros(len(ledger), np.int64)
    if not unused.all():
        rows[~unused] = outputs.as_rows(positions[~unused])[1]
    columns = [
        *inputs.as_rows(ledger["input"].to_numpy()),
        pc.if_else(unused, "set_aside", "used"),
        ledger["split"],
        pa.array(rows, mask=unused),
        ledger["reason"],
        ledger["value"],
    ]
    return pa.record_batch(columns, FATES)
