import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError, UsageError


def test_bounds_are_inclusive_and_count_characters(lab):
    lab.write("a.csv", "id,text\n1,a\n2,éé\n3,\n4,abc\n5,abcd\n")
    lab.define("a.csv", kept={"use": "filter", "column": "text", "min_length": 2, "max_length": 3})
    lab.build()
    assert lab.column("kept", "id") == ["2", "4"]
    assert lab.version("kept").set_aside == {"empty": 1, "too_short": 1, "too_long": 1}


def test_lists_count_items_and_ids_count_real_tokens(lab):
    masks = [[1, 1, 0], [1, 1, 1], [1, 0, 0]]
    rows = [{"input_ids": [7, 7, 7], "attention_mask": m, "tags": m[: sum(m)]} for m in masks]
    lab.write("a.jsonl", "\n".join(map(json.dumps, rows)))
    for column in ("input_ids", "tags"):
        lab.define("a.jsonl", kept={"use": "filter", "column": column, "max_length": 2}).build()
        assert lab.column("kept", "attention_mask") == [masks[0], masks[2]]


def test_where_sets_aside_false_and_null_in_the_named_splits(lab):
    lab.write("a.csv", "id,logp\n1,0.5\n2,7\n3,\n")
    source = {"path": {"train": "a.csv", "valid": "a.csv"}, "types": {"logp": "float32"}}
    lab.define(source, kept={"use": "filter", "where": "logp < 5", "only_splits": ["valid"]})
    lab.build()
    assert lab.column("kept", "id", "train") == ["1", "2", "3"]
    assert lab.column("kept", "id", "valid") == ["1"]
    assert lab.version("kept").set_aside == {"where": 2}


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"where": "lgop > 1"}, UsageError, r"kept.where: .*lgop.*The columns are: id \(int32\)"),
        ({"where": "text > 1"}, UsageError, "text unless the source's types:"),
        ({"where": "id + 1"}, UsageError, "not true or false"),
        ({"where": "id >= avg(id) over ()"}, UsageError, "window"),
        ({"column": "id", "min_length": 1}, SeqassetsError, 'text or lists in the column "id"'),
        ({"column": "text", "only_splits": ["trian"]}, UsageError, 'Did you mean "train"'),
        ({"column": "text", "drop": ["txet"]}, UsageError, 'Did you mean "text"'),
    ],
)
def test_settings_that_do_not_fit_the_input(lab, settings, error, message):
    lab.write("a.csv", "id,text\n1,a\n")
    lab.define({"path": "a.csv", "types": {"id": "int32"}}, kept={"use": "filter", **settings})
    with pytest.raises(error, match=message):
        lab.build()


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("x > 5", "high"),
        ("5 <= x", "high"),
        ("not (x < 5)", "high"),
        ("x not between 0 and 5", "high"),
        ("x between 5 and 'infinity'::double", "high"),
        ("greatest(x, 1) > 5 and day > '2020-01-01' and [1] < [2]", "high"),
        ("(x - x) / (x - x) > 5 or name < 'i'", "high"),
        ("len(list_filter([x], lambda v: v > 5)) > 0", "high"),
        ("isnan(x)", "nan"),
        ("x = 'nan'::float", "nan"),
        ("isnan(x) or x > 5", "high nan"),
        ("x is not null and x != 7", "low nan"),
    ],
)
def test_nan_is_neither_above_nor_below_a_number(lab, where, kept):
    x = pa.array([7, 3, float("nan"), None], pa.float32())
    days = pa.array([20_000] * 4, pa.date32())
    table = pa.table({"name": ["high", "low", "nan", "null"], "x": x, "day": days})
    pq.write_table(table, lab.folder / "a.parquet")
    lab.define("a.parquet", kept={"use": "filter", "where": where}).build()
    assert lab.column("kept", "name") == kept.split()


@pytest.mark.parametrize("where", ["random() < 0.5", "year(now()) > 2000", "uuid()::text < '8'"])
def test_a_condition_that_can_change_is_refused(lab, where):
    with pytest.raises(UsageError, match=r"can give another value each time.*hash\(id\)"):
        lab.define("a.csv", some={"use": "filter", "where": where}).build()


def test_a_subquery_on_the_row_s_own_values_keeps_the_right_rows(lab):
    lab.write_rows("a.jsonl", [{"n": n, "wanted": [n % 7, 3000 - n]} for n in range(3000)])
    lab.define("a.jsonl", some={"use": "filter", "where": "n = any(wanted)"}).build()
    assert lab.column("some", "n") == [*range(7), 1500]
