"""The export formats `jsonl` and `csv`."""

import csv
import json
from datetime import date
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
    assert json.loads(lines[2])["vector"] == [0.25, None]
    assert any('those in "vector" were written as null' in line for line in lab.said)
    assert list(datasets.load_dataset(str(folder))["train"]["text"]) == ["a\nb", None, "é"]


@pytest.mark.parametrize("escape", [None, True, False])
def test_csv_cells_stay_text_in_a_spreadsheet(lab, escape):
    texts = FORMULAS + PLAIN
    table = pa.table({"=text": texts, "ids": [[-1, 2]] * len(texts), "n": [-1] * len(texts)})
    mark = "" if escape is False else "'"
    assert cells(export(lab, table, format="csv", escape_formulas=escape)) == [
        [f"{mark}=text", "ids", "n"],
        *([mark + text, "[-1, 2]", "-1"] for text in FORMULAS),
        *([text, "[-1, 2]", "-1"] for text in PLAIN),
    ]
    assert any("Set escape_formulas: false" in line for line in lab.said) == (escape is None)


def test_a_csv_of_one_column_keeps_its_null_rows(lab):
    assert cells(export(lab, pa.table({"n": [1, None]}), format="csv")) == [["n"], ["1"], [""]]


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_bytes_are_refused(lab, format):
    table = pa.table({"id": [1], "files": [[b"x"]]})
    with pytest.raises(SeqassetsError, match=r'"files" holds list.*format: parquet.*columns:'):
        export(lab, table, format=format)
    assert (export(lab, table, format=format, columns=["id"]) / f"train.{format}").exists()
