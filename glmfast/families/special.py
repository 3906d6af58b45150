"""Numerical tools for likelihoods. Written with `gamma_peak`, they do not cancel at large counts or shapes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from glmfast.families.totals import PerRow

_SERIES_FROM = 40.0  # four terms are exact from here


def _piecewise(
    x: PerRow, near: Callable[[np.ndarray], np.ndarray], far: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """near(x) for small x, and far(1 / x) for large."""
    x = np.asarray(x, float)
    large = x > _SERIES_FROM
    if not large.any():
        return near(x)
    result = np.asarray(far(1 / np.maximum(x, _SERIES_FROM)))
    result[~large] = near(x[~large])
    return result


def gamma_peak(x: PerRow) -> np.ndarray:
    """``x log(x) - x - log(gamma(x))``: the log density at 1 of a gamma with mean 1 and shape x."""
    from scipy.special import gammaln

    return _piecewise(
        x,
        lambda x: x * (np.log(x) - 1) - gammaln(x),
        lambda r: -0.5 * np.log(2 * np.pi * r) - r * (1 / 12 - r * r * (1 / 360 - r * r * (1 / 1260 - r * r / 1680))),
    )


def gamma_peak_slope(x: PerRow) -> np.ndarray:
    """The derivative of `gamma_peak`, ``log(x) - digamma(x)``."""
    from scipy.special import digamma

    return _piecewise(
        x,
        lambda x: np.log(x) - digamma(x),
        lambda r: r * (0.5 + r * (1 / 12 - r * r * (1 / 120 - r * r * (1 / 252 - r * r / 240)))),
    )


def gamma_peak_curvature(x: PerRow) -> np.ndarray:
    """Minus the second derivative of `gamma_peak`, ``trigamma(x) - 1 / x``. Through SciPy it is slow, and cancels."""
    x = np.asarray(x, float)
    # trigamma(x) = trigamma(x + 1) + 1 / x^2, so each step up adds 1 / (x^2 (x + 1)).
    total = sum(1 / ((x + k) * (x + k) * (x + (k + 1))) for k in range(8))
    r = 1 / (x + 8)
    square = r * r
    return total + square * (
        0.5 + r * (1 / 6 - square * (1 / 30 - square * (1 / 42 - square * (1 / 30 - square / 13.2))))
    )


def per_distinct_count(function: Callable[[np.ndarray], np.ndarray], y: np.ndarray) -> np.ndarray:
    """function(y), looked up in a table when y holds small whole numbers."""
    largest = y.max(initial=0)
    if largest < len(y) / 4 and ((whole := y.astype(np.intp)) == y).all():
        return function(np.arange(largest + 1)).take(whole, axis=-1)
    return function(y)
