"""A linear layer together with the step that follows it, fused where oneDNN can do that."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from seqassets.encoder.hardware import token_budget


class PlainLinear:
    """Public torch operators, for any device. Inputs are [tokens, features]."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.weight = weight
        self.bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)

    def then_activate(self, x: Tensor, activation: str) -> Tensor:
        """`activation` is "gelu" or "relu"."""
        return functional.gelu(self(x)) if activation == "gelu" else self(x).relu_()

    def then_add(self, x: Tensor, residual: Tensor) -> Tensor:
        """The residual is float32, and so is the sum."""
        return residual + self(x)


class FusedLinear(PlainLinear):
    """oneDNN's operators: the weight is laid out once, and the next step costs no extra pass."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        tokens = token_budget(weight.device)
        super().__init__(torch.ops.mkldnn._reorder_linear_weight(weight, tokens), bias)
        # Left to choose an overload, torch formats an error, tensors and all, for each wrong one.
        self._unary: Callable[..., Tensor] = torch.ops.mkldnn._linear_pointwise.default
        self._binary: Callable[..., Tensor] = torch.ops.mkldnn._linear_pointwise.binary

    def __call__(self, x: Tensor) -> Tensor:
        return self._unary(x, self.weight, self.bias, "none", [], "")

    def then_activate(self, x: Tensor, activation: str) -> Tensor:
        # The last argument names the approximation: with none, this is the exact GELU.
        return self._unary(x, self.weight, self.bias, activation, [], "none")

    def then_add(self, x: Tensor, residual: Tensor) -> Tensor:
        if x.dtype != residual.dtype:
            return super().then_add(x, residual)
        return self._binary(x, residual, self.weight, self.bias, "add")


def choose_linear(device: torch.device, dtype: torch.dtype) -> type[PlainLinear]:
    """The fastest kind of layer that works here."""
    return FusedLinear if device.type == "cpu" and _fusing_works(dtype) else PlainLinear


class _ProductsByOnednn(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        is_linear = func is functional.linear and len(args) == 3 and args[1].ndim == 2
        if is_linear and args[0].numel() and args[0].dtype == args[1].dtype == torch.float32:
            # The operator does not look at a bias's strides.
            operands = [None if x is None else x.contiguous() for x in args]
            return torch.ops.mkldnn._linear_pointwise.default(*operands, "none", [], "")
        return func(*args, **kwargs or {})


def stock_products(
    device: torch.device, dtype: torch.dtype
) -> Callable[[], AbstractContextManager[object]]:
    """Gives a context in which a model's own linear layers run in the fastest float32 library.

    torch would give them to MKL, which is less than half as fast as oneDNN on AMD's processors.
    """
    is_faster = dtype == torch.float32 and choose_linear(device, dtype) is FusedLinear
    return _ProductsByOnednn if is_faster else nullcontext


def _fusing_works(dtype: torch.dtype) -> bool:
    """The operators are private to torch, so they may be missing or have changed meaning."""
    x, weight, residual = torch.randn(3, 32, 32, generator=torch.Generator().manual_seed(0))

    def results(kind: type[PlainLinear]) -> Tensor:
        layer = kind((weight / 8).to(dtype), weight[0].to(dtype))
        rows = x.to(dtype)
        activated = (layer.then_activate(rows, name) for name in ("gelu", "relu"))
        return torch.cat([layer(rows), *activated, layer.then_add(rows, residual)])

    tolerance = max(4 * torch.finfo(dtype).eps, 1e-5)
    try:
        return torch.allclose(results(FusedLinear), results(PlainLinear), tolerance, tolerance)
    except (AttributeError, RuntimeError, TypeError):
        return False
