"""The native kernels, at the edges of their tiles and panels."""

from importlib import import_module

import numpy as np
import pytest
import torch

from seqassets.encoder import native
from seqassets.encoder.architectures import Architecture
from seqassets.encoder.encoder import Encoder
from seqassets_tests.encoder.reference import flatten
from seqassets_tests.encoder.test_vectors import check
from seqassets_tests.tiny_models import POSITIONS, tiny_esm, tiny_model

PROCESSOR = torch.cpu.get_capabilities()


@pytest.fixture(params=native.INSTRUCTION_SETS, autouse=True)
def kernels(request, monkeypatch):
    features = native.INSTRUCTION_SETS[request.param]
    if not all(map(PROCESSOR.get, features)):
        pytest.skip(f"this processor has no {request.param}")
    monkeypatch.setattr(native, "INSTRUCTION_SETS", {request.param: features})
    return import_module(f"seqassets.encoder._{request.param}")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("width", "heads", "inner"),
    [(16, 16, 1), (48, 2, 70), (80, 1, 768), (144, 1, 769), (128, 2, 1601)],
)
def test_every_length_and_odd_shapes(width, heads, inner, precision, kernels):
    shape = {"hidden_size": width, "num_attention_heads": heads, "intermediate_size": inner}
    random = np.random.default_rng(0)
    rows = [random.integers(5, 20, length).tolist() for length in range(1, POSITIONS + 1)]
    encoder = check(tiny_model("bert", **shape), rows, precision=precision, device="cpu")
    goes_to_torch = encoder.precision == "bfloat16" and (
        PROCESSOR.get("amx_bf16") or kernels.__name__.endswith("avx2")
    )
    assert goes_to_torch or encoder._native._encode is kernels.encode


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(("width", "heads"), [(64, 1), (32, 2), (48, 2), (16, 8)])
@pytest.mark.parametrize("family", ["geneformer", "esm"])
def test_long_rows_at_the_edges_of_blocks_and_pieces(family, width, heads, precision):
    shape = {"hidden_size": width, "num_attention_heads": heads, "max_position_embeddings": 1100}
    model = tiny_esm(**shape) if family == "esm" else tiny_model("bert", hidden_act="relu", **shape)
    random = np.random.default_rng(0)
    rows = [random.integers(5, 70, n).tolist() for n in (129, 191, 192, 193, 516, 517, 1033)]
    # The last token's state shows a fault that a mean would thin out.
    check(model, rows, pooling="last", precision=precision, device="cpu")


def test_scores_far_apart_in_different_blocks_of_keys():
    model = tiny_model("bert", max_position_embeddings=400, num_hidden_layers=1)
    model.encoder.layer[0].attention.self.query.weight.data *= 60
    rows = [np.random.default_rng(0).integers(5, 70, 400).tolist()]
    check(model, rows, device="cpu")


def test_a_row_s_vector_does_not_depend_on_its_neighbours_or_on_threads(monkeypatch):
    model, rows = tiny_model("roberta"), [[5 + n % 9] * (1 + n % 40) for n in range(300)]
    with torch.no_grad():
        model.embeddings.word_embeddings.weight[25] = torch.nan
    encoder = Encoder(model, device="cpu")
    alone = np.concatenate([encoder.encode(*flatten([row])) for row in rows])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    together = encoder.encode(*flatten([[25] * 7, *rows]))
    assert np.isnan(together[0]).all()
    np.testing.assert_array_equal(together[1:], alone)


def test_kernels_that_fail_their_self_check_are_not_used(monkeypatch, kernels):
    monkeypatch.setattr(kernels, "encode", lambda *arguments: None)
    assert not check(tiny_model("bert"), notes="failed their self-check", device="cpu")._native


def test_sizes_are_checked_at_the_boundary(kernels):
    forward = native.NativeForward(kernels, Architecture(tiny_esm(), 2).plain(), "float32")
    hidden = np.zeros((5, 32), np.float32)
    for lengths in ([4], [5, 0], [], [2**64 - 1, 6]):
        with pytest.raises(ValueError, match=r"length|rows"):
            kernels.encode(*forward._model, hidden, lengths)
    *others, rotations = forward._model
    with pytest.raises(ValueError, match="rotations do not cover"):
        kernels.encode(*others, rotations[:4], hidden, [5])
