"""The packable models in torch's operators, with the rows of a batch laid end to end."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from seqassets.encoder.architectures import Architecture, joined
from seqassets.encoder.attention import Attention, fastest_attention, fault_of, without_cudnn
from seqassets.encoder.batches import TokenRows
from seqassets.encoder.hardware import to_device
from seqassets.encoder.linear import PlainLinear, choose_linear
from seqassets.encoder.modes import Mode
from seqassets.encoder.plain import InputEmbeddings
from seqassets.encoder.pooling import pool_packed

Step = Callable[[Tensor], Tensor]


class PackedForward:
    """One matrix product a step for the whole batch; only attention looks at rows.

    Products and attention are in `dtype`. The residual stream and the norms stay in float32, since
    rounding would pile up there from layer to layer.
    """

    mixes_lengths = True

    def __init__(self, model: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._heads = device, model.heads
        self.notes: list[str] = []
        self._attention = fastest_attention(device, dtype, model.width // model.heads)
        if self._attention is not Attention and (
            fault := fault_of(self._attention, model.heads, model.width, device, dtype)
        ):
            self.notes.append(
                f"Using plain attention: the fast kernel failed its self-check ({fault})."
            )
            self._attention = Attention
        self.description = f"packed rows and {self._attention.description}"
        self._embed = InputEmbeddings[Tensor](model.plain(), partial(to_device, device=device))
        self._input_norm = _norm(model.input_norm, device)
        self._final_norm = _norm(model.final_norm, device)
        self._rotations = None if model.rotations is None else model.rotations.to(device)
        linear = choose_linear(device, dtype)
        self._layers = [_Layer(stock, model, linear, device, dtype) for stock in model.layers]

    def __call__(self, batch: TokenRows, modes: Sequence[Mode], skip: int = 0) -> Tensor:
        """The pooled hidden states of each row. On a GPU the work is queued, and not awaited."""
        attention, rotations = self._attention(batch, self._device), None
        if self._rotations is not None:
            rotations = self._rotations[to_device(batch.positions(), self._device), None, None]

        def attend(joint: Tensor) -> Tensor:
            parts = joint.view(len(joint), 3, self._heads, -1)
            if rotations is not None:
                parts[:, :2] = _rotated(parts[:, :2], rotations)
            return attention(*parts.unbind(1))

        hidden = self._input_norm(self._embed(batch))
        with without_cudnn(self._device):
            for layer in self._layers:
                hidden = layer(hidden, attend)
        return pool_packed(self._final_norm(hidden), batch, modes, skip)


class _Layer:
    def __init__(
        self,
        stock: nn.Module,
        model: Architecture,
        linear: type[PlainLinear],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        def product(*paths: str) -> PlainLinear:
            return linear(
                *(joined(stock, paths, name).to(device, dtype) for name in ("weight", "bias"))
            )

        parts = model.parts
        self._dtype, self._activation, self._norm_first = dtype, model.activation, model.norm_first
        self._query_key_value = product(parts.query, parts.key, parts.value)
        self._attention_out = product(parts.attention_out)
        self._attention_norm = _norm(stock.get_submodule(parts.attention_norm), device)
        self._expand = product(parts.expand)
        self._contract = product(parts.contract)
        self._output_norm = _norm(stock.get_submodule(parts.output_norm), device)

    def __call__(self, hidden: Tensor, attend: Step) -> Tensor:
        def add_attention(x: Tensor, residual: Tensor) -> Tensor:
            context = attend(self._query_key_value(x.to(self._dtype)))
            return self._attention_out.then_add(context, residual)

        def add_feed_forward(x: Tensor, residual: Tensor) -> Tensor:
            expanded = self._expand.then_activate(x.to(self._dtype), self._activation)
            return self._contract.then_add(expanded, residual)

        if self._norm_first:
            hidden = add_attention(self._attention_norm(hidden), hidden)
            return add_feed_forward(self._output_norm(hidden), hidden)
        hidden = self._attention_norm(add_attention(hidden, hidden))
        return self._output_norm(add_feed_forward(hidden, hidden))


def _norm(stock: nn.Module | None, device: torch.device) -> Step:
    return nn.Identity() if stock is None else copy.deepcopy(stock).to(device)


def _rotated(heads: Tensor, rotations: Tensor) -> Tensor:
    (front, back), (cosine, sine) = heads.chunk(2, -1), rotations.chunk(2, -1)
    return torch.cat([front * cosine - back * sine, back * cosine + front * sine], -1)
