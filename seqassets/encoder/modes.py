"""The ways to pool a row's hidden states, in numpy."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Mode = Literal["mean", "cls", "last", "max", "mean_sqrt_len_tokens", "weightedmean"]


def pool_run(hidden: NDArray[Any], modes: Sequence[Mode], skip: int = 0) -> NDArray[Any]:
    """[rows, length, width] to [rows, width for each mode]. With no mode, to [tokens, width]."""
    if not modes:
        return hidden.reshape(-1, hidden.shape[2])
    length = hidden.shape[1]
    first = min(skip, length - 1)
    hidden = hidden[:, first:]

    def pooled(mode: Mode) -> Any:
        if mode in ("cls", "last"):
            return hidden[:, 0 if mode == "cls" else -1]
        if mode == "max":
            return hidden.max(1)
        weights = token_shares(mode, np.arange(first, length), np.array(first), np.array(length))
        return np.einsum("rlw,l->rw", hidden, weights)

    return np.concatenate([pooled(mode) for mode in modes], axis=1)


def token_shares(
    mode: Mode, positions: NDArray[Any], first: NDArray[Any], stop: NDArray[Any]
) -> NDArray[np.float32]:
    """Each token's share in the sum over its row's positions from `first` up to `stop`."""
    count = stop - first
    if mode == "weightedmean":
        return np.asarray((positions + 1) / (count * (first + 1 + stop) / 2), np.float32)
    return np.full(len(positions), 1 / (count if mode == "mean" else np.sqrt(count)), np.float32)
