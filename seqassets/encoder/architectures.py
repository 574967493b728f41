"""The models whose layers seqassets computes itself, and where each keeps its weights."""

from collections.abc import Sequence
from operator import attrgetter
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
    parts: Parts
    activation_setting: str | None
    """None where the activation is always GELU."""
    input_norm: str = "embeddings.LayerNorm"
    final_norm: str | None = None
    """Only a model whose layers have their norms first has one."""
    positions: tuple[str, ...] = ("absolute",)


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
_ESM = _Layout(
    layers="encoder.layer",
    activation_setting=None,
    parts=_BERT.parts._replace(attention_norm="attention.LayerNorm", output_norm="LayerNorm"),
    input_norm="embeddings.layer_norm",
    final_norm="encoder.emb_layer_norm_after",
    positions=("absolute", "rotary"),
)
_LAYOUTS = {
    "BertModel": _BERT,
    "CamembertModel": _BERT,
    "DistilBertModel": _DISTILBERT,
    "EsmModel": _ESM,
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
        and _activation(model, layout) in ("gelu", "relu")
        and getattr(config, "position_embedding_type", "absolute") in layout.positions
        and not getattr(config, "is_decoder", False)
        and not getattr(config, "is_causal", False)
    )


class Architecture:
    """The parts of a model that `can_pack` accepts, up to the end of its first `depth` layers."""

    def __init__(self, model: PreTrainedModel, depth: int) -> None:
        layout = _LAYOUTS[type(model).__name__]
        layers = list(model.get_submodule(layout.layers))
        self.layers: list[nn.Module] = layers[:depth]
        self.parts = layout.parts
        self.embeddings: nn.Module = model.embeddings
        self.width: int = model.config.hidden_size
        self.heads: int = model.config.num_attention_heads
        self.activation = _activation(model, layout)
        self.norm_first = layout.final_norm is not None
        self.input_norm: nn.Module | None = attrgetter(layout.input_norm)(model)
        self.final_norm: nn.Module | None = None
        if layout.final_norm and depth == len(layers):
            self.final_norm = model.get_submodule(layout.final_norm)
        self.rotations = _rotations(model)
        """For each rotary position, the cosines of half a head's features, and then their sines."""


def _activation(model: PreTrainedModel, layout: _Layout) -> str:
    setting = layout.activation_setting
    return str(getattr(model.config, setting)) if setting else "gelu"


def _rotations(model: PreTrainedModel) -> Tensor | None:
    if getattr(model.config, "position_embedding_type", None) != "rotary":
        return None
    positions = torch.arange(model.config.max_position_embeddings, dtype=torch.float32)
    # A checkpoint may hold rounded frequencies, and the model was trained with those.
    frequencies = next(found for name, found in model.named_buffers() if name.endswith(".inv_freq"))
    angles = positions[:, None] * frequencies.float()
    return torch.cat([angles.cos(), angles.sin()], dim=1)


def joined(layer: nn.Module, paths: Sequence[str], name: str) -> Tensor:
    """The weights, or the biases, of these parts of a layer, one after the other."""
    found = [layer.get_parameter(f"{path}.{name}").detach() for path in paths]
    return torch.cat(found) if len(found) > 1 else found[0]
