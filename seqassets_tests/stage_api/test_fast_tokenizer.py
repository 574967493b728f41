import json

import numpy as np
import pytest
from transformers import AutoTokenizer

from seqassets.stage_api import fast_tokenizer

GPT2 = "distilbert/distilgpt2"


class Spy:
    """The real fastokens, except that it gets a wrong id into batches that hold `fault`."""

    def __init__(self, monkeypatch, fault=None):
        self.fault, self.texts, load = fault, [], fast_tokenizer._load

        def wrap(definition):
            self.real = load(definition)
            return self

        monkeypatch.setattr(fast_tokenizer, "_load", wrap)

    def encode_batch_flat(self, texts):
        self.texts += texts
        ids, offsets = self.real.encode_batch_flat(texts)
        if self.fault and any(self.fault in text for text in texts):
            ids = (np.frombuffer(ids, np.uint32) + 1).tobytes()
        return ids, offsets


def check(lab, texts, name=GPT2):
    lab.write("a.jsonl", "\n".join(json.dumps({"text": text}) for text in texts))
    stage = {"use": "tokenize", "column": "text", "tokenizer": name, "special_tokens": False}
    lab.define({"path": "a.jsonl", "shard_rows": 500}, tokens=stage).build()
    expected = AutoTokenizer.from_pretrained(name)(texts, add_special_tokens=False)["input_ids"]
    assert lab.column("tokens", "input_ids") == expected


@pytest.mark.parametrize("name", [GPT2, "FacebookAI/roberta-base"])
def test_a_novel_goes_through_fastokens_whole_and_by_paragraph(lab, data, monkeypatch, name):
    novel = (data / "text/novels/Stevenson_Treasure_1883.txt").read_text()
    texts, spy = [novel, *filter(None, novel.split("\n\n"))], Spy(monkeypatch)
    check(lab, texts, name)
    assert set(texts) <= set(spy.texts)
    assert not any("fastokens" in line for line in lab.said)


@pytest.mark.parametrize("bad", ["trouble", "trouble " * 1000])
def test_one_difference_in_a_later_shard_turns_fastokens_off_for_good(lab, monkeypatch, bad):
    spy = Spy(monkeypatch, "trouble")
    check(lab, ["before"] * 500 + [bad] * 500 + ["after"])
    assert "before" in spy.texts and "after" not in spy.texts
    assert any("different ids" in line for line in lab.said)
    check(lab, ["another build"])
    assert "another build" not in spy.texts


def test_a_difference_on_special_tokens_is_found_before_any_row(lab, monkeypatch):
    spy = Spy(monkeypatch, "<|endoftext|>")
    check(lab, ["plain"])
    assert "plain" not in spy.texts
