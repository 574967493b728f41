"""What both stages ask of their input: cells, whose values are counts."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Batch, Output, SeqassetsError
from seqassets.stage_api.columns import COUNT_COLUMNS, GENE_COUNTS, Numbers


def require_cells(schema: pa.Schema) -> None:
    if not set(COUNT_COLUMNS) <= set(schema.names):
        raise SeqassetsError(
            f"This stage needs cells, with the columns {', '.join(COUNT_COLUMNS)}, but its input "
            f"has: {', '.join(schema.names)}. Give the source .h5ad or .loom files, or Cell "
            "Ranger's, and put this stage before rank_genes."
        )


def counts_of(rows: pa.RecordBatch) -> NDArray[np.float32]:
    """The cells' values, end to end.

    NaN becomes 0. An outer join leaves it in a dense matrix for the genes that a sample lacks, and
    leaves 0 in a sparse one.
    """
    counts: NDArray[np.float32] = rows[GENE_COUNTS].flatten().to_numpy()
    is_missing = np.isnan(counts)
    return np.where(is_missing, np.float32(0), counts) if is_missing.any() else counts


def require_counts(
    counts: NDArray[np.float32], offsets: Numbers, batch: Batch, out: Output, fractional: bool
) -> None:
    is_count = (counts >= 0) & (counts < np.inf)
    if not fractional:
        is_count &= counts == np.rint(counts)
    if is_count.all():
        return
    place = np.argmin(is_count)
    problem = (
        f"{counts[place]!s} is not a count, so the matrix looks logged, normalised or scaled. "
        "Name the raw counts in the source, often with layer: raw or layer: counts."
    )
    if 0 < counts[place] < np.inf:
        problem += " For estimated counts, set fractional_counts: true on this stage."
    out.refuse(batch.origins[np.searchsorted(offsets, place, "right") - 1], problem)
