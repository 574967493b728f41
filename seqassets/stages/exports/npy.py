"""One NumPy file for each column of a split."""

from collections.abc import Iterable
from typing import IO, Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import Batch, Output, Rows
from seqassets.stage_api.columns import PAIR_MASKS, TokenInfo, flatten, is_list

_PADDED_IDS_AT_ONCE = 1 << 22


def holds_numbers(kind: pa.DataType) -> bool:
    item = kind.value_type if is_list(kind) else kind
    return bool(pa.types.is_integer(item) or pa.types.is_floating(item) or item == pa.bool_())


def write_npy(rows: Rows, batches: Iterable[Batch], column: str, out: Output) -> None:
    field = rows.schema.field(column)
    kind, pad_id = field.type, TokenInfo.of(field).pad_id
    if column in PAIR_MASKS and pad_id is not None:
        _write_padded(rows, batches, column, pad_id, out)
        return
    item = np.dtype((kind.value_type if is_list(kind) else kind).to_pandas_dtype())
    first = next(rows.select([column]).batches(1))[column]
    width = [len(first[0].values or [])] if is_list(kind) else []
    with _opened(rows, column, item, width, out) as file:
        for _, batch, origins in batches:
            values = batch[column]
            if width:
                uneven = pc.not_equal(values.value_lengths().fill_null(-1), width[0])
                if uneven.true_count:
                    out.refuse(
                        origins[pc.index(uneven, True).as_py()],
                        f'"{column}" does not have the {width[0]:,} items of the first row, and a '
                        ".npy file has one width. Pack the rows first, or choose columns:.",
                    )
                values = values.flatten()
            if values.null_count:
                row = pc.index(values.is_null(), True).as_py() // max(width, default=1)
                problem = f'"{column}" has a null, which a .npy file cannot hold.'
                out.refuse(origins[row], f"{problem} Filter such rows out, or choose columns:.")
            file.write(values.to_numpy(zero_copy_only=False).data)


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
