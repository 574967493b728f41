"""One NumPy file for each column of a split."""

from collections.abc import Callable, Iterable
from typing import IO, Any, NoReturn
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import Batch, Output, Rows
from seqassets.stage_api.columns import PAIR_MASKS, TokenInfo, flatten, is_fingerprint, is_list

_PADDED_IDS_AT_ONCE = 1 << 22


def holds_numbers(kind: pa.DataType) -> bool:
    item = _item_type(kind)
    return bool(pa.types.is_integer(item) or pa.types.is_floating(item) or item == pa.bool_())


def is_padded_here(field: pa.Field) -> bool:
    return field.name in PAIR_MASKS and TokenInfo.of(field).pad_id is not None


def may_need_nan(field: pa.Field) -> bool:
    """Whether a null would turn the column into floats. A token id is never missing."""
    return not (_holds_tokens(field) or pa.types.is_floating(_item_type(field.type)))


def has_nulls(values: pa.Array) -> bool:
    return bool(values.null_count or (is_list(values.type) and values.flatten().null_count))


def write_npy(
    rows: Rows, batches: Iterable[Batch], column: str, length: int, out: Output, *, as_floats: bool
) -> None:
    """`length` is that of stored lists. `as_floats` is for whole numbers or flags with nulls."""
    field = rows.schema.field(column)
    if is_padded_here(field):
        _write_padded(rows, batches, column, TokenInfo.of(field).pad_id or 0, out)
        return
    kind = pa.float64() if as_floats else _item_type(field.type)
    bits = 8 if is_fingerprint(field) else 1
    width = [length * bits] if is_list(field.type) else []
    with _opened(rows, column, np.dtype(kind.to_pandas_dtype()), width, out) as file:
        for batch in batches:
            values = batch.rows[column]
            if width:
                refuse_unfit_lists(batch, field, width[0], out.refuse)
            items = values.flatten() if width else values
            if as_floats and pa.types.is_integer(items.type):
                _refuse_rounding(batch, column, out)
            numbers = items.cast(kind).to_numpy(zero_copy_only=False)
            if width and values.null_count:
                filled = np.full((len(values), *width), np.nan, numbers.dtype)
                is_there = values.is_valid().to_numpy(zero_copy_only=False)
                filled[is_there] = numbers.reshape(is_there.sum(), *width)
                numbers = filled
            file.write(numbers.data)


def width_of(rows: Rows, column: str) -> int | None:
    """The length of the first list that is not null."""
    if pa.types.is_fixed_size_list(kind := rows.schema.field(column).type):
        return int(kind.list_size)
    for batch in rows.select([column]).batches():
        if batch[column].null_count < len(batch):
            return int(batch[column].value_lengths().drop_null()[0].as_py())
    return None


def refuse_unfit_lists(
    batch: Batch, field: pa.Field, width: int, refuse: Callable[[Any, str], NoReturn]
) -> None:
    values, is_tokens = batch.rows[field.name], _holds_tokens(field)
    uneven = pc.not_equal(values.value_lengths().fill_null(-1 if is_tokens else width), width)
    if uneven.true_count:
        refuse(
            batch.origins[pc.index(uneven, True).as_py()],
            f'"{field.name}" does not have the {width:,} items of the first row, and a .npy file '
            "has one width. Pack the rows first, or choose columns:.",
        )
    if is_tokens and values.flatten().null_count:
        refuse(
            batch.origins[pc.index(values.flatten().is_null(), True).as_py() // width],
            f'"{field.name}" has a null, which is no token id. Filter such rows out, or choose '
            "columns:.",
        )


def _refuse_rounding(batch: Batch, column: str, out: Output) -> None:
    values = batch.rows[column]
    items = values.flatten() if is_list(values.type) else values
    for limit in pc.min_max(items).values():
        if abs(limit.as_py() or 0) > 2**53:
            row = pc.index(items, limit).as_py()
            row = pc.list_parent_indices(values)[row].as_py() if is_list(values.type) else row
            out.refuse(
                batch.origins[row],
                f'"{column}" has nulls, so it is written as floats, which would round {limit}. '
                "Filter out the rows without it, or choose columns:.",
            )


def _holds_tokens(field: pa.Field) -> bool:
    return field.name in ("input_ids", *PAIR_MASKS) or bool(TokenInfo.of(field).tokenizer)


def _item_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if is_list(kind) else kind


def _write_padded(
    rows: Rows, batches: Iterable[Batch], column: str, pad_id: int, out: Output
) -> None:
    """`pack` does not take preference pairs, so they are padded here, with a mask beside each."""
    lengths = (batch[column].value_lengths() for batch in rows.select([column]).batches())
    width = max(pc.max(each).as_py() or 1 for each in lengths)
    step = max(1, _PADDED_IDS_AT_ONCE // width)
    with (
        _opened(rows, column, np.dtype(np.int32), [width], out) as ids_file,
        _opened(rows, PAIR_MASKS[column], np.dtype(np.int8), [width], out) as mask_file,
    ):
        for batch in batches:
            for start in range(0, len(batch.rows), step):
                ids, offsets = flatten(batch.rows[column].slice(start, step))
                mask = np.arange(width) < np.diff(offsets)[:, None]
                padded = np.full(mask.shape, pad_id, np.int32)
                padded[mask] = ids
                ids_file.write(padded.data)
                mask_file.write(mask.data)


def _opened(rows: Rows, name: str, item: np.dtype[Any], width: list[int], out: Output) -> IO[bytes]:
    """A column's file, with its header written."""
    file = out.file(f"{rows.split}/{quote(name, safe=' ')}.npy").open("wb")
    header = {"descr": item.str, "fortran_order": False, "shape": (len(rows), *width)}
    np.lib.format.write_array_header_1_0(file, header)
    return file
