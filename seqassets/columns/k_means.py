"""Spherical k-means, with the same result for any batch size, thread count or BLAS library.

Vectors of length 1 are scaled and rounded to whole numbers in float64. Every sum of their products
is then exact, so the order in which a library adds them up does not matter.
"""

import numpy as np
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers, grouped
from seqassets.columns.vectors import unit_vectors

Units = NDArray[np.float32]

_SCALE = 2.0**24
_NUMBERS_AT_ONCE = 1 << 21
_SEEDING_ROWS_A_CENTRE, _FEWEST_SEEDING_ROWS = 16, 4096
# Fitting ends when no more than this share of the rows changes its centre.
_SETTLED = 0.001


def k_means(
    units: Units, k: int, seed: int = 0, rounds: int = 50, starts: Units | None = None
) -> Units:
    """Centres of length 1 for vectors of length 1, that of the largest cluster first.

    There are fewer than `k` if the vectors have fewer distinct directions. For thousands of
    centres, give the first ones as `starts`, since choosing them well takes longer than the rest.
    """
    centres = _seeds(units, k, np.random.default_rng(seed)) if starts is None else starts.copy()
    labels = np.full(len(units), -1)
    for _ in range(rounds):
        earlier, (labels, _) = labels, nearest_centres(units, centres)
        for label, rows in grouped(labels):
            mean = unit_vectors(_whole(units[rows]).sum(axis=0, keepdims=True))[0]
            if mean.any():
                centres[label] = mean
        if np.mean(labels != earlier) <= _SETTLED:
            break
    return centres[np.argsort(-np.bincount(labels, minlength=len(centres)), kind="stable")]


def nearest_centres(units: Units, centres: Units) -> tuple[Numbers, NDArray[np.float64]]:
    """For each vector, the number of its nearest centre, and the cosine with that."""
    labels, cosines = np.empty(len(units), np.int64), np.empty(len(units))
    whole_centres, step = _whole(centres), max(1, _NUMBERS_AT_ONCE // max(centres.shape))
    for start in range(0, len(units), step):
        products = _whole(units[start : start + step]) @ whole_centres.T
        labels[start : start + step] = products.argmax(axis=1)
        cosines[start : start + step] = products.max(axis=1) / _SCALE**2
    return labels, cosines


def _whole(units: Units) -> NDArray[np.float64]:
    return np.asarray(np.rint(units * np.float32(_SCALE)), np.float64)


def _seeds(units: Units, k: int, random: np.random.Generator) -> Units:
    """Greedy k-means++: of a few rows far from the centres so far, take the one that helps most."""
    count = max(_FEWEST_SEEDING_ROWS, _SEEDING_ROWS_A_CENTRE * k)
    order = random.permutation(len(units))
    # Where few of these rows are distinct, the others may still hold rare directions.
    for rows in [order[:count], order] if count < len(units) else [order]:
        points = _whole(units[rows])
        squares = np.einsum("ij,ij->i", points, points)
        chosen, distances = [0], squares + squares[0] - 2 * points @ points[0]
        while len(chosen) < k and (total := distances.sum()):
            tried = random.choice(len(points), 2 + int(np.log(k)), p=distances / total)
            to_tried = squares + squares[tried, None] - 2 * points[tried] @ points.T
            after = np.minimum(to_tried, distances)
            best = after.sum(axis=1).argmin()
            chosen.append(int(tried[best]))
            distances = after[best]
        if len(chosen) == k:
            break
    return units[rows[chosen]]
