"""Calling a stage's `transform`: showing progress, finding the row that fails, checking the result.

The result is joined to the input by position, so it must have the same rows in the same order.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.columns.row_hashes import row_hashes
from seqassets.columns.tokens import is_text
from seqassets.columns.values import has_length
from seqassets.errors import SeqassetsError, UsageError
from seqassets.stage_api.task import Batch, Task

Transform = Callable[[pa.RecordBatch], pa.RecordBatch]

# With this few distinct values, a stage may be swapping labels on purpose, not reordering rows.
_FEW_CLASSES = 16


class FailingRows(Exception):
    """Its arguments are the stage's own exception, and the origins of the rows behind it."""


def transformed(transform: Transform, batch: Batch, task: Task, step: int) -> pa.RecordBatch:
    """Transform a batch `step` rows at a time, and report the task's progress after each call."""
    results = []
    for start in range(0, len(batch.rows), step):
        part = Batch(
            batch.split, batch.rows.slice(start, step), batch.origins[start : start + step]
        )
        results.append(_checked_result(part.rows, _call(transform, part)))
        task.report((int(part.origins[-1]) + 1) / task.row_count)
    if len(results) == 1:
        return results[0]
    try:
        # A type that is inferred from a few Python values may be narrower in some parts.
        tables = [pa.table(result) for result in results]
        joined = pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise SeqassetsError(
            f"transform returned different types for different rows ({error}). State the type of "
            "each column that it makes."
        ) from error
    return pa.concat_batches(joined.to_batches())


def _call(transform: Transform, batch: Batch) -> pa.RecordBatch:
    """A call that fails is made once more, since a service that it asks may only have been busy.

    Its rows are searched for the culprit only if it then fails in the same way.
    """
    try:
        return transform(batch.rows)
    except Exception as error:
        # These errors are about the machine or the settings, not about a row.
        if isinstance(error, MemoryError | UsageError) or getattr(error, "setting", None):
            raise
        try:
            return transform(batch.rows)
        except Exception as again:
            is_repeatable = _are_alike(again, error)
        rows = _narrowed(transform, batch.rows, error) if is_repeatable else range(len(batch.rows))
        raise FailingRows(error, batch.origins[rows.start : rows.stop]) from error


def _narrowed(transform: Transform, rows: pa.RecordBatch, error: Exception) -> range:
    """Halve the rows while one half fails alike. That is at most twice the batch's work."""

    def fails_alike(part: range) -> bool:
        try:
            transform(rows.slice(part.start, len(part)))
        except Exception as again:
            return _are_alike(again, error)
        return False

    suspects = range(rows.num_rows)
    while middle := len(suspects) // 2:
        half = next(filter(fails_alike, (suspects[:middle], suspects[middle:])), None)
        if half is None:
            break
        suspects = half
    return suspects


def _are_alike(one: Exception, other: Exception) -> bool:
    return type(one) is type(other) and str(one) == str(other)


def _checked_result(rows: pa.RecordBatch, result: object) -> pa.RecordBatch:
    if not isinstance(result, pa.RecordBatch | pa.Table):
        kind = type(result).__name__
        raise SeqassetsError(f"transform returned a {kind}. Return a pyarrow.RecordBatch.")
    if result.num_rows != rows.num_rows:
        raise SeqassetsError(
            f"transform was given {rows.num_rows:,} rows and returned {result.num_rows:,}. "
            "To drop or add rows, define build instead, which accounts for them."
        )
    batch = pa.concat_batches(result.to_batches()) if isinstance(result, pa.Table) else result
    if name := _reordered_column(rows, batch):
        raise SeqassetsError(
            f'transform returned the values of "{name}" in another order, which would part them '
            "from their rows' other columns and source lines. Keep the order, or define build "
            "instead, which gives each row its origin."
        )
    return batch


def _reordered_column(rows: pa.RecordBatch, result: pa.RecordBatch) -> str | None:
    shared = [name for name in result.schema.names if name in rows.schema.names]
    changed = [name for name in shared if not rows[name].equals(result[name])]
    moved = next((name for name in changed if _is_reordered(rows[name], result[name])), None)
    # If a column of distinct values is unchanged, the rows have kept their order.
    if moved and any(
        len(np.unique(_hashes(rows[n]))) == len(rows) for n in shared if n not in changed
    ):
        return None
    return moved


def _is_reordered(old: pa.Array, new: pa.Array) -> bool:
    # A trip through pandas or Polars changes the width of offsets, and no value.
    if old.type != new.type and not (is_text(old.type) and is_text(new.type)):
        return False
    if is_text(old.type) and pc.min_max(old).as_py() != pc.min_max(new).as_py():
        return False
    before, after = _hashes(old), _hashes(new)
    if np.array_equal(before, after) or not np.array_equal(np.sort(before), np.sort(after)):
        return False
    classes = len(np.unique(before))
    is_mapped = len(np.unique(np.stack([before, after]), axis=1)[0]) == classes
    is_like_labels = classes <= _FEW_CLASSES and (classes < len(old) or not has_length(old.type))
    return not (is_mapped and is_like_labels)


def _hashes(values: pa.Array) -> NDArray[np.uint64]:
    return row_hashes(pa.record_batch({"values": values}), ["values"])[:, 0]
