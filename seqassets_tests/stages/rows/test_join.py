"""`join` and `exclude`, which look rows up in another asset."""

import random

import datasets
import numpy as np
import pyarrow as pa
import pytest

from seqassets import SeqassetsError
from seqassets.columns.tokens import TokenInfo
from seqassets.engine.exchange import buckets
from seqassets.stage_api import Output, other_rows
from seqassets.stages.rows import join
from seqassets.store import sorted_files
from seqassets.testing import run_stage


def define(lab, stage, shard_rows=1000, other_shard_rows=1000, other="other.jsonl", **later):
    stages = {"it": stage, **later}
    return lab.define_all(
        p={"source": {"path": "own.jsonl", "shard_rows": shard_rows}, "stages": stages},
        o={"source": {"path": other, "shard_rows": other_shard_rows}},
    )


def random_case(seed):
    """Rows, other rows with distinct keys, the key's columns, and two shard sizes."""
    rng = random.Random(seed)
    pairs = [(a, b) for a in ["", None, "é", *"abcdefg"] for b in [None, -1, 0, 1, 2**40]]
    by = rng.choice([["a"], ["b"], ["a", "b"]])
    own = [("a", 0), *rng.choices(pairs, k=rng.randint(1, 120))]
    distinct = {tuple(p["ab".index(n)] for n in by): p for p in [*rng.sample(pairs, 12), ("a", 0)]}
    other = [{"a": a, "b": b, "label": n} for n, (a, b) in enumerate(distinct.values())]
    rows = [{"a": a, "b": b, "id": n} for n, (a, b) in enumerate(own)]
    return rows, other, by, (rng.choice([3, 17, 500]), rng.choice([1, 5, 500]))


def matches(row, other, by):
    if any(row[name] in (None, "") for name in by):
        return []
    return [each for each in other if all(row[name] == each[name] for name in by)]


@pytest.mark.parametrize("seed", range(12))
def test_join_gives_what_plain_python_does(lab, seed):
    rows, other, by, sizes = random_case(seed)
    lab.write_rows("own.jsonl", rows)
    lab.write_rows("other.jsonl", other)
    missing = ["set_aside", "keep"][seed % 2]
    stage = {"use": "join", "other": "o/raw", "by": by, "columns": ["label"], "missing": missing}
    define(lab, stage, *sizes).build_all(workers=2 if seed < 2 else 1)
    labels = [next((m["label"] for m in matches(row, other, by)), None) for row in rows]
    joined = [{**row, "label": label} for row, label in zip(rows, labels, strict=True)]
    expected = [row for row in joined if missing == "keep" or row["label"] is not None]
    assert lab.rows("p/it") == expected
    assert sum(lab.version("it").set_aside.values()) == len(rows) - len(expected)
    number, row = [pair for pair in enumerate(expected) if pair[1]["label"] is not None][-1]
    sources = lab.project.trace("p/it", row=number)["sources"]
    assert [(place["file"], place["line"]) for place in sources] == [
        ("own.jsonl", row["id"] + 1),
        ("other.jsonl", row["label"] + 1),
    ]


@pytest.mark.parametrize("seed", range(8))
def test_exclude_gives_what_plain_python_does(lab, seed):
    rows, other, (column, *_), sizes = random_case(seed)
    rows.append({"a": "only here", "b": 7, "id": len(rows)})
    lab.write_rows("own.jsonl", rows)
    lab.write_rows("other.jsonl", other * 2)
    stage = {"use": "exclude", "other": "o/raw", "column": column}
    define(lab, stage, *sizes).build_all(workers=2 if seed < 2 else 1)
    found = [(row, matches(row, other, [column])) for row in rows]
    assert lab.rows("p/it") == [row for row, same in found if not same]
    rejects = lab.project.sql("select reason, value from rejects order by line").to_pylist()
    assert rejects == [
        {"reason": "excluded", "value": f"same as o/raw train row {s[0]['label']}: {row[column]}"}
        for row, s in found
        if s
    ]


def test_keys_that_share_a_hash_are_told_apart(monkeypatch):
    monkeypatch.setattr(other_rows, "_hashes", lambda keys: np.zeros(len(keys), np.uint64))
    hashes = join.key_hashes

    def share_a_half(rows, columns):
        halves, filled = hashes(rows, columns)
        return halves * np.array([0, 1], np.uint64), filled

    monkeypatch.setattr(join, "key_hashes", share_a_half)
    other = [{"k": key, "v": key.upper()} for key in "abc"]
    excluded = run_stage("exclude", [{"k": key} for key in "cxa"], other=other, column="k")
    assert excluded.rows["k"].to_pylist() == ["x"]
    result = run_stage("join", [{"k": key} for key in "cxa"], other=other, by="k")
    assert (result.rows["v"].to_pylist(), result.set_aside) == (["C", "A"], {"no_match": 1})
    with pytest.raises(SeqassetsError, match="has the key a twice"):
        run_stage("join", [{"k": "a"}], other=[*other, other[0]], by="k")


