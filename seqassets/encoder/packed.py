"""The BERT and RoBERTa families, with the rows of a batch laid end to end."""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from seqassets.encoder.architectures import Parts, joined, layers_of
from seqassets.encoder.attention import Attention, fastest_attention, fault_of, unpack
from seqassets.encoder.linear import PlainLinear, choose_linear


class PackedForward:
    """One matrix product a step for the whole batch; only attention looks at rows."""

    method = "packed"
    mixes_lengths = True

    def __init__(self, model: PreTrainedModel, device: torch.device, dtype: torch.dtype) -> None:
        layers, parts = layers_of(model)
        linear = choose_linear(device, dtype)
        self._device, self._dtype, self._heads = device, dtype, model.config.num_attention_heads
        self.notes: list[str] = []
        self._attention = fastest_attention(device, dtype)
        shape = (self._heads, model.config.hidden_size)
        if self._attention is not Attention and (
            fault := fault_of(self._attention, *shape, device, dtype)
        ):
            self.notes.append(
                f"Using plain attention: the fast kernel failed its self-check ({fault})."
            )
            self._attention = Attention
        # The stock module knows its family's rule for positions, and costs next to nothing.
        self._embed = model.embeddings
        if device != model.device:
            self._embed = copy.deepcopy(model.embeddings).to(device)
        self._layers = [_Layer(stock, parts, linear, device, dtype) for stock in layers]

    def __call__(self, runs: Sequence[Tensor]) -> list[Tensor]:
        """The last hidden state [rows, length, width] for each run of ids [rows, length]."""
        shapes = [run.shape for run in runs]
        hidden = torch.cat([self._embed(run).flatten(0, 1).to(self._dtype) for run in runs])
        attend = self._attention(shapes, self._heads, self._device)
        for layer in self._layers:
            hidden = layer(hidden, attend)
        return unpack(hidden, shapes)


class _Layer:
    def __init__(
        self,
        stock: nn.Module,
        parts: Parts,
        linear: type[PlainLinear],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        def product(*paths: str) -> PlainLinear:
            return linear(
                *(joined(stock, paths, name).to(device, dtype) for name in ("weight", "bias"))
            )

        def norm(path: str) -> Callable[[Tensor], Tensor]:
            return copy.deepcopy(stock.get_submodule(path)).to(device, dtype)

        self._query_key_value = product(parts.query, parts.key, parts.value)
        self._attention_out = product(parts.attention_out)
        self._attention_norm = norm(parts.attention_norm)
        self._expand = product(parts.expand)
        self._contract = product(parts.contract)
        self._output_norm = norm(parts.output_norm)

    def __call__(self, hidden: Tensor, attend: Attention) -> Tensor:
        context = attend(self._query_key_value(hidden))
        hidden = self._attention_norm(self._attention_out.then_add(context, hidden))
        return self._output_norm(self._contract.then_add(self._expand.then_gelu(hidden), hidden))
