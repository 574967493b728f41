"""`diff` between two assets, and between the rows of two versions."""

import pytest

from seqassets import UsageError
from seqassets.cli import versioning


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
        ("p/long", ["id", "txt"], 'has no column "txt"'),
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


@pytest.mark.usefixtures("either_store")
def test_a_key_shows_the_rows_that_differ_between_two_versions(lab, capsys):
    start = "the same long start " * 9
    old = [(1, "same"), (2, "gone"), (3, f"{start}old end"), (4, "moved"), (5, "twice"), (7, None)]
    new = [(7, None), (6, "new"), (5, "twice"), (3, f"{start}new end"), (5, "twice"), (1, "same")]
    versions = []
    for train, test, more in ((old, [(9, "t")], {}), (new, [(9, "t"), (4, "moved")], {"n": 1})):
        for name, rows in (("train", train), ("test", test)):
            lab.write_rows(f"{name}.jsonl", [{"id": i, "text": t, **more} for i, t in rows])
        lab.define({"path": "*.jsonl", "shard_rows": 4}).build()
        versions.append(lab.version("raw").id)
    found = lab.project.diff("p/raw", key="id")
    assert only_in_each(found) == [
        (1, [("train.jsonl, line 2", 6)]),
        (1, [("train.jsonl, line 2", 2)]),
    ]
    assert found["changed"]["keys"] == 3
    assert found == lab.project.diff("p/raw", "p/raw", key="id", against=versions[0])
    versioning.diff("p/raw", key=["id"], file=lab.file)
    assert {
        f"Only in the new p/raw (version {versions[1]}): 1 of 8 rows",
        "Columns that only it has: n",
        f"Only in the old p/raw (version {versions[0]}): 1 of 7 rows",
        "In both, but changed: 3 keys",
        "3 text ...the same long start old end ...the same long start new end",
        "4 (split) train test",
        "5 (rows with this key) 1 2",
    } <= {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
