"""Arithmetic on arrays of row numbers."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


def grouped(keys: Numbers) -> Iterator[tuple[int, Numbers]]:
    """Each distinct key, with the indices at which it stands."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def joined_ranges(starts: Numbers, lengths: Numbers) -> Numbers:
    """The ranges with these starts and lengths, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)


def sort_order(keys: NDArray[np.uint64]) -> Numbers:
    """What a stable `np.argsort` gives, several times as quickly.

    Sorting plain numbers is quickest, so each key's index takes the place of its lowest bits.
    """
    if not len(keys):
        return np.empty(0, np.int64)
    index_bits, packed = len(keys).bit_length(), keys - keys.min()
    lost_bits = max(0, int(packed.max()).bit_length() + index_bits - 64)
    packed >>= np.uint64(lost_bits)
    packed <<= np.uint64(index_bits)
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= np.uint64((1 << index_bits) - 1)
    order: Numbers = packed.view(np.int64)
    if lost_bits and not is_sorted(in_order := keys[order]):
        order = order[np.argsort(in_order, kind="stable")]
    return order


def is_sorted(values: NDArray[np.integer]) -> bool:
    return bool((values[1:] >= values[:-1]).all())
