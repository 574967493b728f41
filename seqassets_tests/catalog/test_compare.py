"""`diff` between two assets."""

import pytest

from seqassets import UsageError


@pytest.fixture
def built(lab):
    lab.write("a.csv", "id,text\n1,a\n2,bb\n3,ccc\n4,a\n")
    lab.define(
        {"path": "a.csv", "shard_rows": 3},
        long={"use": "filter", "column": "text", "min_length": 2},
        short={"use": "filter", "input": "raw", "column": "text", "max_length": 2},
        first={"use": "dedupe", "input": "raw", "column": "text"},
        typed={"use": "derive", "columns": {"id": "id::int"}},
    ).build()
    return lab


def only_in_each(found):
    return [
        (side["only_here"], [(row["source"], row["values"]["id"]) for row in side["examples"]])
        for side in found["assets"]
    ]


def test_rows_are_matched_by_their_source_lines(built):
    assert only_in_each(built.json("diff", "p/long", "p/short")) == [
        (1, [("a.csv, line 4", "3")]),
        (2, [("a.csv, line 2", "1"), ("a.csv, line 5", "4")]),
    ]
    assert "a.csv, line 4" in built.run("diff", "p/long", "p/short").stdout


def test_rows_are_matched_by_a_key(built):
    assert only_in_each(built.project.diff("p/raw", "p/first", key="text")) == [(0, []), (0, [])]
    by_both = built.json("diff", "p/raw", "p/first", "--key", "text", "--key", "id")
    assert only_in_each(by_both) == [(1, [("a.csv, line 5", "4")]), (0, [])]


@pytest.mark.parametrize(
    ("other", "key", "message"),
    [
        ("p/typed", "id", "holds string in p/raw, and int32 in p/typed"),
        ("p/long", "txt", 'Did you mean "text"'),
        (None, "id", "Name the second one too"),
    ],
)
def test_a_key_that_cannot_match_is_refused(built, other, key, message):
    with pytest.raises(UsageError, match=message):
        built.project.diff("p/raw", other, key=key)


def test_keys_of_any_width_match_and_so_do_nulls(lab):
    lab.write_rows("a.jsonl", [{"n": n, "ids": [n or 0]} for n in (1, None, 2, 2, 3)])
    narrow = {"n": "nullif(n, 2)::tinyint", "ids": "ids::int[]"}
    lab.define("a.jsonl", narrow={"use": "derive", "columns": narrow}).build()
    for key, counts in (("n", [2, 0]), ("ids", [0, 0]), (["n", "ids"], [2, 2])):
        sides = lab.project.diff("p/raw", "p/narrow", key=key)["assets"]
        assert [side["only_here"] for side in sides] == counts


def test_a_packed_row_stands_for_all_of_its_lines(lab):
    lab.write_rows("a.jsonl", [{"input_ids": [n]} for n in range(7)])
    lab.define("a.jsonl", blocks={"use": "pack", "length": 3}).build()
    sides = lab.project.diff("p/raw", "p/blocks")["assets"]
    assert [side["only_here"] for side in sides] == [1, 0]
