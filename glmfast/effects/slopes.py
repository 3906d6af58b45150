"""The slopes of the rows' weights, for formulas in Python. A Laplace approximation's gradient needs them."""

from __future__ import annotations

import numpy as np

from glmfast.data.chunk import Chunk
from glmfast.families.base import Family
from glmfast.families.third import observed_slope


def observed_slopes(family: Family, chunk: Chunk, eta: np.ndarray) -> np.ndarray:
    """Per unit of weight. The family sees present rows alone, and the others get zero."""
    slopes, present = np.zeros(len(eta)), np.flatnonzero(chunk.total_weights)
    if len(present):
        prior = None if chunk.weights is None else chunk.weights[present]
        slopes[present] = observed_slope(family, chunk.y[present], prior, eta[present])
    return slopes
