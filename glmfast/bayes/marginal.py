"""The posterior of one parameter, as a table, and the ways to make one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import asinh, pi, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

COLUMNS = ("mean", "sd", "0.025quant", "0.5quant", "0.975quant", "mode")
_LEVELS = np.array([0.025, 0.5, 0.975])
_N_POINTS = 321
_UNIT = np.linspace(0, 1, _N_POINTS)
_SCORES = np.linspace(-4, 4, 257)  # normal scores at which weighted points are read
_SCORES_PER_BIN = 8


class Marginal(NamedTuple):
    """The marginal posterior of one parameter.

    Attributes
    ----------
    x : ndarray
        Increasing values that cover all but a negligible part of the posterior.
    density, probability : ndarray
        The density and the distribution function at `x`.
    mean, sd : float
    """

    x: np.ndarray
    density: np.ndarray
    probability: np.ndarray
    mean: float
    sd: float

    def pdf(self, x: ArrayLike) -> Any:
        """The density at each value."""
        return np.interp(np.asarray(x, float), self.x, self.density, 0.0, 0.0)

    def cdf(self, x: ArrayLike) -> Any:
        """The probability that the parameter is at most each value."""
        return np.interp(np.asarray(x, float), self.x, self.probability, 0.0, 1.0)

    def quantile(self, q: ArrayLike) -> Any:
        """The value below which the parameter lies with each probability."""
        levels = np.asarray(q, float)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"q must be between 0 and 1, such as 0.975; not {levels}.")
        return np.interp(levels, self.probability, self.x)

    @property
    def mode(self) -> float:
        """The value of highest density."""
        k = int(self.density.argmax())
        if not 0 < k < len(self.x) - 1:
            return float(self.x[k])
        (left, middle, right), (before, peak, after) = (values[k - 1 : k + 2].tolist() for values in self[:2])
        rise, fall = (peak - before) * (right - middle), (peak - after) * (middle - left)
        return (left + middle + (right - left) * rise / (rise + fall)) / 2 if rise + fall > 0 else middle

    def __repr__(self) -> str:
        return f"<Marginal: mean {self.mean:.6g}, sd {self.sd:.6g}>"


def summarise(marginals: Sequence[Marginal]) -> np.ndarray:
    """One row of `COLUMNS` for each."""
    rows = [(m.mean, m.sd, *np.interp(_LEVELS, m.probability, m.x).tolist(), m.mode) for m in marginals]
    return np.array(rows).reshape(len(rows), len(COLUMNS))


def stretched(lower: float, upper: float) -> np.ndarray:
    """Standardised values between two limits, close together near zero and ever further apart in the tails."""
    first, last = asinh(lower / 2), asinh(upper / 2)
    return 2 * np.sinh(first + (last - first) * _UNIT)


def from_density(z: np.ndarray, density: np.ndarray, centre: float = 0.0, scale: float = 1.0) -> Marginal:
    """From an unnormalised density at ``centre + scale * z``."""
    steps = z[1:] - z[:-1]
    probability = np.zeros(len(z))
    np.cumsum(steps * (density[1:] + density[:-1]), out=probability[1:])
    total = probability[-1]
    masses = np.zeros(len(z))
    masses[1:] = steps
    masses[:-1] += steps
    masses *= density / total
    mean = float(masses @ z)
    sd = sqrt(masses @ (z - mean) ** 2)
    return Marginal(
        centre + scale * z, density * (2 / (total * scale)), probability / total, centre + scale * mean, scale * sd
    )


@cache
def _smoother() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The probabilities at _SCORES, the bins' centres, and a Whittaker smoother over bins that keeps parabolas."""
    from scipy.special import ndtr

    levels, edges = ndtr(_SCORES), _SCORES[::_SCORES_PER_BIN]
    masses = np.diag(np.diff(levels[::_SCORES_PER_BIN]))
    bends = np.diff(np.eye(len(masses)), 3, axis=0)
    return levels, (edges[1:] + edges[:-1]) / 2, np.linalg.solve(masses + 0.2 * bends.T @ bends, masses)


def from_points(values: np.ndarray, weights: np.ndarray) -> Marginal:
    """From points with positive weights that sum to 1. Only the density is smoothed."""
    from scipy.interpolate import CubicSpline

    levels, centres, smoother = _smoother()
    order = values.argsort()
    x = np.interp(levels, np.cumsum(weights[order]) - weights[order] / 2, values[order])
    mean = float(weights @ values)
    sd = sqrt(weights @ (values - mean) ** 2)
    # The log of dx / d(normal score) is constant for a normal, and a parabola beside an edge.
    slopes = np.maximum(np.diff(x[::_SCORES_PER_BIN]) / (centres[1] - centres[0]), 1e-6 * sd)
    log_slope = CubicSpline(centres, smoother @ np.log(slopes))(_SCORES)
    return Marginal(x, np.exp(-(_SCORES**2) / 2 - log_slope) / sqrt(2 * pi), levels, mean, sd)


def mixture(parts: Sequence[Marginal], weights: np.ndarray) -> Marginal:
    """For weights that sum to 1."""
    if len(parts) == 1:
        return parts[0]
    x = np.unique(np.concatenate([part.x for part in parts]))
    x = x[np.linspace(0, len(x) - 1, 2 * _N_POINTS).astype(int)]
    means, sds = np.array([part[3:] for part in parts]).T
    mean = float(weights @ means)
    density, probability = (weights @ [read(part, x) for part in parts] for read in (Marginal.pdf, Marginal.cdf))
    return Marginal(x, density, probability, mean, sqrt(weights @ (sds**2 + (means - mean) ** 2)))
