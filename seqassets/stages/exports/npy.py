"""One NumPy file for each column of a split."""

from collections.abc import Iterable
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.tokens import is_list
from seqassets.stage_api import Batch, Output, Rows


def holds_numbers(kind: pa.DataType) -> bool:
    item = kind.value_type if is_list(kind) else kind
    return bool(pa.types.is_integer(item) or pa.types.is_floating(item) or item == pa.bool_())


def write_npy(rows: Rows, batches: Iterable[Batch], column: str, out: Output) -> None:
    kind = rows.table.schema.field(column).type
    item = np.dtype((kind.value_type if is_list(kind) else kind).to_pandas_dtype())
    width = [len(rows.table[column][0].values or [])] if is_list(kind) else []
    header = {"descr": item.str, "fortran_order": False, "shape": (len(rows), *width)}
    with out.file(f"{rows.split}/{quote(column, safe=' ')}.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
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
