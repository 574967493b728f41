"""The models that seqassets computes itself: their input, their weights and their heads."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel

from seqassets.encoder.batches import Numbers, TokenRows

_TAKE_ALL_STATES = ("Camembert", "Esm", "Roberta", "XLMRoberta")

Array = TypeVar("Array", Tensor, NDArray[Any])

# ESM was trained with this share of its tokens masked, and scales its inputs to match.
_MASKED_IN_TRAINING = 0.15 * 0.8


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


class InputEmbeddings(Generic[Array]):
    """Looks a whole batch up at once. `place` puts an array where the layers will run."""

    def __init__(self, stock: nn.Module, place: Callable[[NDArray[Any]], Array]) -> None:
        def table(name: str) -> Array | None:
            found = getattr(stock, name, None)
            return None if found is None else place(found.weight.detach().numpy())

        self._place: Callable[[NDArray[Any]], Array] = place
        self._words: Array = place(stock.get_parameter("word_embeddings.weight").detach().numpy())
        self._positions: Array | None = table("position_embeddings")
        self._types: Array | None = table("token_type_embeddings")
        self._pad_id = getattr(getattr(stock, "position_embeddings", None), "padding_idx", None)
        self._mask_id = getattr(stock, "mask_token_id", None)
        self._drops_masks = getattr(stock, "token_dropout", False)

    def __call__(self, batch: TokenRows) -> Array:
        """[tokens, width] in float32, before any norm."""
        hidden: Array = self._words[self._place(batch.ids)]
        if self._drops_masks:
            hidden *= self._place(self._scales(batch)[:, None])
        if self._types is not None:
            hidden += self._types[0 if batch.types is None else self._place(batch.types)]
        if self._positions is not None:
            hidden += self._positions[self._place(self._position_ids(batch))]
        return hidden

    def _position_ids(self, batch: TokenRows) -> Numbers:
        if self._pad_id is None:
            return batch.positions()
        # RoBERTa counts on from the pad id, and passes over any that is within a row.
        counted = batch.ids != self._pad_id
        counts = np.append(0, counted.cumsum())
        within_row = counts[1:] - batch.per_token(counts[batch.offsets[:-1]])
        return np.asarray(within_row * counted + self._pad_id)

    def _scales(self, batch: TokenRows) -> NDArray[np.float32]:
        kept = batch.ids != self._mask_id
        shares = np.add.reduceat(kept, batch.offsets[:-1], dtype=np.int64) / batch.lengths
        # A row of nothing but masks gives NaN, as it does in the stock model.
        with np.errstate(divide="ignore", invalid="ignore"):
            scales = kept * batch.per_token((1 - _MASKED_IN_TRAINING) / shares)
        return np.asarray(scales, np.float32)
