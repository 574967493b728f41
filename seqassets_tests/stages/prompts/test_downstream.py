"""Labelled rows in `pack`, the loader and `show`; the starter; and the recipes in the docs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from seqassets.catalog.describe import describe
from seqassets.cli.inspecting import print_asset
from seqassets.starters import write_starters
from seqassets.starters.chat import write_sample
from seqassets_tests.stages.prompts.building import GPT2, NESTED, SEED_TASKS, T5, define, task

DOCS = Path(__file__).parents[3] / "docs/prompts.md"


def test_labels_survive_best_fit_and_the_loader(lab, data):
    stage = {"use": "prompt", "tokenizer": GPT2, "fields": NESTED, "labels": True}
    lab.define(
        {"path": str(data / SEED_TASKS), "shard_rows": 100},
        prompts={**stage, "max_length": 256, "truncation": "input"},
        packed={"use": "pack", "mode": "best_fit", "length": 512},
    ).build()
    columns = (lab.column("prompts", name) for name in ("input_ids", "labels"))
    expected = sorted(zip(*columns, strict=True))
    assert len(expected) == 175 - lab.version("prompts").set_aside["too_long"] == 167
    for name in ("prompts", "packed"):
        found = []
        wanted = ["input_ids", "labels", "attention_mask"]
        for batch in lab.asset(name).loader(batch_size=8, drop_last=False, columns=wanted):
            assert (batch["labels"][batch["attention_mask"] == 0] == -100).all()
            for row, mask in enumerate(batch["attention_mask"].bool()):
                starts = []
                if name == "packed":
                    starts = np.flatnonzero(batch["position_ids"][row][mask] == 0)[1:]
                ids, labels = (
                    [piece.tolist() for piece in np.split(batch[key][row][mask].numpy(), starts)]
                    for key in ("input_ids", "labels")
                )
                found += zip(ids, labels, strict=True)
        assert sorted(found) == expected


def shown(lab, capsys):
    lab.build()
    print_asset(describe(lab.asset("prompts")._snapshot, None, 3))
    return capsys.readouterr().out


@pytest.mark.parametrize(("name", "end"), [(GPT2, "<|endoftext|>"), (T5, "</s>")])
def test_show_marks_labels_and_the_cut_however_long_the_row(lab, capsys, name, end):
    rows = [task("word " * 2000 + "end", "So it is."), task("short")]
    cutting = {"max_length": 900, "truncation": "input"}
    define(lab, rows, tokenizer=name, template="Q: {input} A:", labels=True, **cutting)
    out = shown(lab, capsys)
    long, short = re.findall("decoded +(.*)", out)
    assert re.search(f"characters.* word ?✂ A:.*⟦ ?So it is.{re.escape(end)}⟧$", long)
    assert re.fullmatch(f"Q: short A:.*⟦ ?Yes.{re.escape(end)}⟧", short)
    assert "✂ marks a cut" in out


def test_show_marks_a_cut_tail_and_nothing_where_there_is_none(lab, capsys):
    define(lab, [task("one two three")], template="{input}", truncation="tail", max_length=2)
    assert re.findall("decoded +(.*)", shown(lab, capsys)) == ["one two✂"]
    define(lab, [task("one two three")], template="{input}")
    assert not set("✂⟦") & set(shown(lab, capsys))


def test_the_starter_builds_as_it_stands(lab):
    assert "synthetic" in lab.run("init", "prompts").stdout
    assert "Warning" not in lab.run("build").stderr
    report = lab.json("show", "prompts/labelled", "--rows", 1)
    assert report["rows"] == 300 and report["counts"]["truncated"] > 0
    before, marker, answer = report["passages"][0]["input_ids"]
    assert before["cut_after"] and marker["text"] == "\n\n### Response:"
    assert answer["labelled"] and answer["text"] == "It went to Ashford.<|endoftext|>"


def test_the_chat_starter_builds_as_it_stands(lab):
    write_starters(lab.file, ["chat"])
    lab.build_all()
    assert not [line for line in lab.said if "Warning" in line]
    report = describe(lab.project.asset("chats/labelled")._snapshot, None, 1)
    assert report["rows"] == 300 and report["counts"]["truncated"] > 0
    learnt = [piece["text"] for piece in report["passages"][0]["input_ids"] if piece["labelled"]]
    assert learnt[0].startswith('<tool_call>{"name": "count_stock"')
    [texts] = describe(lab.project.asset("preferences/pairs")._snapshot, None, 1)["decoded"]
    assert texts["chosen_ids"].startswith("That makes") and "Add " in texts["prompt_ids"]


@pytest.mark.parametrize("recipe", re.findall(r"```yaml\n(.*?)```", DOCS.read_text("utf-8"), re.S))
def test_the_recipes_in_the_docs_build(lab, recipe):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    row = {**task("a"), "instances": [task("b")], "messages": messages, "question": "Why?"}
    row |= {"history": messages[:1], "prompt": "Well?", "chosen": "Yes.", "rejected": "No."}
    # A part of the question that the recipe does not use would rightly stop the build.
    unused = ["history"] * ("history" not in recipe) + ["input"] * ("preference" in recipe)
    row = {name: value for name, value in row.items() if name not in unused}
    write_sample(lab.write("data/empty", "").parent)
    [(name, pipeline)] = yaml.safe_load(recipe)["pipelines"].items()
    lab.write(pipeline["source"]["path"], json.dumps([{**row, "passage": "c", "answer": "d"}]))
    lab.file.write_text(recipe.replace("EleutherAI/gpt-j-6B", GPT2))
    lab.build()
    assert lab.project.asset(f"{name}/{[*pipeline['stages']][-1]}").arrow().num_rows == 1
