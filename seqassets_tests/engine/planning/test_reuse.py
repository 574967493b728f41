"""Only what changed is rebuilt, and `plan` says why."""

import shutil

import pytest

from seqassets.engine.ingest import read_task
from seqassets.store.layout import manifest_key
from seqassets_tests.lab import Lab

NOTHING = {"raw": [], "filtered": [], "tokens": [], "embeddings": []}


def molecules(count):
    return "id,smiles\n" + "".join(
        f"{n},{'C' * (n % 9 + 1)}N{'O' * (n % 7)}\n" for n in range(count)
    )


def define(lab, **embed):
    lab.define(
        {"path": "data/*.csv", "shard_rows": 10},
        filtered={"use": "filter", "column": "smiles", "min_length": 4},
        tokens={"use": "tokenize", "column": "smiles", "tokenizer": "model"},
        embeddings={"use": "embed", "model": "model", **embed},
    )


@pytest.fixture
def built(lab, tiny_model):
    shutil.copytree(tiny_model("bert"), lab.folder / "model")
    lab.write("data/a.csv", molecules(35))
    define(lab)
    assert lab.reasons()["embeddings"] == dict.fromkeys(range(4), "never built")
    assert not lab.store.exists()
    assert lab.build() == {stage: [0, 1, 2, 3] for stage in NOTHING}
    return lab


def test_a_second_build_reads_no_data(built, monkeypatch):
    monkeypatch.delattr(read_task, "read_file")
    version = built.asset("embeddings").version
    assert built.reasons() == {}
    assert built.build() == NOTHING
    assert built.asset("embeddings").version == version


def test_appending_rebuilds_the_last_shard_and_the_new_ones(built):
    built.write("data/a.csv", molecules(52))
    reasons = built.reasons()
    assert reasons["raw"] == dict.fromkeys([3, 4, 5], "rows added to data/a.csv")
    assert reasons["embeddings"] == {3: "input changed: p/tokens", 4: "new shard", 5: "new shard"}
    assert built.build() == {stage: [3, 4, 5] for stage in NOTHING}


def test_editing_a_row_rebuilds_one_shard_a_stage(built):
    built.write("data/a.csv", molecules(35).replace("\n14,", "\n14,Br"))
    reasons = built.reasons()
    assert reasons["raw"] == {1: "rows changed in data/a.csv"}
    assert reasons["filtered"] == {1: "input changed: p/raw"}
    assert built.build() == {stage: [1] for stage in NOTHING}


def test_a_rebuilt_shard_with_the_same_content_stops_there(built):
    built.write("data/a.csv", molecules(35).replace("\n0,CN", "\n0,CO"))
    assert built.build() == {**NOTHING, "raw": [0], "filtered": [0]}


def test_changing_pooling_rebuilds_only_embed_and_changing_it_back_nothing(built):
    first = built.asset("embeddings").version
    define(built, pooling="cls")
    assert built.reasons() == {"embeddings": dict.fromkeys(range(4), "settings changed: pooling")}
    assert built.build() == {**NOTHING, "embeddings": [0, 1, 2, 3]}
    assert built.asset("embeddings").version != first
    define(built, device="cpu")
    assert built.build() == NOTHING
    assert built.asset("embeddings").version == first


def test_new_weights_rebuild_embed_but_not_the_tokens_from_the_same_folder(built, tmp_path):
    from seqassets_tests.tiny_models import save_tiny_model

    other = save_tiny_model("bert", tmp_path / "other", seed=1)
    shutil.copy(other / "model.safetensors", built.folder / "model")
    assert built.reasons() == {"embeddings": dict.fromkeys(range(4), "content changed: model")}
    assert built.build() == {**NOTHING, "embeddings": [0, 1, 2, 3]}


def test_moving_copying_renaming_and_workers_rebuild_nothing(built, tmp_path):
    rows = built.asset("embeddings").arrow()
    moved = Lab(built.folder.rename(tmp_path / "moved"))
    assert moved.build(workers=2) == NOTHING
    copied = Lab(shutil.copytree(moved.folder, tmp_path / "copied", symlinks=True))
    shutil.rmtree(moved.folder)
    (copied.folder / "data/a.csv").rename(copied.folder / "data/b.csv")
    assert copied.reasons() == {}
    assert copied.build() == NOTHING
    assert copied.version("raw").readings[0].files == ["data/b.csv"]
    assert copied.asset("embeddings").arrow().equals(rows)


def test_a_new_first_file_shifts_the_others_without_rebuilding_them(built):
    built.write("data/0.csv", "id,smiles\nx,CCCCCC\n")
    assert built.reasons()["raw"] == {0: "new file data/0.csv"}
    assert built.build() == {stage: [0] for stage in NOTHING}


@pytest.mark.parametrize("stage", ["raw", "tokens"])
def test_a_deleted_shard_is_built_again(built, stage):
    fingerprint = built.version(stage).shards[2].manifest.fingerprint
    built.project._store.storage.delete([manifest_key(fingerprint)])
    assert built.reasons()[stage] == {2: "missing from the store"}
    assert built.build() == {**NOTHING, stage: [2]}
