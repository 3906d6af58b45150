"""The studentised range, for many values at once. SciPy integrates adaptively for each, at up to 10 ms a value.

Both integrands are smooth and vanish at both ends, so the trapezoidal rule converges geometrically.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import ndtr

from glmfast.base.roots import rising_roots
from glmfast.fitted.reference import critical_value

_WIDEST = 50.0  # a range whose tail is 1e-270
_DEPTH = 40.0  # how far the log density of the standard deviation is followed down from its peak
_MOST_DF = 1e12  # are as good as infinitely many
_AT_ONCE = 2048  # values


@lru_cache(maxsize=32)
def _log_tail(n_means: int) -> Callable[[np.ndarray], np.ndarray]:
    """Of the range of that many standard normal variables, by an integral over the greatest of them."""
    ranges = np.r_[np.arange(0, 12, 0.05), np.arange(12, _WIDEST + 1, 0.25)]
    top = ranges[:, None] / 2 + np.arange(-8, 9, 0.15)
    below = ndtr(top)
    with np.errstate(divide="ignore"):
        some_far = -np.expm1((n_means - 1) * np.log1p(-ndtr(top - ranges[:, None]) / below))
    tails = (np.exp(-top * top / 2) * below ** (n_means - 1) * some_far).sum(axis=1)
    return make_interp_spline(ranges, np.log(tails / tails[0]), k=5)  # type: ignore[no-any-return]


def range_tail(q: np.ndarray, n_means: int, df: np.ndarray) -> np.ndarray:
    """The chance that the studentised range exceeds each q, on the same shape of degrees of freedom."""
    tails, df = np.where(np.isposinf(q), 0 * np.minimum(df, 1), np.nan), np.minimum(df, _MOST_DF)
    known = np.flatnonzero(np.isfinite(q + df))
    for start in range(0, len(known), _AT_ONCE):
        at = known[start : start + _AT_ONCE]
        own, width = df.flat[at][:, None], q.flat[at][:, None]
        reach = np.sqrt(_DEPTH / own)
        low, high = -reach - reach**2, np.log1p(2 * reach * (1 + reach)) / 2
        nodes = low + (high - low) * np.linspace(0, 1, 40 + int((high - low).max() / 0.06))  # logs of the deviation
        moved = nodes - np.log1p(width**2 / (2 * own)) / 2  # a far tail comes from a small standard deviation
        whole, part = (own * (each - np.expm1(2 * each) / 2) for each in (nodes, moved))
        part += _log_tail(n_means)(np.minimum(width * np.exp(moved), _WIDEST))
        tails.flat[at] = np.exp(part).sum(axis=1) / np.exp(whole).sum(axis=1)
    return tails


def range_quantile(alpha: float, n_means: int, df: np.ndarray) -> np.ndarray:
    """The q at which `range_tail` is alpha."""
    found, known = np.full(len(df), np.nan), ~np.isnan(df)

    def shortfall(log_q: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(alpha / range_tail(np.exp(log_q), n_means, df[known][rows])))

    start = np.log(np.sqrt(2) * critical_value(alpha / n_means, df[known]))
    found[known] = np.exp(rising_roots(shortfall, start, 0.2, tolerance=1e-9))
    return found
