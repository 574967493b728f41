"""The limit for an encoder: the rate of one large matrix product."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

SHAPES = ((2048, 3072, 768), (4096, 4096, 4096), (16_384, 3072, 768))


def product_rate(dtype: torch.dtype, device: str = "cpu", seconds: float = 1.5) -> float:
    """Operations a second, kept up for a while, by the fastest operator on the best shape."""
    rates = []
    for rows, outputs, inputs in SHAPES:
        x, weight = (torch.randn(n, inputs, device=device).to(dtype) for n in (rows, outputs))
        ways = [partial(torch.nn.functional.linear, x, weight)]
        if device == "cpu" and torch.backends.mkldnn.is_available():
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
            fused = torch.ops.mkldnn._linear_pointwise.default
            ways.append(partial(fused, x, packed, None, "none", [], ""))
        rates += [2 * rows * outputs * inputs * _calls_a_second(w, device, seconds) for w in ways]
    return max(rates)


def useful_operations(config: object, lengths: np.ndarray) -> float:
    """Two for each weight of the layers and each real token, and attention within each row."""
    width, inner = config.hidden_size, config.intermediate_size
    a_token = 2 * width * (4 * width + 2 * inner) + 4 * width * lengths.astype(float)
    return config.num_hidden_layers * float(a_token @ lengths)


def _calls_a_second(work: Callable[[], torch.Tensor], device: str, seconds: float) -> float:
    work()[0, 0].item()
    calls, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        # Reading a result waits for a GPU, so several products are queued first.
        for _ in range(1 if device == "cpu" else 20):
            result, calls = work(), calls + 1
        result[0, 0].item()
    return calls / (time.perf_counter() - started)
