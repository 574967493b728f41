import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.stage_api import Output, Stage, Task, load_gene_list
from seqassets.stage_api.columns import (
    COUNT_COLUMNS,
    GENE_LIST,
    GENE_POSITIONS,
    SYMBOL_LIST,
    Numbers,
    flatten,
)
from seqassets.stages.genes.counts import counts_of, require_cells, require_counts

# The numbers in the Ensembl ids of the mitochondrial genes.
_HUMAN = (
    *(198695, 198712, 198727, 198763, 198786, 198804, 198840, 198886, 198888, 198899, 198938),
    *(209082, 210049, 210077, 210082, 210100, 210107, 210112, 210117, 210127, 210135, 210140),
    *(210144, 210151, 210154, 210156, 210164, 210174, 210176, 210184, 210191, 210194, 210195),
    *(210196, 211459, 212907, 228253),
)
_MOUSE = (*range(64336, 64362), *range(64363, 64373), 65947)
_ENSEMBL_IDS = frozenset(
    [*(f"ENSG{number:011d}" for number in _HUMAN), *(f"ENSMUSG{number:011d}" for number in _MOUSE)]
)
# With a reference of several genomes, Cell Ranger writes GRCh38_MT-ND1 and mm10___mt-Nd1.
# Flies have mt:ND1, and R respells MT-ND1 as MT.ND1.
_PREFIXED = re.compile(r"(.*_)?MT([-:].*|[._](ND[1-6]L?|CO[1-3]|ATP[68]|CYT?B|RNR[12]|T[A-Z]\d?))")
# Pigs, chickens, macaques and many others have no prefix. Then come worms, yeast and Arabidopsis.
_BARE = re.compile(
    r"ND[1-6]L?|COX[1-3]|ATP[68]|CYTB"
    r"|NDUO-[1-6]|NDFL-4|CTC-[1-3]|CTB-1|ATP-6|Q0\d{3}|ATMG\d{5}"
)
_SERIAL = re.compile(r"\d{5}|^\d+$")
_KNOWN_ID = re.compile(r"(.*_)?ENS(MUS)?G\d{11}.*")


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
        for batch in task.batches(self.batch_rows, [*COUNT_COLUMNS, SYMBOL_LIST]):
            batch = out.keep_filled(batch, GENE_LIST)
            if not batch.rows.num_rows:
                continue
            positions, offsets = flatten(batch.rows[GENE_POSITIONS])
            counts = counts_of(batch.rows)
            require_counts(counts, offsets, batch, out, self.fractional_counts)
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
            # Left out of the batch, the counts are carried along without being compared.
            batch = batch.without_columns()
            out.add_columns(batch, _metrics(offsets, cells, counts, is_mt))

    def _mitochondrial_mask(self, keys: str, origin: np.int64, out: Output) -> NDArray[np.bool_]:
        """`origin` is that of a cell with these genes, so that an error can name its file."""
        ids, symbols = (load_gene_list(self, key) for key in keys.split())
        if self.mt_genes is None:
            mask = np.array(_find_mitochondrial(ids, symbols), np.bool_)
        else:
            mask = np.isin(ids, self.mt_genes) | np.isin(symbols, self.mt_genes)
        if mask.any() or self.mt_genes == []:
            return mask
        examples = ", ".join(f'"{name[:40]}"' for name in ids[:3])
        if self.mt_genes or (_are_opaque(ids) and _are_opaque(symbols)):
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
    offsets: Numbers, cells: Numbers, counts: NDArray[np.float32], is_mt: NDArray[np.bool_]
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


def _find_mitochondrial(ids: Sequence[str], symbols: Sequence[str]) -> list[bool]:
    """For each gene, whether its id or its symbol shows it to be mitochondrial, in any case."""
    genes = [(i.strip().upper(), s.strip().upper()) for i, s in zip(ids, symbols, strict=True)]
    found = [any(map(_is_marked, names)) for names in genes]
    if any(found):
        return found
    bare = [next(filter(_BARE.fullmatch, names), "") for names in genes]
    # In old human files, COX1 and COX2 are genes of the nucleus.
    has_others = any(name and not name.startswith("COX") for name in bare)
    return list(map(bool, bare)) if has_others else found


def _are_opaque(names: Sequence[str]) -> bool:
    """Whether these are mostly numbers of a kind that would not show a mitochondrial gene."""
    numbered = sum(
        bool(_SERIAL.search(name)) and not _KNOWN_ID.fullmatch(name.strip().upper())
        for name in names
    )
    return 2 * numbered > sum(map(bool, names))


def _is_marked(name: str) -> bool:
    unversioned = name.rpartition("_")[2].partition(".")[0]
    return unversioned in _ENSEMBL_IDS or bool(_PREFIXED.fullmatch(name))
