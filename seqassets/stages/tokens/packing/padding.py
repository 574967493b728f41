"""One row for each row, cut or padded on the right."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api.columns import IGNORED_LABEL, joined_ranges
from seqassets.stages.tokens.packing.documents import Documents

FILLERS = {
    "labels": IGNORED_LABEL,
    "position_ids": 0,
    "token_type_ids": 0,
    "special_tokens_mask": 1,
}
"""Columns that are cut and padded along with `input_ids`. Any other is padded with 0."""


def padded(
    documents: Documents, length: int, pad_id: int, *, keep_end: bool = False
) -> dict[str, NDArray[np.integer]]:
    offsets, sizes = documents.offsets, np.diff(documents.offsets)
    mask, too_long = np.arange(length) < sizes[:, None], sizes > length
    kept = joined_ranges(offsets[:-1], np.minimum(sizes, length)) if too_long.any() else slice(None)
    fillers: Mapping[str, int] = {**FILLERS, "input_ids": pad_id}
    grids: dict[str, NDArray[np.integer]] = {}
    for name, values in documents.columns.items():
        grids[name] = np.full(mask.shape, fillers.get(name, 0), np.int32)
        grids[name][mask] = values[kept]
        if keep_end:
            grids[name][too_long, -1] = values[offsets[1:][too_long] - 1]
    return grids | {"attention_mask": mask.view(np.int8)}


def sources_of(rows: pa.RecordBatch) -> pa.RecordBatch:
    """`src_ids` and any `src_mask`, under the names that ids and their mask usually have."""
    names = {"src_ids": "input_ids", "src_mask": "attention_mask"}
    return pa.record_batch(
        {new: rows[old] for old, new in names.items() if old in rows.schema.names}
    )
