"""Ids that equal the tokenizer's own, and yet are not what the user meant."""

import json

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

ROBERTA = "FacebookAI/roberta-base"


def warnings(lab, texts, **stage):
    lab.write("a.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts))
    stage = {"use": "tokenize", "column": "text", **stage} if "template" not in stage else stage
    lab.define("a.jsonl", ids=stage).build()
    return [line for line in lab.said if line.startswith("Warning")]


@pytest.mark.parametrize(
    ("text", "settings", "remedy"),
    [
        ("<s>One", {}, "special_tokens: false"),
        ("One</s>", {}, "special_tokens: false"),
        ("One</s>", {"special_tokens": False, "append_eos": True}, "append_eos: false"),
        ("<s>One</s>", {"special_tokens": False}, None),
        ("One <s> two", {}, None),
    ],
)
def test_a_special_token_that_comes_twice(lab, text, settings, remedy):
    found = warnings(lab, ["Plain", text], tokenizer=ROBERTA, **settings)
    assert [remedy in line and "twice" in line for line in found] == [True] * bool(remedy)


@pytest.mark.parametrize(
    ("template", "count"), [("<s>Q: {text}", 1), ("{text}</s>", 1), ("Q: {text}", 0)]
)
def test_a_template_that_spells_what_the_tokenizer_adds(lab, template, count):
    found = warnings(lab, ["<s>One"], use="prompt", tokenizer=ROBERTA, template=template)
    assert ["Take it out of the template" in line for line in found] == [True] * count


@pytest.mark.parametrize(
    ("splitter", "text", "lost"),
    [
        (None, "ACGU", "U"),
        (None, "AC[X]GT", None),
        (pre_tokenizers.Whitespace(), "AC GT", None),
        (pre_tokenizers.ByteLevel(add_prefix_space=False), "ACé", "é"),
    ],
)
def test_characters_that_a_tokenizer_leaves_out(lab, splitter, text, lost):
    backend = Tokenizer(models.BPE({piece: n for n, piece in enumerate("ACGT")}, []))
    backend.pre_tokenizer = splitter
    backend.add_tokens(["[X]"])
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(lab.folder / "bases")
    found = warnings(lab, ["GATTACA", text], tokenizer="bases")
    assert [f"such as {lost!r}" in line for line in found] == [True] * bool(lost)
