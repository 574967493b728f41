import pickle
import pickletools

import datasets
import numpy as np
import pytest
import torch
from transformers.trainer_pt_utils import LengthGroupedSampler

from seqassets import SeqassetsError, UsageError
from seqassets_tests.lab import numbered


def corpus(count=300):
    """Cells as Geneformer stores them, with columns of other kinds beside."""
    random = np.random.default_rng(0)
    ids = [random.integers(0, 25_000, random.integers(1, 40)).tolist() for _ in range(count)]
    features = {
        "input_ids": datasets.List(datasets.Value("int16")),
        "length": datasets.Value("int16"),
        "kind": datasets.ClassLabel(names=["T", "B"]),
        "donor": datasets.Value("large_string"),
        "extra": {"tags": datasets.List(datasets.Value("string")), "ok": datasets.Value("bool")},
    }
    columns = {
        "input_ids": ids,
        "length": list(map(len, ids)),
        "kind": [n % 2 for n in range(count)],
        "donor": [f"d{n}" if n % 7 else None for n in range(count)],
        "extra": [{"tags": ["x"] * (n % 3), "ok": n % 5 == 0} for n in range(count)],
    }
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


@pytest.mark.parametrize(
    ("files", "shard_rows", "workers", "copy"),
    [(1, 100_000, 1, False), (1, 7, 2, False), (4, 31, 1, False), (4, 100, 1, True)],
)
def test_splits_equal_those_of_datasets(lab, files, shard_rows, workers, copy):
    corpus().save_to_disk(lab.folder / "corpus", num_shards=files)
    lab.define(
        {"path": "corpus", "shard_rows": shard_rows, "copy": copy},
        subset={"use": "shuffle", "seed": 42, "splits": {"train": 200, "test": 40}},
        lengths={"use": "lengths"},
    ).build(workers=workers)
    shuffled = datasets.load_from_disk(lab.folder / "corpus").shuffle(seed=42, keep_in_memory=True)
    for split, run in (("train", range(200)), ("test", range(200, 240))):
        ours = datasets.load_from_disk(lab.store / "p/subset")[split]
        expected = shuffled.select(run, keep_in_memory=True)
        assert ours.features == expected.features
        assert ours.data.schema.types == expected.data.schema.types
        assert ours.to_list() == expected.to_list()
        stored = (lab.store / f"p/lengths/{split}.pkl").read_bytes()
        lengths = pickle.loads(stored)
        assert lengths == list(expected["length"]) and {type(n) for n in lengths} == {int}
        assert stored[:2] == b"\x80\x04"
        assert not any("GLOBAL" in code.name for code, _, _ in pickletools.genops(stored))
        sampler = LengthGroupedSampler(8, lengths=lengths, generator=torch.Generator())
        assert sorted(sampler) == list(range(len(run)))
    assert lab.version("subset").unselected == 60


@pytest.mark.parametrize(
    ("splits", "sizes"),
    [
        ({"a": 0.29, "b": 0.1}, [29, 10]),
        ({"a": 0.333, "b": 0.333, "c": 0.334}, [33, 33, 34]),
        ({"a": 5, "b": "rest", "c": 0.5}, [5, 45, 50]),
        ({"a": 0.99, "b": "rest"}, [99, 1]),
        ({"a": 1}, [1]),
    ],
)
def test_counts_shares_and_rest_take_consecutive_runs(lab, splits, sizes):
    lab.write("a.csv", numbered(100))
    source = {"path": "a.csv", "shard_rows": 30}
    lab.define(source, cut={"use": "shuffle", "seed": 3, "splits": splits}).build()
    assert lab.version("cut").split_rows == dict(zip(splits, sizes, strict=True))
    ids = [int(n) for split in splits for n in lab.column("cut", "id", split)]
    assert ids == np.random.default_rng(3).permutation(100)[: sum(sizes)].tolist()


@pytest.fixture
def two_splits(lab):
    lab.write("train.csv", numbered(10))
    lab.write("valid.csv", numbered(3, start=100))
    return {"path": {"train": "train.csv", "valid": "valid.csv"}, "shard_rows": 4}


def test_by_default_each_split_is_shuffled_within_itself(lab, two_splits):
    lab.define(two_splits, mixed={"use": "shuffle", "seed": 42}).build()
    assert "".join(lab.column("mixed", "id")) == "5607324918"
    assert lab.column("mixed", "id", "valid") == ["102", "101", "100"]
    lab.write("valid.csv", numbered(9, start=100))
    assert lab.build()["mixed"] == [3, 4, 5]


def test_from_split_lets_the_others_pass(lab, two_splits):
    stage = {"use": "shuffle", "seed": 42, "splits": {"train": 7, "test": 2}, "from_split": "train"}
    lab.define(two_splits, cut=stage).build()
    found = {split: lab.column("cut", "id", split) for split in lab.asset("cut").splits}
    assert found == {"train": list("5607324"), "test": ["9", "1"], "valid": ["100", "101", "102"]}


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"splits": {"a": 8, "b": 3}, "from_split": "train"}, SeqassetsError, "11 rows.* has 10"),
        ({"splits": {"a": 1}}, UsageError, "Say with from_split:"),
        (
            {"splits": {"valid": 1}, "from_split": "train"},
            UsageError,
            'already has a split "valid"',
        ),
        ({"splits": {"a": 0.7, "b": 0.4}}, UsageError, "add up to 1.1"),
        ({"splits": {"a": "80%"}}, UsageError, "80% is no size"),
        ({"splits": {"a": "rest", "b": "rest"}}, UsageError, "only one split"),
    ],
)
def test_impossible_splits_are_explained(lab, two_splits, settings, error, message):
    with pytest.raises(error, match=message):
        lab.define(two_splits, cut={"use": "shuffle", "seed": 1, **settings}).build()


def test_lengths_are_those_of_real_tokens_and_every_split_has_a_file(lab):
    rows = ['{"input_ids": [4, 0, 0], "attention_mask": [1, 0, 0]}', '{"input_ids": null}']
    lab.write("a.jsonl", "\n".join(rows))
    cut = {"use": "filter", "where": "false", "only_splits": ["test"]}
    source = {"path": {"train": "a.jsonl", "test": "a.jsonl"}}
    lab.define(source, cut=cut, lengths={"use": "lengths"}).build()
    found = {
        path.name: pickle.loads(path.read_bytes()) for path in lab.asset("lengths").path.iterdir()
    }
    assert found == {"train.pkl": [1, 0], "test.pkl": []}


@pytest.mark.parametrize(("rows", "uncached"), [(100, 0), (1000, 10)])
def test_small_shards_leave_the_page_cache_if_the_input_is_large(lab, monkeypatch, rows, uncached):
    paths = []
    monkeypatch.setattr("seqassets.engine.execution.job._WORTH_UNCACHING_BYTES", 10_000)
    monkeypatch.setattr("seqassets.engine.execution.job.drop_from_page_cache", paths.append)
    lab.write("a.csv", numbered(rows))
    lab.define({"path": "a.csv", "shard_rows": 100}, mixed={"use": "shuffle", "seed": 0}).build()
    # Each shard has its rows and its ledger.
    assert len(paths) == 2 * uncached
    assert all(path.stat().st_size < 10_000 for path in paths)
