"""The models whose layers seqassets computes itself, and where each keeps its weights."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel


class Parts(NamedTuple):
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
    parts: Parts


_BERT = _Layout(
    layers="encoder.layer",
    activation_setting="hidden_act",
    parts=Parts(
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
    parts=Parts(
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
    """Whether the model is exactly the architecture that the packed and native passes compute."""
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


def layers_of(model: PreTrainedModel) -> tuple[list[nn.Module], Parts]:
    layout = _LAYOUTS[type(model).__name__]
    return list(model.get_submodule(layout.layers)), layout.parts


def joined(layer: nn.Module, paths: Sequence[str], name: str) -> Tensor:
    """The weights, or the biases, of these parts of a layer, one after the other."""
    found = [layer.get_parameter(f"{path}.{name}").detach() for path in paths]
    return torch.cat(found) if len(found) > 1 else found[0]
