from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.stage_api import Output, Stage, Task, load_gene_list
from seqassets.stage_api.columns import GENE_LIST, GENE_POSITIONS, SYMBOL_LIST, flatten
from seqassets.stages.genes.counts import counts_of, require_cells, require_counts
from seqassets.stages.genes.mitochondrial import are_opaque, find_mitochondrial


class CellQc(Stage):
    """One cell, with scanpy's `n_genes_by_counts`, `total_counts` and `pct_counts_mt`."""

    version = 2
    batch_rows = 256

    mt_genes: list[str] | None = None
    fractional_counts: bool = False

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        require_cells(schema)

    def build(self, task: Task, out: Output) -> None:
        masks: dict[str, NDArray[np.bool_]] = {}
        for batch in task.batches(self.batch_rows):
            batch = out.keep_filled(batch, GENE_LIST)
            if not batch.rows.num_rows:
                continue
            positions, offsets = flatten(batch.rows[GENE_POSITIONS])
            counts = counts_of(batch.rows)
            require_counts(counts, offsets, batch, out, may_be_fractional=self.fractional_counts)
            # After a shuffle the rows have several gene lists, which are laid end to end.
            lists = _list_keys(batch.rows).dictionary_encode()
            keys, numbers = lists.dictionary.to_pylist(), lists.indices.to_numpy()
            for number, key in enumerate(keys):
                if key not in masks:
                    origin = batch.origins[np.argmax(numbers == number)]
                    masks[key] = self._mitochondrial_mask(key, origin, out)
            starts = np.cumsum([0, *(len(masks[key]) for key in keys)])[numbers]
            cells = np.repeat(np.arange(len(starts)), np.diff(offsets))
            is_mt = np.concatenate([masks[key] for key in keys])[starts[cells] + positions]
            out.add_columns(batch, _metrics(offsets, cells, counts, is_mt))

    def _mitochondrial_mask(self, keys: str, origin: np.int64, out: Output) -> NDArray[np.bool_]:
        """`origin` is that of a cell with these genes, so that an error can name its file."""
        ids, symbols = (load_gene_list(self, key) for key in keys.split())
        if self.mt_genes is None:
            mask = np.array(find_mitochondrial(ids, symbols), np.bool_)
        else:
            mask = np.isin(ids, self.mt_genes) | np.isin(symbols, self.mt_genes)
        if mask.any() or self.mt_genes == []:
            return mask
        examples = ", ".join(f'"{name[:40]}"' for name in ids[:3])
        if self.mt_genes or (are_opaque(ids) and are_opaque(symbols)):
            out.refuse(
                origin,
                f"the names of this file's genes ({examples}, ...) do not show which are "
                "mitochondrial. List those on this stage, as in mt_genes: [ID, ID], or set "
                "mt_genes: [] if there are none.",
            )
        out.warn(
            f"A file of {len(ids):,} genes ({examples}, ...) has no mitochondrial one, so "
            "pct_counts_mt is 0 for its cells. Set mt_genes: [] on this stage to confirm this."
        )
        return mask


def _list_keys(rows: pa.RecordBatch) -> pa.Array:
    """For each cell the keys of its ids and of its symbols, with a space between."""
    ids = rows[GENE_LIST]
    symbols = rows[SYMBOL_LIST] if SYMBOL_LIST in rows.schema.names else ids
    return pc.binary_join_element_wise(ids, pc.coalesce(symbols, ids), " ")


def _metrics(
    offsets: NDArray[np.int64],
    cells: NDArray[np.int64],
    counts: NDArray[np.float32],
    is_mt: NDArray[np.bool_],
) -> pa.RecordBatch:
    """`cells` and `is_mt` say of each count whose it is, and whether its gene is mitochondrial."""
    zeros = np.flatnonzero(counts == 0)
    genes = np.diff(offsets - np.searchsorted(zeros, offsets)).astype(np.int32)
    # Of no weights at all, numpy's sums are integers.
    total = np.bincount(cells, counts, len(genes)).astype(np.float64)
    mitochondrial = np.bincount(cells[is_mt], counts[is_mt], len(genes))
    # As in scanpy, the share of a cell without counts is NaN.
    with np.errstate(invalid="ignore", divide="ignore"):
        percent = 100 * mitochondrial / total
    return pa.record_batch(
        {"n_genes_by_counts": genes, "total_counts": total, "pct_counts_mt": percent}
    )
