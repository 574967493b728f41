import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets.errors import SeqassetsError
from seqassets.sources.shaping.schemas import conform, widen
from seqassets_tests.sources.reading import read


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (pa.array([None]), pa.array([[1]]), [None, [1]]),
        (pa.array([2**24 + 1], pa.int32()), pa.array([0.5], pa.float32()), [2**24 + 1, 0.5]),
        (pa.array([-1]), pa.array([2**63], pa.uint64()), ["-1", str(2**63)]),
        (pa.array([float("nan"), 0.5]), pa.array(["NaN"]), [None, "0.5", "NaN"]),
        (pa.array([True]), pa.array([2]), ["true", "2"]),
        (pa.array([{"k": "é"}]), pa.array(["x"]), ['{"k": "é"}', '"x"']),
        (
            pa.array([[{"j": 0}], [{"j": 1}], None])[1:],
            pa.array([[{"k": 2}, None]]),
            [[{"j": 1, "k": None}], None, [{"j": None, "k": 2}, None]],
        ),
    ],
)
def test_both_sides_fit_the_widened_schema(a, b, expected):
    batches = [pa.record_batch({"v": array}) for array in (a, b)]
    schema = widen(*(batch.schema for batch in batches))
    table = pa.Table.from_batches([conform(batch, schema) for batch in batches])
    assert table["v"].to_pylist() == expected


def test_columns_keep_their_first_seen_order():
    a, b = pa.record_batch({"y": [1], "x": [2]}), pa.record_batch({"z": [3], "y": [4]})
    wide = conform(b, widen(a.schema, b.schema))
    assert list(wide.to_pydict().items()) == [("y", [4]), ("x", [None]), ("z", [3])]


def test_conform_never_rounds():
    with pytest.raises(SeqassetsError, match=r"Set types: \{n: string\}"):
        conform(pa.record_batch({"n": [2**53 + 1]}), pa.schema({"n": pa.float64()}))


def test_parquet_gives_plain_types(tmp_path):
    columns = {
        "Kind": pa.array(["a"]).dictionary_encode(),
        "words": pa.array([["w"]], pa.large_list(pa.large_string())),
        "view": pa.array(["v"], pa.string_view()),
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
    }
    table = pa.table(columns, metadata={"pandas": "{}", "huggingface": "{}"})
    table = table.append_column(pa.field("n", pa.int64(), nullable=False), [[1]])
    pq.write_table(table, tmp_path / "misnamed.csv")
    result = read(tmp_path / "misnamed.csv", need=["kind"])
    assert result.table.schema == pa.schema(
        {
            "kind": pa.string(),
            "words": pa.list_(pa.string()),
            "view": pa.string(),
            "map": pa.list_(pa.struct({"key": pa.string(), "value": pa.int8()})),
            "n": pa.int64(),
        }
    )
    assert result.table.schema.metadata == {b"huggingface": b"{}"}
    assert result["map"] == [[{"key": "k", "value": 1}]]


@pytest.mark.parametrize("lists", ["1.parquet", "1.jsonl"])
def test_lists_in_one_file_and_text_in_another(lab, lists):
    lab.write("1.jsonl", '{"tag": ["a", "b"]}')
    pq.write_table(pa.table({"tag": [["a", "b"]]}), lab.folder / "1.parquet")
    lab.write("2.jsonl", '{"tag": "c"}')
    source, words = (
        {"path": [lists, "2.jsonl"]},
        {"use": "filter", "column": "tag", "min_length": 1},
    )
    lab.define(source).build()
    assert list(lab.asset("raw").dataset()["tag"]) == [["a", "b"], "c"]
    with pytest.raises(SeqassetsError, match=r'"tag" mixes lists.*types: \{tag: string\}'):
        lab.define(source, kept=words).build()
    lab.define(source | {"types": {"tag": "string"}}, kept=words).build()
    assert lab.column("kept", "tag") == ['["a", "b"]', "c"]
