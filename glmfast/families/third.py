"""The third derivative of each row's log-likelihood, which the gradient of a Laplace approximation needs."""

from __future__ import annotations

import numpy as np

from glmfast._native import elementwise
from glmfast.families.base import Family

# As a share of the room to the edge. A family's own second derivative may be a difference, with half its digits.
_STEP = 1e-3


def observed_slope(family: Family, y: np.ndarray, weights: np.ndarray | None, eta: np.ndarray) -> np.ndarray:
    """The derivative in eta of `Terms.observed`, per unit of weight. The arguments are those of `Family.terms`.

    It is exact for a built-in family and link, and a central difference for formulas written in Python.
    """
    if family.kind is not None and family.link.code is not None:
        return elementwise.observed_slopes(family.link.code, (family.kind, family.parameter), y, weights, eta)
    lower, upper = family.valid.predictors
    size = family.valid.unit or np.abs(eta) + np.abs(eta).mean()
    step = _STEP * np.minimum(size, np.minimum(eta - lower, upper - eta))
    below, above = (family.terms(y, weights, eta + side * step).observed for side in (-1, 1))
    return (above - below) / (2 * step)
