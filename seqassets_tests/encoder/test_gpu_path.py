"""What can be tested of the CUDA path without a GPU. benchmarks/gpu.py does the rest."""

from itertools import pairwise

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import varlen

from seqassets import SeqassetsError
from seqassets.encoder import Encoder, hardware, packed
from seqassets.encoder.attention import VarlenAttention
from seqassets_tests.encoder.reference import assert_agrees, flatten, padded_vectors, random_rows
from seqassets_tests.encoder.test_vectors import check
from seqassets_tests.tiny_models import tiny_model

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
    assert check(tiny_model("roberta"), device="cpu").notes == []


@pytest.mark.parametrize("kernel", [varlen.varlen_attn, lambda q, k, v, *rest: v])
def test_a_kernel_that_fails_its_self_check_is_named_and_not_used(with_varlen, monkeypatch, kernel):
    monkeypatch.setattr(varlen, "varlen_attn", kernel)
    check(tiny_model("roberta"), notes="failed its self-check", device="cpu")


def short_of_memory(monkeypatch, tokens):
    monkeypatch.setattr(hardware, "token_budget", lambda device: 512)
    forward, calls = packed.PackedForward.__call__, []

    def limited(self, runs):
        calls.append(sum(run.numel() for run in runs))
        # Not at once, so that some batches are done and one is in flight.
        if len(calls) > 2 and calls[-1] > tokens:
            raise torch.OutOfMemoryError
        return forward(self, runs)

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
