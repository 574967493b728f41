from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModel, AutoTokenizer

from seqassets import SeqassetsError
from seqassets.encoder import hardware
from seqassets.encoder.accuracy import worst_cosine, worst_error
from seqassets.encoder.encoder import Encoder
from seqassets.encoder.linear import FusedLinear, PlainLinear, choose_linear, stock_products
from seqassets_tests.encoder.reference import (
    COSINE_BOUNDS,
    assert_agrees,
    cosines,
    flatten,
    padded_vectors,
    random_rows,
)
from seqassets_tests.tiny_models import (
    POSITIONS,
    VOCABULARY,
    WIDTH,
    save_tiny_model,
    tiny_esm,
    tiny_model,
)

SMILES = [
    "CC(=O)Oc1ccccc1C(=O)O",
    "CCO",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "CCN",
    "CC(C)Cc1ccc(cc1)[C@@H](C)C(=O)O",
    "[Na+].[Cl-]",
    "CC1(C)S[C@@H]2[C@H](NC(=O)Cc3ccccc3)C(=O)N2[C@H]1C(=O)O",
    "c1ccccc1",
]
pytestmark = pytest.mark.usefixtures("either_kernels")
CPU = torch.device("cpu")
DOES_NOTHING = SimpleNamespace(default=lambda x, *rest: x, binary=lambda x, *rest: x)


def check(model, rows=None, notes=None, **options):
    rows = rows or random_rows()
    expected = padded_vectors(model, rows, options.get("pooling", "mean"), options.get("layer"))
    encoder = Encoder(model, **options)
    assert_agrees(encoder.encode(*flatten(rows)), expected, encoder.precision)
    assert notes in "".join(encoder.notes) if notes else not encoder.notes
    return encoder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method", "max_length"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "packed", 512),
        ("FacebookAI/roberta-base", "packed", 512),
        ("distilbert/distilgpt2", "exact length", 1024),
    ],
)
def test_real_models_agree_with_a_padded_pass(name, method, max_length, any_precision):
    files = ["config.json", "tokenizer*.json", "vocab.*", "merges.txt", "model.safetensors"]
    folder = Path(snapshot_download(name, allow_patterns=files))
    rows = AutoTokenizer.from_pretrained(folder)(SMILES)["input_ids"]
    expected = padded_vectors(AutoModel.from_pretrained(folder, dtype=torch.float32), rows)
    for precision in "float32", "bfloat16":
        encoder = Encoder.load(folder, name=name, precision=precision)
        assert (encoder.method, encoder.max_length) == (method, max_length)
        vectors = encoder.encode(*flatten(rows))
        assert_agrees(vectors, expected, precision)
        worst = worst_cosine(vectors, encoder.expected(*flatten(rows)))
        assert worst == pytest.approx(cosines(vectors, expected).min(), abs=1e-6)


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_a_saved_model_embeds_what_its_tokenizer_gives(family, tmp_path):
    folder = save_tiny_model(family, tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    rows = tokenizer([*SMILES, "C" * 200], truncation=True)["input_ids"]
    assert tokenizer.batch_decode(rows[:-1], skip_special_tokens=True) == SMILES
    encoder = Encoder.load(folder, name=family)
    assert (encoder.facts.width, encoder.facts.vocab_size) == (WIDTH, len(VOCABULARY))
    assert encoder.max_length == len(rows[-1]) == POSITIONS
    expected = padded_vectors(AutoModel.from_pretrained(folder), rows)
    assert_agrees(encoder.encode(*flatten(rows)), expected)


@pytest.mark.parametrize("precision", COSINE_BOUNDS)
@pytest.mark.parametrize("pooling", ["mean", "cls", "last"])
@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_every_pooling_in_every_precision(family, pooling, precision, any_precision):
    assert check(tiny_model(family), pooling=pooling, precision=precision).precision == precision


@pytest.mark.parametrize("family", ["bert", "gpt2"])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_sixteen_bits_are_really_used(family, precision, any_precision):
    rows = flatten(random_rows())
    half = Encoder(tiny_model(family), precision=precision).encode(*rows)
    assert np.abs(half - Encoder(tiny_model(family)).encode(*rows)).max() > 1e-4


@pytest.mark.parametrize(
    ("family", "settings", "method"),
    [
        ("xlm-roberta", {}, "packed"),
        ("camembert", {}, "packed"),
        ("distilbert", {"hidden_dim": 64}, "packed"),
        ("bert", {"layer_norm_eps": 0.1}, "packed"),
        ("bert", {"hidden_act": "relu"}, "packed"),
        ("bert", {"hidden_act": "gelu_new"}, "exact length"),
        ("bert", {"position_embedding_type": "relative_key"}, "exact length"),
        ("roberta", {"is_decoder": True}, "exact length"),
        ("distilbert", {"hidden_dim": 64, "activation": "relu"}, "packed"),
        ("mpnet", {}, "exact length"),
        ("llama", {}, "exact length"),
        ("opt", {"word_embed_proj_dim": 16, "ffn_dim": 64}, "exact length"),
    ],
)
def test_only_the_plain_architecture_is_packed(family, settings, method):
    assert check(tiny_model(family, **settings)).method == method


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"hidden_size": 48, "num_attention_heads": 2, "token_dropout": False},
        {"position_embedding_type": "absolute", "emb_layer_norm_before": True},
    ],
)
def test_esm_is_packed(settings, precision, any_precision):
    rows = [*random_rows(), [0, 4, 4, 9, 2], [0, 7, 4, 9, 2]]
    assert check(tiny_esm(**settings), rows, precision=precision).method == "packed"


