import json
import re

import pyarrow as pa
import pytest
import yaml

from seqassets import SeqassetsError
from seqassets.columns.numbering import features_of, with_features
from seqassets.columns.tokens import TokenInfo

CONCAT = {"use": "concat", "inputs": ["b/raw", "a/raw"]}


def concat_tables(lab, a, b, **settings):
    for name, table in (("a", a), ("b", b)):
        with pa.ipc.new_stream(lab.folder / f"{name}.arrow", table.schema) as writer:
            writer.write_table(table)
    sources = {name: {"source": {"path": f"{name}.arrow"}} for name in "ab"}
    lab.define_all(**sources, p={"stages": {"all": CONCAT | settings}}).build_all()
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


@pytest.mark.parametrize(
    ("merge", "shards"),
    [
        ({"use": "concat", "inputs": ["raw", "b/raw"]}, 5),
        ({"use": "mix", "inputs": {"raw": 4, "b/raw": 7}, "shard_rows": 4}, 3),
    ],
)
def test_it_has_shards_of_its_own_and_so_have_the_stages_that_read_it(lab, merge, shards):
    lab.write_rows("a.jsonl", [{"n": n} for n in range(4)])
    lab.write_rows("b.jsonl", [{"n": n} for n in range(4, 11)])
    odd = {"use": "filter", "where": "n % 2 = 1"}
    stages = {"all": merge, "odd": odd, "beside": odd | {"input": "raw"}}
    lab.define_all(
        p={"source": {"path": "a.jsonl"}, "stages": stages},
        b={"source": {"path": "b.jsonl", "shard_rows": 2}},
    ).build_all()
    assert [len(lab.version(stage).shards) for stage in stages] == [shards, shards, 1]
    assert sorted(lab.column("odd", "n")) == [1, 3, 5, 7, 9]
    assert lab.column("beside", "n") == [1, 3]


def test_ids_keep_what_all_inputs_say_of_them(lab):
    merged = concat_tables(lab, ids("t", 9, 0), ids("t", 9, 1))
    assert TokenInfo.of(merged.schema.field("input_ids")) == TokenInfo("t", 9)
    with pytest.raises(SeqassetsError, match=r"b/raw does not\. .* set same_numbering: true"):
        concat_tables(lab, ids("t", 9, 0), ids())
    merged = concat_tables(lab, ids("t", 9, 0), ids(), same_numbering=True)
    assert TokenInfo.of(merged.schema.field("input_ids")) == TokenInfo()


def moods(*names):
    features = {"mood": {"names": list(names), "_type": "ClassLabel"}}
    return pa.table([[0]], with_features(pa.schema({"mood": pa.int64()}), features))


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (ids("one"), ids("two"), "tokens of two in b/raw, but for the tokens of one in a/raw"),
        (moods("sad", "glad"), moods("glad", "sad"), 'The numbers in "mood" stand for'),
        (moods("sad", "glad"), pa.table({"mood": [1]}), "same_numbering: true"),
        (pa.table({"n": [{"x": 1}]}), pa.table({"n": [{"x": "1"}]}), 'The column "n" holds'),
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
        p={"stages": {"all": CONCAT}},
    )
    with pytest.raises(SeqassetsError, match="2 of the 2 rows of test also occur in train"):
        lab.build_all()


@pytest.mark.parametrize("mask", [None, [1, 1, 0]])
def test_text_without_labels_is_refused_with_the_stage_that_makes_them(lab, mask):
    text = pa.table({"input_ids": [[1, 2, 3]]} | ({"attention_mask": [mask]} if mask else {}))
    with pytest.raises(SeqassetsError, match='a/raw has no "labels"') as refusal:
        concat_tables(lab, text, pa.table({"input_ids": [[4, 5]], "labels": [[-100, 5]]}))
    stages = yaml.safe_load(re.search(r"labelled: .*}", str(refusal.value))[0])
    stages["all"] = {"use": "concat", "inputs": ["labelled", "b/raw"]}
    sources = {name: {"source": {"path": f"{name}.arrow"}} for name in "ab"}
    lab.define_all(**sources, p={"stages": stages}).build_all()
    assert lab.column("all", "labels") == [[1, 2, -100 if mask else 3], [-100, 5]]
    assert not mask or lab.column("all", "attention_mask") == [mask, [1, 1]]


def test_a_replaced_column_loses_its_class_names(lab):
    concat_tables(lab, moods("sad", "glad"), moods("sad", "glad"))
    assert features_of(lab.asset("all").arrow().schema)["mood"]["names"] == ["sad", "glad"]
    lab.define("a.arrow", flipped={"use": "derive", "columns": {"mood": "1 - mood"}}).build()
    assert "mood" not in features_of(lab.asset("flipped").arrow().schema)


