"""The models that seqassets computes itself: their input, their weights and their heads."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel

from seqassets.encoder.plain import HeadStep, PlainModel

_TAKE_ALL_STATES = ("Camembert", "Esm", "Roberta", "XLMRoberta")
_HEAD_STEPS = {name: name.lower() for name in ("Linear", "Normalize", "ReLU", "Tanh", "Truncate")}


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

    def plain(self) -> PlainModel:
        """The same parts as numpy arrays, which share the model's memory."""
        stock = self.embeddings
        modules = {"input_norm": self.input_norm, "final_norm": self.final_norm}
        for table in ("word", "position", "token_type"):
            modules[table] = getattr(stock, f"{table}_embeddings", None)
        for number, layer in enumerate(self.layers):
            for part, path in self.parts._asdict().items():
                modules[f"{number}.{part}"] = layer.get_submodule(path)
        arrays = {} if self.rotations is None else {"rotations": self.rotations.numpy()}
        for name, module in modules.items():
            arrays |= _arrays(name, module) if module is not None else {}
        return PlainModel(
            arrays,
            depth=len(self.layers),
            heads=self.heads,
            activation=self.activation,
            norm_first=self.norm_first,
            epsilons={n: m.eps for n, m in modules.items() if isinstance(m, nn.LayerNorm)},
            pad_id=getattr(modules["position"], "padding_idx", None),
            mask_id=getattr(stock, "mask_token_id", None),
            drops_masks=bool(getattr(stock, "token_dropout", False)),
        )


def _arrays(name: str, module: nn.Module) -> dict[str, NDArray[np.float32]]:
    return {f"{name}.{key}": value.detach().numpy() for key, value in module.named_parameters()}


def with_head(model: PlainModel, head: nn.Module | None) -> PlainModel | None:
    """The model with `head` as steps in numpy, or None if a part of the head is not known."""
    arrays, steps = dict(model.arrays), list[HeadStep]()
    for module in _in_order(head) if head is not None else ():
        if (kind := _HEAD_STEPS.get(type(module).__name__)) is None:
            return None
        arrays |= _arrays(f"head.{len(steps)}", module)
        steps.append((kind, getattr(module, "width", 0)))
    return model._replace(arrays=arrays, head=steps)


def _in_order(module: nn.Module) -> list[nn.Module]:
    """The simple modules that a head puts a pooled vector through."""
    name = type(module).__name__
    if isinstance(module, nn.Sequential):
        return [step for child in module for step in _in_order(child)]
    if name == "BertPooler":
        return [module.get_submodule("dense"), nn.Tanh()]
    if name.removesuffix("ClassificationHead") in _TAKE_ALL_STATES:
        return [module.get_submodule("dense"), nn.Tanh(), module.get_submodule("out_proj")]
    if name == "Dense" and module.residual is None:
        return [step for child in module.children() for step in _in_order(child)]
    return [] if isinstance(module, nn.Identity | nn.Unflatten) else [module]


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


def head_of(model: PreTrainedModel) -> nn.Module | None:
    """What turns first tokens' states [rows, width] into a classifier's logits, if known."""
    if not type(model).__module__.startswith("transformers."):
        return None
    family = type(model).__name__.removesuffix("ForSequenceClassification")
    as_rows_of_one_token = nn.Unflatten(0, (-1, 1))
    if family == "Bert":
        return nn.Sequential(as_rows_of_one_token, model.bert.pooler, model.classifier)
    if family == "DistilBert":
        return nn.Sequential(model.pre_classifier, nn.ReLU(), model.classifier)
    if family in _TAKE_ALL_STATES:
        return nn.Sequential(as_rows_of_one_token, model.classifier)
    return None
