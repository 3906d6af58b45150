"""The skewness and kurtosis of any linear predictor, from the third and fourth moments of the coefficients.

A row then costs under a microsecond, where sorting its value at every point of the posterior costs hundreds.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmfast.bayes.arrays import TINY
from glmfast.data.basis import Basis

_MOST_COEFFICIENTS = 24  # the work grows as their fourth power
_MILD = 0.2  # up to this skewness and excess kurtosis, the expansion is within about 0.01 sd


def _pairs(values: np.ndarray) -> np.ndarray:
    """Return the products of each pair of rows."""
    first, second = np.triu_indices(len(values))
    return values[first] * values[second]


class Cumulants(NamedTuple):
    """Moments of whitened coefficients z. A predictor less its mean is u @ z, where u is the row times `axes`."""

    axes: np.ndarray  # user coefficients, in rows
    third: np.ndarray  # between pairs of z, and z
    fourth: np.ndarray  # between pairs

    def of_rows(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the skewness and excess kurtosis for each column of X, and whether both are mild."""
        u = self.axes @ X
        u /= np.linalg.norm(u, axis=0) + TINY
        pairs = _pairs(u)
        skewness, kurtosis = (self.third @ u * pairs).sum(axis=0), (self.fourth @ pairs * pairs).sum(axis=0) - 3
        return skewness, kurtosis, np.maximum(np.abs(skewness), np.abs(kurtosis)) < _MILD


def cumulants(basis: Basis, away: np.ndarray, weights: np.ndarray) -> Cumulants | None:
    """Take the moments of centred working coefficients, or None if they are too many or lie in a plane."""
    n_coef = away.shape[1]
    if n_coef > _MOST_COEFFICIENTS:
        return None
    root = np.asarray(np.linalg.qr(away * np.sqrt(weights)[:, None], mode="r"))
    if len(root) < n_coef or not root.diagonal().all():
        return None
    z = np.linalg.solve(root.T, away.T)
    pairs = _pairs(z) * (2 - np.eye(n_coef))[np.triu_indices(n_coef)][:, None]  # an unequal pair stands for two
    return Cumulants(basis.to_user(root), pairs * weights @ z.T, pairs * weights @ pairs.T)


def cornish_fisher(scores: np.ndarray, skewness: np.ndarray, kurtosis: np.ndarray) -> np.ndarray:
    """Return the standardised quantiles at these normal scores, with a row for each skewness."""
    terms = (scores**2 - 1) / 6, (scores**3 - 3 * scores) / 24, (5 * scores - 2 * scores**3) / 36
    return scores + np.column_stack([skewness, kurtosis, skewness**2]) @ np.array(terms)
