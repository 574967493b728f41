from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from seqassets import SeqassetsError
from seqassets_tests.lab import numbered
from seqassets_tests.stages.rows.tables import lines_of, query, random_table, write_table

HAS_X = "x is not null and not isnan(x)"
HAS_KEY = "(kind is not null or n is not null)"


def ids(table, sql):
    return query(table, sql)["id"].to_pylist()


def test_top_equals_duckdb(lab, build_table):
    table = random_table(build_table.seed)
    build_table(
        table,
        best={"use": "top", "by": "x", "share": 0.29},
        least={"use": "top", "by": "n", "rows": 7, "per": "kind", "order": "lowest"},
        halves={"use": "top", "by": "x", "share": 0.5, "per": ["kind", "n"]},
    )
    for stage, where, group, order, limit in (
        ("best", HAS_X, "1", "x desc", "count(*) over g * 29 // 100"),
        ("least", "n is not null and kind is not null", "kind", "n", "7"),
        ("halves", f"{HAS_X} and {HAS_KEY}", "kind, n", "x desc", "count(*) over g // 2"),
    ):
        wanted = ids(
            table,
            f"select id from t where {where} window g as (partition by {group}) "
            f"qualify row_number() over (g order by {order}, id) <= {limit} order by id",
        )
        assert lab.column(stage, "id") == wanted
        ranked = len(ids(table, f"select id from t where {where}"))
        fates = {"empty": len(table) - ranked, "not_top": ranked - len(wanted)}
        assert lab.version(stage).set_aside == fates
        assert lines_of(lab, stage, 9) == [wanted[9]]


def test_sort_equals_duckdb(lab, build_table):
    table = random_table(build_table.seed)
    build_table(
        table,
        by_n={"use": "sort", "by": "n"},
        by_x={"use": "sort", "by": ["x"], "descending": True},
        by_all={"use": "sort", "by": ["kind", "word", "x"], "descending": ["word"]},
    )
    for stage, order in (
        ("by_n", "n"),
        ("by_x", "isnan(x), x desc"),
        ("by_all", "kind, word desc, x"),
    ):
        wanted = ids(table, f"select id from t order by {order}, id")
        assert lab.column(stage, "id") == wanted
        assert lab.column(stage, "word") == table["word"].take(wanted).to_pylist()
        assert lines_of(lab, stage, 400) == [wanted[400]]


def test_hashes_draw_the_same_rows_for_any_shards_and_workers(lab, build_table):
    table = random_table(0).drop_columns("id")
    stages = {
        "some": {"use": "sample", "share": 0.29, "seed": 3},
        "even": {"use": "sample", "rows": 5, "per": "kind"},
        "mixed": {"use": "shuffle", "method": "hash", "seed": 1, "splits": {"train": 300}},
    }

    def drawn():
        return {s: [lines_of(lab, s, row) for row in (0, 50, 100)] for s in stages}, [
            repr(lab.rows(f"p/{stage}")) for stage in stages
        ]

    write_table(lab, table)
    lab.define("a.arrow", **{n: s | {"input": "raw"} for n, s in stages.items()}).build()
    plain = drawn()
    build_table(table, **stages)
    assert drawn() == plain
    assert [lab.version(stage).unselected for stage in ("some", "mixed")] == [355, 200]
    wanted = query(table, "select kind, least(count(*), 5) from t where kind != '' group by all")
    assert Counter(lab.column("even", "kind")) == dict(
        zip(*wanted.to_pydict().values(), strict=True)
    )
    assert lab.version("even").set_aside == {"empty": table["kind"].null_count}


def test_new_rows_move_few_old_ones(lab):
    stages = {
        "some": {"use": "sample", "rows": 300},
        "other": {"use": "sample", "rows": 300, "seed": 1, "input": "raw"},
        "mixed": {"use": "shuffle", "method": "hash", "seed": 0, "input": "raw"},
        "cut": {"use": "split", "splits": {"train": 0.5, "test": 0.5}, "input": "some"},
    }
    lab.write("a.csv", numbered(1000))
    lab.define("a.csv", **stages).build()
    some, other, mixed = (list(map(int, lab.column(s, "id"))) for s in list(stages)[:3])
    assert some == sorted(some) and 440 < np.mean(some) < 560
    assert 60 < len(set(some) & set(other)) < 120
    # Stages with one seed draw independently of each other.
    assert 60 < len(set(some) & set(mixed[:300])) < 120
    assert 120 < lab.version("cut").split_rows["test"] < 180
    assert sorted(mixed) == list(range(1000))
    # That is four standard deviations for a random order.
    assert abs(np.corrcoef(mixed, range(1000))[0, 1]) < 4 / 1000**0.5
    lab.write("a.csv", numbered(1010, start=-10))
    lab.build()
    assert len(set(some) - set(map(int, lab.column("some", "id")))) <= 10
    assert [n for n in map(int, lab.column("mixed", "id")) if n >= 0] == mixed


