"""Where the tokenizer's own ids would not stand for the text."""

import json
import re

import pytest
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import EsmTokenizer, PreTrainedTokenizerFast

from seqassets import SeqassetsError
from seqassets.testing import run_stage
from seqassets_tests.stages.prompts.building import GPT2, ROBERTA, T5, auto

BERT = "sentence-transformers/all-MiniLM-L6-v2"


def kept(lab, texts, **stage):
    """By text, the ids of the rows that are kept."""
    lab.write_rows("a.jsonl", [{"text": text} for text in texts])
    stage = {"use": "tokenize", "column": "text", **stage} if "template" not in stage else stage
    lab.define("a.jsonl", ids=stage).build()
    assert not [line for line in lab.said if line.startswith("Warning") and "cut" not in line]
    return {row["text"]: row["input_ids"] for row in lab.rows("p/ids")}


def test_a_special_token_that_a_text_spells_is_not_added_again(lab):
    texts = ["One", "<s>One", "One</s>", "<s><s>One</s>"]
    right = auto(ROBERTA).encode("One")
    parsing = {"tokenizer": ROBERTA, "special_tokens": "parse"}
    assert kept(lab, texts, **parsing, max_length=3) == dict.fromkeys(texts, right)
    assert lab.version("ids").counts["truncated"] == 0
    ended = ["One", "One<|endoftext|>"]
    found = kept(lab, ended, tokenizer=GPT2, special_tokens="parse", append_eos=True)
    assert found == dict.fromkeys(ended, auto(GPT2).encode(ended[1]))
    within = "One <s> two"
    assert kept(lab, [within], **parsing) == {within: auto(ROBERTA).encode(within)}


def test_a_special_token_that_a_template_or_a_pair_spells_is_not_added_again(lab):
    right = auto(ROBERTA).encode("Q: One")
    for template in ("<s>Q: {text}", "Q: {text}</s>"):
        found = kept(lab, ["One"], use="prompt", tokenizer=ROBERTA, template=template)
        assert found == {"One": right}
    lab.write_rows("b.jsonl", [{"prompt": "<s>Q: One", "chosen": " Yes", "rejected": " No"}])
    lab.define("b.jsonl", pairs={"use": "preference", "tokenizer": ROBERTA}).build()
    [row] = lab.rows("p/pairs")
    assert row["prompt_ids"] + row["chosen_ids"] == auto(ROBERTA).encode("Q: One Yes")


def test_the_labels_of_ids_that_are_replaced_do_not_stay():
    rows = [{"text": "One", "input_ids": [7, 8], "labels": [-100, 8]}]
    with pytest.raises(SeqassetsError, match=r"drop: \[labels\]"):
        run_stage("tokenize", rows, column="text", tokenizer=ROBERTA)
    found = run_stage("tokenize", rows, column="text", tokenizer=ROBERTA, drop=["labels"]).rows
    assert found.column_names == ["text", "input_ids", "length"]


def save_bases(lab, splitter=None):
    backend = Tokenizer(models.BPE({piece: n for n, piece in enumerate("ACGT")}, []))
    backend.pre_tokenizer = splitter
    backend.add_tokens(["[X]"])
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(lab.folder / "bases")


@pytest.mark.parametrize(
    ("splitter", "whole", "lossy"),
    [
        (None, ["AC[X]GT"], ["ACGU", "XA", "A C", "U"]),
        (pre_tokenizers.Whitespace(), ["AC GT"], ["AC NT"]),
        (pre_tokenizers.ByteLevel(add_prefix_space=False), ["CAT"], ["ACé"]),
        (pre_tokenizers.Split(Regex("[AC]|GT"), "removed", invert=True), ["A GTC"], ["ATC", "AG"]),
    ],
)
def test_each_row_that_loses_a_character_is_set_aside(lab, splitter, whole, lossy):
    save_bases(lab, splitter)
    # The second batch has characters that the first had not.
    assert list(kept(lab, ["ACA"] * 8200 + lossy + whole, tokenizer="bases")) == ["ACA", *whole]
    assert lab.version("ids").set_aside == {"lost_characters": len(lossy)}
    assert lab.version("ids").counts["tokens"] == sum(lab.column("ids", "length"))


