"""A tokenizer that is read without transformers is the one that transformers gives."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from seqassets.stage_api import pretrained_tokenizer
from seqassets.stage_api.tokenizer_files import read_tokenizer
from seqassets_tests.lab import Lab

GPT2, ROBERTA = "distilbert/distilgpt2", "FacebookAI/roberta-base"
BERT = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = " It's  1234 ÉTÉ\r\n漢字 🙂 <mask> a<s>b [SEP]<|endoftext|> <new> Hello"


def files_of(name):
    return Path(snapshot_download(name, allow_patterns=["config.json", "*token*.json"]))


def edited(source, folder, **settings):
    folder.mkdir()
    for file in source.glob("*.json"):
        shutil.copyfile(file, folder / file.name)
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


def assert_same_as_transformers(folder):
    ours, auto = read_tokenizer(folder, "name"), AutoTokenizer.from_pretrained(folder)
    theirs = pretrained_tokenizer._describe(auto, "name")
    assert ours.model_dump(exclude={"definition"}) == theirs.model_dump(exclude={"definition"})
    own, other = json.loads(ours.definition), json.loads(theirs.definition)
    for part in ("added_tokens", "normalizer", "pre_tokenizer", "decoder"):
        assert own[part] == other[part]
    assert all(own["model"].get(key) == other["model"].get(key) for key in ("vocab", "merges"))
    assert ours.backend().encode(TEXT).ids == auto(TEXT)["input_ids"]


@pytest.mark.parametrize("name", [GPT2, ROBERTA, BERT])
def test_common_tokenizers_need_no_transformers(name):
    assert_same_as_transformers(files_of(name))


def test_settings_and_a_chat_template_are_read(tiny_model, tmp_path):
    settings = {"truncation_side": "left", "chat_template": "old", "pad_token": "</s>"}
    folder = edited(Path(tiny_model("roberta")), tmp_path / "tokenizer", **settings)
    assert_same_as_transformers(folder)
    (folder / "chat_template.jinja").write_text("new")
    assert_same_as_transformers(folder)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (GPT2, {"add_prefix_space": True}),
        (GPT2, {"pad_token": "<new>"}),
        (GPT2, {"additional_special_tokens": ["<new>"]}),
        (GPT2, {"split_special_tokens": True}),
        (GPT2, {"tokenizer_class": "Qwen2Tokenizer"}),
        (BERT, {"do_lower_case": False}),
    ],
)
def test_a_folder_that_transformers_would_change_is_left_to_it(tmp_path, name, settings):
    assert read_tokenizer(edited(files_of(name), tmp_path / "tokenizer", **settings), "") is None


def tokenizing(lab, folder):
    lab.write_rows("a.jsonl", [{"text": TEXT}])
    stage = {"use": "tokenize", "column": "text", "tokenizer": str(folder), "max_unknown": 1}
    return lab.define("a.jsonl", ids=stage | {"special_tokens": "parse"})


def test_a_conversion_serves_every_store(lab, tmp_path, monkeypatch):
    folder = edited(files_of(GPT2), tmp_path / "tokenizer", add_prefix_space=True)
    tokenizing(lab, folder).build()
    monkeypatch.delattr(pretrained_tokenizer, "load_auto_tokenizer")
    other = tokenizing(Lab(tmp_path / "other"), folder)
    other.build()
    expected = AutoTokenizer.from_pretrained(folder)(TEXT)["input_ids"]
    assert lab.column("ids", "input_ids") == other.column("ids", "input_ids") == [expected]


def test_a_first_build_imports_no_transformers(lab, tiny_model, monkeypatch):
    monkeypatch.setenv("SEQASSETS_CACHE", str(lab.folder / "cache"))
    tokenizing(lab, tiny_model("roberta"))
    command = [sys.executable, "-X", "importtime", "-m", "seqassets", "build"]
    log = subprocess.run(command, cwd=lab.folder, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "tokenizers" in imported
    assert not imported & {"transformers", "torch", "matplotlib"}
