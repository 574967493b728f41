from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.cells import COUNT_COLUMNS, GENE_COUNTS, GENE_LIST, GENE_POSITIONS
from seqassets.columns.tokens import flatten
from seqassets.stage_api import Output, SeqassetsError, Stage, Task, load_gene_list
from seqassets.stages.genes.mitochondrial import is_mitochondrial


class CellQc(Stage):
    """One cell, with scanpy's `n_genes_by_counts`, `total_counts` and `pct_counts_mt`."""

    version = 1
    batch_rows = 256

    mt_genes: list[str] | None = None
    fractional_counts: bool = False

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        if not set(COUNT_COLUMNS) <= set(schema.names):
            raise SeqassetsError(
                f"This stage needs cells, with the columns {', '.join(COUNT_COLUMNS)}, "
                f"but its input has: {', '.join(schema.names)}. Give the source files of cells, "
                "and put this stage before rank_genes."
            )

    def build(self, task: Task, out: Output) -> None:
        mask_of = cache(partial(self._mitochondrial_mask, out))
        for batch in task.batches(self.batch_rows):
            batch = out.keep_filled(batch, GENE_LIST)
            if not batch.rows.num_rows:
                continue
            # After a shuffle the rows have several gene lists, which are laid end to end.
            lists = batch.rows[GENE_LIST].dictionary_encode()
            masks = [mask_of(key) for key in lists.dictionary.to_pylist()]
            starts = np.cumsum([0, *map(len, masks)])[lists.indices.to_numpy()]
            positions, offsets = flatten(batch.rows[GENE_POSITIONS])
            cells = np.repeat(np.arange(len(starts)), np.diff(offsets))
            is_mt = np.concatenate(masks)[starts[cells] + positions]
            counts = batch.rows[GENE_COUNTS].flatten().to_numpy()
            self._warn_unless_counts(counts, out)
            out.add_columns(batch, _metrics(offsets, cells, counts, is_mt))

    def _mitochondrial_mask(self, out: Output, key: str) -> NDArray[np.bool_]:
        names = load_gene_list(self, key)
        is_one = is_mitochondrial if self.mt_genes is None else set(self.mt_genes).__contains__
        mask = np.array([is_one(name) for name in names], np.bool_)
        if not mask.any() and self.mt_genes != []:
            examples = ", ".join(f'"{name[:40]}"' for name in names[:3])
            out.warn(
                f"None of the {len(names):,} genes of gene_list {key} ({examples}, ...) is known "
                "as mitochondrial, so pct_counts_mt is 0 for its cells. Set gene_column: in the "
                "source to symbols or Ensembl ids, list the genes under mt_genes: on this stage, "
                "or set mt_genes: [] if there are none."
            )
        return mask

    def _warn_unless_counts(self, values: NDArray[np.float32], out: Output) -> None:
        is_whole = self.fractional_counts or (values == np.rint(values)).all()
        if not (is_whole and (values >= 0).all()):
            out.warn(
                "Some values are negative, missing or not whole, so the matrix looks logged, "
                "normalised or scaled, and these figures are not those of its counts. Set layer: "
                "in the source to the raw counts, or for estimated counts, fractional_counts: "
                "true on this stage."
            )


def _metrics(
    offsets: NDArray[np.int64],
    cells: NDArray[np.int64],
    counts: NDArray[np.float32],
    is_mt: NDArray[np.bool_],
) -> pa.RecordBatch:
    """`cells` and `is_mt` say of each count whose it is, and whether its gene is mitochondrial."""
    genes = np.diff(offsets).astype(np.int32)
    # Of no weights at all, numpy's sums are integers.
    total = np.bincount(cells, counts, len(genes)).astype(np.float64)
    mitochondrial = np.bincount(cells[is_mt], counts[is_mt], len(genes))
    # As in scanpy, the share of a cell without counts is NaN.
    with np.errstate(invalid="ignore", divide="ignore"):
        percent = 100 * mitochondrial / total
    return pa.record_batch(
        {"n_genes_by_counts": genes, "total_counts": total, "pct_counts_mt": percent}
    )
