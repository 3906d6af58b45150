"""The Tweedie density, for powers between 1 and 2 and above 2.

By scale invariance, y times the density at mu = y depends on one number alone, xi = dispersion * y**(power - 2).
`log_peak` is its logarithm, and the rest of the density is the deviance (Dunn and Smyth, 2005 and 2008).
"""

from __future__ import annotations

from math import ceil, exp, floor, inf, log, pi
from typing import NamedTuple

import numpy as np

from glmfast._native import elementwise
from glmfast.families.special import gamma_peak

_SADDLEPOINT_BELOW = 1e-6  # of xi; the first term left out is of order xi^2
_BUMPY_BELOW = 1.25  # the power under which a claim's size varies little enough to leave gaps between counts
_MANY_ROWS = 256  # fewer are not worth a lattice to interpolate on
_STENCIL = np.arange(-3, 5)  # the nodes that a value is interpolated from, counting from the one below it
_FROM_POWERS = np.linalg.inv(np.vander(_STENCIL, increasing=True))  # polynomial coefficients from values
_MOST_DIRECT = 1e6  # products in a correlation, beyond which it goes through the Fourier transform
BATCH = 1 << 16  # values in a table of rows by nodes


def _stable_peak(power: float, xi: np.ndarray) -> np.ndarray:
    """Zolotarev's integral over an angle, by the trapezium rule on its logit."""
    from scipy import special

    index, size = (power - 2) / (power - 1), 1 / (xi * (power - 1) * (power - 2))
    step = 0.25 / (power - 1)
    logit = np.arange(-40, 5 + max(0, 5 - np.log(index * size.min())) / (power - 1), step)
    share, rest = special.expit(logit), special.expit(-logit)
    sine, part = np.sin(pi * np.minimum(share, rest)), index * pi * share
    # sin(angle - part) / sin(angle) - 1, in a form that keeps its digits as the power nears 2.
    shrink = -2 * np.sin(part / 2) ** 2 - np.cos(pi * share) / sine * np.sin(part)
    log_height = (power - 2) * np.log(np.sin(part) / (index * sine)) + np.log1p(shrink) - np.log1p(-index)
    terms, excess = log_height + np.log(share * rest * step), np.expm1(log_height)
    batches = np.array_split(size, 1 + len(size) * len(logit) // BATCH)
    sums = [special.logsumexp(terms - batch[:, None] * excess, axis=1) for batch in batches]
    return np.concatenate(sums) + np.log((power - 2) * size)


def _exact_peak(power: float, log_xi: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        xi = np.exp(log_xi)
        peak = xi * (power * (power - 3) / 24) - 0.5 * (log_xi + log(2 * pi))
        if power == 2:
            return gamma_peak(1 / xi)
        if (wide := xi > _SADDLEPOINT_BELOW).any():
            peak[wide] = elementwise.compound_peaks(power, log_xi[wide]) if power < 2 else _stable_peak(power, xi[wide])
    return peak


def _spacing(power: float) -> float:
    """Of the nodes in log(xi). Towards power 1 the density grows a bump for each count."""
    return min(1 / 16, (power - 1) / 12)


def _at_nodes(power: float, first: int, count: int) -> np.ndarray:
    return _exact_peak(power, np.arange(first, first + count) * _spacing(power))


def log_peak(power: float, log_xi: np.ndarray) -> np.ndarray:
    """log(y * density) at mu = y. For many rows it is interpolated, to about 1e-10."""
    scaled = log_xi / _spacing(power)
    cells = np.floor(scaled)
    if len(cells) < _MANY_ROWS or not (span := cells.max() - (first := cells.min())) < len(cells) / 2:
        return _exact_peak(power, log_xi)
    table = _at_nodes(power, int(first) + _STENCIL[0], int(span) + len(_STENCIL))
    peak, places, cells = np.zeros(len(cells)), scaled - cells, (cells - first).astype(np.intp)
    for coefficients in (_FROM_POWERS @ np.lib.stride_tricks.sliding_window_view(table, len(_STENCIL)).T)[::-1]:
        peak *= places
        peak += coefficients.take(cells)
    return peak


class Lattice(NamedTuple):
    """Weights on evenly spaced values of log(xi), which give the same sum of `log_peak` as some rows do.

    The dispersion shifts every row's log(xi) alike, so the same weights serve for any.
    """

    first: int
    weights: np.ndarray

    @classmethod
    def of(cls, power: float, log_xi: np.ndarray, freq_weights: np.ndarray | None) -> Lattice:
        if not len(scaled := log_xi / _spacing(power)):
            return cls(0, np.zeros(0))
        first = floor(scaled.min())
        n_nodes = floor(scaled.max()) - first + len(_STENCIL)
        weights = elementwise.share_among_nodes(scaled, freq_weights, _FROM_POWERS, first, n_nodes)
        return cls(first + int(_STENCIL[0]), weights)

    def joined(self, other: Lattice) -> Lattice:
        """That of the rows of both."""
        if len(parts := [part for part in (self, other) if len(part.weights)]) < 2:
            return parts[0] if parts else self
        first = min(self.first, other.first)
        weights = np.zeros(max(part.first + len(part.weights) for part in parts) - first)
        for part in parts:
            weights[part.first - first :][: len(part.weights)] += part.weights
        return Lattice(first, weights)

    def sums(self, power: float, lower: int, upper: int) -> np.ndarray:
        """The sum of `log_peak` with the log dispersion at each node from `lower` up to `upper`."""
        table = _at_nodes(power, self.first + lower, len(self.weights) + upper - lower - 1)
        if len(self.weights) * (upper - lower) < _MOST_DIRECT:
            return np.correlate(table, self.weights)
        size = 1 << (len(table) - 1).bit_length()
        return np.fft.irfft(np.fft.rfft(table, size) * np.fft.rfft(self.weights, size).conj())[: upper - lower]


def _between_nodes(heights: np.ndarray) -> tuple[float, float]:
    """The peak of the polynomial through the heights at _STENCIL, which is within a node of zero, and its place."""
    coefficients, place = (_FROM_POWERS @ (heights - heights.max()))[::-1].tolist(), 0.0
    for _ in range(6):  # Newton's method, with the derivatives by Horner's rule
        at, value, slope, bend = place, 0.0, 0.0, 0.0
        for coefficient in coefficients:
            value, slope, bend = value * at + coefficient, slope * at + value, bend * at + 2 * slope
        place = min(max(at - slope / bend, -1), 1) if bend < 0 else at
    return value + float(heights.max()), at


def likeliest(power: float, lattice: Lattice, deviance: float, nobs: float) -> tuple[float, float]:
    """The most that the sum of `log_peak` less deviance / (2 dispersion) can be, and the dispersion that gives it.

    Towards power 1 the responses gather at multiples of the dispersion, and any that suits them makes a peak. The gain
    is at most log(shape) / 2 in a row, which bounds how far from the mean deviance such a peak can win.
    """
    spacing, below, above = _spacing(power), 0.5, 0.5
    if power < _BUMPY_BELOW:
        below, above = 2.0, 1.5 + log((2 - power) / (power - 1))
    lower = floor((log(deviance / nobs) - below) / spacing)
    upper = ceil((log(deviance / lattice.weights.sum()) + above) / spacing)
    while True:
        heights = lattice.sums(power, lower, upper) - deviance / 2 * np.exp(np.arange(lower, upper) * -spacing)
        best = int(heights.argmax())
        if not np.isfinite(heights[best]):
            return -inf, deviance / nobs
        if best < len(_STENCIL) // 2:
            lower -= upper - lower
        elif best >= len(heights) - len(_STENCIL) // 2:
            upper += upper - lower
        else:
            break
    around = np.arange(len(_STENCIL) // 2, len(heights) - len(_STENCIL) // 2)
    peaks = around[(heights[around] >= heights[around - 1]) & (heights[around] >= heights[around + 1])]
    # A peak between two nodes is higher than either by less than its second difference.
    peaks = peaks[3 * heights[peaks] - heights[peaks - 1] - heights[peaks + 1] >= heights[best]]
    (height, place), k = max((_between_nodes(heights[k + _STENCIL]), k) for k in {best, *peaks.tolist()})
    return height, exp((lower + k + place) * spacing)