@pytest.mark.parametrize("layer", [0, 1, -2, 3, -4])
@pytest.mark.parametrize("family", ["bert", "esm", "gpt2", "mpnet", "albert"])
def test_any_layer_equals_that_of_hidden_states(family, layer):
    make = tiny_esm if family == "esm" else partial(tiny_model, family)
    check(make(num_hidden_layers=3), random_rows(8), layer=layer)


@pytest.mark.parametrize(("family", "stack"), [("bert", "encoder.layer"), ("gpt2", "h")])
def test_later_layers_are_not_run(family, stack):
    model, calls = tiny_model(family), []
    model.get_submodule(stack)[1].register_forward_hook(lambda *_: calls.append(1))
    encoder = Encoder(model, layer=1)
    calls.clear()
    encoder.encode(*flatten(random_rows(4)))
    assert not calls


@pytest.mark.parametrize("layer", [3, -4])
def test_a_layer_that_the_model_lacks(layer):
    with pytest.raises(SeqassetsError, match=f"has 2 layers, so there is no layer {layer}"):
        Encoder(tiny_model("bert"), layer=layer)


@pytest.mark.parametrize("family", ["bert", "electra"])
@torch.no_grad()
def test_token_types_reach_the_model(family):
    model, rows = tiny_model(family), random_rows(8)
    types = [[int(n >= len(row) // 2) for n in range(len(row))] for row in rows]
    inputs = ({"input_ids": [r], "token_type_ids": [t]} for r, t in zip(rows, types, strict=True))
    states = (model(**{k: torch.tensor(v) for k, v in row.items()})[0] for row in inputs)
    expected, encoder = torch.cat([row.mean(1) for row in states]).numpy(), Encoder(model)
    assert_agrees(encoder.encode(*flatten(rows), types=flatten(types)[0]), expected)
    assert_agrees(encoder.expected(*flatten(rows), flatten(types)[0]), expected)
    with pytest.raises(SeqassetsError, match=r"has 2 in token_type_ids, .* only 2 type"):
        encoder.encode(*flatten([[5, 6]]), types=np.array([0, 2]))


def test_the_residual_stream_is_not_rounded_to_sixteen_bits(any_precision):
    """With products that add nothing, any rounding of the stream is all that is left to see."""
    model, rows = tiny_model("bert"), random_rows()
    for name, weight in model.named_parameters():
        if "output.dense" in name:
            weight.data.zero_()
    vectors = Encoder(model, pooling="last", precision="bfloat16").encode(*flatten(rows))
    np.testing.assert_allclose(vectors, padded_vectors(model, rows, "last"), atol=1e-5)


def test_the_pad_id_within_a_row_takes_no_position():
    check(tiny_model("roberta"), [[0, 9, 1, 1, 7, 2], [1, 5, 6, 1, 8, 2], [0, 9, 1]])


@pytest.mark.parametrize("family", ["roberta", "gpt2"])
def test_rows_keep_their_order_across_batches(family, monkeypatch):
    monkeypatch.setattr(hardware, "token_budget", lambda device: 20)
    rows, done = random_rows(100), []
    check(tiny_model(family), rows).encode(*flatten(rows), done.append)
    assert len(done) > 20
    assert sum(done) == len(rows)


def test_normalize_changes_the_length_alone():
    model, rows = tiny_model("bert"), random_rows()
    expected = padded_vectors(model, rows)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert_agrees(Encoder(model, normalize=True).encode(*flatten(rows)), expected)


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.uint64])
def test_read_only_slices_of_any_integer_type(dtype):
    model, rows = tiny_model("bert"), random_rows()
    ids, offsets = (array.astype(dtype) for array in flatten([[9999], *rows]))
    ids.flags.writeable = False
    encoder = Encoder(model)
    vectors = encoder.encode(ids, offsets[1:])
    assert_agrees(vectors, padded_vectors(model, rows))
    assert worst_cosine(vectors, encoder.expected(ids, offsets[1:])) > 0.99999
    assert encoder.encode(ids, offsets[:1]).shape == (0, WIDTH)


def test_worst_cosine_notices_one_bad_vector():
    expected = np.random.default_rng(0).normal(size=(5, 8))
    vectors = expected * [[1], [2], [1], [-1], [1]]
    assert worst_cosine(vectors, expected) == pytest.approx(-1)
    for value in np.nan, np.inf:
        vectors[1, 0] = value
        assert np.isnan(worst_cosine(vectors, expected))


def test_the_error_is_a_share_of_the_spread_where_the_cosine_sees_nothing():
    expected = np.array([[1000.0, 2], [1000, -2]])
    swapped = expected[::-1]
    assert worst_cosine(swapped, expected) > 0.99999
    assert worst_error(swapped, expected, swapped) == pytest.approx(2)
    assert worst_error(expected[:1], expected[:1], expected[:1]) is None


@pytest.mark.parametrize(
    ("features", "floor", "used"),
    [
        ({"avx2": True}, "bfloat16", "float32"),
        ({"avx512_bf16": True}, "bfloat16", "bfloat16"),
        ({"avx512_bf16": True}, "float16", "float32"),
        ({"avx512_bf16": True}, "float32", "float32"),
    ],
)
def test_precision_is_a_floor(features, floor, used, monkeypatch):
    model = tiny_model("bert")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert check(model, precision=floor, device="cpu").precision == used


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
def test_the_fused_operators_pass_their_probe():
    assert choose_linear(CPU, torch.float32) is FusedLinear
    if hardware.is_native("bfloat16", CPU):
        assert choose_linear(CPU, torch.bfloat16) is FusedLinear


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("operator", [None, DOES_NOTHING], ids=["gone", "changed"])
def test_plain_operators_stand_in_for_the_fused(operator, precision, monkeypatch, any_precision):
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", operator, raising=False)
    assert choose_linear(CPU, getattr(torch, precision)) is PlainLinear
    assert check(tiny_model("roberta"), precision=precision).method == "packed"
    check(tiny_model("mpnet"), precision=precision)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@torch.no_grad()
def test_a_stock_model_s_products_go_to_onednn_whatever_their_layout():
    x, weight, bias = (
        torch.randn(6, 2, 8).transpose(0, 1),
        torch.randn(8, 5).T,
        torch.randn(10)[::2],
    )
    for arguments in (x, weight, bias), (x[0, 0], weight, None), (x[:, ::2], weight, bias):
        with torch.profiler.profile() as calls, stock_products(CPU, torch.float32)():
            found = torch.nn.functional.linear(*arguments)
        assert "mkldnn::_linear_pointwise" in {call.name for call in calls.events()}
        torch.testing.assert_close(found, torch.nn.functional.linear(*arguments))
