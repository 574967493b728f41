"""The packable models in native kernels, where each core takes small batches of its own.

Cores that never wait for one another, on batches that stay in their caches, keep closer to the
processor's limit than torch's operators, which share each product among all cores.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from seqassets.encoder.base import Floats, Precision, Results
from seqassets.encoder.batches import Integers, TokenRows, plan_batches
from seqassets.encoder.modes import Mode, pool_run
from seqassets.encoder.plain import InputEmbeddings, PlainModel

if TYPE_CHECKING:
    import torch

    from seqassets.encoder.architectures import Architecture

TOKEN_BUDGET = 512
INSTRUCTION_SETS = {
    "avx512": ("avx512_f", "avx512_bw", "avx512_dq", "avx512_vl"),
    "avx2": ("avx2", "fma3"),
}
"""Each build of the kernels, fastest first, and what it needs of the processor."""
_ERROR = {"float32": 0.001, "bfloat16": 0.045}
"""The most that the kernels may be off by on a probe, as a share of the vector's length."""


def kernels_for(
    model: "Architecture", device: "torch.device", precision: Precision
) -> ModuleType | None:
    """The kernels that can run this model here, if they are the fastest way to."""
    import torch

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

    def __init__(
        self, kernels: ModuleType, model: PlainModel, precision: Precision, threads: int = 1
    ) -> None:
        self.kernels, self._precision = kernels, precision
        self.description = f"the native {kernels.__name__.rpartition('_')[2].upper()} kernels"
        self._encode = kernels.encode
        self._embed = InputEmbeddings[Floats](model, np.asarray)
        shape = (model.heads, precision == "bfloat16", model.activation == "relu", model.norm_first)
        with ThreadPoolExecutor(threads) as pool:
            layers = pool.map(
                lambda number: kernels.Layer(*shape, *_weights(model, number)), range(model.depth)
            )
        self._model = (
            _norm(model, "input_norm"),
            list(layers),
            _norm(model, "final_norm"),
            model.arrays.get("rotations"),
        )

    def __call__(self, batch: TokenRows, modes: Sequence[Mode], skip: int = 0) -> Floats:
        """The pooled hidden states of each row."""
        hidden, runs = self._embed(batch), batch.runs()
        self._encode(*self._model, hidden, batch.lengths.tolist())
        pieces = np.split(hidden, np.cumsum([rows * length for rows, length in runs])[:-1])
        states = (piece.reshape(*run, -1) for piece, run in zip(pieces, runs, strict=True))
        return np.concatenate([pool_run(run, modes, skip) for run in states])

    def passes_self_check(self, probe: TokenRows, expected: Floats) -> bool:
        """`expected` is the mean of the stock model's hidden states for the row `probe`."""
        error = np.linalg.norm(self(probe, ["mean"]) - expected)
        return bool(error <= _ERROR[self._precision] * np.linalg.norm(expected))

    def on_every_core(
        self,
        tokens: TokenRows,
        rows: Integers,
        modes: Sequence[Mode],
        skip: int,
        threads: int,
        budget: int = TOKEN_BUDGET,
    ) -> Results:
        def encode(batch: Integers) -> tuple[Integers, Floats]:
            return batch, self(tokens.take(batch), modes, skip)

        planned = plan_batches(tokens.lengths[rows], budget, mix_lengths=True)
        pool = ThreadPoolExecutor(threads)
        try:
            yield from pool.map(encode, map(rows.take, planned))
        finally:
            pool.shutdown(cancel_futures=True)


def _weights(model: PlainModel, layer: int) -> tuple[object, ...]:
    def joined(parts: Sequence[str], name: str) -> Floats:
        found = [model.arrays[f"{layer}.{part}.{name}"] for part in parts]
        return np.concatenate(found) if len(found) > 1 else found[0]

    def product(*parts: str) -> tuple[Floats, Floats]:
        return joined(parts, "weight"), joined(parts, "bias")

    return (
        product("query", "key", "value"),
        product("attention_out"),
        _norm(model, f"{layer}.attention_norm"),
        product("expand"),
        product("contract"),
        _norm(model, f"{layer}.output_norm"),
    )


def _norm(model: PlainModel, name: str) -> tuple[Floats, Floats, float] | None:
    if name not in model.epsilons:
        return None
    return model.arrays[f"{name}.weight"], model.arrays[f"{name}.bias"], model.epsilons[name]
