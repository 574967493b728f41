"""The packable models in native kernels, where each core takes small batches of its own.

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

from seqassets.encoder.architectures import Architecture, InputEmbeddings, Parts, joined
from seqassets.encoder.batches import TokenRows
from seqassets.encoder.hardware import Precision
from seqassets.encoder.pooling import Mode, pool_run

Floats = NDArray[np.float32]

TOKEN_BUDGET = 512
INSTRUCTION_SETS = {
    "avx512": ("avx512_f", "avx512_bw", "avx512_dq", "avx512_vl"),
    "avx2": ("avx2", "fma3"),
}
"""Each build of the kernels, fastest first, and what it needs of the processor."""


def kernels_for(
    model: Architecture, device: torch.device, precision: Precision
) -> ModuleType | None:
    """The kernels that can run this model here, if they are the fastest way to."""
    if device.type != "cpu" or model.width % 16:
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

    def __init__(self, kernels: ModuleType, model: Architecture, precision: Precision) -> None:
        self.description = f"the native {kernels.__name__.rpartition('_')[2].upper()} kernels"
        self._encode = kernels.encode
        self._embed = InputEmbeddings[Floats](model.embeddings, np.asarray)
        shape = (model.heads, precision == "bfloat16", model.activation == "relu", model.norm_first)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            layers = pool.map(
                lambda stock: kernels.Layer(*shape, *_weights(stock, model.parts)), model.layers
            )
        self._model = (
            model.input_norm and _norm(model.input_norm),
            list(layers),
            model.final_norm and _norm(model.final_norm),
            None if model.rotations is None else _array(model.rotations),
        )

    def __call__(self, batch: TokenRows, modes: Sequence[Mode], skip: int = 0) -> Floats:
        """The pooled hidden states of each row."""
        hidden, runs = self._embed(batch), batch.runs()
        self._encode(*self._model, hidden, batch.lengths.tolist())
        pieces = np.split(hidden, np.cumsum([rows * length for rows, length in runs])[:-1])
        states = (piece.reshape(*run, -1) for piece, run in zip(pieces, runs, strict=True))
        return np.concatenate([pool_run(run, modes, skip) for run in states])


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
