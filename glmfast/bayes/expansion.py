"""The third and fourth derivatives at the peak: a correction for skewness, and a measure of whether that will do."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glmfast._native import load, rows
from glmfast.bayes.arrays import TINY, blocks
from glmfast.bayes.marginal import Marginal, from_density, stretched
from glmfast.bayes.mode import Mode
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import add_fields
from glmfast.families.base import Family

if TYPE_CHECKING:
    from glmfast._native import moments
else:
    moments = load("moments")

EDGE_REACH = 4.0  # standard deviations of a row's eta, within which the edge cuts off enough of the posterior to matter
DIVERGENT = 1.0  # the roughness at which the neglected terms are as large as those that are kept
_LEAST_VARIANCE = 1e-200  # of eta, so that a row of zeros has a step to divide by
_VISIBLE_TERMS = 0.03  # of log p(y): smaller second-order terms need only a bound on their sum of cubes
_MOST_CUBE_WORK, _MOST_CUBE_COEFFICIENTS = 2e10, 200  # for that sum: about a second, and 64 MB
_NEGLIGIBLE = 1e-7  # share of a marginal's variance
_MOST_GROWTH = 3.0  # of an sd over the mode's, beyond which the expansion at the mode does not hold
_MOST_SKEWNESS = 0.6  # that Hall's cubic can undo before its flat point reaches the bulk of the density


class Peak(NamedTuple):
    """What a pass over the rows needs of a `Mode`."""

    basis: Basis
    family: Family
    coef: np.ndarray
    covariance: np.ndarray
    precision: float

    @classmethod
    def of(cls, mode: Mode) -> Peak:
        problem = mode.target.problem
        return cls(problem.basis, problem.family, mode.coef, mode.axes @ mode.axes.T, mode.precision)


class RowShape(NamedTuple):
    """How each row's -log likelihood departs from a parabola in eta. An absent row has zeros."""

    variance: np.ndarray  # of eta
    third: np.ndarray
    fourth: np.ndarray
    remainder: np.ndarray  # the size of the terms after the cubic, per unit of the variance squared
    room: np.ndarray  # standard deviations to the edge, which may be infinite


def row_shape(peak: Peak, chunk: Chunk) -> RowShape:
    """Difference each row's curvature over a standard deviation of eta, which sees walls that derivatives miss."""
    family, kernel = peak.family, rows.Rows(chunk.design, peak.basis, chunk)
    present = slice(None) if (mask := chunk.present) is None else mask
    eta, variance = kernel.predict(peak.coef)[present], kernel.quadratic(peak.covariance)[present]
    y, weights = chunk.y[present], chunk.total_weights[present] * peak.precision
    prior = None if chunk.weights is None else chunk.weights[present]
    variance = np.maximum(variance, _LEAST_VARIANCE)
    step, room = np.sqrt(variance), np.full(len(eta), np.inf)
    with np.errstate(all="ignore"):  # an overflow means far from quadratic, and is read as such
        if family.predictor_domain.restricted:
            distance = family.valid.distance(eta)
            room, step = distance / step, np.minimum(step, distance / EDGE_REACH)
        below, middle, above = (family.terms(y, prior, at) for at in (eta - step, eta, eta + step))
        slope = (above.observed - below.observed) / (2 * step)
        third = weights * slope
        fourth = weights * (above.observed + below.observed - 2 * middle.observed) / (step * step)
        shape = RowShape(variance, third, fourth, np.abs(fourth) + third * slope / (middle.expected + TINY), room)
    if mask is None:
        return shape
    spread = np.zeros((len(shape), len(mask)))
    spread[:, mask] = shape
    return RowShape._make(spread)._replace(room=np.where(mask, spread[-1], np.inf))


def _sums(peak: Peak, directions: np.ndarray, chunk: Chunk) -> tuple[np.ndarray | float, ...]:
    variance, third, fourth, remainder, room = row_shape(peak, chunk)
    with np.errstate(all="ignore"):
        remainder *= variance
        sums = moments.power_sums(chunk.design, peak.basis, directions, third * variance, remainder, third)
        tilt, roughness, cubes = sums
        quartic, total = (fourth * variance * variance).sum(), (remainder * variance).sum()
        return tilt, -cubes, roughness, quartic, total, int(np.count_nonzero(room < EDGE_REACH))


class Expansion(NamedTuple):
    """How the posterior departs from a normal at the modal precision. From `sd` on, by the user's coefficients."""

    tilt: np.ndarray  # the third derivatives, contracted with the covariance
    quartic: float  # the fourth derivatives, contracted with it twice
    total: float  # the size of the second-order terms of log p(y)
    near_edge: bool
    directions: np.ndarray  # in rows: how all working coefficients move as one of the user's moves by `sd`
    sd: np.ndarray
    shift: np.ndarray  # of the mean from the mode
    skewness: np.ndarray
    roughness: np.ndarray  # about the relative error in the variance that the neglected terms could cause


