"""Checking what a stage's `transform` returns, which is joined to its input by position."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.columns.row_hashes import row_hashes
from seqassets.columns.tokens import is_text
from seqassets.columns.values import has_length
from seqassets.errors import SeqassetsError

# Up to this many classes may well have swapped their names or numbers on purpose.
_FEW_CLASSES = 16


def checked_result(rows: pa.RecordBatch, result: object) -> pa.RecordBatch:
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
    # A column of distinct values that stayed in place shows that the rows did.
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
