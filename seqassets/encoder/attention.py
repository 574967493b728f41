"""Attention within each row of a batch whose rows are laid end to end.

An `Attention` is made for each batch. It maps the queries, keys and values, which are each
[tokens, heads, size], to the context [tokens, width].
"""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from seqassets.encoder.batches import TokenRows
from seqassets.encoder.hardware import has_flash_attention, to_device


class Attention:
    """One call of torch's public operator for each run of equal length. It works anywhere."""

    description = "attention for each length"

    def __init__(self, batch: TokenRows, device: torch.device) -> None:
        self._runs = batch.runs()

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        sizes = [rows * length for rows, length in self._runs]
        context = []
        for run, *parts in zip(
            self._runs, *(x.split(sizes) for x in (query, key, value)), strict=True
        ):
            queries, keys, values = (part.unflatten(0, run).transpose(1, 2) for part in parts)
            mixed = functional.scaled_dot_product_attention(queries, keys, values)
            context.append(mixed.transpose(1, 2).reshape(run[0] * run[1], -1))
        return torch.cat(context) if len(context) > 1 else context[0]


class VarlenAttention(Attention):
    """One flash-attention kernel for the whole batch. It needs CUDA and 16 bits."""

    description = "flash attention"

    def __init__(self, batch: TokenRows, device: torch.device) -> None:
        self._starts = to_device(batch.offsets.astype(np.int32), device)
        self._longest = int(batch.lengths.max())

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        from torch.nn.attention import varlen

        starts, longest = self._starts, self._longest
        context = varlen.varlen_attn(query, key, value, starts, starts, longest, longest)
        assert isinstance(context, Tensor)
        return context.flatten(1)


def fastest_attention(device: torch.device, dtype: torch.dtype, head_size: int) -> type[Attention]:
    fits = dtype != torch.float32 and head_size % 8 == 0 and head_size <= 256
    return VarlenAttention if fits and has_flash_attention(device) else Attention


def without_cudnn(device: torch.device) -> AbstractContextManager[object]:
    """Keep torch from choosing cuDNN's attention, which builds a plan for every new shape."""
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(others) if device.type == "cuda" else nullcontext()


def fault_of(
    kind: type[Attention], heads: int, width: int, device: torch.device, dtype: torch.dtype
) -> str | None:
    """Why this kind of attention cannot be used here, if it cannot."""
    offsets = np.cumsum([0, 70, 33, 33, 5, 5, 5, 1])
    batch, generator = TokenRows(np.arange(offsets[-1]), offsets), torch.Generator().manual_seed(0)
    joint = torch.randn(len(batch.ids), 3, heads, width // heads, generator=generator)
    joint = joint.to(device, dtype)
    expected = Attention(batch, device)(*joint.float().unbind(1))
    tolerance = max(4 * torch.finfo(dtype).eps, 1e-5)
    try:
        found = kind(batch, device)(*joint.unbind(1)).float()
        agrees = found.shape == expected.shape and found.allclose(expected, tolerance, tolerance)
    except Exception as error:  # A kernel that is missing or unfit fails in a way of its own.
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    return None if agrees else "it gave other results than plain attention"
