"""What a chat template prints of a conversation stays as the file has it."""

import json

import datasets
import pyarrow as pa
import pytest

from seqassets_tests.sources.reading import read

ARGUMENTS = ['{"a": 1}', {"b": 2, "a": 2.0}, {"a": "2", "b": None}, {"a": 2**60 + 1}, {}]
PARTS = [{"type": "text", "text": "é"}]


def chat(arguments, content):
    call = {"function": {"name": "f", "arguments": arguments}}
    tools = [{"name": "f", "parameters": arguments}]
    return {"tools": tools, "messages": [{"role": "a", "content": content, "tool_calls": [call]}]}


@pytest.mark.parametrize("block_bytes", [300, 1 << 20])
@pytest.mark.parametrize("step", [1, -1])
def test_each_value_keeps_its_keys_order_and_types(tmp_path, block_bytes, step):
    usual = [chat(ARGUMENTS[0], json.dumps(PARTS))] * 70
    rows = [*usual, *(chat(arguments, PARTS) for arguments in ARGUMENTS)][::step]
    text = "\n".join(map(json.dumps, rows))
    result = read(tmp_path / "a.jsonl", text, block_bytes=block_bytes)
    assert "\n".join(map(json.dumps, datasets.Dataset(result.table).to_list())) == text
    assert not result.warnings


def test_plain_chats_among_those_with_tools(tmp_path):
    plain = {"tools": [], "messages": [{"role": "a", "content": "b", "tool_calls": None}]}
    rows = [chat({"a": 1}, "a"), *[plain] * 700, chat("{}", "a")]
    result = read(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    assert datasets.Dataset(result.table).to_list() == rows


def test_other_tools_and_arguments_are_ordinary(tmp_path):
    row = {"tools": [{"name": "hammer", "grams": 600}], "arguments": {"a": 1}}
    assert read(tmp_path / "a.jsonl", json.dumps(row)).rows == [row]
    calls = read(tmp_path / "a.jsonl", json.dumps(chat("{}", "a"))).table["messages"][0][0]
    assert calls["tool_calls"][0]["function"]["arguments"].type == pa.string()


def test_conversations_pass_through_stages_and_sql(lab):
    rows = [chat(arguments, "a") for arguments in ARGUMENTS]
    lab.write_rows("a.jsonl", rows * 2)
    lab.define(
        "a.jsonl",
        distinct_rows={"use": "dedupe", "column": "messages"},
        mixed={"use": "shuffle", "seed": 1},
        files={"use": "export", "format": "parquet"},
    ).build()
    found = lab.asset("mixed").dataset().to_list()
    assert sorted(map(json.dumps, found)) == sorted(map(json.dumps, rows))
    query = "select max(messages[1].tool_calls[1].function.arguments.b::int) as b from p.mixed"
    assert lab.project.sql(query).to_pylist() == [{"b": 2}]
