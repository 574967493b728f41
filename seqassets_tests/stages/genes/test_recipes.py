import pickle
import sys

import datasets
import numpy as np
import pytest
import torch

from seqassets import SeqassetsError
from seqassets.starters import write_starters
from seqassets_tests.stages.genes.handmade import SIZES, gene, write_h5ad
from seqassets_tests.tiny_models import tiny_model


def test_the_starter_builds_without_the_extra_and_equals_datasets(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    write_starters(lab.file, ["genes"])
    lab.build()
    source = datasets.Dataset.from_file(str(lab.folder / "data/synthetic_cells.arrow"))
    shuffled = source.shuffle(seed=42, keep_in_memory=True)
    for split, rows in (("train", slice(1000)), ("test", slice(1000, 1200))):
        made = datasets.load_from_disk(lab.store / "genes/subset" / split)[:]
        assert made == shuffled[rows]
        lengths = pickle.loads((lab.store / f"genes/lengths/{split}.pkl").read_bytes())
        assert lengths == list(map(len, made["input_ids"]))


def test_cells_without_the_extra_say_how_to_install_it(lab, monkeypatch):
    write_h5ad(lab.folder / "a.h5ad", [[1]], [gene(10)])
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(SeqassetsError, match=r"pip install.*\[cells\]"):
        lab.define("a.h5ad").build()


@pytest.mark.parametrize(("version", "pooling"), [("V1", "mean"), ("V2", "cls")])
def test_cells_go_on_through_embed(lab, ranking, version, pooling):
    # Like Geneformer's, this folder has a model and no tokenizer.
    model = tiny_model("bert", vocab_size=SIZES[version], pad_token_id=0)
    model.save_pretrained(lab.folder / "model")
    counts = np.random.default_rng(0).poisson(1, (5, 30))
    write_h5ad(lab.folder / "a.h5ad", counts, [gene(n) for n in range(20_000, 20_030)])
    embed = {"use": "embed", "model": "model", "pooling": pooling}
    lab.define("a.h5ad", tokens=ranking(version), vectors=embed).build()
    rows = lab.asset("vectors").arrow().to_pylist()
    assert len(rows) == 5
    for row in rows:
        with torch.no_grad():
            states = model(torch.tensor([row["input_ids"]])).last_hidden_state[0]
        expected = states.mean(0) if pooling == "mean" else states[0]
        np.testing.assert_allclose(row["embedding"], expected, atol=1e-4)