def expand(mode: Mode) -> Expansion:
    """Expand the log posterior at its peak, in one pass over the rows, or none for a quadratic likelihood."""
    problem, peak = mode.target.problem, Peak.of(mode)
    loadings = mode.target.to_user @ mode.axes
    sd = np.sqrt((loadings * loadings).sum(1))
    directions = loadings / sd[:, None] @ mode.axes.T
    family = problem.family
    if family.link.code and family.link.name in family.constant_links and not family.predictor_domain.restricted:
        zeros = np.zeros(len(sd))
        return Expansion(zeros, 0.0, 0.0, False, directions, sd, zeros, zeros, zeros)
    sums = problem.source.reduce(partial(_sums, peak, directions), add_fields)
    tilt, skewness, roughness, quartic, total, n_near = sums
    with np.errstate(all="ignore"):
        # An uncertain precision is sometimes low, and the errors are then larger.
        roughness = roughness * (mode.grid.weights @ (mode.precision * np.exp(-mode.grid.t)) ** 2)
        shift = -0.5 * sd * (directions @ tilt)
    roughness[~np.isfinite(roughness + shift + skewness)] = np.inf
    if roughness.max() > DIVERGENT:  # the expansion means nothing there, but it is all that strategy="simplified" has
        shift, skewness = np.clip(np.nan_to_num(shift), -sd, sd), np.nan_to_num(skewness)
    return Expansion(tilt, quartic, total, n_near > 0, directions, sd, shift, skewness, roughness)


def _cubes(peak: Peak, axes: np.ndarray, chunk: Chunk) -> np.ndarray:
    third, total = row_shape(peak, chunk).third, np.zeros((len(axes), len(axes), len(axes)))
    for part, block in blocks(chunk, len(axes)):
        along = rows.Rows(block.design, peak.basis).predict(axes)
        for k, weights in enumerate(along * third[part]):
            total[k, k:, k:] += along[k:] * weights @ along[k:].T
    return total


def second_order(mode: Mode, expansion: Expansion) -> float:
    """Return the next term of Laplace's approximation to log p(y) (Shun and McCullagh, 1995)."""
    source, n_coef = mode.target.problem.source, len(mode.coef)
    trace = float(((expansion.tilt @ mode.axes) ** 2).sum())
    cubes = 3 * trace / (n_coef + 2)  # the least that the sum of squared third derivatives can be
    affordable = source.n_rows * n_coef**3 < _MOST_CUBE_WORK and n_coef <= _MOST_CUBE_COEFFICIENTS
    if expansion.total > _VISIBLE_TERMS and affordable:
        squares = source.reduce(partial(_cubes, Peak.of(mode), np.ascontiguousarray(mode.axes.T))) ** 2
        # Each entry is held once, under its least index.
        first = np.arange(n_coef)
        cubes = 3 * squares.sum() - 3 * squares[first, first].sum() + squares[first, first, first].sum()
    return float((trace - expansion.quartic) / 8 + cubes / 12)


def simplified_marginals(mode: Mode, expansion: Expansion, weights: np.ndarray, chosen: list[int]) -> list[Marginal]:
    """Mix a skewed normal at each precision on the grid, with these weights, for each chosen coefficient."""
    local, precisions = mode.local, np.exp(mode.grid.t)
    matter = weights * np.maximum(mode.precision / precisions, 1) > _NEGLIGIBLE
    precisions, weights = precisions[matter], weights[matter]
    curvature, _, move = local.response(precisions)
    to_user, scale = mode.target.to_user[chosen], expansion.sd[chosen, None]
    loadings = to_user @ local.axes / scale
    sds = np.sqrt(loadings**2 @ (1 / curvature).T)
    growth = np.minimum(sds, _MOST_GROWTH)
    means = loadings @ move.T + expansion.shift[chosen, None] / scale * growth**2
    skews = np.clip(expansion.skewness[chosen, None] * growth, -_MOST_SKEWNESS, _MOST_SKEWNESS) / 6
    marginals = []
    for centre, unit, mean, sd, skew in zip(to_user @ mode.coef, scale[:, 0], means, sds, skews, strict=True):
        reach = sd * np.sqrt(np.maximum(2 * np.log(weights * sd * sd / _NEGLIGIBLE), 0))
        z = stretched(float((mean - reach).min()), float((mean + reach).max()))
        w = (z[:, None] - mean) / sd
        # Hall's (1992) cubic: it undoes the skewness, and stays monotone.
        skewed = skew * w
        normal = w * (1 - skewed * (1 - skewed / 3)) + skew
        density = (np.exp(-0.5 * normal * normal) * (1 - skewed) ** 2) @ (weights / sd)
        marginals.append(from_density(z, density, float(centre), float(unit)))
    return marginals
