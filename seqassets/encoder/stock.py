"""Any model's own forward pass, on rows of one length."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from seqassets.encoder.attention import without_cudnn
from seqassets.encoder.batches import TokenRows
from seqassets.encoder.hardware import to_device
from seqassets.encoder.linear import stock_products
from seqassets.encoder.pooling import Mode, pool_packed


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
