"""Numerical tools for likelihoods. Written with `gamma_peak`, they do not cancel at large counts or shapes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from glmfast._native import elementwise
from glmfast.families.totals import PerRow


def gamma_peak(x: PerRow) -> np.ndarray:
    """``x log(x) - x - log(gamma(x))``: the log density at 1 of a gamma with mean 1 and shape x."""
    return elementwise.gamma_peaks(x, 0)


def gamma_peak_slope(x: PerRow) -> np.ndarray:
    """The derivative of `gamma_peak`, ``log(x) - digamma(x)``."""
    return elementwise.gamma_peaks(x, 1)


def gamma_peak_curvature(x: PerRow) -> np.ndarray:
    """Minus the second derivative of `gamma_peak`, ``trigamma(x) - 1 / x``."""
    return elementwise.gamma_peaks(x, 2)


def per_distinct_count(function: Callable[[np.ndarray], np.ndarray], y: np.ndarray) -> np.ndarray:
    """function(y), looked up in a table when y holds small whole numbers."""
    largest = y.max(initial=0)
    if largest < len(y) / 4 and ((whole := y.astype(np.intp)) == y).all():
        return function(np.arange(largest + 1)).take(whole, axis=-1)
    return function(y)
