from pathlib import Path

import datasets

from seqassets_tests.lab import numbered


def test_datasets_keeps_its_caches_out_of_the_store(lab):
    lab.write("a.csv", numbered(6))
    lab.define({"path": "a.csv", "shard_rows": 4}).build()
    asset = lab.asset("raw")
    before = set(lab.store.rglob("*"))

    def derived():
        rows = asset.dataset().map(lambda row: {"n": int(row["id"])})
        return rows.filter(lambda row: row["n"] % 2).shuffle(seed=0)

    assert sorted(derived()["n"]) == [1, 3, 5]
    assert sorted(asset.dataset().shuffle(seed=0)["id"]) == list("012345")
    assert set(lab.store.rglob("*")) == before
    files = [Path(file["filename"]) for file in derived().cache_files]
    assert files and all(f.is_relative_to(datasets.config.HF_DATASETS_CACHE) for f in files)
    assert derived().cache_files == derived().cache_files


def test_a_dataset_opens_where_the_cache_cannot_be_written(lab, monkeypatch):
    lab.write("a.csv", numbered(3))
    lab.define("a.csv").build()
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", lab.write("not a folder", ""))
    assert list(lab.asset("raw").dataset()["id"]) == ["0", "1", "2"]


def test_a_data_frame_rounds_no_integer(lab):
    lab.write_rows("a.jsonl", [{"id": 2**53 + 1, "text": "a"}, {"id": None, "text": "b"}])
    lab.define("a.jsonl").build()
    assert lab.asset("raw").pandas()["id"].tolist() == [2**53 + 1, None]
