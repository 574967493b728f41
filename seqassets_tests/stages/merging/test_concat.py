import pyarrow as pa
import pytest

from seqassets import SeqassetsError
from seqassets.columns.tokens import TokenInfo

CONCAT = {"use": "concat", "inputs": ["b/raw", "a/raw"]}


def concat_tables(lab, a, b):
    for name, table in (("a", a), ("b", b)):
        with pa.ipc.new_stream(lab.folder / f"{name}.arrow", table.schema) as writer:
            writer.write_table(table)
    sources = {name: {"source": {"path": f"{name}.arrow"}} for name in "ab"}
    lab.define_all(**sources, p={"stages": {"all": CONCAT}}).build_all()
    return lab.asset("all").arrow()


def ids(*info):
    return pa.table([[[1]]], pa.schema([TokenInfo(*info).field("input_ids", pa.list_(pa.int32()))]))


def test_rows_follow_in_order_split_by_split_and_only_an_edited_shard_rebuilds(lab):
    lab.write_rows("a.jsonl", [{"n": n, "only_a": "x"} for n in range(5)])
    lab.write_rows("b_train.jsonl", [{"n": 0.5}])
    lab.write_rows("b_test.jsonl", [{"n": 1.5}])
    lab.define_all(
        a={"source": {"path": "a.jsonl", "shard_rows": 2}},
        b={"source": {"path": {"train": "b_train.jsonl", "test": "b_test.jsonl"}}},
        p={"stages": {"all": CONCAT}},
    ).build_all("p")
    assert lab.rows("p/all") == [
        {"n": 0.5, "only_a": None, "from_asset": "b/raw"},
        *({"n": n, "only_a": "x", "from_asset": "a/raw"} for n in range(5)),
    ]
    assert lab.rows("p/all", "test") == [{"n": 1.5, "only_a": None, "from_asset": "b/raw"}]
    assert lab.project.trace("p/all", row=4)["sources"][0]["line"] == 4
    lab.write_rows("a.jsonl", [{"n": n, "only_a": "x"} for n in (0, 1, 2, 3, 9)])
    assert lab.build_all() == {"a/raw": [2], "p/all": [4]}


def test_after_a_source_it_keeps_to_the_pipeline_s_shards(lab):
    lab.write_rows("a.jsonl", [{"n": n} for n in range(4)])
    lab.write_rows("b.jsonl", [{"n": n} for n in range(4, 11)])
    stages = {"all": {"use": "concat", "inputs": ["raw", "b/raw"]}}
    lab.define_all(
        p={"source": {"path": "a.jsonl", "shard_rows": 2}, "stages": stages},
        b={"source": {"path": "b.jsonl", "shard_rows": 1}},
    ).build_all()
    assert (lab.column("all", "n"), len(lab.version("all").shards)) == (list(range(11)), 2)


def test_ids_keep_what_all_inputs_say_of_them(lab):
    merged = concat_tables(lab, ids("t", 9, 0), ids("t", 9, 1))
    assert TokenInfo.of(merged.schema.field("input_ids")) == TokenInfo("t", 9)
    assert not [line for line in lab.said if "does not say" in line]
    merged = concat_tables(lab, ids("t", 9, 0), ids())
    assert TokenInfo.of(merged.schema.field("input_ids")) == TokenInfo()
    assert 'b/raw does not say which tokenizer made "input_ids"' in " ".join(lab.said)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (ids("one"), ids("two"), "tokens of two in b/raw, but for the tokens of one in a/raw"),
        (pa.table({"n": [1]}), pa.table({"n": ["1"]}), "holds string in b/raw, int64 in a/raw"),
        (pa.table({"n": [2**53 + 1]}), pa.table({"n": [0.5]}), '"n" of a/raw does not fit double'),
    ],
)
def test_columns_that_do_not_agree_are_refused(lab, a, b, message):
    with pytest.raises(SeqassetsError, match=message):
        concat_tables(lab, a, b)


def test_the_leakage_check_sees_across_inputs(lab):
    lab.write_rows("a.jsonl", [{"n": 1}, {"n": 2}])
    lab.define_all(
        a={"source": {"path": "a.jsonl"}},
        b={"source": {"path": {"test": "a.jsonl"}}},
        p={"stages": {"all": {**CONCAT, "checks": {"leakage": "block"}}}},
    )
    with pytest.raises(SeqassetsError, match="2 of the 2 rows of test also occur in train"):
        lab.build_all()


def test_text_without_labels_is_told_how_to_get_them(lab):
    text = pa.table({"input_ids": [[1, 2, 3]]})
    concat_tables(lab, text, text.append_column("labels", [[[-100, -100, 3]]]))
    assert 'a/raw has no "labels"' in " ".join(lab.said)
    labelled = {"use": "derive", "input": "a/raw", "columns": {"labels": "input_ids"}}
    stages = {
        "text": labelled,
        "all": {"use": "concat", "inputs": ["text", "b/raw"]},
        "packed": {"use": "pack", "length": 6},
    }
    sources = {name: {"source": {"path": f"{name}.arrow"}} for name in "ab"}
    lab.define_all(**sources, p={"stages": stages}).build_all()
    assert lab.column("packed", "labels") == [[-100, 2, 3, -100, -100, 3]]


def test_an_input_that_is_named_twice_is_refused(lab):
    stages = {"all": {"use": "concat", "inputs": ["raw", "raw"]}}
    with pytest.raises(SeqassetsError, match="an input is named twice"):
        lab.define_all(p={"source": {"path": "a.csv"}, "stages": stages}).build_all()
