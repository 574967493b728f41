"""Real files, beside the output of Geneformer's own tokenizer."""

import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError
from seqassets.store.name_lists import load_name_list
from seqassets_tests.stages.genes.handmade import CORPORA, SIZES


def build(lab, data, name, version, **source):
    folder = str(data / "cells/dictionaries")
    stage = {"use": "rank_genes", "model_version": version, "dictionaries": folder}
    lab.define({"path": str(data / "cells" / name), **source}, tokens=stage).build()


def scores(lab, data, version):
    """For each cell and token, count / median, from the pickles as Python itself reads them."""
    tokens, medians, aliases = (
        pickle.loads(
            (data / f"cells/dictionaries/{version}/{n}_{CORPORA[version]}.pkl").read_bytes()
        )
        for n in ("token_dictionary", "gene_median_dictionary", "ensembl_mapping_dict")
    )
    cells = lab.asset("raw").arrow().to_pydict()
    names = load_name_list(lab.project._store, cells["gene_list"][0])
    genes = [aliases.get(name.upper()) for name in names]
    token_of = np.array([tokens.get(gene, 0) for gene in genes])
    median_of = np.array([medians[gene] if gene in tokens else np.inf for gene in genes])
    for places, counts in zip(cells["gene_positions"], cells["gene_counts"], strict=True):
        yield np.bincount(token_of[places], counts / median_of[places], SIZES[version])


@pytest.mark.filterwarnings("ignore:numpy.core:DeprecationWarning")
@pytest.mark.parametrize(
    ("ids", "suffix", "version"),
    [
        *(("ensembl", suffix, version) for suffix in ("h5ad", "loom") for version in ("V1", "V2")),
        ("symbols", "h5ad", "V2"),
    ],
)
def test_tokens_are_geneformers_but_for_the_order_of_ties(lab, data, ids, suffix, version):
    build(lab, data, f"golden/pbmc400_{ids}.{suffix}", version, shard_rows=150)
    found = lab.asset("tokens").arrow().to_pydict()
    expected = pq.read_table(data / f"cells/golden/expected_{ids}_{version}.parquet").to_pydict()
    assert len(found["barcode"]) == 400
    assert (found["barcode"], found["length"]) == (expected["barcode"], expected["length"])
    rows = zip(found["input_ids"], expected["input_ids"], scores(lab, data, version), strict=True)
    for ours, theirs, score in rows:
        assert len(set(ours)) == len(ours)
        np.testing.assert_allclose(score[ours], score[theirs], rtol=1e-6)
        if version == "V2":
            assert (ours[0], ours[-1]) == (theirs[0], theirs[-1])


@pytest.mark.parametrize(
    ("name", "source", "version", "cells"),
    [
        ("scvi/pbmc_5k_protein_v3.h5ad", {}, "V1", 200),
        ("tenx/filtered_feature_bc_matrix.h5", {}, "V1", 1107),
        ("tenx/matrix.mtx.gz", {}, "V1", 1107),
        ("tenx", {}, "V1", 1107),
        ("cellxgene/example_invalid_CL.h5ad", {}, "V1", 320),
        ("cellxgene/example_valid.h5ad", {}, "V1", 2),
    ],
)
def test_other_files_build(lab, data, name, source, version, cells):
    build(lab, data, name, version, **source)
    made = lab.version("tokens")
    assert made.rows + made.set_aside.get("empty", 0) == cells
    assert made.rows > 0.9 * cells


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("cellxgene/example_valid.h5ad", {"layer": "X"}, "is not a count.*layer:"),
        ("tenx/barcodes.tsv.gz", {"names": ["barcode"]}, "needs cells"),
        ("tenx/features.tsv.gz", {}, "seems to have no header"),
    ],
)
def test_the_rest_get_their_cause(lab, data, name, source, message):
    with pytest.raises(SeqassetsError, match=message):
        build(lab, data, name, "V1", **source)
