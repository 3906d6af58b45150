"""The regularised incomplete gamma functions, right in the far tails of large shapes too."""

from __future__ import annotations

import numpy as np
import scipy  # loads scipy.special on first use
from numpy.polynomial.polynomial import polyval

from glmfast._native import elementwise

# Beyond 4.5 standard deviations SciPy sums a series, which it cuts off before it has converged at larger shapes.
_LARGE_SHAPE, _FAR_SCORE = 1e5, 4.0
_WIDEST_GAP = 0.15  # of x / shape from 1; at those shapes the tail has underflowed by here
_SERIES = 2 / np.arange(2.0, 24.0)  # of 2 (d - log(1 + d)) / d^2, in powers of -d


def _far_tail(shape: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """The smaller tail at ``x = shape * (1 + gap)``, by two terms of Temme's uniform expansion."""
    eta = gap * np.sqrt(polyval(-gap, _SERIES))
    first, second = 1 / gap - 1 / eta, 1 / eta**3 - 1 / gap**3 - 1 / gap**2 - 1 / (12 * gap)
    root = np.abs(eta) * np.sqrt(shape / 2)
    correction = np.sign(gap) * (first + second / shape) / np.sqrt(2 * np.pi * shape)
    return np.exp(-root * root) * (scipy.special.erfcx(root) / 2 + correction)


def _unusual_tail(shape: np.ndarray, x: np.ndarray, upper: bool) -> np.ndarray:
    tail = (scipy.special.gammaincc if upper else scipy.special.gammainc)(shape, x)
    if not (large := (shape >= _LARGE_SHAPE) & (np.abs(x - shape) < _WIDEST_GAP * shape)).any():
        return tail
    far = large & (np.abs(x - shape) > _FAR_SCORE * np.sqrt(shape))
    shape, x = shape[far], x[far]
    smaller = _far_tail(shape, (x - shape) / shape)
    tail[far] = np.where((x > shape) == upper, smaller, 1 - smaller)
    return tail


def gamma_tail(shape: np.ndarray, x: np.ndarray, upper: bool) -> np.ndarray:
    """P(X > x) if `upper`, else P(X <= x), for a gamma variable of scale 1."""
    both = np.broadcast_arrays(np.asarray(shape, float), np.asarray(x, float))
    shape, x = (values.ravel() for values in both)
    tail = elementwise.gamma_tails(shape, x, upper)
    if len(rest := np.flatnonzero(np.isnan(tail))):
        tail[rest] = _unusual_tail(shape[rest], x[rest], upper)
    return tail.reshape(both[0].shape)
