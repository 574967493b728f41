"""Folders in the layout of sentence-transformers, whose own library is the reference."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoModel, PreTrainedTokenizerFast

from seqassets import SeqassetsError
from seqassets.encoder import native
from seqassets_tests.stages.embeddings.test_embed import embed_ids, said, vectors
from seqassets_tests.tiny_models import SPECIAL_TOKENS, WIDTH

ROWS = [{"input_ids": ids} for ids in ([5, 6, 7], [8], [9, 10, 11], [12, 5, 6, 7, 8])]
MEAN = "Pooling", {"pooling_mode_mean_tokens": True}


@pytest.fixture
def repository(lab, tiny_model):
    """Writes the folder `model`, given the kind and the settings of each later module."""

    def write(*modules):
        shutil.copytree(tiny_model("bert"), lab.folder / "model", dirs_exist_ok=True)
        listing = [{"name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
        for number, (kind, settings) in enumerate(modules, 1):
            path = f"{number}_{kind}"
            listing.append(
                {"name": path, "path": path, "type": f"sentence_transformers.models.{kind}"}
            )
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
    np.testing.assert_allclose(embed_ids(lab, "model", ROWS), torch.stack(found), atol=1e-5)


def test_only_an_unset_pooling_of_the_last_layer_follows_the_modules(lab, repository, tiny_model):
    repository(("Pooling", {"pooling_mode_cls_token": True}), ("Normalize", None))
    for settings, same in [
        ({}, {"pooling": "cls", "normalize": True}),
        ({"pooling": "mean"}, {}),
        ({"layer": 1}, {"layer": 1}),
    ]:
        expected = embed_ids(lab, tiny_model("bert"), ROWS, **same)
        np.testing.assert_allclose(embed_ids(lab, "model", ROWS, **settings), expected, atol=1e-6)
    assert not said(lab, "Warning")


def test_the_modules_count_in_the_fingerprint_only_where_they_are_used(lab, repository):
    for pooling, rebuilt in (("mean", []), ("model", [0]), (None, [0])):
        repository(MEAN)
        embed_ids(lab, "model", ROWS, pooling=pooling)
        repository(("Pooling", {"pooling_mode": "max"}))
        assert lab.build()["vectors"] == rebuilt


TEXTS = [
    "Tides turn",
    "the Boats wait for the tide, and the gulls that followed them wait too" * 2,
    "wait",
    "Unaccountablyextraordinarilylongwindedness",
]


def save_tokenizer(folder, kind, **settings):
    """A tiny one, in which a word's ids depend on what comes before it, or for `pieces` do not."""
    special = {"special_tokens": ["<s>", "<pad>", "</s>", "<unk>"], "vocab_size": 60}
    if kind == "pieces":
        backend = Tokenizer(models.WordPiece(unk_token="<unk>"))
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.decoder, trainer = decoders.WordPiece(), trainers.WordPieceTrainer
    else:
        backend, trainer = Tokenizer(models.BPE(unk_token="<unk>")), trainers.BpeTrainer
        backend.pre_tokenizer, backend.decoder = {
            "bytes": (pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()),
            "spaces": (pre_tokenizers.Metaspace(), decoders.Metaspace()),
        }[kind]
    texts = [*TEXTS, "Find: tides, unaccountably"]
    backend.train_from_iterator(texts, trainer(show_progress=False, **special))
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL_TOKENS, **settings)
    tokenizer.save_pretrained(folder)


def embed_texts(lab, texts=TEXTS, tokenizer="model", **settings):
    """The text is dropped, since `embed` must not need it."""
    lab.write_rows("a.jsonl", [{"text": text} for text in texts])
    ids = {"use": "tokenize", "column": "text", "tokenizer": tokenizer, "drop": ["text"]}
    lab.define("a.jsonl", ids=ids, vectors={"use": "embed", "model": "model", **settings}).build()
    return vectors(lab)


def set_prompt(lab, prompt):
    prompts = {"prompts": {"query": prompt}, "default_prompt_name": "query"}
    lab.write("model/config_sentence_transformers.json", json.dumps(prompts))


def peer(lab):
    library = pytest.importorskip("sentence_transformers")
    return library.SentenceTransformer(str(lab.folder / "model"), device="cpu")


