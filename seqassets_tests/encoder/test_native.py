"""The AVX-512 kernels, at the edges of their tiles and panels."""

import numpy as np
import pytest
import torch

from seqassets.encoder import Encoder, native
from seqassets_tests.encoder.reference import flatten
from seqassets_tests.encoder.test_vectors import check
from seqassets_tests.tiny_models import POSITIONS, tiny_model

pytestmark = pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx512_vl"), reason="this processor has no AVX-512"
)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("width", "heads", "inner"),
    [(16, 16, 1), (48, 2, 70), (80, 1, 768), (144, 1, 769), (128, 2, 1601)],
)
def test_every_length_and_odd_shapes(width, heads, inner, precision):
    shape = {"hidden_size": width, "num_attention_heads": heads, "intermediate_size": inner}
    random = np.random.default_rng(0)
    rows = [random.integers(5, 20, length).tolist() for length in range(1, POSITIONS + 1)]
    encoder = check(tiny_model("bert", **shape), rows, precision=precision, device="cpu")
    assert encoder._native or torch.cpu.get_capabilities().get("amx_bf16")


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


def test_kernels_that_fail_their_self_check_are_not_used(monkeypatch):
    monkeypatch.setattr("seqassets.encoder._kernels.encode", lambda *arguments: None)
    assert not check(tiny_model("bert"), notes="failed their self-check", device="cpu")._native


def test_sizes_are_checked_at_the_boundary():
    forward = native.NativeForward(tiny_model("bert"), "float32")
    hidden = np.zeros((5, 32), np.float32)
    for lengths in ([4], [5, 0], [], [2**64 - 1, 6]):
        with pytest.raises(ValueError, match=r"length|rows"):
            forward._encode(forward._input_norm, forward._layers, hidden, lengths)
