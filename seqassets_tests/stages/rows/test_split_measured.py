"""`stratify` and `by: tokens` in `split`."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqassets import SeqassetsError
from seqassets.stages.rows.balancing import share_out
from seqassets_tests.stages.rows.tables import lines_of, random_table, write_table

SHARES = {"train": 0.7, "valid": 0.1, "test": 0.2}
SPLIT = {"use": "split", "splits": SHARES}


def by_split(lab, stage, column="id"):
    return {split: lab.column(stage, column, split) for split in lab.asset(stage).splits}


def labelled(seed):
    rng, table = np.random.default_rng(seed), random_table(seed)
    labels = rng.choice(["common", "some", "rare", None], len(table), p=[0.7, 0.2, 0.04, 0.06])
    ids = [[1] * int(length) for length in rng.geometric(0.1, len(table)) - 1]
    donors = rng.integers(0, 100, len(table))
    return pa.table(
        [*table.columns, labels.tolist(), ids, donors],
        [*table.column_names, "label", "input_ids", "donor"],
    )


def test_each_split_has_its_share_of_each_class_and_of_the_tokens(lab, build_table):
    table, skip = labelled(0), {"checks": {"leakage": "skip"}}
    stages = {
        "classes": {"stratify": "label"},
        "many": {"stratify": ["kind", "n"]},
        "counted": {"stratify": "label", "splits": {"test": 77, "train": 100}},
        "runs": {"stratify": "label", "method": "order"},
        "tokens": {"by": "tokens"},
        "both": {"by": "tokens", "stratify": "label"},
        "grouped": {"stratify": "label", "group_by": "donor"},
    }
    stages = {name: SPLIT | skip | own for name, own in stages.items()}
    write_table(lab, table)
    lab.define("a.arrow", **{n: own | {"input": "raw"} for n, own in stages.items()}).build()
    found = {stage: by_split(lab, stage) for stage in stages}
    build_table(table, **stages)
    assert {stage: by_split(lab, stage) for stage in stages} == found

    rows = table.to_pandas().fillna({"label": "none", "kind": "none", "n": 9})
    rows["rows"], rows["tokens"] = 1, rows["input_ids"].map(len)
    rows["all"], longest = 0, rows["tokens"].max()
    for stage, classes, unit, error in (
        ("classes", "label", "rows", 1),
        ("classes", "all", "rows", 0),
        ("many", "all", "rows", 0),
        ("many", ["kind", "n"], "rows", 1),
        ("runs", "label", "rows", 1),
        ("tokens", "all", "tokens", longest),
        ("both", "label", "tokens", longest),
        ("grouped", "label", "rows", 4),
    ):
        assert sorted(np.concatenate(list(found[stage].values()))) == list(range(len(table)))
        whole = rows.groupby(classes)[unit].sum()
        for split, share in SHARES.items():
            assert found[stage][split] == sorted(found[stage][split])
            own = rows.iloc[found[stage][split]].groupby(classes)[unit].sum()
            assert own.sub(whole * share, fill_value=0).abs().max() <= error + 1e-9, (stage, split)
    assert lab.version("counted").split_rows == {"test": 77, "train": 100}
    assert lab.version("counted").unselected == 323
    assert lines_of(lab, "classes", 5, "test") == [found["classes"]["test"][5]]
    rare = [n for ids in found["runs"].values() for n in ids if rows["label"][n] == "rare"]
    assert rare == sorted(rare)
    donors = [set(ids) for ids in by_split(lab, "grouped", "donor").values()]
    assert sum(map(len, donors)) == len(set().union(*donors))


@given(st.lists(st.integers(0, 40), max_size=12), st.lists(st.floats(0, 1), min_size=1, max_size=5))
def test_classes_are_shared_out_to_within_a_row(sizes, cuts):
    sizes = np.array(sizes, np.int64)
    wanted = np.diff([0, *sorted(int(cut * sizes.sum()) for cut in cuts)])
    taken = share_out(sizes, wanted.tolist())
    assert taken.sum(axis=0).tolist() == wanted.tolist() and (taken.sum(axis=1) <= sizes).all()
    assert (np.abs(taken * sizes.sum() - np.outer(sizes, wanted)) <= sizes.sum()).all()


def test_equal_rows_stay_together_and_new_rows_move_few_old_ones(lab):
    rows = [{"text": f"t{n % 300}", "label": n % 3} for n in range(400)]
    lab.write_rows("a.jsonl", rows)
    lab.define("a.jsonl", cut=SPLIT | {"stratify": "label"}).build()
    before = {split: set(texts) for split, texts in by_split(lab, "cut", "text").items()}
    assert sum(map(len, before.values())) == 300
    lab.write_rows("a.jsonl", [{"text": f"new{n}", "label": 0} for n in range(4)] + rows)
    lab.build()
    after = by_split(lab, "cut", "text")
    assert sum(len(texts - set(after[split])) for split, texts in before.items()) <= 8


@pytest.mark.parametrize("method", ["hash", "order", "balanced"])
def test_tokens_leave_out_padding_and_held_groups(lab, method):
    masks = [[1] * 8] * 10 + [[1] + [0] * 7] * 80
    rows = [{"id": n, "input_ids": [n + 1] * 8, "attention_mask": m} for n, m in enumerate(masks)]
    lab.write_rows("a.jsonl", rows)
    held = {"group_by": "id", "hold_out": {"other": [0, 1]}, "method": method}
    sizes = {"test": 40, "train": "rest"}
    lab.define("a.jsonl", cut={"use": "split", "splits": sizes, "by": "tokens", **held}).build()
    assert lab.column("cut", "id", "other") == [0, 1]
    tokens = sum(map(sum, lab.column("cut", "attention_mask", "test")))
    assert abs(tokens - 40) <= (4 if method == "hash" else 0)


def test_a_rare_class_reaches_every_split_with_whole_groups(lab):
    labels = ["rare" if n % 100 == 0 else "common" for n in range(1000)]
    lab.write_rows("a.jsonl", [{"n": n, "g": n // 10, "y": y} for n, y in enumerate(labels)])
    lab.define("a.jsonl", cut=SPLIT | {"stratify": "y", "group_by": "g"}).build()
    assert [Counter(ys) for ys in by_split(lab, "cut", "y").values()] == [
        {"rare": rare, "common": 99 * rare} for rare in (7, 1, 2)
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stratify": "lable"}, 'no column "lable"'),
        ({"by": "tokens", "splits": {"a": 9}}, "asks for 9 tokens.* has 2"),
    ],
)
def test_bad_settings_are_refused(lab, settings, message):
    lab.write_rows("a.jsonl", [{"input_ids": [1, 2], "label": 0}])
    with pytest.raises(SeqassetsError, match=message):
        lab.define("a.jsonl", cut=SPLIT | settings).build()
