"""The quasi-deviance of any variance function: twice the integral of (y - t) / V(t) from mu to y."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

import numpy as np

from glmfast.base.interval import POSITIVE, Interval
from glmfast.data.source import Source
from glmfast.families.calculus import difference_step, from_line, rounded_inwards, terms_in_eta, to_line
from glmfast.families.custom.formulas import WrittenFormulas
from glmfast.families.totals import PerRow

Variance = Callable[[np.ndarray], np.ndarray]

# Gauss-Legendre rules on (0, 1), each good to about 1e-10 on a panel of this width on a log or logit scale.
_PANEL = 2.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_NODES, _WEIGHTS = (_NODES + 1) / 2, _WEIGHTS / 2
_STAND_IN = 100.0  # for an infinite term that does not depend on mu, as in families.pxd
_MOST_PANELS = 1000  # more than lie between any two finite numbers
_LEAST_DECAY = 1e-4  # an integrand that falls more slowly towards an end is constant, but for rounding


def _integrand(variance: Variance, domain: Interval, y: PerRow, t: np.ndarray) -> np.ndarray:
    mean, slope = from_line(domain, t)
    return (y - mean) * slope / variance(mean)


def _panel(variance: Variance, domain: Interval, y: PerRow, start: np.ndarray, width: PerRow) -> np.ndarray:
    rule = zip(_NODES, _WEIGHTS, strict=True)
    return np.multiply(
        width, sum(weight * _integrand(variance, domain, y, start + node * width) for node, weight in rule)
    )


def _between(variance: Variance, domain: Interval, y: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Half the deviance, for responses inside the domain."""
    span = to_line(domain, y) - start
    counts = np.ceil(np.abs(span) / _PANEL + 1e-9)
    width, total, rows = span / counts, np.zeros(len(y)), np.arange(len(y))
    while len(rows):
        total[rows] += _panel(variance, domain, y, start, width)
        more = np.flatnonzero((counts > 1) & (counts < _MOST_PANELS))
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
        return not _far_out(variance, domain, end)[3] > _LEAST_DECAY


def _to_end(variance: Variance, domain: Interval, end: float, start: np.ndarray) -> np.ndarray:
    """Half the deviance of responses at one end. They share panels, past which the integrand is an exponential."""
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
    """Each row's deviance, with a constant in place of any infinite term."""
    start, half = to_line(domain, mu), np.full(len(y), inf)
    if np.isfinite(start).all():
        inner = domain.contains(y)
        half[inner] = _between(variance, domain, y[inner], start[inner])
        for end in domain:
            if (rows := y == end).any():
                half[rows] = _to_end(variance, domain, end, start[rows])
    return 2 * half


class WrittenVariance(WrittenFormulas):
    """The formulas of a quasi family whose variance function is written in Python."""

    def vet(self, source: Source, y: np.ndarray, mu: np.ndarray) -> None:
        domain = self.family.mean_domain
        points = np.r_[mu, y[domain.contains(y)]]
        variances = self.family.variance(points)
        if not (sound := POSITIVE.contains(variances)).all():
            k = sound.argmin()
            raise ValueError(
                f"variance must be positive for {domain.describe('mu')}, but V({points[k]:.6g}) is {variances[k]:.6g}. "
                "Correct it, or give mean_domain=(lower, upper)."
            )

    def row_terms(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        domain, variance = self.family.mean_domain, self.family.variance
        mu = rounded_inwards(domain, self.family.link.inverse(eta))
        expected, step = 1 / variance(mu), difference_step(domain, mu)
        score = np.where(expected > 0, (y - mu) * expected, np.nan)
        growth = (variance(mu + step) - variance(mu - step)) * expected / (2 * step)
        in_mu = quasi_deviance(variance, domain, y, mu), score * (y - mu), score, expected, expected + score * growth
        return terms_in_eta(self.family.link, eta, in_mu)
