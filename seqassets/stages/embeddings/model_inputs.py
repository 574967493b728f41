"""What a model is given of a row: its real tokens, and their types."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.row_hashes import Hashes, row_hashes
from seqassets.columns.tokens import flatten, offsets_of, real_tokens, unflatten
from seqassets.stage_api import SeqassetsError

TYPES = "token_type_ids"


class Tokens(NamedTuple):
    """Rows laid end to end, without their padding."""

    ids: NDArray[np.integer]
    offsets: NDArray[np.int64]
    types: NDArray[np.integer] | None
    """None where all tokens are of the first type."""


def input_columns(rows: pa.RecordBatch) -> pa.RecordBatch:
    names = ("input_ids", "attention_mask", TYPES)
    return rows.select([name for name in names if name in rows.schema.names])


def tokens_of(rows: pa.RecordBatch) -> Tokens:
    ids, offsets = real_tokens(rows)
    is_typed = TYPES in rows.schema.names and not pa.types.is_null(rows[TYPES].type)
    if not is_typed or not flatten(rows[TYPES])[0].any():
        return Tokens(ids, offsets, None)
    if not np.array_equal(offsets_of(rows[TYPES]), offsets_of(rows["input_ids"])):
        raise SeqassetsError(
            f'A row has "{TYPES}" of another length than its "input_ids". If they are left over '
            "from other ids, drop that column in an earlier stage."
        )
    types = real_tokens(rows, TYPES)[0]
    if "attention_mask" in rows.schema.names:
        types = types[np.flatnonzero(flatten(rows["attention_mask"])[0])]
    return Tokens(ids, offsets, types)


def keys_of(rows: pa.RecordBatch, runs_own_code: bool) -> Hashes:
    """Equal for rows that the model cannot tell apart, whatever their padding or integer type.

    They equal release 0.1.0's wherever its vectors can be copied. Those of a model's own code
    cannot, since its buffers may have been unset.
    """
    if pa.types.is_null(rows["input_ids"].type):
        return np.zeros((rows.num_rows, 2), np.uint64)
    ids, offsets, types = tokens_of(rows)
    tokens = ids.astype(np.int64) + (runs_own_code << 62)
    if types is not None:
        tokens += types.astype(np.int64) << 32
    return row_hashes(pa.record_batch({"ids": unflatten(tokens, offsets)}), ["ids"])
