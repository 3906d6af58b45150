"""``ns``: a natural cubic spline with R's knots and R's columns, so that the coefficients agree too."""

from __future__ import annotations

from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np

from glmfast.data.design import MAX_COLUMNS
from glmfast.data.splines import b_splines
from glmfast.formula.quantiles import Learning, Values, quantiles, span

_INWARDS = 1 / 8  # of the way to the next knot: how far a quantile that falls on a boundary is moved, as in R


def _quantile_knots(count: int, low: float, high: float, ends: np.ndarray) -> Learning[np.ndarray]:
    if not count:
        return np.empty(0)
    if ends[1] < low or high < ends[0]:
        raise ValueError("no value lies between the boundary knots")
    knots = yield from quantiles(Values(False, low, high), lambda _: np.linspace(0, 1, count + 2)[1:-1])
    for bound in (low, high):
        if (tied := knots == bound).all():
            raise ValueError(f"every knot falls on the boundary at {bound:g}, where most values are. Give the knots")
        if tied.any():
            nearest = knots[~tied][np.abs(knots[~tied] - bound).argmin()]
            knots[tied] += _INWARDS * (nearest - bound)
    return knots


def learn_natural(
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> Learning[dict[str, Any]]:
    """The boundary knots, by default the extreme values, and the inner ones, by default evenly spaced quantiles."""
    ends = yield from span()
    bounds = np.sort(np.asarray(ends if boundary_knots is None else boundary_knots, float), axis=None)
    if len(bounds) != 2 or not -np.inf < bounds[0] < bounds[1] < np.inf:
        raise ValueError("a spline needs two different boundary knots, and so values that are not all equal")
    low, high = bounds.tolist()
    if df is not None and not (isinstance(df, Integral) and intercept < df <= MAX_COLUMNS):
        raise ValueError(f"df must be a whole number from {1 + intercept} to {MAX_COLUMNS:,}")
    if knots is None:
        inner = yield from _quantile_knots(0 if df is None else df - 1 - intercept, low, high, ends)
    else:
        inner = np.sort(np.asarray(knots, float), axis=None)
        if df not in (None, len(inner) + 1 + intercept):
            raise ValueError(f"these knots give {len(inner) + 1 + intercept} columns, not df={df}. Leave one out")
        if not ((low < inner) & (inner < high)).all():
            raise ValueError(f"knots must lie between the boundary knots, {low:g} and {high:g}")
    return {"lower_bound": low, "upper_bound": high, "knots": inner.tolist()}


@lru_cache(maxsize=64)
def natural_table(knots: tuple[float, ...], intercept: bool) -> np.ndarray:
    """The combinations of cubic B-splines that have no curvature at the first and the last of these knots."""
    basis = b_splines(knots)
    chosen = np.eye(basis.size)[:, 1 - intercept :]
    curvatures = basis.curve(chosen)[[0, -1], 2]
    curvatures[1, :-3] = 0  # as it is but for rounding, whose sign would turn the reflections
    return chosen @ np.linalg.qr(curvatures.T, mode="complete").Q[:, 2:]