@pytest.mark.parametrize(
    "model",
    [
        models.WordLevel({"A": 0, "C": 1}),
        models.WordPiece({"A": 0, "C": 1}),
        models.Unigram([("A", -1.0), ("C", -1.0)]),
    ],
    ids=["WordLevel", "WordPiece", "Unigram"],
)
def test_a_text_that_the_tokenizer_refuses_is_set_aside(lab, model):
    backend = Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(lab.folder / "bases")
    assert kept(lab, ["C A", "A G"], tokenizer="bases") == {"C A": [1, 0]}
    assert lab.version("ids").set_aside == {"lost_characters": 1}


def test_only_the_text_before_a_cut_can_be_lost_and_prompts_lose_none(lab):
    save_bases(lab)
    texts = ["ACGTACGTU", "AUCGTACGT", "CAT"]
    assert kept(lab, texts, tokenizer="bases", max_length=3) == {
        "ACGTACGTU": [0, 1, 2],
        "CAT": [1, 0, 3],
    }
    assert list(kept(lab, texts, use="prompt", tokenizer="bases", template="A{text}")) == ["CAT"]
    assert lab.version("ids").set_aside == {"lost_characters": 2}


def test_prose_survives_an_unknown_token_and_a_sequence_does_not(lab):
    usable = ["So good 🙂", "Lovely!🙂", "It is [UNK]", "The word 𓀀 is the sign for a seated man."]
    spoilt = ["🙂🙂", "ሰላም ለዓለም", "See " + "acgt" * 30, "CC(=O)" * 20 + "C" * 101]
    found = kept(lab, usable + spoilt, tokenizer=BERT, special_tokens="parse")
    assert found == {text: auto(BERT).encode(text) for text in usable}
    assert lab.version("ids").set_aside == {"unknown_tokens": 4}
    assert lab.version("ids").counts["unknown"] == 4
    assert list(kept(lab, usable + spoilt, tokenizer=BERT, max_unknown=1)) == usable + spoilt
    strict = kept(lab, usable + spoilt, tokenizer=BERT, special_tokens="parse", max_unknown=0)
    assert list(strict) == ["It is [UNK]"]


def test_unknown_tokens_of_other_kinds_of_tokenizer(lab):
    assert list(kept(lab, ["Plain words", "f() {}"], tokenizer=T5)) == ["Plain words"]
    lab.write("esm/vocab.txt", "\n".join(["<cls>", "<pad>", "<eos>", "<unk>", "<mask>", *"MKVL"]))
    EsmTokenizer.from_pretrained(lab.folder / "esm").save_pretrained(lab.folder / "esm")
    proteins = ["MKVL", "MK<unk>L", "mkvl", "MKVL" * 30 + "J"]
    assert list(kept(lab, proteins, tokenizer="esm")) == proteins[:2]
    lab.write("esm/vocab.txt", "\n".join(["<cls>", "<pad>", "<eos>", "<unk>", "<mask>", *"mkvl"]))
    lab.write("esm/sentence_bert_config.json", '{"do_lower_case": true}')
    assert kept(lab, ["MKvl"], tokenizer="esm") == {"MKvl": [0, 5, 6, 7, 8, 2]}


def test_a_tokenizer_in_python_loses_no_character_either(lab, monkeypatch):
    lab.write("esm/vocab.txt", "\n".join(["<cls>", "<pad>", "<eos>", "<unk>", "<mask>", "C", "O"]))
    EsmTokenizer.from_pretrained(lab.folder / "esm").save_pretrained(lab.folder / "esm")
    # Many tokenizers for molecules keep only what their pattern finds.
    monkeypatch.setattr(EsmTokenizer, "_tokenize", lambda self, text: re.findall("[CO]", text))
    assert list(kept(lab, ["CCO", "CCCl", "C O", "C~C"], tokenizer="esm")) == ["CCO", "C O"]
    assert lab.version("ids").set_aside == {"lost_characters": 2}


def test_a_sentence_model_that_asks_for_small_letters_gets_them(lab):
    backend = Tokenizer(models.WordLevel({"?": 0, "tide": 1, "Tide": 2}, "?"))
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(lab.folder / "words")
    for lowers, ids in ((False, [2]), (True, [1])):
        lab.write("words/sentence_bert_config.json", json.dumps({"do_lower_case": lowers}))
        assert kept(lab, ["Tide"], tokenizer="words") == {"Tide": ids}
