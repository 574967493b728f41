"""Placing whole groups of rows so that each split comes near its size."""

from collections.abc import Sequence
from fractions import Fraction
from math import lcm

import numpy as np
from numpy.typing import NDArray


def balance(
    keys: NDArray[np.uint64], targets: Sequence[Fraction], held: Sequence[int]
) -> NDArray[np.int16]:
    """For each row, its split's number. Rows with one key are a group, and stay together.

    `held` has the rows that each split has already. `targets` has one more item than `held`: the
    number of rows to leave in no split. Groups of one size go in the order of their keys.
    """
    _, group_of, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    scale = lcm(*(target.denominator for target in targets))
    lacks = [int((target - has) * scale) for target, has in zip(targets, [*held, 0], strict=True)]
    splits = [number for number, target in enumerate(targets) if target or number < len(held)]
    empty = [number for number, has in enumerate(held) if not has]
    order, chosen = np.argsort(-sizes, kind="stable"), np.empty(len(sizes), np.int16)
    for done, (group, size) in enumerate(zip(order.tolist(), sizes[order].tolist(), strict=True)):
        split = max(empty if len(sizes) - done <= len(empty) else splits, key=lacks.__getitem__)
        chosen[group] = split
        lacks[split] -= size * scale
        if split in empty:
            empty.remove(split)
    return chosen[group_of]
