"""What can be tested of the CUDA path without a GPU. benchmarks/gpu.py does the rest."""

import gc
import weakref
from functools import partial
from itertools import pairwise
from typing import get_args

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.nn.attention import varlen

from seqassets import SeqassetsError
from seqassets.encoder import hardware, packed
from seqassets.encoder.architectures import Architecture
from seqassets.encoder.attention import Attention, VarlenAttention, fastest_attention, without_cudnn
from seqassets.encoder.batches import TokenRows
from seqassets.encoder.encoder import Encoder
from seqassets.encoder.pooling import Mode
from seqassets_tests.encoder.reference import assert_agrees, flatten, padded_vectors, random_rows
from seqassets_tests.encoder.test_vectors import check
from seqassets_tests.stages.embeddings.test_embed import embed_text
from seqassets_tests.tiny_models import tiny_esm, tiny_model

CUDA = torch.device("cuda", 0)
pytestmark = pytest.mark.usefixtures("torch_only")


def row_by_row(query, key, value, starts, key_starts, longest, longest_key):
    """What torch documents of `varlen_attn`, whose kernel exists only for CUDA."""
    assert (starts.dtype, starts[-1], starts.diff().max()) == (torch.int32, len(query), longest)
    assert (key_starts.tolist(), longest_key) == (starts.tolist(), longest)
    rows = ([t[a:b].transpose(0, 1) for t in (query, key, value)] for a, b in pairwise(starts))
    return torch.cat([functional.scaled_dot_product_attention(*r).transpose(0, 1) for r in rows])


@pytest.fixture
def with_varlen(monkeypatch):
    monkeypatch.setattr(packed, "fastest_attention", lambda *where: VarlenAttention)


def test_varlen_attention_is_given_the_rows_bounds(with_varlen, monkeypatch):
    monkeypatch.setattr(varlen, "varlen_attn", row_by_row)
    for model in tiny_model("roberta"), tiny_esm():
        assert "flash attention" in check(model, device="cpu").description


@pytest.mark.parametrize("kernel", [varlen.varlen_attn, lambda q, k, v, *rest: v])
def test_a_kernel_that_fails_its_self_check_is_named_and_not_used(with_varlen, monkeypatch, kernel):
    monkeypatch.setattr(varlen, "varlen_attn", kernel)
    check(tiny_model("roberta"), notes="failed its self-check", device="cpu")


@pytest.mark.parametrize("attention", [Attention, VarlenAttention])
@pytest.mark.parametrize("make", [tiny_esm, partial(tiny_model, "roberta")])
def test_a_batch_stays_on_the_device_and_is_never_awaited(make, attention, monkeypatch):
    """The meta device has no values to read back, and refuses to mix with the host's tensors."""

    def to_meta(array, device):
        return torch.from_numpy(array).to(device)

    for module in "attention", "packed", "pooling":
        monkeypatch.setattr(f"seqassets.encoder.{module}.to_device", to_meta)
    monkeypatch.setattr(packed, "fastest_attention", lambda *where: attention)
    monkeypatch.setattr(packed, "fault_of", lambda *arguments: None)
    forward = packed.PackedForward(Architecture(make(), 2), torch.device("meta"), torch.bfloat16)
    with torch.inference_mode():
        pooled = forward(TokenRows(*flatten(random_rows(5))).take(np.arange(5)), get_args(Mode), 2)
    assert (pooled.is_meta, pooled.dtype, pooled.shape) == (True, torch.float32, (5, 6 * 32))


def short_of_memory(monkeypatch, tokens):
    monkeypatch.setattr(hardware, "token_budget", lambda device: 512)
    forward, calls = packed.PackedForward.__call__, []

    def limited(self, batch, *pooling):
        calls.append(len(batch.ids))
        # Not at once, so that some batches are done and one is in flight.
        if len(calls) > 2 and calls[-1] > tokens:
            raise torch.OutOfMemoryError
        return forward(self, batch, *pooling)

    monkeypatch.setattr(packed.PackedForward, "__call__", limited)


def test_the_budget_halves_until_a_batch_fits(monkeypatch):
    short_of_memory(monkeypatch, 130)
    model, rows, done = tiny_model("bert"), random_rows(400), []
    encoder = Encoder(model)
    assert_agrees(encoder.encode(*flatten(rows), done.append), padded_vectors(model, rows))
    assert sum(done) == len(rows)
    assert [note.split()[-2] for note in encoder.notes] == ["256", "128"]