@pytest.mark.parametrize("merge", [CONCAT, {"use": "mix", "inputs": {"b/raw": 1, "a/raw": 1}}])
def test_conversations_of_any_spelling_keep_their_parts_and_arguments(lab, merge):
    parts = [{"type": "text", "text": "Dim the lamp."}]
    for name, content, arguments in (("a", "Open up.", {"door": 2}), ("b", parts, {"by": 0.5})):
        calls = [{"function": {"name": name, "arguments": arguments}}]
        turns = [{"role": "user", "content": content}, {"role": "assistant", "content": "Yes."}]
        turns[1]["tool_calls"] = calls
        lab.write_rows(f"{name}.jsonl", [{"messages": turns}])
    paths = {name: dict.fromkeys(("train", "test"), f"{name}.jsonl") for name in "ab"}
    sources = {name: {"source": {"path": path}} for name, path in paths.items()}
    lab.define_all(**sources, p={"stages": {"all": merge}}).build_all()
    for split in ("train", "test"):
        chats = {row["from_asset"][0]: row["messages"] for row in lab.rows("p/all", split)}
        assert [json.loads(chats[n][0]["content"]) for n in "ab"] == ["Open up.", parts]
        called = [chats[n][1]["tool_calls"][0]["function"]["arguments"] for n in "ab"]
        assert list(map(json.loads, called)) == [{"door": 2}, {"by": 0.5}]


@pytest.mark.parametrize("use", ["concat", "mix"])
@pytest.mark.parametrize("shard_rows", [1, 100])
def test_held_out_rows_that_several_inputs_have_come_once(lab, use, shard_rows):
    lab.write_rows("a.jsonl", [{"text": f"learn {n}", "n": n} for n in range(4)])
    tests = [("x", 0), ("y", 1), ("x", 0), ("x", 2)]
    lab.write_rows("b.jsonl", [{"text": text, "n": n} for text, n in tests])
    stages = {
        "low": {"use": "filter", "where": "n < 2"},
        "high": {"use": "filter", "input": "raw", "where": "n >= 2", "only_splits": ["train"]},
        "more": {"use": "derive", "columns": {"extra": "n + 1", "n": "n::tinyint"}},
        "all": {"use": use, "inputs": {"low": 1, "more": 1} if use == "mix" else ["low", "more"]},
    }
    source = {"path": {"train": "a.jsonl", "test": "b.jsonl"}, "shard_rows": shard_rows}
    lab.define(source, **stages).build()
    assert [(row["text"], row["n"]) for row in lab.rows("p/all", "test")] == tests
    assert sorted(lab.column("all", "n")) == [0, 1, 2, 3]
    assert lab.version("all").set_aside == {"duplicate": 3}


@pytest.mark.parametrize(
    ("low", "high"),
    [({"tag": "'low'"}, {"tag": "'high'"}), ({"weight": "n + 1"}, {"size": "length(text)"})],
)
def test_held_out_rows_that_differ_only_in_tags_or_numbers_need_a_decision(lab, low, high):
    lab.write_rows("train.jsonl", [{"text": f"learn {n}", "n": n} for n in range(4)])
    lab.write_rows("test.jsonl", [{"text": text, "n": 0} for text in "xyz"])
    stages = {
        "low": {"use": "derive", "columns": low},
        "high": {"use": "derive", "input": "raw", "columns": high},
    }
    both = {"use": "concat", "inputs": ["low", "high"]}
    with pytest.raises(SeqassetsError, match='3 of the 3 rows of "test" in p/high') as refusal:
        lab.define("*.jsonl", **stages, all=both).build()
    once, twice = map(yaml.safe_load, re.findall(r"repeats_by: \[.*?\]", str(refusal.value)))
    for remedy, texts in ((once, "xyz"), (twice, "xyzxyz")):
        lab.define("*.jsonl", **stages, all=both | remedy).build()
        assert lab.column("all", "text", "test") == list(texts)
    with pytest.raises(SeqassetsError, match='no column "from_asset" to compare'):
        lab.define("*.jsonl", **stages, all=both | {"repeats_by": ["from_asset"]}).build()


def test_an_input_that_is_named_twice_is_refused(lab):
    stages = {"all": {"use": "concat", "inputs": ["raw", "raw"]}}
    with pytest.raises(SeqassetsError, match="an input is named twice"):
        lab.define_all(p={"source": {"path": "a.csv"}, "stages": stages}).build_all()
