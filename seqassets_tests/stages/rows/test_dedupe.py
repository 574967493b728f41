import gzip
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa
import pytest

from seqassets.stages.rows import repeats


@pytest.mark.parametrize("shard_rows", [4_000, 100_000])
def test_the_first_of_each_real_molecule_is_kept_in_order(lab, data, monkeypatch, shard_rows):
    monkeypatch.setattr(repeats, "_BUCKET_ROWS", 9_000)
    path = data / "molecules/rdkit/znp.50k.smi.gz"
    source = {"path": str(path), "shard_rows": shard_rows}
    lab.define(source, unique={"use": "dedupe", "column": "smiles"}).build()
    firsts = {}
    for line in gzip.decompress(path.read_bytes()).decode().splitlines():
        firsts.setdefault(*line.split())
    assert lab.column("unique", "id") == list(firsts.values())
    assert lab.version("unique").set_aside == {"duplicate": 5_703}


@pytest.mark.parametrize(
    ("settings", "train", "valid"),
    [
        ({}, "a", "cb"),
        ({"prefer": ["train"]}, "ab", "c"),
        ({"across_splits": False}, "ab", "cb"),
        ({"only_splits": ["valid"]}, "aba", "cb"),
    ],
)
def test_held_out_splits_win_unless_told_otherwise(lab, settings, train, valid):
    lab.write("train.csv", "id,text\n1,a\n2,b\n3,a\n")
    lab.write("valid.csv", "id,text\n4,c\n5,\n6,b\n7,c\n8,\n")
    source = {"path": {"train": "train.csv", "valid": "valid.csv"}, "shard_rows": 2}
    lab.define(source, unique={"use": "dedupe", "column": "text", **settings}).build()
    assert "".join(lab.column("unique", "text")) == train
    assert "".join(lab.column("unique", "text", "valid")) == valid
    assert lab.version("unique").set_aside["empty"] == 2


def test_a_duplicate_names_the_row_kept_and_appending_spares_earlier_shards(lab):
    rows = "".join(f'{{"input_ids": {ids}}}\n' for ids in ([1], [1, 2], [3], [1, 2]))
    lab.write("a.jsonl", rows)
    source = {"path": "a.jsonl", "shard_rows": 2}
    lab.define(source, unique={"use": "dedupe", "column": "input_ids"}).build()
    lab.write("a.jsonl", rows + '{"input_ids": [3]}')
    assert lab.build()["unique"] == [2]
    assert lab.project.sql("select line, value from rejects order by line").to_pydict() == {
        "line": [4, 5],
        "value": ["same as train row 1: 1 2", "same as train row 2: 3"],
    }


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, ["a", "b", "cd"]),
        ({"prefer": ["dev"]}, ["a", "bc", "d"]),
        ({"only_splits": ["train_sft"]}, ["a", "bc", "cdd"]),
        ({"only_splits": ["train_sft"], "across_splits": False}, ["abcd", "bc", "cdd"]),
    ],
)
def test_test_wins_over_validation_and_both_over_training(lab, settings, kept):
    given = {"train_sft": "abcd", "dev": "bc", "test_sft": "cdd"}
    for split, texts in given.items():
        lab.write_rows(f"{split}.jsonl", [{"text": text} for text in texts])
    source = {"path": {split: f"{split}.jsonl" for split in given}, "shard_rows": 2}
    lab.define(source, once={"use": "dedupe", "column": "text", **settings}).build()
    assert ["".join(lab.column("once", "text", split)) for split in given] == kept


def test_several_columns_are_compared_together_and_only_all_of_them_blank_is_empty(lab):
    pairs = [("x", ""), ("x", "y"), ("x", ""), ("", "x"), ("", "")]
    lab.write_rows("a.jsonl", [{"n": n, "q": q, "a": a} for n, (q, a) in enumerate(pairs)])
    lab.define("a.jsonl", once={"use": "dedupe", "column": ["q", "a"]}).build()
    assert lab.column("once", "n") == [0, 1, 3]
    assert lab.version("once").set_aside == {"duplicate": 1, "empty": 1}


@pytest.mark.parametrize("open_runs", [2, 100])
def test_hashes_that_share_one_half_are_no_repeats(monkeypatch, open_runs):
    monkeypatch.setattr(repeats, "_OPEN_RUNS", open_runs)
    monkeypatch.setattr(repeats, "_BUCKET_ROWS", 50)
    hashes = np.random.default_rng(0).integers(0, 16, (7, 40, 2), np.uint64) << np.uint64(60)

    def summary(part):
        rows = np.argsort(part[:, 0])
        return pa.table({"high": part[rows, 0], "low": part[rows, 1], "row": rows})

    pairs = list(map(tuple, hashes.reshape(-1, 2)))
    expected = [0 if (first := pairs.index(p)) == n else first + 1 for n, p in enumerate(pairs)]
    assert repeats.first_copies(list(hashes), summary, TemporaryFile).tolist() == expected
