"""The posterior of one parameter, as a table, and the ways to make one."""

from __future__ import annotations

from collections.abc import Sequence
from math import asinh, pi, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from glmfast.bayes.curves import hermite, spline_slopes

COLUMNS = ("mean", "sd", "0.025quant", "0.5quant", "0.975quant", "mode")
_LEVELS = np.array([0.025, 0.5, 0.975])
_N_POINTS = 321  # in the table of a marginal
_SCORES = np.linspace(-4, 4, 257)  # normal scores at which weighted points are read
_SCORES_PER_BIN = 8  # for the density, which is noisier than the quantiles
_SMOOTHING = 0.2  # the penalty on third differences over the bins
_LEAST_SLOPE = 1e-6  # standard deviations per normal score, where one heavy point fills a bin
_DEGREE = 4  # of a polynomial in the normal score, which holds the skewness, the kurtosis and one term more
_CHECKED_SCORE = 2.5  # further out, the points are too few to tell a poor polynomial from noise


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
        (left, middle, right), (before, peak, after) = (
            values[k - 1 : k + 2].tolist() for values in (self.x, self.density)
        )
        rise, fall = (peak - before) * (right - middle), (peak - after) * (middle - left)
        return (left + middle + (right - left) * rise / (rise + fall)) / 2 if rise + fall > 0 else middle

    def __repr__(self) -> str:
        return f"<Marginal: mean {self.mean:.6g}, sd {self.sd:.6g}>"


def summarise(marginals: Sequence[Marginal]) -> np.ndarray:
    """Return a row of `COLUMNS` for each marginal."""
    rows = [(m.mean, m.sd, *m.quantile(_LEVELS).tolist(), m.mode) for m in marginals]
    return np.array(rows).reshape(len(rows), len(COLUMNS))


def stretched(lower: float, upper: float) -> np.ndarray:
    """Return standardised values between two limits, close together near zero and ever further apart in the tails."""
    return 2 * np.sinh(np.linspace(asinh(lower / 2), asinh(upper / 2), _N_POINTS))


def from_density(z: np.ndarray, density: np.ndarray, centre: float = 0.0, scale: float = 1.0) -> Marginal:
    """Make a marginal from an unnormalised density at ``centre + scale * z``."""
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


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Interpolate the quantiles of points whose weights sum to 1, with each point at the middle of its weight."""
    order = values.argsort()
    masses = weights[order]
    return np.interp(levels, masses.cumsum() - masses / 2, values[order])


def _read_points(values: np.ndarray, weights: np.ndarray) -> Marginal:
    """Tabulate weighted points at _SCORES. The density is still that of the normal score."""
    from scipy.special import ndtr

    levels, mean = ndtr(_SCORES), float(np.einsum("i,i", weights, values))
    x, sd = weighted_quantiles(values, weights, levels), sqrt(np.einsum("i,i", weights, (values - mean) ** 2))
    return Marginal(x, np.exp(-(_SCORES**2) / 2) / sqrt(2 * pi), levels, mean, sd)


def from_points(values: np.ndarray, weights: np.ndarray) -> Marginal:
    """Make a marginal of any shape from points with positive weights that sum to 1. Only the density is smoothed."""
    raw, edges = _read_points(values, weights), _SCORES[::_SCORES_PER_BIN]
    slopes = np.maximum(np.diff(raw.x[::_SCORES_PER_BIN]) / np.diff(edges), _LEAST_SLOPE * raw.sd)
    # The log of dx / d(normal score) is constant for a normal and a parabola beside an edge, so Whittaker's smoother
    # takes third differences, which leave both alone.
    masses = np.diff(raw.probability[::_SCORES_PER_BIN])
    differences = np.diff(np.eye(len(masses)), 3, axis=0)
    smooth = np.linalg.solve(np.diag(masses) + _SMOOTHING * differences.T @ differences, masses * np.log(slopes))
    middles = (edges[1:] + edges[:-1]) / 2
    log_slope = hermite(middles, smooth, spline_slopes(middles, smooth), _SCORES)
    return raw._replace(density=raw.density * np.exp(-log_slope))


def from_smooth_points(values: np.ndarray, weights: np.ndarray, tolerance: float) -> Marginal | None:
    """Make a marginal whose quantiles are a polynomial in the normal score, fitted to those of weighted points.

    Each quantile then rests on all the points, so a quarter as many will do. Return None if the polynomial does not
    rise, or if two more terms would move it by over `tolerance` standard deviations.
    """
    raw = _read_points(values, weights)
    curve, finer = (Polynomial.fit(_SCORES, raw.x, degree, w=np.sqrt(raw.density)) for degree in (_DEGREE, _DEGREE + 2))
    slopes, misfit = curve.deriv()(_SCORES), (curve - finer)(_SCORES[np.abs(_SCORES) <= _CHECKED_SCORE])
    if slopes.min() <= 0 or np.abs(misfit).max() > tolerance * raw.sd:
        return None
    return raw._replace(x=curve(_SCORES), density=raw.density / slopes)


def mixture(parts: Sequence[Marginal], weights: np.ndarray) -> Marginal:
    """Mix marginals, with weights that sum to 1."""
    if len(parts) == 1:
        return parts[0]
    x = np.unique(np.concatenate([part.x for part in parts]))
    x = x[np.linspace(0, len(x) - 1, 2 * _N_POINTS).astype(int)]
    means, sds = np.array([(part.mean, part.sd) for part in parts]).T
    mean = float(weights @ means)
    density, probability = (weights @ [read(part, x) for part in parts] for read in (Marginal.pdf, Marginal.cdf))
    return Marginal(x, density, probability, mean, sqrt(weights @ (sds**2 + (means - mean) ** 2)))
