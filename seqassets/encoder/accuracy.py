"""How far vectors are from what they should be. Each figure is NaN if a vector is not finite."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.floating[Any]]


def worst_cosine(found: Vectors, expected: Vectors) -> float:
    left, right = found.astype(np.float64), expected.astype(np.float64)
    lengths = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
    with np.errstate(invalid="ignore"):
        return float(np.min((left * right).sum(1) / lengths.clip(min=1e-30)))


def worst_error(found: Vectors, expected: Vectors, population: Vectors) -> float | None:
    """The largest distance to an expected vector, as a share of the spread of `population`.

    A model's vectors share one large direction, which keeps a cosine high even where what tells
    rows apart is lost. The spread is the vectors' root-mean-square distance from their mean. Where
    they are all the same there is none, and so no figure.
    """
    spread = np.sqrt(population.var(axis=0, dtype=np.float64).sum())
    distance = np.linalg.norm(found.astype(np.float64) - expected, axis=1).max()
    return float(distance / spread) if spread else None


def is_rounding(found: Vectors, expected: Vectors) -> bool:
    """Whether the vectors are as close as two ways of computing in float32 ever are."""
    distances = np.linalg.norm(found.astype(np.float64) - expected, axis=1)
    return bool((distances <= 2e-5 * np.linalg.norm(expected, axis=1)).all())
