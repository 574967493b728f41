"""The arithmetic of a mix: how much each input gives, and in which turn."""

from collections.abc import Sequence
from fractions import Fraction
from math import lcm

import numpy as np
from numpy.typing import NDArray

from seqassets.stage_api.columns import Numbers


def whole_weights(weights: Sequence[float]) -> list[int]:
    """Integers in the same proportions as the weights, taken as they were written."""
    exact = [Fraction(str(weight)) for weight in weights]
    scale = lcm(*(weight.denominator for weight in exact))
    return [int(weight * scale) for weight in exact]


def apportion(total: int, weights: Sequence[int]) -> list[int]:
    """Whole shares of `total`. What rounding down leaves goes to the largest remainders."""
    shares = [divmod(total * weight, sum(weights)) for weight in weights]
    left = total - sum(count for count, _ in shares)
    raised = sorted(range(len(shares)), key=lambda number: -shares[number][1])[:left]
    return [count + (number in raised) for number, (count, _) in enumerate(shares)]


def most_tokens(weights: Sequence[int], limits: Sequence[int]) -> int:
    """The largest total of which no exact share is above its limit."""
    return min(limit * sum(weights) // w for w, limit in zip(weights, limits, strict=True))


def most_rows(weights: Sequence[int], limits: Sequence[int]) -> int:
    """The largest total of which `apportion` gives no input more than its limit."""
    total = most_tokens(weights, [limit + 1 for limit in limits])
    # A larger total can give an input less, so a binary search could miss.
    while any(map(int.__gt__, apportion(total, weights), limits)):
        total -= 1
    return total


def interleave(sizes: Sequence[Numbers]) -> NDArray[np.int16]:
    """For each row of the mix, its input. `sizes` has the size of each row that an input gives.

    The inputs join one by one, the smallest first. Each spreads evenly among those before it.
    """
    turns, merged = np.empty(0, np.int16), np.empty(0, np.int64)
    for number in sorted(range(len(sizes)), key=lambda number: sizes[number].sum()):
        places = np.searchsorted(_middles(merged), _middles(sizes[number]))
        turns, merged = np.insert(turns, places, number), np.insert(merged, places, sizes[number])
    return turns


def _middles(sizes: Numbers) -> NDArray[np.float64]:
    """How far along each row's middle is. One division of integers is the same on any machine."""
    return (2 * np.cumsum(sizes) - sizes) / max(int(sizes.sum()), 1)
