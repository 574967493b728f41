"""The size of the batches in which rows are read and written."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.ranges import Numbers
from seqassets.columns.tokens import is_list, is_text, offsets_of

BATCH_ROWS = 65_536


BATCH_BYTES = 16 << 20


def cut_batch(batch: pa.RecordBatch, max_rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
    step = rows_per_batch(batch.num_rows, batch.nbytes, max_rows)
    for start in range(0, batch.num_rows, step):
        yield batch.slice(start, step)


def rows_per_batch(rows: int, size: int, max_rows: int) -> int:
    """How many of `rows` rows, `size` bytes in all, fit `BATCH_BYTES`: from 1 to `max_rows`."""
    return max(1, min(max_rows, rows * BATCH_BYTES // max(1, size)))


def row_bytes(batch: pa.RecordBatch) -> Numbers:
    """About how many bytes each row takes."""
    return sum(map(_value_bytes, batch.columns), np.zeros(len(batch), np.int64))


def exploded(
    rows: pa.RecordBatch, column: str, most_bytes: int = BATCH_BYTES
) -> Iterator[tuple[pa.RecordBatch, Numbers]]:
    """A row for each item of a column of lists, and the number in `rows` that each came from.

    Each item gets a copy of the other columns, so the rows come in batches in which those copies
    take about `most_bytes`. There is at least one batch, which may be empty.
    """
    lists, others = rows[column], rows.drop_columns([column])
    if pa.types.is_null(lists.type):
        lists = pa.nulls(len(lists), pa.list_(pa.null()))
    items, parents = lists.flatten(), np.repeat(np.arange(len(lists)), np.diff(offsets_of(lists)))
    place = rows.schema.get_field_index(column)
    batch_numbers = row_bytes(others)[parents].cumsum() // most_bytes
    cuts = np.flatnonzero(np.diff(batch_numbers)) + 1
    for start, stop in pairwise([0, *cuts.tolist(), len(items)]):
        copies = [values.take(parents[start:stop]) for values in others.columns]
        copies.insert(place, items[start:stop])
        schema = others.schema.insert(place, pa.field(column, items.type))
        yield pa.record_batch(copies, schema), parents[start:stop]


def _value_bytes(values: pa.Array) -> Numbers:
    kind = values.type
    if is_text(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return np.asarray(pc.binary_length(values).fill_null(0), np.int64) + 4
    if is_list(kind):
        ends = np.append(0, np.cumsum(_value_bytes(values.flatten())))
        return np.diff(ends[offsets_of(values)]) + 4
    if pa.types.is_struct(kind):
        return sum(map(_value_bytes, values.flatten()), np.zeros(len(values), np.int64))
    return np.full(len(values), values.nbytes // max(len(values), 1))
