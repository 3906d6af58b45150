"""The quasi-deviance of any variance function: twice the integral of (y - t) / V(t) from mu to y."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from glmfast.base.interval import Interval
from glmfast.families.calculus import from_line, to_line

Variance = Callable[[np.ndarray], np.ndarray]

# Gauss-Legendre rules on (0, 1), each good to about 1e-10 on a panel of this width on a log or logit scale.
_PANEL = 2.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_NODES, _WEIGHTS = (_NODES + 1) / 2, _WEIGHTS / 2
_STAND_IN = 100.0  # for an infinite term that does not depend on mu, as in families.pxd


def _integrand(variance: Variance, domain: Interval, y: Any, t: np.ndarray) -> np.ndarray:
    mean, slope = from_line(domain, t)
    return (y - mean) * slope / variance(mean)


def _panel(variance: Variance, domain: Interval, y: Any, start: np.ndarray, width: Any) -> np.ndarray:
    rule = zip(_NODES, _WEIGHTS, strict=True)
    return width * sum(weight * _integrand(variance, domain, y, start + node * width) for node, weight in rule)


def _between(variance: Variance, domain: Interval, y: np.ndarray, start: np.ndarray) -> np.ndarray:
    """For responses inside the domain."""
    span = to_line(domain, y) - start
    counts = np.ceil(np.abs(span) / _PANEL + 1e-9)
    width, total, rows = span / counts, np.zeros(len(y)), np.arange(len(y))
    while len(rows):
        total[rows] += _panel(variance, domain, y, start, width)
        more = np.flatnonzero((counts > 1) & (counts < 1000))
        rows, y, start, width, counts = rows[more], y[more], start[more] + width[more], width[more], counts[more] - 1
    return total


def _far_out(variance: Variance, domain: Interval, end: float) -> tuple[float, float, float, float]:
    """Which way the end lies, a point towards it, and the integrand's size and rate of decay there."""
    side = -1.0 if end == domain.lower else 1.0
    far = 60.0 if end == 0 else 18.0  # any nearer a nonzero end, its distance from the mean is mostly rounding
    before, size = np.abs(_integrand(variance, domain, end, side * np.array([far - 2, far])))
    return side, far, size, np.log(before / size) / 2


def diverges(variance: Variance, domain: Interval, end: float) -> bool:
    """Whether a response at this end of the domain has an infinite deviance."""
    with np.errstate(all="ignore"):
        return not _far_out(variance, domain, end)[3] > 1e-4


def _to_end(variance: Variance, domain: Interval, end: float, start: np.ndarray) -> np.ndarray:
    """For responses at one end. They share whole panels, and past the last the integrand is an exponential."""
    side, far, size, decay = _far_out(variance, domain, end)
    out = side * start
    within = np.clip(out, -700, far)
    cells = np.floor(far - within).astype(np.intp)
    knots = far - np.arange(max(cells.max(), int(far)) + 1)
    panels = _panel(variance, domain, end, side * knots[1:], side)
    if diverges(variance, domain, end):  # measure from the middle of the scale
        outer, inner = panels[: int(far)], panels[int(far) :]
        totals = np.r_[-np.cumsum(outer[::-1])[::-1], 0, np.cumsum(inner)] + _STAND_IN
        rest = -size * (out - within)
    else:
        totals, rest = np.r_[0, np.cumsum(panels)], size / decay * np.exp(-decay * (out - within))
    return totals[cells] + _panel(variance, domain, end, side * within, side * (knots[cells] - within)) + rest


def quasi_deviance(variance: Variance, domain: Interval, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    """Each row's, with a constant in place of any infinite term."""
    start, half = to_line(domain, mu), np.full(len(y), inf)
    if np.isfinite(start).all():
        inner = domain.contains(y)
        half[inner] = _between(variance, domain, y[inner], start[inner])
        for end in domain:
            if (rows := y == end).any():
                half[rows] = _to_end(variance, domain, end, start[rows])
    return 2 * half
