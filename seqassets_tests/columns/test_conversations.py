import json

import pyarrow as pa

from seqassets.stage_api.columns import conversation_text

QUESTION = "A train leaves Leeds at noon and covers ninety miles in two hours. How fast does it go?"


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def test_every_layout_gives_what_was_said_and_no_label():
    call = {"type": "function", "id": "c1", "function": {"name": "add", "arguments": "1+1"}}
    chats = [
        [said("user", "not in the slice")],
        [
            said("system", "Be brief."),
            said("user", "Sum?"),
            said("assistant", "", tool_calls=[call]),
        ],
        None,
        [],
        [None, said("assistant", None, reasoning_content="Hm."), said("tool", "2")],
    ]
    whole = ["Be brief.\n\nSum?\n\nadd\n\n1+1", "", "", "Hm.\n\n2"]
    spelled = [chat and [json.dumps(turn) for turn in chat] for chat in chats]
    as_json = pa.array(spelled, pa.list_(pa.string())).cast(pa.list_(pa.json_()))
    for column in (pa.array(chats)[1:], as_json[1:]):
        assert conversation_text(column).to_pylist() == whole
        asked = conversation_text(column, ["system", "assistant", "tool"])
        assert asked.to_pylist() == ["Sum?", "", "", ""]
        assert conversation_text(column[:0]).to_pylist() == []

    sharegpt = pa.array([[{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes?"}]])
    assert conversation_text(sharegpt, ["assistant"]).to_pylist() == ["Hi"]
    parts = pa.array([[said("user", [{"type": "text", "text": word} for word in "ab"])]])
    assert conversation_text(parts).to_pylist() == ["a\n\nb"]


def test_a_question_is_found_in_any_message_and_a_shared_system_message_joins_no_rows(lab):
    system = said("system", " ".join(f"rule{n}" for n in range(200)))
    answer = said("assistant", " ".join(f"step{n}" for n in range(60)))
    chats = [
        [system, said("user", "Name a colour, please."), said("assistant", "Teal.")],
        [system, said("user", [{"type": "text", "text": QUESTION}]), said("assistant", "45")],
        [said("system", f"For example: {QUESTION}"), said("user", "Go on.")],
        [system, said("user", "Name a river, please."), said("assistant", "The Aire.")],
        [said("user", "Name a river, please!"), said("assistant", "The Aire")],
    ]
    lab.write_rows("chats.jsonl", [{"n": n, "messages": chat} for n, chat in enumerate(chats)])
    lab.write_rows("bench.jsonl", [{"q": QUESTION, "messages": [said("user", QUESTION), answer]}])
    clean = {"use": "decontaminate", "input": "raw", "column": "messages", "other": "bench/raw"}
    stages = {
        "by_chat": clean,
        "by_text": {**clean, "other_column": "q"},
        "unique": {"use": "near_dedupe", "column": "messages"},
    }
    lab.define_all(
        bench={"source": {"path": "bench.jsonl"}},
        p={"source": {"path": "chats.jsonl"}, "stages": stages},
    ).build_all()
    assert lab.column("by_chat", "n") == lab.column("by_text", "n") == [0, 3, 4]
    assert lab.column("unique", "n") == [0, 3]


def test_a_batch_in_which_no_message_calls_a_tool():
    def column(calls):
        return pa.list_(pa.struct({"role": pa.string(), "content": pa.string(), "calls": calls}))

    turns = [[{"role": "user", "content": "Hi", "calls": None}] * 2, None]
    plain = pa.array(turns, column(pa.list_(pa.struct({"arguments": pa.string()}))))
    typed = plain.cast(column(pa.list_(pa.struct({"arguments": pa.json_()}))))
    assert conversation_text(typed).to_pylist() == ["Hi\n\nHi", ""]
    assert conversation_text(typed[1:]).to_pylist() == [""]
