"""After an upgrade, the rows whose results were wrong go through the model, and no others."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import yaml

from seqassets import SeqassetsError
from seqassets.encoder.base import BaseEncoder

# By stage of released_vectors.py, how many rows had wrong results. The others had none.
WRONG = {"inaccurate": 8, "cut": 3, "own_cut": 3, "unscaled": 8, "prompted": 6}


def unpack(lab, release):
    with tarfile.open(Path(__file__).with_name(f"vectors-{release}.tar.xz")) as archive:
        archive.extractall(lab.folder, filter="tar")
    return yaml.safe_load(lab.file.read_text())["pipelines"]


def results(lab, asset):
    return np.array([row.get("embedding", row.get("score")) for row in lab.rows(asset)])


@pytest.mark.parametrize(
    ("release", "is_published"), [("0.1.0", True), ("0.2.0", True), ("0.2.0", False)]
)
def test_only_wrong_results_are_computed_again(lab, release, is_published, monkeypatch):
    pipelines = unpack(lab, release)
    stages = [*pipelines["p"]["stages"]][1:]
    wrong = {f"p/{name}": WRONG.get(name, 0) for name in stages}
    wrong["pairs/typed"] = 2 if release == "0.1.0" else 0
    before = {asset: results(lab, asset) for asset in wrong}
    if is_published:
        # No shard is what it was, so only the rows' keys can lead to the old results.
        pipelines["p"]["source"]["shard_rows"] = 5
    else:
        # As after a build that was interrupted, there are shards and no versions.
        shutil.rmtree(lab.store / ".seqassets/assets")
        # It would find the right vectors in the shard of the stage `own`.
        del pipelines["p"]["stages"]["unscaled"], wrong["p/unscaled"]
    del pipelines["pairs"]["stages"]["adapted"]
    encode, encoded = BaseEncoder.encode, []

    def counted(self, ids, offsets, **options):
        encoded.append(len(offsets) - 1)
        return encode(self, ids, offsets, **options)

    monkeypatch.setattr(BaseEncoder, "encode", counted)
    lab.define_all(**pipelines).build_all()
    assert {asset: lab.project._version(asset).counts["encoded"] for asset in wrong} == wrong
    # Only the inaccurate rows may have run twice: in bfloat16, and then in float32.
    assert 0 <= sum(encoded) - sum(wrong.values()) <= WRONG["inaccurate"]
    after = {asset: results(lab, asset) for asset in wrong}
    shutil.rmtree(lab.store)
    lab.build_all()
    for asset, count in wrong.items():
        assert (before[asset] != after[asset]).reshape(len(after[asset]), -1).any(1).sum() == count
        tolerance = 0.05 if asset == "p/halved" else 2e-5
        np.testing.assert_allclose(after[asset], results(lab, asset), atol=tolerance, err_msg=asset)


def test_settling_a_refusal_or_naming_the_old_default_encodes_nothing(lab):
    pipelines = unpack(lab, "0.2.0")
    with pytest.raises(SeqassetsError, match="ignore_weights"):
        lab.build_all("pairs/adapted")
    pipelines["pairs"]["stages"]["adapted"]["ignore_weights"] = ["*.adapter.*"]
    pipelines["p"]["stages"]["unscaled"]["pooling"] = "mean"
    assets = "pairs/adapted", "p/unscaled", "p/plain"
    lab.define_all(**pipelines).build_all(*assets)
    pipelines["p"]["stages"]["plain"] |= {"pooling": "mean", "drop": ["text"]}
    assert lab.define_all(**pipelines).build_all(*assets) == {"p/plain": [0]}
    assert [lab.project._version(asset).counts["encoded"] for asset in assets] == [0, 0, 0]


def test_results_move_to_another_column_and_replace_none_unasked(lab):
    pipelines = unpack(lab, "0.2.0")
    stages, vectors = pipelines["p"]["stages"], results(lab, "p/plain").tolist()
    stages["plain"]["output"], stages["classes"]["output"] = "vector", "predicted_"
    lab.define_all(**pipelines).build_all("p/plain", "p/classes")
    assert [lab.version(name).counts["encoded"] for name in ("plain", "classes")] == [0, 0]
    assert lab.column("plain", "vector") == vectors
    stages["again"] = {"use": "embed", "model": "plain", "input": "uncut"}
    with pytest.raises(SeqassetsError, match="output: new_embedding"):
        lab.define_all(**pipelines).build_all("p/again")
    stages["again"]["output"] = "embedding"
    assert lab.define_all(**pipelines).build_all("p/again") == {"p/again": [0]}


def test_nothing_is_copied_from_another_model(lab):
    unpack(lab, "0.2.0")
    shutil.copy(lab.folder / "alike/model.safetensors", lab.folder / "unit")
    lab.build_all("p/scaled")
    assert lab.version("scaled").counts["encoded"] == 8
