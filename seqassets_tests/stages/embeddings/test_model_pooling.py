"""`pooling: model`, on folders in the layout of sentence-transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoModel, PreTrainedTokenizerFast

from seqassets import SeqassetsError
from seqassets.encoder import native
from seqassets_tests.stages.embeddings.test_embed import embed_ids, said
from seqassets_tests.tiny_models import WIDTH

ROWS = [{"input_ids": ids} for ids in ([5, 6, 7], [8], [9, 10, 11], [12, 5, 6, 7, 8])]
MEAN = "Pooling", {"pooling_mode_mean_tokens": True}


@pytest.fixture
def repository(lab, tiny_model):
    """Writes the folder `model`, given the kind and the settings of each later module."""

    def write(*modules):
        shutil.copytree(tiny_model("bert"), lab.folder / "model", dirs_exist_ok=True)
        listing = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
        for number, (kind, settings) in enumerate(modules, 1):
            path = f"{number}_{kind}"
            listing.append({"path": path, "type": f"sentence_transformers.models.{kind}"})
            if settings:
                lab.write(f"model/{path}/config.json", json.dumps(settings))
        lab.write("model/modules.json", json.dumps(listing))

    return write


@pytest.mark.parametrize("kernels", ["fastest", "torch"])
@torch.no_grad()
def test_every_mode_then_dense_then_normalize(lab, repository, kernels, monkeypatch):
    if kernels == "torch":
        monkeypatch.setattr(native, "kernels_for", lambda *arguments: None)
    modes = ["lasttoken", "max", "weightedmean", "cls", "mean_sqrt_len_tokens", "mean"]
    dense = {"in_features": 6 * WIDTH, "out_features": 5}
    repository(("Pooling", {"pooling_mode": modes}), ("Dense", dense), ("Normalize", None))
    layer = torch.nn.Linear(6 * WIDTH, 5)
    weights = {f"linear.{name}": values for name, values in layer.state_dict().items()}
    save_file(weights, lab.folder / "model/2_Dense/model.safetensors")
    model, found = AutoModel.from_pretrained(lab.folder / "model"), []
    for row in ROWS:
        states = model(torch.tensor([row["input_ids"]]))[0][0]
        ranks = torch.arange(1.0, len(states) + 1)
        pooled = [states[-1], states.amax(0), ranks @ states / ranks.sum(), states[0]]
        pooled += [states.sum(0) / len(states) ** 0.5, states.mean(0)]
        vector = layer(torch.cat(pooled)).tanh()
        found.append(vector / vector.norm())
    vectors = embed_ids(lab, "model", ROWS, pooling="model")
    np.testing.assert_allclose(vectors, torch.stack(found), atol=1e-5)


@pytest.mark.parametrize(
    ("modules", "settings", "steps"),
    [
        ([MEAN], {}, None),
        ([MEAN, ("Normalize", None)], {}, "mean, Normalize"),
        ([MEAN, ("Normalize", None)], {"normalize": True}, None),
        ([("Pooling", {"pooling_mode_cls_token": True})], {}, "cls"),
        ([("Pooling", {"pooling_mode_cls_token": True})], {"pooling": "mean"}, None),
    ],
)
def test_unset_pooling_warns_where_the_model_s_differs(lab, repository, modules, settings, steps):
    repository(*modules)
    embed_ids(lab, "model", ROWS, **settings)
    assert [f"made by: {steps}." in line for line in said(lab, "Warning")] == [True] * bool(steps)


def test_the_modules_count_in_the_fingerprint_only_where_they_are_used(lab, repository):
    for pooling, rebuilt in (("mean", []), ("model", [0])):
        repository(MEAN)
        embed_ids(lab, "model", ROWS, pooling=pooling)
        repository(("Pooling", {"pooling_mode": "max"}))
        assert lab.build()["vectors"] == rebuilt


def test_what_sentence_transformers_does_to_texts_is_pointed_out(lab, repository):
    repository(MEAN)
    lab.write("model/sentence_bert_config.json", '{"max_seq_length": 4}')
    prompts = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    lab.write("model/config_sentence_transformers.json", json.dumps(prompts))
    embed_ids(lab, "model", ROWS, pooling="model")
    assert said(lab, "set max_length: 4")
    assert said(lab, "puts 'query: ' before")


def test_vectors_are_cut_to_the_repository_s_truncate_dim(lab, repository):
    repository(MEAN, ("Normalize", None))
    full = embed_ids(lab, "model", ROWS, pooling="model")
    lab.write("model/config_sentence_transformers.json", '{"truncate_dim": 6}')
    np.testing.assert_allclose(embed_ids(lab, "model", ROWS, pooling="model"), full[:, :6])


@pytest.mark.parametrize("lowers", [False, True])
def test_what_sentence_transformers_asks_of_the_tokenizer_is_pointed_out(lab, repository, lowers):
    repository(MEAN)
    lab.write("model/sentence_bert_config.json", '{"do_lower_case": true}')
    backend = Tokenizer(models.WordLevel({"?": 0, "a": 1, "A": 2}, "?"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    if lowers:
        backend.normalizer = normalizers.Lowercase()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=3)
    tokenizer.save_pretrained(lab.folder / "model")
    lab.write_rows("a.jsonl", [{"text": "a A a A"}])
    ids = {"use": "tokenize", "column": "text", "tokenizer": "model"}
    vectors = {"use": "embed", "model": "model", "pooling": "model"}
    lab.define("a.jsonl", ids=ids, vectors=vectors).build()
    assert said(lab, "set max_length: 3")
    assert bool(said(lab, "lower-cases")) != lowers


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        (None, "it has no modules.json"),
        ([MEAN, ("LSTM", None)], "and not LSTM"),
        ([("Pooling", {"pooling_mode": "median"})], "mode median is not known"),
        ([("Pooling", None)], "1_Pooling/config.json"),
    ],
)
def test_modules_that_cannot_be_followed(lab, repository, modules, message):
    repository(*modules or [])
    if not modules:
        (lab.folder / "model/modules.json").unlink()
    with pytest.raises(SeqassetsError, match=f"{message}.* Set pooling: to mean"):
        embed_ids(lab, "model", ROWS, pooling="model")
