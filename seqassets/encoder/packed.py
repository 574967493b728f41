"""The BERT and RoBERTa families, with the rows of a batch laid end to end."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from seqassets.encoder.attention import Attention, fastest_attention, fault_of, unpack
from seqassets.encoder.linear import PlainLinear, choose_linear


class _Parts(NamedTuple):
    """Where a layer of the stock model keeps each of its parts."""

    query: str
    key: str
    value: str
    attention_out: str
    attention_norm: str
    expand: str
    contract: str
    output_norm: str


class _Layout(NamedTuple):
    layers: str
    activation_setting: str
    parts: _Parts


_BERT = _Layout(
    layers="encoder.layer",
    activation_setting="hidden_act",
    parts=_Parts(
        query="attention.self.query",
        key="attention.self.key",
        value="attention.self.value",
        attention_out="attention.output.dense",
        attention_norm="attention.output.LayerNorm",
        expand="intermediate.dense",
        contract="output.dense",
        output_norm="output.LayerNorm",
    ),
)
_DISTILBERT = _Layout(
    layers="transformer.layer",
    activation_setting="activation",
    parts=_Parts(
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        attention_out="attention.out_lin",
        attention_norm="sa_layer_norm",
        expand="ffn.lin1",
        contract="ffn.lin2",
        output_norm="output_layer_norm",
    ),
)
_LAYOUTS = {
    "BertModel": _BERT,
    "CamembertModel": _BERT,
    "DistilBertModel": _DISTILBERT,
    "RobertaModel": _BERT,
    "XLMRobertaModel": _BERT,
}


def can_pack(model: PreTrainedModel) -> bool:
    """Whether the model is exactly the architecture that `PackedForward` computes."""
    layout, config = _LAYOUTS.get(type(model).__name__), model.config
    return (
        layout is not None
        # Remote code, adapters and quantised layers keep the names but compute something else.
        and all(
            type(module).__module__.startswith(("torch.nn.", "transformers."))
            for module in model.modules()
        )
        and getattr(config, "quantization_config", None) is None
        and getattr(config, layout.activation_setting) == "gelu"
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and not getattr(config, "is_decoder", False)
        and not getattr(config, "is_causal", False)
    )


class PackedForward:
    """One matrix product a step for the whole batch; only attention looks at rows."""

    method = "packed"
    mixes_lengths = True

    def __init__(self, model: PreTrainedModel, device: torch.device, dtype: torch.dtype) -> None:
        layout = _LAYOUTS[type(model).__name__]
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
        self._layers = [
            _Layer(stock, layout.parts, linear, device, dtype)
            for stock in model.get_submodule(layout.layers)
        ]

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
        parts: _Parts,
        linear: type[PlainLinear],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        def joined(paths: Sequence[str], name: str) -> Tensor:
            found = [stock.get_parameter(f"{path}.{name}").detach() for path in paths]
            return (torch.cat(found) if len(found) > 1 else found[0]).to(device, dtype)

        def product(*paths: str) -> PlainLinear:
            return linear(joined(paths, "weight"), joined(paths, "bias"))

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