def test_keys_match_whatever_their_width_and_name():
    own = pa.table(
        {"k": pa.array([1, 2], pa.int8()), "t": pa.array(["a", "b"]).dictionary_encode()}
    )
    other = pa.table({"n": [2, 300], "s": pa.array(["b", "a"], pa.large_string()), "t": [0.5, 1]})
    result = run_stage(
        "join", own, other=other, by=["k", "t"], other_by=["n", "s"], columns={"score": "t"}
    )
    assert result.rows.to_pylist() == [{"k": 2, "t": "b", "score": 0.5}]


def test_exclude_keeps_to_the_splits_that_are_named(lab):
    for name, text in {"train": "abc", "test": "bcd"}.items():
        lab.write_rows(f"{name}.jsonl", [{"x": letter} for letter in text])
    stage = {"use": "exclude", "other": "raw", "column": "x"}
    files = {"path": {"train": "train.jsonl", "test": "test.jsonl"}}
    lab.define(files, it={**stage, "other_splits": ["test"], "only_splits": ["train"]}).build()
    assert [lab.column("it", "x", split) for split in ("train", "test")] == [["a"], list("bcd")]
    with pytest.raises(SeqassetsError, match=r'no split "tset". Did you mean "test"'):
        lab.define(files, it={**stage, "other_splits": ["tset"]}).build()


def test_a_change_to_the_other_asset_rebuilds_only_later_shards_whose_rows_change(lab):
    lab.write_rows("own.jsonl", [{"k": n} for n in range(9)])
    lab.write_rows("other.jsonl", [{"k": n, "v": 0} for n in range(9)])
    later = {"use": "derive", "columns": {"w": "v + 1"}}
    define(lab, {"use": "join", "other": "o/raw", "by": "k"}, 3, later=later).build_all()
    lab.write_rows("other.jsonl", [{"k": n, "v": int(n == 4)} for n in range(9)])
    assert lab.build_all() == {"o/raw": [0], "p/it": [0, 1, 2], "p/later": [1]}
    assert lab.column("later", "w") == [1, 1, 1, 1, 2, 1, 1, 1, 1]


def test_a_repeated_key_shows_both_lines(lab):
    lab.write_rows("own.jsonl", [{"k": "a"}])
    lab.write("other.csv", "k,v\na,1\nb,2\n,3\n,4\nb,5\n")
    define(lab, {"use": "join", "other": "o/raw", "by": "k"}, other_shard_rows=2, other="other.csv")
    message = "key b twice: at other.csv, line 3, and at other.csv, line 6. Put a dedupe"
    with pytest.raises(SeqassetsError, match=message):
        lab.build_all()


def ids(tokenizer):
    field = TokenInfo(tokenizer).field("k", pa.list_(pa.int32()))
    return pa.table([[[1]], [0]], pa.schema([field, (tokenizer, pa.int64())]))


@pytest.mark.parametrize(
    ("own", "other", "settings", "message"),
    [
        ([{"k": 1}], [{"k": "1", "v": 1}], {}, '"k" holds int64, and "k" of .* holds string'),
        ([{"k": 1}], [{"key": 1, "v": 1}], {}, 'no column "k".* Set other_by:'),
        ([{"k": 1, "v": 1}], [{"k": 1, "v": 2}], {}, r'both have a column "v".*\{other_v: v\}'),
        ([{"k": 1}], [{"k": 1, "label": 1}], {"columns": ["lable"]}, 'Did you mean "label"'),
        ([{"k": 1}], [{"k": 1}], {}, "has only the key"),
        ([{"k": 1}], [{"k": 1}], {"other_by": ["k", "j"]}, "as many in other_by"),
        (ids("one"), ids("two"), {}, "the tokens of one in the input, but for the tokens of two"),
    ],
)
def test_a_join_that_cannot_work_is_refused(own, other, settings, message):
    with pytest.raises(SeqassetsError, match=message):
        run_stage("join", own, other=other, by="k", **settings)


