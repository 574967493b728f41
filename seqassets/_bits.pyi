"""Comparing fingerprints. Built from `native/bits`. It works without the GIL."""

import numpy as np
from numpy.typing import NDArray

def similar_pairs(
    queries: NDArray[np.uint64],
    targets: NDArray[np.uint64],
    least: NDArray[np.float64],
    only_best: bool,
    /,
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """The query, the target and the Tanimoto similarity of each pair that reaches the query's
    number in `least`; or with `only_best`, of each query's most similar such pair.
    """
