import gzip
import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer

from seqassets import SeqassetsError
from seqassets_tests.stages.words.steps import VOCAB, WORDS


def table(lab, text="a b", **settings):
    sized = {} if {"model", "tokenizer"} & set(settings) else {"vocab": "vocab"}
    stage = {"use": "token_table", **sized, **settings}
    lab.define(lab.write("a.txt", text), words=WORDS, vocab=VOCAB, table=stage).build()
    state = torch.load(lab.asset("table").path / "random_emb.torch", weights_only=True)
    embedding = torch.nn.Embedding(*state["weight"].shape)
    embedding.load_state_dict(state, strict=True)
    assert state["weight"].dtype == torch.float32
    twin = load_file(lab.asset("table").path / "random_emb.safetensors")
    assert twin["weight"].equal(embedding.weight)
    return state["weight"]


def test_a_random_table_is_standard_normal_and_follows_its_seed(lab):
    first = table(lab, dim=2000, seed=1)
    assert first.shape == (6, 2000)
    assert abs(first.mean()) < 0.05 and abs(first.std() - 1) < 0.05
    assert table(lab, "c d", dim=2000, seed=1).equal(first)
    assert not table(lab, dim=2000, seed=2).equal(first)


@pytest.mark.parametrize("save", [torch.save, save_file])
def test_a_trained_table_is_adopted_only_at_the_vocabularys_size(lab, save):
    trained = torch.nn.Embedding(6, 3)
    save(trained.state_dict(), lab.folder / "trained")
    assert table(lab, init="file", path="trained").equal(trained.weight)
    with pytest.raises(SeqassetsError, match="trained has 6 rows, and the vocabulary 7"):
        table(lab, "a b c", init="file", path="trained")


def test_a_pickled_module_is_not_run(lab):
    torch.save(torch.nn.Embedding(6, 3), lab.folder / "trained")
    with pytest.raises(SeqassetsError, match="does not load as plain tensors"):
        table(lab, init="file", path="trained")


def test_glove_matches_exact_spellings(lab, data):
    path = data / "text/glove/glove_50d_sample.txt"
    lines = [line.split(" ") for line in path.read_text().splitlines()]
    vectors = table(
        lab, " ".join(["The", *(line[0] for line in lines)]), init="glove", path=str(path)
    )
    assert np.array_equal(vectors[5:], np.array([line[1:] for line in lines], np.float32))
    assert not vectors[4].equal(vectors[5]) and lines[0][0] == "the"
    manifest = lab.version("table").shards[0].manifest
    assert manifest.counts == {"tokens": 81, "misses": 5}
    assert manifest.measures["mean_norm"] == pytest.approx(vectors.norm(dim=1).mean().item())


def test_glove_words_may_hold_spaces(lab):
    lab.write("v.txt.gz", gzip.compress("3 2\r\na 1 2 \r\n\r\na . . 3 4\r\nb\xa0b 5 6".encode()))
    words = ["START", "END", "UNK", "PAD", "a", "a . .", "b\xa0b"]
    lab.write("old.json", json.dumps({word: number for number, word in enumerate(words)}))
    lab.define(
        lab.write("a.txt", "a"),
        vocab={"use": "vocab", "path": "old.json"},
        table={"use": "token_table", "vocab": "vocab", "init": "glove", "path": "v.txt.gz"},
    ).build()
    found = load_file(lab.asset("table").path / "random_emb.safetensors")["weight"]
    assert found[4:].tolist() == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\nz 1\n", "line 2 has 1 numbers, but the first has 2"),
        ("a 1 2\n\nz 1 2 3\n", "line 3 has 3 numbers, but the first has 2"),
        ("a 1 nan\n", 'line 1 has "nan" in place of a number'),
        ("a\t1\t2\n", "line 1 has no spaces"),
        ("\n", "holds no vectors"),
        ("A 1 2\nB 3 4\n", "has none of the vocabulary's words"),
    ],
)
def test_a_broken_glove_file_is_refused(lab, content, message):
    lab.write("v.txt", content)
    with pytest.raises(SeqassetsError, match=f"v.txt,? {message}"):
        table(lab, init="glove", path="v.txt")


def test_a_models_embeddings_are_projected_and_then_scaled(lab, tiny_model):
    folder = tiny_model("gpt2")
    inputs = AutoModel.from_pretrained(folder).get_input_embeddings().weight.detach()
    settings, width = {"init": "model", "model": folder, "scale": 3.0}, inputs.shape[1]
    assert table(lab, **settings).equal(inputs * 3)
    # Two singular values lie close, and in float32 the processor decides their axes' fourth digit.
    exact = inputs.double()
    left, singular, _ = torch.linalg.svd(exact - exact.mean(0), full_matrices=False)
    components = (left * singular)[:, :4].abs().float() * 3
    assert table(lab, **settings, dim=4).abs().allclose(components, atol=1e-5)
    linear = torch.nn.Linear(width, 8)
    deep = torch.nn.Sequential(linear, torch.nn.Tanh(), torch.nn.Linear(8, 2))
    for module, saved in (
        (linear, linear),
        (deep, torch.nn.ModuleDict({"down_proj": deep, "x": linear})),
    ):
        torch.save(saved.state_dict(), lab.folder / "down")
        assert table(lab, **settings, projection="down").allclose(module(inputs) * 3, atol=1e-5)
    torch.save(torch.nn.Linear(3, 2).state_dict(), lab.folder / "down")
    with pytest.raises(SeqassetsError, match=rf"weight \[2, 3\].*takes {width} numbers"):
        table(lab, **settings, projection="down")
    assert len(table(lab, tokenizer=folder, dim=2)) == len(AutoTokenizer.from_pretrained(folder))


def test_a_models_embeddings_are_not_given_to_the_ids_of_another_tokenizer(lab, tiny_model):
    folder = tiny_model("gpt2")
    own = AutoTokenizer.from_pretrained(folder)
    assert len(table(lab, init="model", model=folder, tokenizer=folder)) == len(own)
    own.save_pretrained(lab.folder / "other")
    path = lab.folder / "other/tokenizer.json"
    definition = json.loads(path.read_text())
    ids, (first, second) = definition["model"]["vocab"], own.convert_ids_to_tokens([20, 21])
    ids[first], ids[second] = 21, 20
    path.write_text(json.dumps(definition))
    with pytest.raises(SeqassetsError, match=r"The id 20 is .* Set tokenizer: "):
        table(lab, init="model", model=folder, tokenizer="other")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "init: random needs dim:"),
        ({"dim": 2, "path": "v.txt"}, "path: applies only to init: file or glove"),
        ({"dim": 2, "vocab": None}, "set vocab: or tokenizer:"),
        ({"dim": 2, "vocab": "words"}, "writes no vocab.json"),
        ({"dim": 3, "init": "glove", "path": "v.txt"}, "have 2 numbers, not 3. Set dim:"),
    ],
)
def test_settings_that_disagree_are_explained(lab, settings, message):
    lab.write("v.txt", "a 1 2")
    with pytest.raises(SeqassetsError, match=message):
        table(lab, **settings)