@pytest.mark.parametrize("kept", [0.5, 1])
def test_a_damaged_index_is_made_again(lab, kept):
    lab.write_rows("other.jsonl", [{"k": n} for n in range(50)])
    define(lab, {"use": "exclude", "other": "o/raw", "column": "k"})
    lab.write_rows("own.jsonl", [{"k": 99}])
    lab.build_all()
    (index,) = lab.store.rglob("index-*.npy")
    whole = index.read_bytes()
    index.write_bytes(whole[:128] + bytes(int((len(whole) - 128) * kept)))
    lab.write_rows("own.jsonl", [{"k": 7}, {"k": 98}])
    lab.build_all()
    assert lab.column("it", "k") == [98]


def test_joined_labels_keep_their_classes(lab):
    features = datasets.Features({"k": datasets.Value("int64")})
    features["label"] = datasets.ClassLabel(names=["neg", "pos"])
    datasets.Dataset.from_dict({"k": [1], "label": [1]}, features).save_to_disk(lab.folder / "o")
    lab.write_rows("own.jsonl", [{"k": 1}])
    stage = {"use": "join", "other": "o/raw", "by": "k", "columns": {"y": "label"}}
    define(lab, stage, other="o", all={"use": "concat", "inputs": ["it", "raw"]}).build_all()
    for name in ("it", "all"):
        assert lab.asset(name).dataset().features["y"].names == ["neg", "pos"]


def test_a_very_frequent_key_is_matched_in_several_calls(lab, monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 8_000)
    monkeypatch.setattr(sorted_files, "BLOCK_BYTES", 500)
    sizes, match = [], join.Join._matches

    def _matches(self, own, theirs):
        sizes.append(len(own))
        return match(self, own, theirs)

    monkeypatch.setattr(join.Join, "_matches", _matches)
    rng = np.random.default_rng(0)
    keys = np.where(rng.random(3000) < 0.6, 6, rng.integers(0, 900, 3000)).tolist()
    lab.write_rows("own.jsonl", [{"k": key} for key in keys])
    lab.write_rows("other.jsonl", [{"k": key, "v": -key} for key in range(0, 900, 2)])
    stage = {"use": "join", "other": "o/raw", "by": "k", "missing": "keep"}
    define(lab, stage, 200, 100).build_all(workers=1)
    assert lab.column("it", "v") == [None if key % 2 else -key for key in keys]
    assert max(sizes) < keys.count(6) / 2


def test_only_the_shards_that_are_built_are_matched(lab, monkeypatch):
    given, match = [], join.Join._matches

    def _matches(self, own, theirs):
        given.append(len(own))
        return match(self, own, theirs)

    monkeypatch.setattr(join.Join, "_matches", _matches)
    lab.write_rows("own.jsonl", [{"k": n} for n in range(10)])
    lab.write_rows("other.jsonl", [{"k": n, "v": -n} for n in range(10)])
    kept, joined = (
        {"use": "filter", "where": "k >= 0"},
        {"use": "join", "other": "o/raw", "by": "k"},
    )
    define(lab, kept, 4, joined=joined)
    assert lab.build(shards={1})["joined"] == [1]
    assert lab.build()["joined"] == [0, 2]
    assert given == [4, 6]
    kept = [path.name for path in lab.store.glob(".seqassets/cache/parts/*/*")]
    assert [name[:5] for name in kept] == ["keys-"], "only the other asset's keys stay"
    assert lab.column("joined", "v") == [-n for n in range(10)]


def test_a_long_text_is_added_a_few_rows_at_a_time(lab, monkeypatch):
    sizes, write_with = [], Output.write_with

    def noting(out, batch, added):
        sizes.append(added.nbytes)
        write_with(out, batch, added)

    monkeypatch.setattr(Output, "write_with", noting)
    lab.write_rows("own.jsonl", [{"k": n % 4} for n in range(1000)])
    lab.write_rows("other.jsonl", [{"k": n, "text": str(n) * 80_000} for n in range(3)])
    define(lab, {"use": "join", "other": "o/raw", "by": "k", "missing": "keep"}).build_all(
        workers=1
    )
    assert sum(sizes) > 60e6 and max(sizes) < 20e6
    found = lab.project.sql("select k, text[1] as first from p.it").to_pylist()
    assert found == [{"k": n % 4, "first": str(n % 4) if n % 4 < 3 else None} for n in range(1000)]


def test_zero_matches_minus_zero_and_nan_nothing():
    own, other = [{"k": k} for k in (-0.0, float("nan"))], pa.table({"k": [0, np.nan], "v": [1, 2]})
    assert run_stage("join", own, other=other, by="k").rows["v"].to_pylist() == [1]
