"""What a model is given of a row: its real tokens, and their types."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.encoder.batches import TokenRows
from seqassets.stage_api import SeqassetsError
from seqassets.stage_api.columns import (
    Hashes,
    Numbers,
    flatten,
    offsets_of,
    real_tokens,
    row_hashes,
    unflatten,
)

TYPES = "token_type_ids"
READ_COLUMNS = ("input_ids", "attention_mask", TYPES, "position_ids")


def tokens_of(rows: pa.RecordBatch) -> TokenRows:
    """The rows without their padding."""
    if not _has(rows, "input_ids"):
        return TokenRows(np.zeros(0, np.int64), np.zeros(rows.num_rows + 1, np.int64), None)
    ids, offsets = real_tokens(rows)
    is_typed = _has(rows, TYPES) and flatten(rows[TYPES])[0].any()
    return TokenRows(ids, offsets, _of_real_tokens(rows, TYPES) if is_typed else None)


def keys_of(tokens: TokenRows, mark: int | Numbers) -> Hashes:
    """Equal for rows that the model cannot tell apart, whatever their padding or integer type.

    Stores hold these keys, so they must never change. `mark` sets apart rows with the same tokens
    whose results differ; it uses only the bits from 40 up, and may be given for each token.
    """
    numbers = tokens.ids.astype(np.int64) + mark
    if tokens.types is not None:
        numbers += tokens.types.astype(np.int64) << 32
    return row_hashes(pa.record_batch({"ids": unflatten(numbers, tokens.offsets)}), ["ids"])


def refuse_packed_rows(rows: pa.RecordBatch, first_position: int) -> None:
    """A row runs as one sequence from its start, so its `position_ids` must say just that."""
    if not _has(rows, "position_ids") or not _has(rows, "input_ids"):
        return
    positions, tokens = _of_real_tokens(rows, "position_ids"), tokens_of(rows)
    shifts = positions - tokens.positions()
    if shifts.any() and (shifts != first_position).any():
        raise SeqassetsError(
            'A row\'s "position_ids" do not count up from its start, as where several documents '
            "are packed together. The model would read them as one. Set input: to the stage "
            "before pack. To take each row as one sequence, set this on an earlier stage:\n"
            "  drop: [position_ids]"
        )


def refuse_early_padding(rows: pa.RecordBatch) -> None:
    """Padding gets no vector, so the vectors of tokens after it would not line up with the ids."""
    if not _has(rows, "attention_mask"):
        return
    mask, offsets = flatten(rows["attention_mask"])
    resumes = np.flatnonzero((mask[:-1] == 0) & (mask[1:] != 0)) + 1
    if not np.isin(resumes, offsets).all():
        raise SeqassetsError(
            'A row\'s "attention_mask" has padding before a token, so the vectors of pooling: none '
            'would not line up with its "input_ids". Pad on the right, or not at all.'
        )


def _has(rows: pa.RecordBatch, column: str) -> bool:
    return column in rows.schema.names and not pa.types.is_null(rows[column].type)


def _of_real_tokens(rows: pa.RecordBatch, column: str) -> NDArray[np.integer]:
    """A column that has a value for each id, without the values of padding."""
    if not np.array_equal(offsets_of(rows[column]), offsets_of(rows["input_ids"])):
        raise SeqassetsError(
            f'A row has "{column}" of another length than its "input_ids". If they are left over '
            "from other ids, drop that column in an earlier stage."
        )
    values = real_tokens(rows, column)[0]
    if "attention_mask" in rows.schema.names:
        values = values[np.flatnonzero(flatten(rows["attention_mask"])[0])]
    return values
