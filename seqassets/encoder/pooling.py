"""Turning each row's hidden states into one vector, in torch. `modes` does so in numpy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from seqassets.encoder.batches import TokenRows
from seqassets.encoder.hardware import to_device
from seqassets.encoder.modes import Mode, token_shares


class Readout(NamedTuple):
    """The results of the modes are joined side by side, and then go through the head."""

    modes: tuple[Mode, ...]
    head: nn.Module | None = None
    skip: int = 0
    """How many tokens at a row's start, such as a prompt's, are left out. The last one never is."""


def pool_packed(hidden: Tensor, batch: TokenRows, modes: Sequence[Mode], skip: int = 0) -> Tensor:
    """[tokens, width] to [rows, width for each mode], with no wait for the device.

    With no mode, the states stay as they are.
    """
    if not modes:
        return hidden
    firsts = np.minimum(skip, batch.lengths - 1)
    offsets = to_device(batch.offsets - np.append(0, firsts.cumsum()), hidden.device)
    kept: NDArray[Any] | slice = slice(None)
    if skip:
        kept = np.flatnonzero(batch.positions() >= batch.per_token(firsts))
        hidden = hidden[to_device(kept, hidden.device)]

    def pooled(mode: Mode) -> Tensor:
        if mode in ("cls", "last"):
            return hidden[offsets[:-1] if mode == "cls" else offsets[1:] - 1]
        # Unless it is told that they are sound, this operator reads the offsets back to check them.
        if mode in ("mean", "max"):
            return torch.segment_reduce(hidden, mode, offsets=offsets, unsafe=True)
        weights = token_shares(
            mode, batch.positions(), *map(batch.per_token, (firsts, batch.lengths))
        )
        weighted = hidden * to_device(weights[kept, None], hidden.device)
        return torch.segment_reduce(weighted, "sum", offsets=offsets, unsafe=True)

    return torch.cat([pooled(mode) for mode in modes], dim=1)
