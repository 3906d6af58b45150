"""Numerical tools for likelihoods. Written with `gamma_peak`, they do not cancel at large counts or shapes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

_SERIES_FROM = 40.0  # four terms are exact from here


def _piecewise(x: Any, near: Callable[[Any], Any], far: Callable[[Any], Any]) -> Any:
    """near(x) for small x, and far(1 / x) for large."""
    if isinstance(x, float):
        return far(1 / x) if x > _SERIES_FROM else near(x)
    x = np.asarray(x, float)
    large = x > _SERIES_FROM
    if not large.any():
        return near(x)
    result = np.asarray(far(1 / np.maximum(x, _SERIES_FROM)))
    result[~large] = near(x[~large])
    return result


def gamma_peak(x: Any) -> Any:
    """``x log(x) - x - log(gamma(x))``: the log density at 1 of a gamma with mean 1 and shape x."""
    from scipy.special import gammaln

    return _piecewise(
        x,
        lambda x: x * (np.log(x) - 1) - gammaln(x),
        lambda r: -0.5 * np.log(2 * np.pi * r) - r * (1 / 12 - r * r * (1 / 360 - r * r * (1 / 1260 - r * r / 1680))),
    )


def gamma_peak_slope(x: Any) -> Any:
    """Its derivative, ``log(x) - digamma(x)``."""
    from scipy.special import digamma

    return _piecewise(
        x,
        lambda x: np.log(x) - digamma(x),
        lambda r: r * (0.5 + r * (1 / 12 - r * r * (1 / 120 - r * r * (1 / 252 - r * r / 240)))),
    )


def gamma_peak_bend(x: Any) -> Any:
    """Minus its second derivative, ``trigamma(x) - 1 / x``. SciPy's trigamma is ten times slower than this."""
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


def rising_roots(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], start: np.ndarray, step: Any, tolerance: float = 1e-12
) -> np.ndarray:
    """Where each row's ``function(x, rows)`` rises through zero: double steps to a bracket, then the Illinois rule.

    A row whose root is not within 2**10 steps ends about there.
    """
    rows, roots = np.arange(len(start)), start.copy()
    step = np.broadcast_to(step, start.shape)
    old, old_value = start, function(start, rows)
    new, new_value = start, old_value
    for k in range(100):
        bracketed = old_value * new_value < 0
        going = (np.abs(new_value) > tolerance) & np.where(
            bracketed, np.abs(new - old) > tolerance * step[rows], k < 10
        )
        rows, old, old_value, new, new_value, bracketed = (
            values[going] for values in (rows, old, old_value, new, new_value, bracketed)
        )
        if not len(rows):
            break
        secant = new - new_value * (new - old) / np.where(bracketed, new_value - old_value, 1)
        roots[rows] = trial = np.where(bracketed, secant, new - np.sign(new_value) * step[rows] * 2.0**k)
        value = function(trial, rows)
        keep = bracketed & (value * new_value > 0)
        old, old_value, new, new_value = (
            np.where(keep, old, new),
            np.where(keep, old_value / 2, new_value),
            trial,
            value,
        )
    return roots