def test_a_row_that_never_fits_is_an_error(monkeypatch):
    short_of_memory(monkeypatch, 0)
    with pytest.raises(SeqassetsError, match="too little memory"):
        Encoder(tiny_model("bert")).encode(*flatten(random_rows(400)))


def test_weights_that_do_not_fit_are_an_error_and_are_let_go(monkeypatch):
    gc.collect()
    start, layers, held = packed._Layer.__init__, [], []

    def with_room_for_one(self, *arguments):
        if layers:
            raise torch.OutOfMemoryError
        layers.append(weakref.ref(self))
        start(self, *arguments)

    monkeypatch.setattr(packed._Layer, "__init__", with_room_for_one)
    monkeypatch.setattr(hardware, "release_memory", lambda device: held.append(layers[0]()))
    with pytest.raises(SeqassetsError, match=r"memory for the weights .* precision: bfloat16"):
        Encoder(tiny_model("bert"))
    assert held[0] is None


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_build_gives_the_memory_back_as_its_stage_ends(lab, tiny_model, family, monkeypatch):
    """The weights must be gone by then, with no help from the collector of cycles."""
    choose, forwards, held = Encoder._choose_forward, [], []

    def watched(self, model):
        description = choose(self, model)
        forwards.append(weakref.ref(self._forward))
        return description

    gc.collect()
    monkeypatch.setattr(Encoder, "_choose_forward", watched)
    monkeypatch.setattr(hardware, "release_memory", lambda device: held.append(forwards[0]()))
    gc.disable()
    try:
        embed_text(lab, tiny_model(family), tiny_model(family))
    finally:
        gc.enable()
    assert held == [None]


@pytest.mark.parametrize(
    ("capability", "floor", "head_size", "used", "attention"),
    [
        ((7, 0), "float16", 64, "float16", Attention),
        ((7, 5), "bfloat16", 64, "float32", Attention),
        ((8, 0), "bfloat16", 64, "bfloat16", VarlenAttention),
        ((9, 0), "float16", 20, "float16", Attention),
        ((9, 0), "float32", 64, "float32", Attention),
    ],
)
def test_each_card_gets_what_it_has(monkeypatch, capability, floor, head_size, used, attention):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert hardware.choose_precision(floor, CUDA) == used
    assert fastest_attention(CUDA, getattr(torch, used), head_size) is attention


def test_cudnn_attention_is_off_only_within_a_batch():
    with without_cudnn(CUDA):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
        assert torch.backends.cuda.flash_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("family", "product"), [("gpt2", "h.0.mlp.c_fc"), ("mpnet", "pooler.dense")]
)
def test_products_keep_their_weights_in_sixteen_bits_alone(family, product, any_precision):
    model = tiny_model(family)
    running = Encoder(model, precision="bfloat16")._forward._model
    assert running.get_submodule(product).weight.dtype == torch.bfloat16
    assert running.get_input_embeddings().weight.dtype == torch.float32
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


@pytest.fixture
def unusable_gpu(request, monkeypatch, tmp_path):
    """A machine with a card, and a torch that either has no CUDA or cannot start it."""

    def too_old(*shape, device):
        raise RuntimeError("The NVIDIA driver on your system is too old (found 11040). Please...")

    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(hardware, "_DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: request.param != "without CUDA")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(request.param == "too old"))
    monkeypatch.setattr(torch, "ones", too_old)
    return request.param


@pytest.mark.parametrize("unusable_gpu", ["without CUDA", "finds 0", "too old"], indirect=True)
def test_an_unusable_gpu_does_not_silently_mean_the_cpu(unusable_gpu, monkeypatch):
    device, (warning,) = hardware.choose_device(None)
    assert device.type == "cpu"
    assert "has a GPU, but the model runs on the CPU" in warning
    assert unusable_gpu in warning
    with pytest.raises(SeqassetsError, match=f'"cuda" is not available: .*{unusable_gpu}'):
        hardware.choose_device("cuda")
    assert hardware.choose_device("cpu") == (device, [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert hardware.choose_device(None) == (device, [])
