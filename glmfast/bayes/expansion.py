"""The third and fourth derivatives at the peak: a correction for skewness, and a measure of whether that will do."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from glmfast._native import LEVEL, rows
from glmfast.bayes.marginal import Marginal, from_density, stretched
from glmfast.bayes.mode import Mode
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import add_fields
from glmfast.families.base import Family

if TYPE_CHECKING:
    from glmfast._native import moments
else:
    moments = import_module(f"glmfast._native.moments_{LEVEL}")

EDGE_REACH = 4.0  # standard deviations of a row's eta, within which the edge cuts off enough of the posterior to matter
_BLOCK_VALUES = 65_536  # of a rows x coefficients temporary, which then stays in cache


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
    bend: np.ndarray  # the size of the terms after the cubic, per unit of the variance squared
    room: np.ndarray | None  # standard deviations to the edge


def row_shape(peak: Peak, chunk: Chunk) -> RowShape:
    """By differences over a standard deviation, which see a wall that derivatives at the peak would miss."""
    family, kernel = peak.family, rows.Rows(chunk.design, peak.basis, chunk)
    eta, variance = kernel.predict(peak.coef), np.maximum(kernel.quadratic(peak.covariance), 1e-200)
    y, prior, weights, present = chunk.y, chunk.weights, chunk.total_weights * peak.precision, chunk.present
    if present is not None:
        eta, variance, y, weights = (values[present] for values in (eta, variance, y, weights))
        prior = None if prior is None else prior[present]
    step, room = np.sqrt(variance), None
    with np.errstate(all="ignore"):  # an overflow means far from quadratic, and is read as such
        if family.predictor_domain.restricted:
            distance = family.valid.distance(eta)
            room, step = distance / step, np.minimum(step, distance / 4)
        *_, expected, middle = family.row_terms(y, prior, eta)
        above, below = family.row_terms(y, prior, eta + step)[4], family.row_terms(y, prior, eta - step)[4]
        slope = (above - below) / (2 * step)
        third, fourth = weights * slope, weights * (above + below - 2 * middle) / (step * step)
        shape = RowShape(variance, third, fourth, np.abs(fourth) + third * slope / (expected + 1e-300), room)
    if present is None:
        return shape
    spread = np.zeros((5, len(present)))
    spread[4] = np.inf
    spread[: 4 if room is None else 5, present] = shape[:4] if room is None else shape
    return RowShape(*spread[:4], None if room is None else spread[4])  # type: ignore[call-arg]


def blocks(chunk: Chunk, width: int) -> Iterator[tuple[slice, Chunk]]:
    """Cut a chunk so that `width` values for each row stay in cache."""
    n_rows, size = chunk.design.n_rows, max(_BLOCK_VALUES // width, 1)
    for start in range(0, n_rows, size):
        yield slice(start, start + size), chunk if size >= n_rows else chunk.cut(start, start + size)


def _sums(peak: Peak, directions: np.ndarray, chunk: Chunk) -> tuple[Any, ...]:
    variance, third, fourth, bend, room = row_shape(peak, chunk)
    with np.errstate(all="ignore"):
        bend *= variance
        tilt, roughness, cubes = moments.power_sums(chunk.design, peak.basis, directions, third * variance, bend, third)
        n_near = 0 if room is None else int(np.count_nonzero(room < EDGE_REACH))
        quartic, total = (fourth * variance * variance).sum(), (bend * variance).sum()
        return tilt, -cubes, roughness, quartic, total, n_near


class Expansion(NamedTuple):
    """The vectors from `sd` on are for the user's coefficients, at the modal precision."""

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
    """One pass over the rows, or none for a likelihood that is quadratic."""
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
    if roughness.max() > 1:  # the expansion means nothing there, but it is all that strategy="simplified" has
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
    """The next term of Laplace's approximation to log p(y) (Shun and McCullagh, 1995)."""
    source, n_coef = mode.target.problem.source, len(mode.coef)
    trace = float(((expansion.tilt @ mode.axes) ** 2).sum())
    cubes = 3 * trace / (n_coef + 2)  # the least that the sum of squared third derivatives can be
    if expansion.total > 0.03 and source.n_rows * n_coef**3 < 2e10 and n_coef <= 200:
        squares = source.reduce(partial(_cubes, Peak.of(mode), np.ascontiguousarray(mode.axes.T))) ** 2
        # Each entry is held once, under its least index.
        first = np.arange(n_coef)
        cubes = 3 * squares.sum() - 3 * squares[first, first].sum() + squares[first, first, first].sum()
    return float((trace - expansion.quartic) / 8 + cubes / 12)


def simplified_marginals(mode: Mode, expansion: Expansion, weights: np.ndarray, chosen: list[int]) -> list[Marginal]:
    """For the chosen coefficients, a skewed normal at each precision on the grid, mixed with these weights."""
    local, precisions = mode.local, np.exp(mode.grid.t)
    matter = weights * np.maximum(mode.precision / precisions, 1) > 1e-7
    precisions, weights = precisions[matter], weights[matter]
    curvature, _, move = local.response(precisions)
    to_user, scale = mode.target.to_user[chosen], expansion.sd[chosen, None]
    loadings = to_user @ local.axes / scale
    sds = np.sqrt(loadings**2 @ (1 / curvature).T)
    growth = np.minimum(sds, 3)  # the expansion does not hold at a precision far below the mode's
    means = loadings @ move.T + expansion.shift[chosen, None] / scale * growth**2
    bends = np.clip(expansion.skewness[chosen, None] / 6 * growth, -0.1, 0.1)
    marginals = []
    for centre, unit, mean, sd, bend in zip(to_user @ mode.coef, scale[:, 0], means, sds, bends, strict=True):
        reach = sd * np.sqrt(np.maximum(2 * np.log(weights * sd * sd * 1e7), 0))
        z = stretched(float((mean - reach).min()), float((mean + reach).max()))
        w = (z[:, None] - mean) / sd
        # Hall's (1992) cubic: it undoes the skewness, and stays monotone.
        bent = bend * w
        normal = w * (1 - bent * (1 - bent / 3)) + bend
        density = (np.exp(-0.5 * normal * normal) * (1 - bent) ** 2) @ (weights / sd)
        marginals.append(from_density(z, density, float(centre), float(unit)))
    return marginals
