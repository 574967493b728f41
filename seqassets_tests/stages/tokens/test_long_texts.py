import random

import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from seqassets.stage_api import PretrainedTokenizer

NAMES = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "like Llama 2",
    "like Llama 3",
    "like T5",
]
PIECES = [
    "the",
    " ",
    " ",
    " ",
    "\n",
    "  \n ",
    "naïve",
    "漢字",
    "🙂",
    "12345",
    "</s>",
    "it's",
    "...",
]
ROOM = 12


def mixed(seed):
    return "".join(random.Random(seed).choices(PIECES, k=12_000)) + "."


def made_tokenizer(name):
    tokenizer = Tokenizer(models.Unigram() if name == "like T5" else models.BPE())
    trainer = trainers.UnigramTrainer if name == "like T5" else trainers.BpeTrainer
    tokenizer.pre_tokenizer = (
        pre_tokenizers.Split(Regex(r" ?\p{L}+|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)|\s+"), "isolated")
        if name == "like Llama 3"
        else pre_tokenizers.Metaspace()
    )
    unknown = {"unk_token": "?"} if name == "like T5" else {}
    training = trainer(vocab_size=120, special_tokens=["</s>"], show_progress=False, **unknown)
    tokenizer.train_from_iterator([mixed(0)[:4000], "a aa aaa aaaa 77 777 short " * 50], training)
    if name == "like Llama 2":
        tokenizer.pre_tokenizer = None
        tokenizer.normalizer = normalizers.Replace(" ", "\u2581")
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", NAMES)
def test_a_long_text_gives_the_references_ids_from_an_excerpt(lab, monkeypatch, name, side):
    auto = AutoTokenizer.from_pretrained(name) if "/" in name else made_tokenizer(name)
    auto.truncation_side = auto.init_kwargs["truncation_side"] = side
    auto.save_pretrained(lab.folder / "tokenizer")
    ordinary = [mixed(seed) for seed in range(4)]
    # In each of these, the ids at one end depend on text that is far from it.
    runs = ["7" * 5000, "7" * 5001, "a" * 5000, "a" * 5001, "\n" + " " * 5000 + "\n", " " * 5000]
    texts = [*ordinary, *(f"{run}{mixed(9)}{run}" for run in runs), "a" * 30_001, "short"]
    lab.write_rows("a.jsonl", [{"text": text} for text in texts])
    given, encode = [], PretrainedTokenizer.encode
    monkeypatch.setattr(PretrainedTokenizer, "encode", lambda s, t: given.extend(t) or encode(s, t))
    stage = {"use": "tokenize", "column": "text", "tokenizer": "tokenizer", "max_length": ROOM}
    lab.define("a.jsonl", tokens=stage | {"max_unknown": 1, "special_tokens": "parse"}).build()
    expected = auto(texts, truncation=True, max_length=ROOM)["input_ids"]
    assert lab.column("tokens", "input_ids") == expected
    whole = auto(texts)["input_ids"]
    assert lab.version("tokens").counts["truncated"] == sum(len(ids) > ROOM for ids in whole)
    assert all(len(str(text)) < len(ordinary[0]) / 8 for text in given[: len(ordinary)])
