import gzip
from datetime import date
from decimal import Decimal
from functools import wraps

import numpy as np
import pyarrow as pa
import pytest

from seqassets.engine.exchange import buckets
from seqassets.stages.rows import dedupe
from seqassets.store import sorted_files
from seqassets.store.shards.rows import Rows
from seqassets.testing import run_stage


@pytest.mark.parametrize("shard_rows", [4_000, 100_000])
def test_the_first_of_each_real_molecule_is_kept_in_order(lab, data, monkeypatch, shard_rows):
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 200_000)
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


def test_hashes_that_share_one_half_are_no_repeats(monkeypatch):
    halves = np.random.default_rng(0).integers(0, 16, (280, 2), np.uint64)
    monkeypatch.setattr(dedupe, "row_hashes", lambda rows, columns: halves[rows["n"]])
    result = run_stage("dedupe", pa.table({"n": range(280)}), column="n")
    pairs = list(map(tuple, halves))
    assert result.rows["n"].to_pylist() == [n for n, p in enumerate(pairs) if pairs.index(p) == n]


@pytest.mark.parametrize("shard_rows", [50, 700])
def test_with_a_very_frequent_value_each_copy_names_the_first_and_disagreements_are_counted(
    lab, monkeypatch, shard_rows
):
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 8_000)
    monkeypatch.setattr(sorted_files, "BLOCK_BYTES", 500)
    sizes, decide = [], dedupe._repeats
    noting = wraps(decide)(lambda bucket: sizes.append(len(bucket)) or decide(bucket))
    monkeypatch.setattr(dedupe, "_repeats", noting)
    rng = np.random.default_rng(shard_rows)
    keys = np.where(rng.random(3000) < 0.5, 7, rng.integers(0, 900, 3000)).tolist()
    rows = [
        {"k": k, "y": [0, 1, None][rng.integers(3)], "z": f"z{k + (n % 50 == 0)}", "same": k}
        for n, k in enumerate(keys)
    ]
    lab.write_rows("a.jsonl", rows)
    source = {"path": "a.jsonl", "shard_rows": shard_rows}
    lab.define(source, once={"use": "dedupe", "column": "k"}).build(workers=1)
    firsts = [keys.index(k) for k in keys]
    assert lab.rows("p/once") == [row for n, row in enumerate(rows) if firsts[n] == n]
    assert lab.project.sql("select value from rejects order by line")["value"].to_pylist() == [
        f"same as train row {first}: {keys[n]}" for n, first in enumerate(firsts) if first != n
    ]
    pairs = [(row, rows[first]) for row, first in zip(rows, firsts, strict=True)]
    assert lab.version("once").counts == {
        "disagreeing": sum(a != b for a, b in pairs),
        "disagreeing_in_y": sum(a["y"] != b["y"] for a, b in pairs),
        "disagreeing_in_z": sum(a["z"] != b["z"] for a, b in pairs),
    }
    assert max(sizes) < keys.count(7) / 2


def test_a_new_row_rebuilds_only_shards_whose_decisions_change_and_old_rows_are_not_read(
    lab, monkeypatch
):
    # Each file repeats a row of the one before it, and so names a row of that file's part.
    for n in range(8):
        lab.write_rows(f"{n}.jsonl", [{"t": f"{n - 1}b"}, {"t": f"{n}a"}, {"t": f"{n}b"}])
    source = {"path": "*.jsonl", "shard_rows": 3}
    lab.define(source, once={"use": "dedupe", "column": "t"}).build()
    read, batches = [], Rows.batches
    monkeypatch.setattr(Rows, "batches", lambda *a: read.append(a[0].shards[0]) or batches(*a))
    lab.write_rows("0.jsonl", [{"t": text} for text in ("new", "-1b", "0a", "0b")])
    built = lab.build()
    assert len(lab.version("raw").shards) == 9
    assert built["once"] == [0, 1, 2]
    assert set(read) <= {0, 1, 2}
    last = lab.project.sql("select value from rejects where file = '7.jsonl'").to_pylist()
    assert last == [{"value": "same as train row 21: 6b"}]
    read.clear()
    lab.write_rows("8.jsonl", [{"t": "3a"}, {"t": "8a"}])
    assert lab.build()["once"] == [9]
    assert set(read) == {9}


def test_columns_of_any_type_are_compared_for_disagreement():
    pairs = {
        "flag": ([True, False], None),
        "day": ([date(2020, 1, 1), None], None),
        "price": ([Decimal("1.5"), Decimal("2.5")], None),
        "half": ([np.float16(1), np.float16(2)], None),
        "vector": ([[1, 2], [1, 3]], pa.list_(pa.float32(), 2)),
        "turns": ([[{"role": "a"}], [{"role": None}]], None),
        "flags": ([[True], [True, None]], None),
        "tags": ([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
        "kind": (["a", "b"], pa.dictionary(pa.int8(), pa.string())),
        "no_fields": ([{}, None], pa.struct([])),
        "nulls": ([[None], []], None),
    }
    columns = {name: pa.array([a, a, b], kind) for name, ((a, b), kind) in pairs.items()}
    result = run_stage(
        "dedupe", pa.table({"k": [1] * 3, "none": [None] * 3, **columns}), column="k"
    )
    assert result.counts == {"disagreeing": 1} | {f"disagreeing_in_{name}": 1 for name in pairs}
