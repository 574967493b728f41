import re
import runpy
from pathlib import Path

import dagster as dg
import numpy as np
import pytest

from seqassets import starters

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def molecules(lab, tiny_model, monkeypatch):
    """The starter, on a model that is quicker still."""
    starters.write_starters(lab.file, ["molecules"])
    quick = lab.file.read_text().replace(
        "sentence-transformers/all-MiniLM-L6-v2", tiny_model("bert")
    )
    lab.file.write_text(quick)
    lab.build()
    monkeypatch.chdir(lab.folder)
    return lab.project


def test_a_user_s_dagster_asset_depends_on_and_reads_the_embeddings(molecules):
    example = runpy.run_path(str(EXAMPLES / "dagster_asset.py"))
    definitions, asset = example["defs"], example["typical_molecules"]
    dg.Definitions.validate_loadable(definitions)
    parents = definitions.resolve_asset_graph().get(asset.key).parent_keys
    assert parents == {dg.AssetKey(["molecules", "embeddings"])}
    result = dg.materialize([asset], resources=definitions.resources)
    (event,) = result.asset_materializations_for_node("typical_molecules")
    rows = molecules.asset("molecules/embeddings").pandas()
    vectors = np.stack(rows["embedding"])
    cosines = vectors @ vectors.mean(0) / np.linalg.norm(vectors, axis=1)
    assert event.metadata["smiles"].value == rows["smiles"][np.argsort(-cosines)[:5]].tolist()


def test_trainer_learns_from_the_loader(molecules, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["train_masked_lm.py", "molecules/tokens"])
    runpy.run_path(str(EXAMPLES / "train_masked_lm.py"), run_name="__main__")
    first, last = re.search(r"from (\S+) to (\S+)\.$", capsys.readouterr().out).groups()
    assert float(last) < 0.8 * float(first)
