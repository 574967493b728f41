"""Any model's own forward pass, on rows of one length."""

import inspect
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel


def last_hidden_state(model: PreTrainedModel, ids: Tensor) -> Tensor:
    """[rows, length, width] for unpadded ids [rows, length]."""
    ids = ids.to(model.device)
    caches = "use_cache" in inspect.signature(model.forward).parameters
    options = {"use_cache": False} if caches else {}
    # Given no mask, some models make one by hiding every pad id.
    hidden: Tensor = model(input_ids=ids, attention_mask=torch.ones_like(ids), **options)[0]
    return hidden


class ExactLengthForward:
    """Runs the model itself, which it moves to the device."""

    method = "exact length"
    mixes_lengths = False

    def __init__(self, model: PreTrainedModel, device: torch.device, dtype: torch.dtype) -> None:
        self._model = model.to(device)
        self._device = device
        self._dtype = dtype
        self.notes: list[str] = []

    def __call__(self, runs: Sequence[Tensor]) -> list[Tensor]:
        """The last hidden state [rows, length, width] for each run of ids [rows, length]."""
        # Autocast needs no second model, and leaves the residual stream in float32: that of a
        # decoder holds outliers that 16 bits round badly.
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            return [last_hidden_state(self._model, run) for run in runs]
