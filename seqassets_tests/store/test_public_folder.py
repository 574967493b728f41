"""The folder's format is internal to `datasets`, so these are contract tests."""

import errno
import json
import os
import pickle

import datasets
import pytest

import seqassets
from seqassets_tests.lab import numbered

KEEP = {"use": "filter", "column": "text", "max_length": 6}


@pytest.fixture
def built(lab):
    lab.write("train.csv", numbered(25))
    lab.write("valid.csv", numbered(3, start=100))
    lab.define({"path": {"train": "train.csv", "valid": "valid.csv"}, "shard_rows": 10}, kept=KEEP)
    lab.build()
    return lab


def test_the_link_and_each_split_open_in_datasets(built):
    link = built.store / "p/kept"
    assert not link.readlink().is_absolute()
    whole = datasets.load_from_disk(link)
    assert whole.column_names == {"train": ["id", "text"], "valid": ["id", "text"]}
    assert whole.num_rows == {"train": 25, "valid": 0}
    assert list(datasets.load_from_disk(link / "train")["id"]) == [str(n) for n in range(25)]


def test_arrow_dataset_and_pandas_agree(built):
    asset = built.asset("raw")
    expected = ["word100", "word101", "word102"]
    assert asset.splits == ["train", "valid"]
    assert asset.arrow("valid")["text"].to_pylist() == expected
    assert list(asset.dataset("valid")["text"]) == expected
    assert asset.pandas("valid")["text"].tolist() == expected
    with pytest.raises(seqassets.UsageError, match=r'no split "val"\. Did you mean "valid"'):
        asset.arrow("val")


def test_a_consumer_s_cache_files_disturb_nothing(built):
    shards = sorted((built.store / ".seqassets/shards").rglob("*"))
    shuffled = built.asset("kept").dataset().shuffle(seed=1).map(lambda row: {"n": int(row["id"])})
    assert sorted(shuffled["n"]) == list(range(25))
    assert sorted((built.store / ".seqassets/shards").rglob("*")) == shards
    assert built.build() == {"raw": [], "kept": []}


def test_an_opened_version_outlives_the_next_and_a_moved_link_fails_loudly(built):
    old = built.asset("kept")
    through_link = pickle.dumps(datasets.load_from_disk(built.store / "p/kept/train"))
    fingerprint = old.dataset()._fingerprint
    built.write("train.csv", numbered(25).replace("word3\n", "edit3\n"))
    built.build()
    assert built.column("kept", "text")[3] == "edit3"
    assert built.asset("kept").dataset()._fingerprint != fingerprint
    assert pickle.loads(pickle.dumps(old)).dataset()[3]["text"] == "word3"
    assert built.asset("kept", version=old.version).arrow().equals(old.arrow())
    with pytest.raises(FileNotFoundError):
        pickle.loads(through_link)


def test_publishing_copies_no_data(built):
    files = list((built.store / "p/kept/train").glob("*.arrow"))
    assert len(files) == 3
    assert all(file.stat().st_nlink == 2 for file in files)


def test_without_hard_links_the_store_still_moves(lab, monkeypatch):
    def refuse(*paths):
        raise PermissionError(errno.EPERM, "no hard links")

    monkeypatch.setattr(os, "link", refuse)
    lab.write("a.csv", numbered(3))
    lab.define("a.csv").build()
    moved = lab.store.rename(lab.folder / "moved")
    assert len(datasets.load_from_disk(moved / "p/raw/train")) == 3


def test_a_store_opens_alone_for_reading(built):
    store = seqassets.open(built.store)
    assert store.asset("p/kept").arrow().num_rows == 25
    with pytest.raises(seqassets.UsageError, match="reading only"):
        store.build()


def test_a_newer_format_is_refused(built):
    (built.store / ".seqassets/store.json").write_text(json.dumps({"format": 99}))
    for path in (built.file, built.store):
        with pytest.raises(seqassets.SeqassetsError, match=r"format 99.*Upgrade"):
            seqassets.open(path)
