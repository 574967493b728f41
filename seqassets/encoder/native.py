"""The BERT and RoBERTa families in native kernels, where each core takes small batches of its own.

Cores that never wait for one another, on batches that stay in their caches, keep closer to the
processor's limit than torch's operators, which share each product among all cores.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from transformers import PreTrainedModel

from seqassets.encoder.architectures import Parts, joined, layers_of
from seqassets.encoder.hardware import Precision

Floats = NDArray[np.float32]

TOKEN_BUDGET = 512
INSTRUCTION_SETS = {
    "avx512": ("avx512_f", "avx512_bw", "avx512_dq", "avx512_vl"),
    "avx2": ("avx2", "fma3"),
}
"""Each build of the kernels, fastest first, and what it needs of the processor."""


def kernels_for(
    model: PreTrainedModel, device: torch.device, precision: Precision
) -> ModuleType | None:
    """The kernels that can run this packable model here, if they are the fastest way to."""
    if device.type != "cpu" or model.config.hidden_size % 16:
        return None
    has = torch.cpu.get_capabilities().get
    # Where there is a matrix unit, torch uses it.
    takes_bfloat16 = precision == "bfloat16" and has("avx512_bf16") and not has("amx_bf16")
    for name, features in INSTRUCTION_SETS.items():
        module = f"seqassets.encoder._{name}"
        is_fastest = precision == "float32" or (takes_bfloat16 and name == "avx512")
        if is_fastest and all(map(has, features)) and find_spec(module):
            return import_module(module)
    return None


class NativeForward:
    """Any number of threads may call it at once. It uses no torch, whose threads would compete."""

    def __init__(self, kernels: ModuleType, model: PreTrainedModel, precision: Precision) -> None:
        self._encode, embeddings = kernels.encode, model.embeddings
        self._words = _array(embeddings.word_embeddings.weight)
        self._positions = _array(embeddings.position_embeddings.weight)
        if types := getattr(embeddings, "token_type_embeddings", None):
            self._positions = self._positions + _array(types.weight)[0]
        self._pad_id: int | None = embeddings.position_embeddings.padding_idx
        self._input_norm = _norm(embeddings.LayerNorm)
        stock_layers, parts = layers_of(model)
        shape = (model.config.num_attention_heads, precision == "bfloat16")
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            self._layers = list(
                pool.map(lambda stock: kernels.Layer(*shape, *_weights(stock, parts)), stock_layers)
            )

    def __call__(self, runs: Sequence[NDArray[np.int64]]) -> list[Floats]:
        """The last hidden state [rows, length, width] for each run of ids [rows, length]."""
        hidden = self._words[np.concatenate(runs, axis=None)]
        hidden += self._positions[np.concatenate([self._places(run) for run in runs], axis=None)]
        lengths = [run.shape[1] for run in runs for _ in run]
        self._encode(self._input_norm, self._layers, hidden, lengths)
        pieces = np.split(hidden, np.cumsum([run.size for run in runs[:-1]], dtype=np.int64))
        return [piece.reshape(*run.shape, -1) for piece, run in zip(pieces, runs, strict=True)]

    def _places(self, run: NDArray[np.int64]) -> NDArray[np.int64]:
        if self._pad_id is None:
            return np.broadcast_to(np.arange(run.shape[1]), run.shape)
        # RoBERTa counts on from the pad id, and passes over any that is within a row.
        counted = run != self._pad_id
        return np.asarray(counted.cumsum(axis=1) * counted + self._pad_id)


def _weights(stock: nn.Module, parts: Parts) -> tuple[object, ...]:
    def product(*paths: str) -> tuple[Floats, Floats]:
        return _array(joined(stock, paths, "weight")), _array(joined(stock, paths, "bias"))

    return (
        product(parts.query, parts.key, parts.value),
        product(parts.attention_out),
        _norm(stock.get_submodule(parts.attention_norm)),
        product(parts.expand),
        product(parts.contract),
        _norm(stock.get_submodule(parts.output_norm)),
    )


def _norm(norm: nn.Module) -> tuple[Floats, Floats, float]:
    assert isinstance(norm, nn.LayerNorm)
    return _array(norm.weight), _array(norm.bias), norm.eps


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().numpy()
