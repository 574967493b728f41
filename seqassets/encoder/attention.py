"""Attention within each row of a batch whose rows are laid end to end.

An `Attention` is made for each batch, from the shapes [rows, length] of its runs. It maps the joint
query-key-value product [tokens, 3 * width] to the context [tokens, width].
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

from seqassets.encoder.hardware import to_device


class Attention:
    """One call of torch's public operator for each run of equal length. It works anywhere."""

    def __init__(self, shapes: Sequence[torch.Size], heads: int, device: torch.device) -> None:
        self._shapes, self._heads = shapes, heads

    def __call__(self, joint: Tensor) -> Tensor:
        context = [self._attend(run) for run in unpack(joint, self._shapes)]
        return torch.cat(context) if len(context) > 1 else context[0]

    def _attend(self, run: Tensor) -> Tensor:
        rows, length, _ = run.shape
        query, key, value = run.view(rows, length, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
        context = functional.scaled_dot_product_attention(query, key, value)
        return context.transpose(1, 2).reshape(rows * length, -1)


class VarlenAttention(Attention):
    """One flash-attention kernel for the whole batch. It needs CUDA and 16 bits."""

    def __init__(self, shapes: Sequence[torch.Size], heads: int, device: torch.device) -> None:
        super().__init__(shapes, heads, device)
        starts = torch.tensor(row_starts(shapes), dtype=torch.int32)
        self._starts = to_device(starts, device)
        self._longest = max(length for _, length in shapes)

    def __call__(self, joint: Tensor) -> Tensor:
        from torch.nn.attention import varlen

        query, key, value = joint.view(len(joint), 3, self._heads, -1).unbind(1)
        starts, longest = self._starts, self._longest
        context = varlen.varlen_attn(query, key, value, starts, starts, longest, longest)
        assert isinstance(context, Tensor)
        return context.flatten(1)


def fastest_attention(device: torch.device, dtype: torch.dtype) -> type[Attention]:
    return VarlenAttention if device.type == "cuda" and dtype != torch.float32 else Attention


def row_starts(shapes: Sequence[torch.Size]) -> list[int]:
    """Where each row starts among the batch's tokens, and where the last ends."""
    return [0, *accumulate(length for rows, length in shapes for _ in range(rows))]


def unpack(tokens: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    """Views of packed tokens, one [rows, length, features] for each run."""
    pieces = tokens.split([shape.numel() for shape in shapes])
    return [piece.unflatten(0, shape) for piece, shape in zip(pieces, shapes, strict=True)]


def fault_of(
    kind: type[Attention], heads: int, width: int, device: torch.device, dtype: torch.dtype
) -> str | None:
    """Why this kind of attention cannot be used here, if it cannot."""
    shapes = [torch.Size(shape) for shape in ((1, 70), (2, 33), (3, 5), (1, 1))]
    tokens, generator = row_starts(shapes)[-1], torch.Generator().manual_seed(0)
    joint = torch.randn(tokens, 3 * width, generator=generator).to(device, dtype)
    expected = Attention(shapes, heads, device)(joint.float())
    tolerance = max(4 * torch.finfo(dtype).eps, 1e-5)
    try:
        found = kind(shapes, heads, device)(joint).float()
        agrees = found.shape == expected.shape and found.allclose(expected, tolerance, tolerance)
    except Exception as error:  # A kernel that is missing or unfit fails in a way of its own.
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    return None if agrees else "it gave other results than plain attention"
