"""Any model's own forward pass: as a way to encode, and as the judge of every way."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from seqassets.encoder import loading
from seqassets.encoder.attention import without_cudnn
from seqassets.encoder.base import first_line
from seqassets.encoder.batches import TokenRows
from seqassets.encoder.hardware import to_device
from seqassets.encoder.linear import stock_products
from seqassets.encoder.modes import Mode, pool_run
from seqassets.encoder.pooling import Readout, pool_packed
from seqassets.errors import SeqassetsError, UsageError

# These models compare the types of two tokens in attention, and so have no table of them.
_UNDECLARED_TYPES = {"xlnet": 4, "funnel": 3}


def hidden_states(model: PreTrainedModel, batch: TokenRows, layer: int = -1) -> Tensor:
    """[rows, length, width] for rows of one length. `layer` is an index into `hidden_states`.

    A classifier's logits are given as the states of one token.
    """

    def tensor(values: Any) -> Tensor:
        return to_device(values.reshape(len(batch.lengths), -1), model.device)

    ids = tensor(batch.ids)
    # Given no mask, some models make one by hiding every pad id.
    inputs: dict[str, Any] = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if batch.types is not None:
        inputs["token_type_ids"] = tensor(batch.types)
    if "use_cache" in inspect.signature(model.forward).parameters:
        inputs["use_cache"] = False
    if layer == -1:
        states: Tensor = model(**inputs)[0]
    else:
        states = model(**inputs, output_hidden_states=True, return_dict=True).hidden_states[layer]
    return states if states.ndim > 2 else states[:, None]


class _Reached(Exception):
    """Ends a forward pass early. Its argument is the input of the first layer that is not run."""


class ExactLengthForward:
    """Runs a copy of the model itself, on the device, and no further than `layer`.

    `probe` is a row on which to make sure that stopping early gives the same states.
    """

    description = "transformers' own code, on batches of one length"
    mixes_lengths = False

    def __init__(
        self,
        model: PreTrainedModel,
        layer: int,
        probe: TokenRows,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self._model = _copy_for(model, device, dtype)
        self._layer, self._device, self._dtype = layer, device, dtype
        self._products = stock_products(device, dtype)
        self.notes: list[str] = []
        if layer != -1:
            self._stop_early(probe)

    def __call__(self, batch: TokenRows, modes: Sequence[Mode], skip: int = 0) -> Tensor:
        """The pooled hidden states of each row."""
        states = self._states(batch).float()
        # Some models give fewer states than they were given tokens.
        rows, length, _ = states.shape
        given = TokenRows(np.arange(rows * length), np.arange(rows + 1) * length)
        return pool_packed(states.flatten(0, 1), given, modes, skip)

    def _states(self, batch: TokenRows) -> Tensor:
        # Autocast leaves the residual stream in float32: that of a decoder holds outliers that 16
        # bits round badly.
        is_half = self._dtype != torch.float32
        autocast = torch.autocast(self._device.type, self._dtype, is_half)
        with autocast, without_cudnn(self._device), self._products():
            try:
                return hidden_states(self._model, batch, self._layer)
            except _Reached as reached:
                states: Tensor = reached.args[0]
                return states

    @torch.no_grad()
    def _stop_early(self, probe: TokenRows) -> None:
        def stop(module: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
            raise _Reached(arguments[0] if arguments else named.get("hidden_states"))

        expected, depth = self._states(probe), getattr(self._model.config, "num_hidden_layers", 0)
        for stack in self._model.modules():
            if isinstance(stack, nn.ModuleList) and self._layer < len(stack) == depth:
                hook = stack[self._layer].register_forward_pre_hook(stop, with_kwargs=True)
                if isinstance(found := self._states(probe), Tensor) and found.equal(expected):
                    return
                hook.remove()


def _copy_for(model: PreTrainedModel, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
    """Products get their weights in `dtype` alone. A weight that needs no change is shared."""
    of_products = {
        id(weight)
        for module in model.modules()
        if type(module) in (nn.Linear, Conv1D)
        for weight in module.parameters()
    }
    weights = {
        id(weight): nn.Parameter(
            weight.detach().to(device, dtype if id(weight) in of_products else None), False
        )
        for weight in model.parameters()
    }
    return copy.deepcopy(model, weights).to(device)


class Reference:
    """A whole model, run by its own code in float32 on the CPU, a row at a time.

    It also finds out what the model takes and gives. `layer` is -1 for the last hidden state, and
    otherwise counts from the start. `max_length` is None for a model with no limit on positions.
    """

    def __init__(self, model: PreTrainedModel, name: str, layer: int, readout: Readout) -> None:
        self.model, self._name, self._readout = model, name, readout
        self._products = stock_products(model.device, torch.float32)
        embeddings = getattr(model.base_model, "embeddings", None)
        pad_id = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        # RoBERTa and its relatives number their positions from the pad id plus one.
        self.first_position = 0 if pad_id is None else int(pad_id) + 1
        positions = getattr(model.base_model.config, "max_position_embeddings", None) or 0
        self.max_length = int(positions) - self.first_position if positions > 0 else None
        self.token_types: int = (
            getattr(model.config, "type_vocab_size", _UNDECLARED_TYPES.get(model.config.model_type))
            or 0
        )
        self.layer = self._checked_layer(layer)
        try:
            with loading.quiet_transformers():
                self.vocab_size = len(model.get_input_embeddings().weight)
                ids = np.arange(min(8, self.max_length or 8)) % self.vocab_size
                self.probe = TokenRows(ids, np.array([0, len(ids)]))
                self.width: int = self.vectors(self.probe).shape[1]
        except Exception as error:  # A model of images or sound fails in a way of its own.
            raise SeqassetsError(
                f"The model {name} cannot encode token ids: {first_line(error)} "
                "Set model: to a model of text or other sequences."
            ) from error

    @torch.inference_mode()
    def vectors(self, rows: TokenRows, pools: bool = True) -> NDArray[np.float32]:
        """There must be at least one row. Without `pools`, it gives each token's state."""
        modes, head, skip = self._readout if pools else Readout(())
        singles = (rows.take(np.array([row])) for row in range(len(rows.lengths)))
        states = (hidden_states(self.model, row, self.layer).numpy() for row in singles)
        with self._products():
            pooled: NDArray[Any] = np.concatenate([pool_run(row, modes, skip) for row in states])
        return pooled if head is None else head(torch.from_numpy(pooled)).numpy()

    def _checked_layer(self, layer: int) -> int:
        if layer == -1:
            return layer
        depth = getattr(self.model.config, "num_hidden_layers", 0)
        if not -depth - 1 <= layer <= depth:
            raise UsageError(
                f"The model {self._name} has {depth} layers, so there is no layer {layer}. Set "
                f"layer: to a number from 0, the embeddings, to {depth}, or count back from -1."
            )
        return -1 if layer == depth else layer % (depth + 1)
