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
        ({}, "ab", "c"),
        ({"across_splits": False}, "ab", "cb"),
        ({"only_splits": ["valid"]}, "aba", "cb"),
    ],
)
def test_earlier_splits_win_unless_told_otherwise(lab, settings, train, valid):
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
    ("prefer", "train", "valid"),
    [(None, "abc", "d"), (["valid"], "ac", "bd"), (["train"], "abc", "d")],
)
def test_a_held_out_split_loses_rows_only_with_a_warning_or_on_request(lab, prefer, train, valid):
    lab.write("train.txt", "a\nb\nc\n")
    lab.write("valid.txt", "b\nd\nd\n")
    source = {"path": {"train": "train.txt", "valid": "valid.txt"}, "shard_rows": 2}
    lab.define(source, once={"use": "dedupe", "column": "text", "prefer": prefer}).build()
    assert ["".join(lab.column("once", "text", s)) for s in ("train", "valid")] == [train, valid]
    warnings = [line for line in lab.said if "Rows of valid were removed because train" in line]
    assert ["prefer: [valid]" in line for line in warnings] == [True] * (prefer is None)


def test_the_params_that_name_a_shard_are_as_they_were_released(lab):
    lab.write("train.csv", "text\na\nb\n")
    lab.write("valid.csv", "text\nc\nb\nc\n")
    source = {"path": {"train": "train.csv", "valid": "valid.csv"}}
    lab.define(source, unique={"use": "dedupe", "column": "text"}).build()
    assert (
        lab.version("unique").shards[-1].manifest.fingerprint == "738d539fd5f1709dfebc8be13d9abd22"
    )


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
