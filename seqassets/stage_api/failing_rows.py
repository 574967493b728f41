"""Finding which rows of a batch make a stage's `transform` fail."""

from collections.abc import Callable

import pyarrow as pa

from seqassets.errors import UsageError
from seqassets.stage_api.task import Batch

Transform = Callable[[pa.RecordBatch], pa.RecordBatch]


class FailingRows(Exception):
    """Its arguments are the stage's own exception, and the origins of the rows behind it."""


def transformed(transform: Transform, batch: Batch) -> pa.RecordBatch:
    try:
        return transform(batch.rows)
    except Exception as error:
        # No row is at fault in these.
        if isinstance(error, MemoryError | UsageError) or getattr(error, "setting", None):
            raise
        rows = _narrowed(transform, batch.rows, error)
        raise FailingRows(error, batch.origins[rows.start : rows.stop]) from error


def _narrowed(transform: Transform, rows: pa.RecordBatch, error: Exception) -> range:
    """Halve the rows while one half fails alike. That is at most twice the batch's work."""

    def fails_alike(part: range) -> bool:
        try:
            transform(rows.slice(part.start, len(part)))
        except Exception as again:
            return type(again) is type(error) and str(again) == str(error)
        return False

    suspects = range(rows.num_rows)
    while middle := len(suspects) // 2:
        if not (half := next(filter(fails_alike, (suspects[:middle], suspects[middle:])), None)):
            break
        suspects = half
    return suspects
