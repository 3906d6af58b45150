"""The Tweedie density, for powers between 1 and 2 and above 2.

By scale invariance, y times the density at mu = y depends on one number alone, xi = dispersion * y**(power - 2).
`log_peak` is its logarithm, and the rest of the density is the deviance (Dunn and Smyth, 2005 and 2008).
"""

from __future__ import annotations

from collections.abc import Iterator
from math import exp, inf, pi

import numpy as np
from scipy import special

from glmfast.families.special import gamma_peak, per_distinct_count

_SADDLEPOINT_BELOW = 1e-6  # of xi; the first term left out is of order xi^2
_BUMPY_BELOW = 1.25  # the power under which a claim's size varies little enough to leave gaps between counts
_MOST_PEAKS = 3  # of a scan over the dispersion, that are then climbed
_MANY_ROWS = 256  # fewer are not worth a grid to interpolate on
_ONE_TABLE = 1000  # rows; fewer are quicker padded to one length than sorted by it
_STENCIL = np.arange(-2, 4)
_FROM_POWERS = np.linalg.inv(np.vander(_STENCIL, increasing=True))  # polynomial coefficients from values
BATCH = 1 << 16  # values in a table of rows by nodes


def log_poisson(count: np.ndarray, rate: np.ndarray, times: float = 1.0) -> np.ndarray:
    """log(k P(N = k)) at k = times * count, whole or not, for a Poisson N of mean times * rate."""
    ratio, peak = count / rate, per_distinct_count(lambda k: gamma_peak(times * k), count.ravel())
    return peak.reshape(count.shape) - times * rate * (ratio * np.log(ratio) - (ratio - 1))


def claim_counts(
    centre: np.ndarray, shape: float, half_width: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of rows, a table of the counts within `half_width` of each one's `centre`, and the stride between them.

    Where the terms of a sum vary slowly, a stride of half their width loses nothing, if they have died away by zero.
    """
    stride = np.maximum(1, np.floor(0.5 * np.sqrt(centre / (1 + shape))) * (centre > 30))
    first = np.maximum(1, np.floor(centre - half_width))
    lengths = np.ceil((centre + half_width - first) / stride)
    if len(centre) < _ONE_TABLE:
        lengths[:] = lengths.max(initial=0)
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        for rows in np.array_split(alike, 1 + len(alike) * int(length) // BATCH):
            yield rows, first[rows] + stride[rows] * np.arange(length + 1)[:, None], stride[rows]


def _compound_peak(power: float, xi: np.ndarray) -> np.ndarray:
    shape, rate = (2 - power) / (power - 1), 1 / (xi * (2 - power))
    argument = rate * (shape * rate) ** shape
    # SciPy's function is exact in this region. Beyond it, it loses digits or its argument overflows.
    sound = (argument > 1e-200) & (argument <= 1) & (shape < 50)
    peak = np.full(len(xi), -inf)
    peak[sound] = special.log_wright_bessel(shape, 0, argument[sound]) - (1 + shape) * rate[sound]
    rest, rate = np.flatnonzero(~sound), rate[~sound]
    for rows, count, stride in claim_counts(rate, shape, 9 * np.sqrt(rate / (1 + shape)) + 2 + 16 / (1 + shape)):
        terms = log_poisson(count, rate[rows]) + log_poisson(count, rate[rows], shape)
        top = terms.max(axis=0)
        peak[rest[rows]] = top + np.log(stride * (np.exp(terms - top) / count).sum(axis=0))
    return peak


def _stable_peak(power: float, xi: np.ndarray) -> np.ndarray:
    """Zolotarev's integral over an angle, by the trapezium rule on its logit."""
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
    xi = np.exp(log_xi)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        peak = xi * (power * (power - 3) / 24) - 0.5 * (log_xi + np.log(2 * pi))
        if power == 2:
            return gamma_peak(1 / xi)
        if (wide := xi > _SADDLEPOINT_BELOW).any():
            peak[wide] = (_compound_peak if power < 2 else _stable_peak)(power, xi[wide])
    return peak


def _grid(power: float, log_xi: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Nodes for quintic interpolation, each value's cell, and its place in the cell; None if that saves nothing."""
    width = min(1 / 32, (power - 1) / 24)  # towards power 1 the density grows a bump for each count
    scaled = log_xi / width
    cells = np.floor(scaled)
    if len(cells) < _MANY_ROWS or not (span := cells.max() - (first := cells.min())) < len(cells) / 2:
        return None
    return (
        (first + np.arange(_STENCIL[0], span + _STENCIL[-1] + 1)) * width,
        (cells - first).astype(np.intp),
        scaled - cells,
    )


def log_peak(power: float, log_xi: np.ndarray) -> np.ndarray:
    """log(y * density) at mu = y. For many rows it is interpolated, to about 1e-10."""
    if (grid := _grid(power, log_xi)) is None:
        return _exact_peak(power, log_xi)
    nodes, cells, places = grid
    windows = np.lib.stride_tricks.sliding_window_view(_exact_peak(power, nodes), len(_STENCIL))
    peak = np.zeros(len(cells))
    for coefficients in (_FROM_POWERS @ windows.T)[::-1]:
        peak *= places
        peak += coefficients.take(cells)
    return peak


def condense(power: float, log_xi: np.ndarray, freq_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few points and weights that give the same sum of `log_peak` as these rows, at any dispersion."""
    if (grid := _grid(power, log_xi)) is None:
        return log_xi, freq_weights
    nodes, cells, places = grid
    moments = []
    for _ in _STENCIL:
        moments.append(np.bincount(cells, freq_weights))
        freq_weights = freq_weights * places
    weights = np.zeros(len(nodes))
    for k, shares in enumerate(_FROM_POWERS.T @ moments):
        weights[k : k + len(shares)] += shares
    return nodes[weights != 0], weights[weights != 0]


def lattice_peaks(
    power: float, points: np.ndarray, weights: np.ndarray, deviance: float, nobs: float
) -> list[tuple[float, ...]]:
    """Near each peak of the likelihood that could be the highest: a dispersion, and any first step in its logarithm.

    Towards power 1 the responses gather at multiples of the dispersion, and any that suits them makes a peak. The gain
    is at most log(shape) / 2 in a row, which bounds how far from the mean deviance such a peak can win.
    """
    if not 1 < power < _BUMPY_BELOW:
        return [(deviance / nobs,)]
    shape = (2 - power) / (power - 1)
    step = min(0.1, 1 / shape)
    scan = np.arange(-2, 1.5 + np.log(shape), step)
    batches = np.array_split(scan + np.log(deviance / nobs), 1 + len(scan) * len(points) // (16 * BATCH))
    heights = [
        log_peak(power, np.add.outer(part, points).ravel()).reshape(-1, len(points)) @ weights for part in batches
    ]
    height = np.r_[-inf, np.concatenate(heights) - nobs / 2 * np.exp(-scan), -inf]
    peaks = np.flatnonzero((height[1:-1] > height[:-2]) & (height[1:-1] >= height[2:]))
    highest = peaks[np.argsort(-height[1:-1][peaks])[:_MOST_PEAKS]]
    return [(deviance / nobs * exp(scan[k]), step / 4) for k in highest] or [(deviance / nobs,)]
