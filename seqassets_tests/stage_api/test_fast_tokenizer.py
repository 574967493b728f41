import json
import random

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer

from seqassets.stage_api import StoredTokenizer, fast_tokenizer
from seqassets.stage_api.tokenizer_steps import KNOWN_PATTERNS
from seqassets.store.layout import Store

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
    stage = {"use": "tokenize", "column": "text", "tokenizer": name, "special_tokens": "parse"}
    lab.define({"path": "a.jsonl", "shard_rows": 500}, tokens=stage).build()
    expected = AutoTokenizer.from_pretrained(name)(texts)["input_ids"]
    assert lab.column("tokens", "input_ids") == expected


@pytest.mark.parametrize("name", [GPT2, "FacebookAI/roberta-base"])
def test_each_word_of_a_novel_goes_through_fastokens_once(lab, data, monkeypatch, name):
    novel = (data / "text/novels/Stevenson_Treasure_1883.txt").read_text()
    texts, spy = [novel, *filter(None, novel.split("\n\n"))], Spy(monkeypatch)
    check(lab, texts, name)
    assert spy.texts.count(" the") < 5 and {" the", " Silver", " Silver,"} <= set(spy.texts)
    assert not any("fastokens" in line for line in lab.said)


@pytest.mark.parametrize("bad", ["trouble", "trouble " * 1000])
def test_one_difference_in_a_later_shard_turns_fastokens_off_for_good(lab, monkeypatch, bad):
    spy = Spy(monkeypatch, "trouble")
    check(lab, ["before"] * 500 + [bad] * 500 + ["after"])
    assert "before" in spy.texts and "after" not in spy.texts
    assert any("different ids" in line for line in lab.said)
    check(lab, ["another build"])
    assert "another build" not in spy.texts


def test_words_from_fastokens_are_forgotten_once_it_differs(tmp_path, monkeypatch):
    spy, backend = Spy(monkeypatch), showing_its_cuts([])
    stored = StoredTokenizer(name="cuts", definition=backend.to_str(), vocab_size=1)
    tokenizer = fast_tokenizer.FastTokenizer(stored, Store(tmp_path))
    spy.fault = "trouble"
    with monkeypatch.context() as unseen:
        unseen.setattr(tokenizer, "_sample_agrees", lambda *_: True)
        tokenizer.encode(pa.array(["trouble"]))
    ids, _ = tokenizer.encode(pa.array(["trouble trouble"]))
    assert ids.tolist() == backend.encode("trouble trouble").ids


def test_a_difference_on_special_tokens_is_found_before_any_row(lab, monkeypatch):
    spy = Spy(monkeypatch, "<|endoftext|>")
    check(lab, ["plain"])
    assert "plain" not in spy.texts


def showing_its_cuts(first_step):
    """Each byte merges with some of each kind, so the ids change wherever a text is cut."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    pairs = [pair for a in "aA1!'ĠĊ" for b in letters for pair in ((a, b), (b, a))]
    merges = list(dict.fromkeys(pairs))
    tokens = [*letters, *map("".join, merges)]
    backend = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, merges))
    backend.normalizer = normalizers.NFC()
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    if isinstance(first_step, str):
        steps = [pre_tokenizers.Split(Regex(first_step), "isolated"), to_bytes]
    else:
        steps = [*first_step, pre_tokenizers.ByteLevel(add_prefix_space=False)]
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return backend


@pytest.mark.parametrize(
    "first_step",
    [[], [pre_tokenizers.Digits(individual_digits=True)], *KNOWN_PATTERNS.values()],
    ids=["GPT-2", "digits", *KNOWN_PATTERNS],
)
def test_the_known_patterns_agree_across_unicode(first_step):
    backend, rng = showing_its_cuts(first_step), random.Random(0)
    points = [*range(0x17F), *range(0x180, 0xD800), *range(0xE000, 0x20100)]
    texts = [f"a{c}A1{c}!a'{c}a{c}\u0323" for c in map(chr, points)]
    pieces = [*"aAsS''1½!/  \n\r\t\xa0é\u0301漢", "ll"]
    texts += ["".join(rng.choices(pieces, k=12)) for _ in range(5000)]
    ids, _ = fast_tokenizer._load(backend.to_str()).encode_batch_flat(texts)
    right = [number for encoding in backend.encode_batch_fast(texts) for number in encoding.ids]
    assert np.array_equal(np.frombuffer(ids, "<i4"), right)


@pytest.mark.parametrize(
    ("pattern", "text"),
    [(r"\w+|[^\w\s]+", "a½!"), (KNOWN_PATTERNS["Llama 3"], "a'\u017fa")],
)
def test_a_difference_that_no_sample_would_find_is_avoided(tmp_path, pattern, text):
    backend = showing_its_cuts(pattern)
    stored = StoredTokenizer(name="cuts", definition=backend.to_str(), vocab_size=1)
    texts = ["a", text, *["漢字漢字漢字"] * 200]
    ids, offsets = fast_tokenizer.FastTokenizer(stored, Store(tmp_path)).encode(pa.array(texts))
    assert ids[offsets[1] : offsets[2]].tolist() == backend.encode(text).ids
