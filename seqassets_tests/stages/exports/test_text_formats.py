"""The export formats `jsonl` and `csv`."""

import csv
import json
import re
from datetime import date, datetime
from decimal import Decimal
from functools import partial

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqassets import SeqassetsError
from seqassets.stages.exports.jsonl import as_json

FORMULAS = ["=1+1", "@SUM(A1)", "+A1", "-2+3", " =x", "\tx"]
PLAIN = ["-1.5", "+7", "-", "a=b", 'say "x",\ny', "é"]


def export(lab, table, **settings):
    pq.write_table(table, lab.folder / "a.parquet")
    source = {"path": "a.parquet", "shard_rows": 2}
    lab.define(source, files={"use": "export", **settings}).build()
    return lab.asset("files").path


def cells(folder):
    with (folder / "train.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def optional(values):
    return st.none() | values


record = st.fixed_dictionaries(
    {
        'a "key"': optional(st.text()),
        "x": optional(st.floats(allow_nan=False, allow_infinity=False)),
        "n": optional(st.lists(optional(st.integers(-(2**63), 2**63 - 1)), max_size=3)),
        "b": optional(st.booleans()),
    }
)


@given(st.lists(optional(st.lists(optional(record), max_size=3)), min_size=2))
def test_json_gives_every_value_back_on_one_line(values):
    spelled = as_json(pa.array(values)[1:], "column", None).to_pylist()
    exactly = partial(json.dumps, sort_keys=True)
    assert exactly([text and json.loads(text) for text in spelled]) == exactly(values[1:])
    assert all(len(text.splitlines()) == 1 for text in filter(None, spelled))


def test_jsonl(lab):
    table = pa.table(
        {
            "text": ["a\nb", None, "é"],
            "vector": pa.array([[0.5, 1], [2, 3], [0.25, float("nan")]], pa.list_(pa.float16(), 2)),
            "x": pa.array([0.1, 2, None], pa.float32()),
            "day": [date(2020, 1, 2)] * 3,
            "price": [Decimal("1.50")] * 3,
            "nothing": pa.nulls(3),
        }
    )
    folder = export(lab, table, format="jsonl")
    lines = (folder / "train.jsonl").read_text("utf-8").splitlines()
    assert lines[0] == (
        '{"text": "a\\nb", "vector": [0.5, 1.0], "x": 0.1, "day": "2020-01-02", "price": 1.50, '
        '"nothing": null}'
    )
    assert '"vector": [0.25, NaN]' in lines[2]
    assert any('"vector" has NaN or infinity' in line for line in lab.said)
    assert list(datasets.load_dataset(str(folder))["train"]["text"]) == ["a\nb", None, "é"]


@pytest.mark.parametrize("format", ["parquet", "jsonl", "csv"])
def test_load_dataset_never_gives_an_earlier_export_from_its_cache(lab, tmp_path, format):
    cache = str(tmp_path / "cache")
    for words in ["old", "rows"], ["new", "rows"]:
        export(lab, pa.table({"word": words}), format=format)
        lab.project.push("p/files", tmp_path / "shared")
        for folder in lab.store / "p/files", tmp_path / "shared":
            loaded = datasets.load_dataset(str(folder), cache_dir=cache)
            assert list(loaded["train"]["word"]) == words


def test_strict_json_has_null_for_nan_and_infinity(lab):
    table = pa.table({"x": [float("inf"), 0.5, None], "all": [[1, float("nan")], [], None]})
    folder = export(lab, table, format="jsonl", strict_json=True)
    assert (folder / "train.jsonl").read_text().splitlines() == [
        '{"x": null, "all": [1.0, null]}',
        '{"x": 0.5, "all": []}',
        '{"x": null, "all": null}',
    ]
    assert list(datasets.load_dataset(str(folder))["train"]["x"]) == [float("inf"), 0.5, None]


@pytest.mark.parametrize("escape", [True, False])
def test_csv_cells_stay_text_in_a_spreadsheet(lab, escape):
    texts = FORMULAS + PLAIN
    table = pa.table({"=text": texts, "ids": [[-1, 2]] * len(texts), "n": [-1] * len(texts)})
    mark = "" if escape is False else "'"
    assert cells(export(lab, table, format="csv", escape_formulas=escape)) == [
        [f"{mark}=text", "ids", "n"],
        *([mark + text, "[-1, 2]", "-1"] for text in FORMULAS),
        *([text, "[-1, 2]", "-1"] for text in PLAIN),
    ]


@pytest.mark.parametrize(
    ("columns", "place"),
    [({"a": [*PLAIN, "@x"]}, "a.parquet, line 7: .*'@x'"), ({"=a": PLAIN}, "the header: .*'=a'")],
)
def test_a_formula_stops_a_csv_until_the_user_chooses(lab, columns, place):
    with pytest.raises(SeqassetsError, match=f"{place}.*`escape_formulas: true`"):
        export(lab, pa.table(columns), format="csv")
    assert not (lab.store / "p/files").exists()


PLAIN_COLUMNS = {
    "word": ["NA", "null", None, "nan"],
    "code": ["007", "1e3", "", " 1 "],
    "lines": ["a\rb", 'c\r\n"d"', "\n", "\ufeff#e\\"],
    "": [True, None, False, True],
    "big": [None, 2**53 + 1, -(2**63), 0],
    "x": [0.1 + 0.2, -1e300, None, 5e-324],
    "small": pa.array([0.1, 3, 1e-20, None], pa.float32()),
    "day": [date(1999, 12, 31), None, date(2020, 2, 29), date(1, 1, 1)],
    "late": [None, None, None, "only here"],
    "nothing": pa.nulls(4),
}
NESTED_COLUMNS = {
    "ids": [[], [], None, [1, 2]],
    "vector": pa.array([[0.5, 1.5]] * 4, pa.list_(pa.float16(), 2)),
    "chat": [None, [], [{"role": "user", "n": None}], [{"role": "7", "n": 1}]],
}
AWKWARD_COLUMNS = {
    "both": ["", None, "a", "b"],
    "nul": ["a\0b"] * 4,
    "dated": ["2020-01-02"] * 4,
    "gaps": [[None, None], [None, 1], [], None],
    "time": [datetime(2020, 1, 2, 3, 4, 5, 678)] * 4,
    "endless": [float("-inf"), 1, 2, 3],
    "price": [Decimal("12345678901234567890.12")] * 4,
    "unsigned": pa.array([2**64 - 1] * 4, pa.uint64()),
}


def loaded_rows(folder):
    loaded = datasets.load_dataset(str(folder))
    return {split: rows.data.to_pylist() for split, rows in loaded.items()}


@pytest.mark.parametrize(
    ("format", "columns", "copied"),
    [
        ("csv", PLAIN_COLUMNS, []),
        ("csv", {"only": ["a", None, " ", None]}, []),
        ("jsonl", PLAIN_COLUMNS | NESTED_COLUMNS, []),
        ("csv", AWKWARD_COLUMNS, ["both", "nul", "gaps", "time", "price"]),
        ("jsonl", AWKWARD_COLUMNS, ["dated", "gaps", "time", "endless", "price", "unsigned"]),
    ],
)
def test_load_dataset_gives_the_rows_back(lab, tmp_path, format, columns, copied):
    """The first split lacks values that the second has, and `datasets` refuses its name."""
    table = pa.table(columns)
    pq.write_table(table[:2], lab.folder / "a.parquet")
    pq.write_table(table, lab.folder / "b.parquet")
    source = {"path": {"all": "a.parquet", "held_out": "b.parquet"}}
    escape = {"escape_formulas": False} if format == "csv" else {}
    lab.define(source, files={"use": "export", "format": format, **escape}).build()
    expected = {"all_": lab.rows("p/raw", "all"), "held_out": lab.rows("p/raw", "held_out")}
    assert [list(row.values()) for row in expected["held_out"]] == [
        list(row.values()) for row in table.to_pylist()
    ]
    folder = lab.asset("files").path
    lab.project.push("p/files", tmp_path / "sent")
    assert loaded_rows(folder) == loaded_rows(tmp_path / "sent") == expected
    assert (folder / "exact").exists() == bool(copied)
    assert (
        re.findall(r"(?m)^    - (\w+)$", (folder / "README.md").read_text().split("## Col")[1])
        == copied
    )


def test_a_csv_of_one_column_keeps_its_null_rows(lab):
    assert cells(export(lab, pa.table({"n": [1, None]}), format="csv")) == [["n"], ["1"], [""]]


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_bytes_are_refused(lab, format):
    table = pa.table({"id": [1], "files": [[b"x"]]})
    with pytest.raises(SeqassetsError, match=r'"files" holds list.*format: parquet.*columns:'):
        export(lab, table, format=format)
    assert (export(lab, table, format=format, columns=["id"]) / f"train.{format}").exists()