def test_equal_rows_are_drawn_one_by_one(lab):
    lab.write("a.csv", "label\n" + "a\nb\n" * 500)
    mixed = {"use": "shuffle", "method": "hash", "seed": 0, "input": "raw"}
    lab.define("a.csv", some={"use": "sample", "rows": 200}, mixed=mixed).build()
    assert 80 < lab.column("some", "label").count("a") < 120
    assert 80 < lab.column("mixed", "label")[:200].count("a") < 120


def test_each_split_is_taken_alone_and_others_can_pass(lab):
    lab.write_rows("train.jsonl", [{"n": n} for n in (3, 1, 4, 2)])
    lab.write_rows("test.jsonl", [{"n": n} for n in (9, 0, 8)])
    stages = {
        "best": {"use": "top", "by": "n", "rows": 2},
        "spared": {"use": "top", "by": "n", "rows": 2, "only_splits": ["train"]},
        "some": {"use": "sample", "rows": 9, "only_splits": ["test"]},
        "sorted": {"use": "sort", "by": "n"},
    }
    lab.define("*.jsonl", **{n: s | {"input": "raw"} for n, s in stages.items()}).build()
    assert [lab.column(s, "n") + lab.column(s, "n", "test") for s in stages] == [
        [3, 4, 9, 8],
        [3, 4, 9, 0, 8],
        [3, 1, 4, 2, 9, 0, 8],
        [1, 2, 3, 4, 0, 8, 9],
    ]


def test_a_new_row_rebuilds_only_the_shards_whose_choice_changes(lab):
    for name in "bcd":
        lab.write_rows(f"{name}.jsonl", [{"n": 10 * ord(name) + n} for n in range(4)])
    lab.define("*.jsonl", best={"use": "top", "by": "n", "rows": 6}).build()
    lab.write_rows("a.jsonl", [{"n": 5000}])
    assert lab.build()["best"] == [0, 2]


def test_other_types_have_an_order(lab):
    columns = {
        "half": pa.array(np.array([2, 0.5, 1], np.float16)),
        "name": pa.array(["z", "a", "m"]).dictionary_encode(),
        "day": pa.array([9, 1, 5], pa.date32()),
        "flag": [True, False, True],
    }
    write_table(lab, pa.table({"id": [0, 1, 2], **columns}))
    stages = {name: {"use": "sort", "by": [name, "half"], "input": "raw"} for name in columns}
    stages["latest"] = {"use": "top", "by": "day", "rows": 1, "per": "flag", "input": "raw"}
    lab.define("a.arrow", **stages).build()
    assert [lab.column(stage, "id") for stage in stages] == [[1, 2, 0]] * 4 + [[0, 1]]


def test_a_csv_file_s_numbers_sort_as_numbers_and_other_text_by_its_bytes(lab):
    long = ["12345678901234567891", "12345678901234567892"]
    numbers = ["-1e3", "-2", ".5", "+3", "9.0", "9", "10", *long, "NaN"]
    mixed = [str(n) for n in range(9)] + ["10", "x"]
    given = [numbers[n] for n in (8, 6, 9, 4, 5, 0, 7, 2, 1, 3)] + [""]
    lab.write(
        "a.csv", "n,code\n" + "".join(f"{n},{c}\n" for n, c in zip(given, mixed, strict=True))
    )
    stages = {f"by_{name}": {"use": "sort", "by": name, "input": "raw"} for name in ("n", "code")}
    lab.define({"path": "a.csv", "shard_rows": 4}, **stages)
    lab.build()
    assert lab.column("by_n", "n")[:-1] == numbers
    assert lab.column("by_code", "code") == sorted(mixed)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use": "top", "by": "n"}, "one of rows: 1000 and share: 0.3"),
        ({"use": "sample", "rows": 1, "share": 0.5}, "one of rows: 1000 and share: 0.3"),
        ({"use": "sample", "share": 30}, r"it\.share"),
        ({"use": "sample", "rows": 1, "per": "kinds"}, 'no column "kinds"'),
        ({"use": "sample", "rows": 1, "only_splits": ["tset"]}, "tset"),
        ({"use": "top", "by": "text", "rows": 1}, "Add types: {text: float64} to the source"),
        ({"use": "sort", "by": "ids"}, r"has no order.*len\(ids\)"),
        ({"use": "sort", "by": "n", "descending": ["text"]}, '"text", which is not in by:'),
    ],
)
def test_bad_settings_are_refused(lab, settings, message):
    lab.write_rows("a.jsonl", [{"n": 1, "text": "2", "ids": [3]}])
    with pytest.raises(SeqassetsError, match=message):
        lab.define("a.jsonl", it=settings).build()
