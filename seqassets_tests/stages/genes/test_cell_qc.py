import numpy as np
import pytest

from seqassets import SeqassetsError
from seqassets.testing import run_stage
from seqassets_tests.stages.genes.handmade import write_h5ad

METRICS = ["n_genes_by_counts", "total_counts", "pct_counts_mt"]


def metrics(lab):
    return lab.asset("qc").arrow().select(METRICS).to_pandas().to_numpy()


def warnings(lab):
    return [text for shard in lab.version("qc").shards for text in shard.manifest.warnings]


def test_each_file_is_judged_by_its_own_genes_also_after_a_shuffle(lab):
    mitochondrial = ["MT-ND1", "mt-Nd1", "ENSG00000198888.2", "ENSMUSG00000065947", "mm10___mt-Co1"]
    for number, name in enumerate(mitochondrial):
        genes, counts = np.roll([name, "MTOR", "MT1A"], number), np.roll([1, 3, 0], number)
        write_h5ad(lab.folder / f"{number}.h5ad", [counts, [0, 0, 0]], genes.tolist())
    mixed = {"use": "shuffle", "seed": 0, "splits": {"train": "rest"}}
    kept = {"use": "filter", "where": "pct_counts_mt < 30"}
    lab.define("*.h5ad", mixed=mixed, qc={"use": "cell_qc"}, kept=kept).build()
    found = metrics(lab)
    np.testing.assert_equal(found[np.argsort(found[:, 0])], [[0, 0, np.nan]] * 5 + [[2, 4, 25]] * 5)
    assert (lab.version("kept").rows, warnings(lab)) == (5, [])


@pytest.mark.parametrize(
    ("gene", "symbol", "other"),
    [
        ("ENSRNOG00000000002", "Mt-co1", "Mt1"),
        ("ENSSSCG00000000002", "CYTB", "COX4I1"),
        ("FBgn0000002", "mt:CoI", "mtd"),
        ("WBGene00000002", "nduo-1", "mtl-1"),
        ("4535", "MT.ND1", "COX2"),
    ],
)
def test_a_symbol_beside_the_id_shows_a_mitochondrial_gene(lab, gene, symbol, other):
    ids, symbols = [f"{gene}1", gene], [other, symbol]
    write_h5ad(lab.folder / "a.h5ad", [[3, 1]], symbols, var={"gene_ids": ids})
    write_h5ad(lab.folder / "b.h5ad", [[1, 3]], ids, var={"feature_name": symbols})
    lab.define({"path": "*.h5ad", "columns": ["barcode"]}, qc={"use": "cell_qc"}).build()
    assert (lab.column("qc", "pct_counts_mt"), warnings(lab)) == ([25, 75], [])


def test_ids_that_say_nothing_stop_the_build_until_the_genes_are_listed(lab):
    ids = ["ENSRNOG00000000001", "ENSRNOG00000000002"]
    write_h5ad(lab.folder / "a.h5ad", [[1, 3]], ids)
    for settings in ({}, {"mt_genes": ["a typo"]}):
        with pytest.raises(SeqassetsError, match=r"a\.h5ad.*do not show which.*mt_genes:"):
            lab.define("a.h5ad", qc={"use": "cell_qc", **settings}).build()
    for genes, percent in ([], 0), (ids[:1], 25):
        lab.define("a.h5ad", qc={"use": "cell_qc", "mt_genes": genes}).build()
        assert (metrics(lab).tolist(), warnings(lab)) == ([[2, 4, percent]], [])


def test_logged_values_are_refused_and_missing_ones_are_not_counted(lab):
    write_h5ad(
        lab.folder / "a.h5ad", [[1, np.nan, 1], [0.5, 1.5, 0]], ["MT-ND1", "A", "B"], "dense"
    )
    with pytest.raises(SeqassetsError, match=r"a\.h5ad, line 2.*not a count.*layer:"):
        lab.define("a.h5ad", qc={"use": "cell_qc"}).build()
    lab.define("a.h5ad", qc={"use": "cell_qc", "fractional_counts": True}).build()
    assert metrics(lab).tolist() == [[2, 2, 50], [2, 2, 25]]


def test_rows_that_are_not_cells_are_refused():
    with pytest.raises(SeqassetsError, match=r"needs cells.*before rank_genes"):
        run_stage("cell_qc", [{"input_ids": [1]}])


@pytest.mark.filterwarnings("ignore")
def test_real_cells_get_the_figures_of_scanpy(lab, data):
    import scanpy

    cells = data / "cells"
    symbols = scanpy.read_h5ad(cells / "golden/pbmc400_symbols.h5ad")
    symbols.var_names = symbols.var["ensembl_id"].to_numpy(str)
    files = {
        "golden/pbmc400_symbols.h5ad": symbols,
        "scvi/pbmc_5k_protein_v3.h5ad": scanpy.read_h5ad(cells / "scvi/pbmc_5k_protein_v3.h5ad"),
        "tenx/matrix.mtx.gz": scanpy.read_10x_mtx(cells / "tenx"),
    }
    for name, matrix in files.items():
        matrix.var["mt"] = matrix.var_names.str.startswith("MT-")
        # Without this, scanpy compiles code for most of a minute.
        matrix.X = matrix.to_df().to_numpy()
        expected, _ = scanpy.pp.calculate_qc_metrics(matrix, qc_vars=["mt"], percent_top=None)
        lab.define(cells / name, qc={"use": "cell_qc"}).build()
        np.testing.assert_allclose(metrics(lab), expected[METRICS].to_numpy(float), rtol=1e-6)
        assert bool(warnings(lab)) != matrix.var["mt"].any()
    assert symbols.var["mt"].sum() == 13
