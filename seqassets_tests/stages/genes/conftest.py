import pytest

from seqassets_tests.stages.genes.handmade import write_dictionaries


@pytest.fixture(scope="session")
def dictionaries(tmp_path_factory):
    """Made-up dictionaries of both versions, in the folders that the hub has them in."""
    folder = tmp_path_factory.mktemp("dictionaries")
    write_dictionaries(folder / "geneformer", "V2")
    write_dictionaries(folder / "geneformer/gene_dictionaries_30m", "V1")
    return folder


@pytest.fixture
def ranking(dictionaries):
    """Gives the settings of a `rank_genes` stage."""
    stage = {"use": "rank_genes", "dictionaries": str(dictionaries)}
    return lambda version="V1", **settings: stage | {"model_version": version, **settings}
