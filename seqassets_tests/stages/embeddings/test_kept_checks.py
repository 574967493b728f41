"""A model that has passed its check runs without the stock model, and only while that holds."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModel

from seqassets import SeqassetsError
from seqassets.encoder import native
from seqassets.encoder.encoder import Encoder
from seqassets.encoder.kept import KeptEncoder
from seqassets.stages.embeddings import model_stage
from seqassets_tests import tiny_models
from seqassets_tests.encoder.reference import random_rows
from seqassets_tests.stages.embeddings.test_classify import (
    LABELS,
    classify,
    logits,
    save_classifier,
)
from seqassets_tests.stages.embeddings.test_embed import (
    distinct_rows,
    embed_ids,
    said,
    save_model_of_alike_vectors,
    stock_means,
    vectors,
)
from seqassets_tests.stages.embeddings.test_model_pooling import MEAN, repository  # noqa: F401

PROCESSOR = torch.cpu.get_capabilities()
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not PROCESSOR.get("avx2"), reason="no check is kept here"
)
FIRST = distinct_rows(range(4))
LATER = [{"input_ids": [5 + n, *range(6, 6 + n % 6)]} for n in range(12)]


@pytest.fixture
def loads(monkeypatch):
    """Has an item for each time that the stock model was loaded."""
    load, names = Encoder.load, []

    def counted(folder, **options):
        names.append(options["name"])
        return load(folder, device="cpu", **{k: v for k, v in options.items() if k != "device"})

    monkeypatch.setattr(Encoder, "load", counted)
    return names


def manifest(lab, stage="vectors"):
    return lab.version(stage).shards[0].manifest


@pytest.mark.parametrize(
    ("family", "form"),
    [("bert", "float32"), ("roberta", "float16"), ("esm", "bfloat16"), ("esm", "pickle")],
)
def test_a_later_build_gives_the_stock_vectors_without_the_stock_model(
    lab, loads, empty_cache, family, form
):
    model = tiny_models.tiny_esm() if family == "esm" else tiny_models.tiny_model(family)
    folder = lab.folder / "model"
    model.to(getattr(torch, form, torch.float32)).save_pretrained(folder)
    if form == "pickle":
        (folder / "model.safetensors").unlink()
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    else:
        lab.write("model/model-old.safetensors", "A pointer to a file that was never fetched")
    embed_ids(lab, "model", FIRST)
    first = manifest(lab).measures
    found = embed_ids(lab, "model", LATER)
    assert len(loads) == 1
    stock = AutoModel.from_pretrained(folder, dtype=torch.float32)
    np.testing.assert_allclose(found, stock_means(stock, LATER), atol=1e-5)
    assert said(lab, "which have matched the stock model")
    assert manifest(lab).measures["worst_error"] >= first["worst_error"] > 0
    cached = sum(path.stat().st_size for path in empty_cache.glob("models/*"))
    assert (cached < 5_000) == form.startswith("float")


@pytest.mark.parametrize(
    ("family", "settings"),
    [("bert", {}), ("roberta", {}), ("distilbert", {"hidden_dim": 64}), ("esm", {})],
)
def test_a_classifier_s_head_runs_without_torch(lab, loads, family, settings):
    model, rows = save_classifier(lab, family, **settings), random_rows(30, 8)
    classify(lab, [[5] * length for length in range(5, 9)])
    found = classify(lab, rows)
    assert len(loads) == 1
    scores, classes = logits(model, rows).softmax(1).max(1)
    assert found["label"] == [LABELS[number] for number in classes.tolist()]
    np.testing.assert_allclose(found["score"], scores, atol=1e-5)


def test_a_whole_build_imports_neither_torch_nor_transformers(lab, repository):  # noqa: F811
    from sentence_transformers import SentenceTransformer

    width = tiny_models.WIDTH
    dense = {"in_features": width, "out_features": 6, "bias": False}
    repository(MEAN, ("Dense", dense), ("Normalize", None))
    weights = {"linear.weight": torch.randn(6, width, generator=torch.manual_seed(0)) / 8}
    save_file(weights, lab.folder / "model/2_Dense/model.safetensors")
    lab.write("model/1_Pooling/config.json", json.dumps({"embedding_dimension": width}))
    lab.write("model/sentence_bert_config.json", json.dumps({"max_seq_length": 6}))
    lab.write("model/config_sentence_transformers.json", json.dumps({"truncate_dim": 4}))
    lab.write("a.txt", "CCO\nCN\nOO\nCCCCCCCC\n")
    tokens = {"use": "tokenize", "column": "text", "tokenizer": "model"}
    stage = {"use": "embed", "model": "model", "device": "cpu"}
    lab.define("a.txt", tokens=tokens, vectors=stage).build()
    lab.write("a.txt", "\n".join(texts := ["NCO", "C", "ONCONCONC", "NN"]))
    command = [sys.executable, "-X", "importtime", "-m", "seqassets", "build"]
    log = subprocess.run(command, cwd=lab.folder, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "seqassets.encoder.kept" in imported
    assert not imported & {"torch", "transformers"}
    expected = SentenceTransformer(str(lab.folder / "model"), device="cpu").encode(texts)
    np.testing.assert_allclose(vectors(lab), expected, atol=1e-5)


def test_the_check_is_made_again_wherever_it_may_not_hold(lab, loads, empty_cache, monkeypatch):
    model = tiny_models.tiny_model("bert")
    model.save_pretrained(lab.folder / "model")

    def is_checked(rows, **settings):
        before = len(loads)
        shutil.rmtree(lab.store, ignore_errors=True)
        embed_ids(lab, "model", rows, **settings)
        return len(loads) > before

    assert is_checked(FIRST)
    assert not is_checked([{"input_ids": [5] * 6}])
    assert is_checked(longer := [{"input_ids": [5] * 7}])
    assert is_checked(typed := [{"input_ids": [5, 6], "token_type_ids": [0, 1]}])
    assert not is_checked(longer)
    assert not is_checked(typed)
    for settings in {"layer": 1}, {"pooling": "cls"}, {"precision": "bfloat16"}:
        assert is_checked(FIRST, **settings)
    assert all(is_checked(FIRST, trust_remote_code=True) for _ in range(2))
    for record in empty_cache.glob("models/*"):
        record.write_bytes(record.read_bytes().replace(b"gelu", b"relu"))
    assert is_checked(FIRST)
    model.encoder.layer[0].output.dense.bias.data[-1] += 1e-3
    model.save_pretrained(lab.folder / "model")
    assert is_checked(FIRST)
    assert not is_checked(FIRST)
    monkeypatch.setattr(model_stage, "machine_kind", lambda: ["another processor"])
    assert is_checked(FIRST)


def test_kernels_that_are_off_by_more_than_rounding_are_compared_every_time(
    lab, tiny_model, loads, monkeypatch
):
    forward = native.NativeForward.__call__
    monkeypatch.setattr(native.NativeForward, "__call__", lambda *a: forward(*a) * 1.0001)
    embed_ids(lab, tiny_model("bert"), FIRST)
    embed_ids(lab, tiny_model("bert"), LATER)
    assert len(loads) == 2


def test_kept_kernels_still_check_themselves_and_each_shard(lab, tiny_model, loads, monkeypatch):
    embed_ids(lab, tiny_model("bert"), FIRST)
    with monkeypatch.context() as patch:
        batches = KeptEncoder._batches
        patch.setattr(KeptEncoder, "_batches", lambda *a: ((n[::-1], v) for n, v in batches(*a)))
        with pytest.raises(SeqassetsError, match=r"below 0\.999"):
            embed_ids(lab, tiny_model("bert"), LATER)
    assert len(loads) == 1
    monkeypatch.setattr(native.NativeForward, "__call__", lambda *arguments: 0)
    found = embed_ids(lab, tiny_model("bert"), LATER)
    assert said(lab, "failed their self-check")
    stock = AutoModel.from_pretrained(tiny_model("bert"))
    np.testing.assert_allclose(found, stock_means(stock, LATER), atol=1e-5)


@pytest.mark.skipif(
    not PROCESSOR.get("avx512_bf16") or PROCESSOR.get("amx_bf16"), reason="no native bfloat16"
)
def test_float32_still_takes_over_from_bfloat16(lab, loads):
    model = save_model_of_alike_vectors(lab.folder / "alike")
    embed_ids(lab, "alike", FIRST, precision="bfloat16")
    found = embed_ids(lab, "alike", rows := distinct_rows(range(4, 24)), precision="bfloat16")
    assert len(loads) == 1
    assert "float32 took its place" in manifest(lab).notes[-1]
    np.testing.assert_allclose(found, stock_means(model, rows), atol=2e-5)


def test_a_shard_with_nothing_to_encode_loads_no_model(lab, loads):
    model, rows = save_classifier(lab, "electra"), random_rows(10, 8)
    lab.write_rows("a.jsonl", [{"input_ids": [5], "attention_mask": [0]}])
    with pytest.raises(SeqassetsError, match="Set aside: 1 empty"):
        lab.define("a.jsonl", classes={"use": "classify", "model": "model"}).build()
    assert not loads
    classify(lab, rows)
    measures = manifest(lab, "classes").measures
    found = classify(lab, rows[::-1])
    assert len(loads) == 1
    assert manifest(lab, "classes").measures == measures
    np.testing.assert_allclose(found["score"][::-1], logits(model, rows).softmax(1).amax(1), 1e-5)
