import json
import shutil

import pytest
from transformers import AutoTokenizer, ByT5Tokenizer

from seqassets import SeqassetsError
from seqassets.columns.tokens import TokenInfo

BERT, ROBERTA, GPT2 = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "distilbert/distilgpt2",
)
TEXTS = [
    "CC(=O)Oc1ccccc1C(=O)O",
    " Café ☃ \n naïve",
    "word " * 300,
    "a <s> [SEP] <|endoftext|>",
    " ",
]


def tokenize(lab, tokenizer, **settings):
    lab.write("a.jsonl", "\n".join(json.dumps({"text": text}) for text in [*TEXTS, "", None]))
    stage = {"use": "tokenize", "column": "text", "tokenizer": str(tokenizer), **settings}
    lab.define("a.jsonl", tokens=stage).build()
    return lab.column("tokens", "input_ids")


@pytest.mark.parametrize("name", [BERT, ROBERTA, GPT2])
def test_ids_equal_those_of_auto_tokenizer(lab, name):
    auto = AutoTokenizer.from_pretrained(name, split_special_tokens=True)
    for special in (True, False):
        whole = auto(TEXTS, add_special_tokens=special)["input_ids"]
        assert tokenize(lab, name, special_tokens=special) == whole
        cut = auto(TEXTS, add_special_tokens=special, truncation=True, max_length=9)["input_ids"]
        assert tokenize(lab, name, special_tokens=special, max_length=9) == cut
        assert lab.column("tokens", "length") == [len(ids) for ids in cut]
        counts = lab.version("tokens").counts
        assert counts["tokens"] == sum(map(len, cut))
        assert counts["truncated"] == sum(len(ids) > 9 for ids in whole)
    assert lab.version("tokens").set_aside == {"empty": 2}
    commit = json.loads((lab.folder / "seqassets.lock").read_text())["hub"][name]
    field = lab.asset("tokens").arrow().field("input_ids")
    assert TokenInfo.of(field) == TokenInfo(f"{name}@{commit}", len(auto), auto.pad_token_id)
    assert lab.asset("tokens").vocab_size == len(auto)


@pytest.mark.parametrize("name", [BERT, ROBERTA, "bytes"])
def test_a_pair_of_columns_has_the_ids_and_types_of_auto_tokenizer(lab, name):
    ByT5Tokenizer().save_pretrained(lab.folder / "bytes")
    auto = AutoTokenizer.from_pretrained(lab.folder / name if name == "bytes" else name)
    sizes = [(1, 1), (2, 9), (9, 2), (4, 4), (5, 7), (7, 5)]
    first, second = (
        [" ".join(word * n[i]) for n in sizes] for i, word in enumerate((["sea"], ["rock"]))
    )
    rows = [{"a": a, "b": b} for a, b in zip(first, second, strict=True)]
    lab.write_rows("a.jsonl", [*rows, {"a": "sea", "b": ""}])
    for limit in (None, 10, 11):
        stage = {"use": "tokenize", "column": ["a", "b"], "tokenizer": name, "max_length": limit}
        lab.define("a.jsonl", tokens=stage).build()
        right = auto(first, second, truncation=bool(limit), max_length=limit)
        found = lab.asset("tokens").arrow().to_pydict()
        assert found["input_ids"] == right["input_ids"]
        assert found.get("token_type_ids") == right.get("token_type_ids")
        assert ("token_type_ids" in found) == (name == BERT)
    assert lab.version("tokens").set_aside == {"empty": 1}


def test_unknown_tokens_are_counted(lab):
    rows = tokenize(lab, BERT)
    assert lab.version("tokens").counts["unknown"] == sum(ids.count(100) for ids in rows) == 1


@pytest.mark.parametrize(("name", "eos"), [(GPT2, 50256), (ROBERTA, 2)])
def test_append_eos_ends_each_row_with_one_even_when_cut(lab, name, eos):
    rows = tokenize(lab, name, append_eos=True, max_length=5)
    assert [len(ids) for ids in rows[:3]] == [5, 5, 5]
    assert all(ids[-1] == eos != ids[-2] for ids in rows[:3])


def test_a_folder_with_only_vocab_and_merges(lab):
    from huggingface_hub import hf_hub_download

    (folder := lab.folder / "bpe").mkdir()
    for name in ("vocab.json", "merges.txt", "config.json"):
        shutil.copy(hf_hub_download(ROBERTA, name), folder)
    expected = AutoTokenizer.from_pretrained(ROBERTA)(TEXTS)["input_ids"]
    assert tokenize(lab, "bpe", special_tokens="parse") == expected


def test_a_tokenizer_written_in_python_that_cuts_on_the_left(lab):
    auto = ByT5Tokenizer(truncation_side="left")
    auto.save_pretrained(lab.folder / "bytes")
    expected = auto(TEXTS, truncation=True, max_length=12)["input_ids"]
    assert tokenize(lab, "bytes", max_length=12) == expected


def test_a_pinned_name_needs_no_network_and_moves_only_on_update(lab, monkeypatch):
    import huggingface_hub

    tokenize(lab, GPT2)
    lock = lab.folder / "seqassets.lock"
    pinned = lock.read_text()
    with monkeypatch.context() as offline:
        offline.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        shutil.rmtree(lab.store)
        assert tokenize(lab, GPT2, max_length=3)[0] == [4093, 7, 28]
    lock.write_text(json.dumps({"hub": {GPT2: "0" * 40}}))
    assert lab.reasons() == {"tokens": {0: "content changed: tokenizer"}}
    assert lab.project.build(update=True)["assets"]["p/tokens"]["built"] == 0
    assert lock.read_text() == pinned


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        (BERT, {"append_eos": True}, "no end token to append. Set append_eos: in pipelines.p"),
        (BERT, {"max_length": 2}, "leave no room"),
        ("./absent", {}, "tokens.tokenizer: .*absent does not exist"),
        ("empty", {}, "empty does not load as a tokenizer"),
    ],
)
def test_what_cannot_work_is_explained(lab, name, settings, message):
    (lab.folder / "empty").mkdir()
    with pytest.raises(SeqassetsError, match=message):
        tokenize(lab, name, **settings)
