"""The size of the batches in which rows are read and written."""

from collections.abc import Iterator

import pyarrow as pa

BATCH_ROWS = 65_536


BATCH_BYTES = 16 << 20


def cut_batch(batch: pa.RecordBatch, max_rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
    step = rows_per_batch(batch.num_rows, batch.nbytes, max_rows)
    for start in range(0, batch.num_rows, step):
        yield batch.slice(start, step)


def rows_per_batch(rows: int, size: int, max_rows: int) -> int:
    return max(1, min(max_rows, rows * BATCH_BYTES // max(1, size)))