@pytest.mark.parametrize(
    ("kind", "prompt", "transformer", "tokenizer", "pools_prompt"),
    [
        ("pieces", "Find: ", {"max_seq_length": 24}, {}, True),
        ("pieces", "Find", {}, {}, True),
        ("pieces", "Find: ", {"do_lower_case": True}, {}, False),
        ("bytes", "Find: ", {}, {"model_max_length": 20}, True),
        ("bytes", "", {"max_seq_length": 9}, {"truncation_side": "left"}, True),
        ("spaces", "Find:", {"max_seq_length": 24}, {"model_max_length": 8}, False),
    ],
)
def test_the_vectors_are_the_model_s_own_by_default(
    lab, repository, monkeypatch, kind, prompt, transformer, tokenizer, pools_prompt
):
    if kind == "spaces":
        monkeypatch.setattr(native, "kernels_for", lambda *arguments: None)
    modes = ["mean", "cls", "max", "weightedmean", "mean_sqrt_len_tokens"]
    pooling = {"embedding_dimension": WIDTH, "pooling_mode": modes, "include_prompt": pools_prompt}
    repository(
        ("Pooling", pooling), ("Dropout", {"dropout": 0.5}), ("LayerNorm", {"dimension": 160})
    )
    norm = {"norm.weight": torch.linspace(1, 2, 160), "norm.bias": torch.ones(160)}
    save_file(norm, lab.folder / "model/3_LayerNorm/model.safetensors")
    save_tokenizer(lab.folder / "model", kind, **tokenizer)
    lab.write("model/sentence_bert_config.json", json.dumps(transformer))
    set_prompt(lab, prompt)
    texts = [*TEXTS, "wait " * 200]
    np.testing.assert_allclose(embed_texts(lab, texts), peer(lab).encode(texts), atol=1e-4)
    assert lab.version("vectors").counts["truncated"] >= 1


def test_a_prompt_is_not_doubled_and_can_be_chosen(lab, repository):
    repository(("Pooling", {"embedding_dimension": WIDTH}))
    save_tokenizer(lab.folder / "model", "bytes")
    set_prompt(lab, "Find: ")
    model = peer(lab)
    found = embed_texts(lab, ["wait", "Find: wait"])
    np.testing.assert_allclose(found, model.encode(["wait"] * 2), atol=1e-5)
    for prompt in "", "wait ":
        expected = model.encode(TEXTS, prompt=prompt)
        np.testing.assert_allclose(embed_texts(lab, prompt=prompt), expected, atol=1e-5)
    set_prompt(lab, "wait ")
    texts = ["wait for me", "waiting"]
    np.testing.assert_allclose(embed_texts(lab, texts), peer(lab).encode(texts), atol=1e-5)


def test_capitals_from_another_tokenizer_are_refused_if_the_model_lowers_them(
    lab, repository, tiny_model
):
    repository(MEAN)
    lab.write("model/sentence_bert_config.json", '{"do_lower_case": true}')
    embed_texts(lab, ["abc"], tiny_model("bert"))
    with pytest.raises(SeqassetsError, match=r"has the token 'B'.*\n  tokenizer: model"):
        embed_texts(lab, ["aBc"], tiny_model("bert"))


def test_vectors_are_cut_to_the_repository_s_truncate_dim(lab, repository):
    repository(MEAN, ("Normalize", None))
    full = embed_ids(lab, "model", ROWS, pooling="model")
    lab.write("model/config_sentence_transformers.json", '{"truncate_dim": 6}')
    np.testing.assert_allclose(embed_ids(lab, "model", ROWS, pooling="model"), full[:, :6])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"modality_config": {"message": {}}}, "chat template"),
        ({"config_args": {"is_causal": False}}, "sets is_causal"),
    ],
)
def test_a_transformer_that_does_more_than_encode_is_refused(lab, repository, settings, message):
    repository(MEAN)
    lab.write("model/sentence_roberta_config.json", json.dumps(settings))
    with pytest.raises(SeqassetsError, match=message):
        embed_ids(lab, "model", ROWS)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        (None, "it has no modules.json"),
        ([MEAN, ("LSTM", None)], "module LSTM is not known"),
        ([("Pooling", {"pooling_mode": "median"})], "mode median is not known"),
        ([("Pooling", None)], "1_Pooling/config.json"),
    ],
)
def test_modules_that_cannot_be_followed(lab, repository, modules, message):
    repository(*modules or [])
    if not modules:
        (lab.folder / "model/modules.json").unlink()
    with pytest.raises(SeqassetsError, match=f"{message}.* set pooling: mean"):
        embed_ids(lab, "model", ROWS, pooling="model")
