"""`method: balanced` and `hold_out`, which place whole groups."""

import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from seqassets import SeqassetsError
from seqassets.stages.rows import balancing
from seqassets.testing import run_stage

SHARES = {"train": 0.8, "valid": 0.1, "test": 0.1}


def donors(sizes):
    rows = [{"donor": f"d{n}"} for n, size in enumerate(sizes) for _ in range(size)]
    random.Random(0).shuffle(rows)
    return [{**row, "id": number} for number, row in enumerate(rows)]


def split(sizes, **settings):
    settings = {"splits": SHARES, "method": "balanced", "group_by": "donor", **settings}
    result = run_stage("split", donors(sizes), **settings)
    return {name: Counter(rows["donor"].to_pylist()) for name, rows in result.splits.items()}


def test_the_largest_group_goes_first_to_the_split_that_lacks_most():
    assert split([50, 20, 9, 8, 6, 4, 3]) == {
        "train": {"d0": 50, "d1": 20, "d2": 9},
        "valid": {"d3": 8, "d6": 3},
        "test": {"d4": 6, "d5": 4},
    }


def test_no_split_is_left_empty():
    assert split([30, 29, 28]) == {"train": {"d0": 30}, "valid": {"d1": 29}, "test": {"d2": 28}}


def test_shares_below_one_leave_whole_groups_unselected():
    found = split([5] * 20, splits={"train": 0.5, "test": 10})
    assert [list(found[name].values()) for name in ("train", "test")] == [[5] * 10, [5] * 2]


def test_the_result_does_not_depend_on_shards_and_follows_the_seed(lab):
    lab.write_rows("a.jsonl", [*donors([3] * 40), {"donor": None, "id": -1}])

    def test_rows(shard_rows, seed=0):
        stage = {"splits": SHARES, "method": "balanced", "group_by": "donor", "seed": seed}
        source = {"path": "a.jsonl", "shard_rows": shard_rows}
        lab.define(source, cut={"use": "split", **stage}).build()
        return lab.column("cut", "id", "test")

    assert test_rows(1000) == test_rows(8) != test_rows(8, seed=1)
    assert lab.version("cut").split_rows == {"train": 96, "valid": 12, "test": 12}
    assert lab.version("cut").set_aside == {"empty": 1}


def test_scaffolds_are_balanced_too():
    smiles = ["c1ccccc1C", "not one", "c1ccccc1N", "C1CC1O", "c1ccccc1", "CCO", "C1CC1"]
    result = run_stage(
        "split",
        [{"s": each} for each in smiles],
        splits=SHARES,
        method="balanced",
        group_by={"scaffold": "s"},
    )
    assert [len(rows) for rows in result.splits.values()] == [3, 2, 1]
    assert result.set_aside == {"invalid_smiles": 1}


@pytest.mark.parametrize("method", ["hash", "order", "balanced"])
def test_named_groups_are_held_out_under_any_method(method):
    held = {"test": ["d3", "d7"], "outside": ["d0"]}
    found = split([4] * 41, method=method, hold_out=held)
    assert found["outside"] == {"d0": 4}
    assert (found["test"]["d3"], found["test"]["d7"]) == (4, 4)
    assert sum(counts.total() for counts in found.values()) == 164
    if method == "balanced":
        assert [found[name].total() for name in SHARES] == [128, 16, 16]
    if method == "hash":
        moved = Counter({"d0": 4, "d3": 4, "d7": 4})
        assert found["train"] == split([4] * 41, method="hash")["train"] - moved


def test_groups_that_are_numbers_are_held_out():
    rows = [{"site": number % 3} for number in range(9)]
    result = run_stage(
        "split", rows, splits={"train": "rest"}, group_by="site", hold_out={"test": [2]}
    )
    assert result.splits["test"]["site"].to_pylist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hold_out": {"test": ["d9"]}}, 'is in the group "d9". Set hold_out:'),
        ({"hold_out": {"test": ["d0"], "valid": ["d0"]}}, "names a group twice"),
        ({"hold_out": {"test": ["d0"]}, "group_by": None}, "Say with group_by:"),
        ({"splits": {"train": 99}}, "asks for 99 rows"),
    ],
)
def test_what_cannot_be_placed_is_refused(settings, message):
    with pytest.raises(SeqassetsError, match=message):
        split([2, 2, 2], **settings)


@pytest.mark.parametrize("seed", range(30))
def test_equal_groups_placed_together_go_where_they_would_one_by_one(seed, monkeypatch):
    random = np.random.default_rng(seed)
    count, kinds = int(random.integers(1, 400)), int(random.integers(1, 4))
    groups = np.sort(np.append(np.arange(count), random.integers(count, size=count // 20)))
    classes = random.integers(kinds, size=len(groups))
    sizes = random.choice([1, 1, 1, 2, 7], len(groups))
    held = random.integers(20, size=(kinds, 3)) * (seed % 2)
    total = int(sizes.sum() + held.sum())
    shares = [[7, 1, 1, 1], [1, 1, 1, 0], [9998, 1, 1, 0]][seed % 3]
    targets = [Fraction(total * share, sum(shares)) for share in shares]
    monkeypatch.setattr(balancing, "_LONG_RUN", 2)
    together = balancing.balance(groups, classes, sizes, targets, held)
    monkeypatch.setattr(balancing, "_LONG_RUN", count + 1)
    assert together.tolist() == balancing.balance(groups, classes, sizes, targets, held).tolist()
