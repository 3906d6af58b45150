"""Integrate the posterior itself on a fixed set of weighted points, where Laplace's approximation cannot be trusted.

The points are Sobol's, given long tails and the posterior's mean and covariance. They are the same on every run.
The posterior is evaluated exactly for the rows that are furthest from quadratic, and by its expansion for the
rest, so the cost does not grow with the number of rows.
"""

from __future__ import annotations

from functools import lru_cache, partial
from math import ceil, log, log2, pi, sqrt
from typing import Any, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.bayes.expansion import EDGE_REACH, Peak, row_shape
from glmfast.bayes.grid import Grid
from glmfast.bayes.mode import Mode
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Design, Numeric
from glmfast.engine import tasks
from glmfast.engine.options import DEVIANCE, N_TOTALS, OBSERVED
from glmfast.engine.start import valid_start
from glmfast.families.base import Family

EXACT_ROWS = 2048
_BLOCK_VALUES = 16_384
_MOST_POINTS, _MOST_VALUES = 2**18, 2**23  # the second counts coefficients over all points
_MOST_KEPT = 2**19  # coefficients, in a set of points that is kept for the next fit
_MOST_WORK = 1e8  # rows times points
_LADDER = np.expm1(np.linspace(0, log(1e7), 400))  # deviances above the least, times the precision


def sobol_points(n_coef: int, n_points: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """For each point, a standard normal vector and a uniform number."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    unit = qmc.Sobol(n_coef + 1, seed=seed).random(n_points) + 2.0**-31
    return ndtri(unit[:, :-1]), unit[:, -1].copy()


def _long_tailed(n_coef: int, n_points: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points, their log density, and the uniform numbers.

    Stretching normal points along their radius gives tails that fall as a power. Unlike Student's t it takes no
    further coordinate, which would cost Sobol's sequence much of its evenness.
    """
    normal, uniform = sobol_points(n_coef, n_points, seed)
    squares, rate = np.einsum("ij,ij->i", normal, normal), 0.25 / sqrt(2 * n_coef)
    log_stretch = rate * (squares - n_coef)
    log_density = -(squares + n_coef * log(2 * pi)) / 2 - n_coef * log_stretch - np.log1p(2 * rate * squares)
    return normal * np.exp(log_stretch)[:, None], log_density, uniform


_kept_points = lru_cache(maxsize=6)(_long_tailed)


def _roughest(roughness: np.ndarray) -> np.ndarray:
    """A mask."""
    chosen = roughness >= 0
    if len(roughness) > EXACT_ROWS:
        chosen[np.argpartition(-roughness, EXACT_ROWS)[EXACT_ROWS:]] = False
    return chosen


def _rough_rows(peak: Peak, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """A table of the roughest rows, and the part of `Expansion.tilt` that comes from the others."""
    variance, third, _, bend, room = row_shape(peak, chunk)
    with np.errstate(all="ignore"):
        push = third * variance
        roughness = np.nan_to_num(np.abs(push) * np.sqrt(variance) + bend * variance**2, nan=np.inf)
        if room is not None:
            roughness = np.where(room < 1.5 * EDGE_REACH, 1e100 / (room + 1e-100), roughness)
    mask, kernel = _roughest(np.where(chunk.total_weights > 0, roughness, -1)), rows.Rows(chunk.design, peak.basis)
    chosen = np.flatnonzero(mask).astype(np.int64)
    push[~(roughness < 1)] = 0  # no expansion holds for such a row
    given = (roughness, 0), (push, 0), (chunk.y, 0), (chunk.weights, 1), (chunk.freq_weights, 1), (chunk.offset, 0)
    columns = [np.full(len(chosen), float(absent)) if values is None else values[chosen] for values, absent in given]
    return np.column_stack([*columns, kernel.take(chosen)]), kernel.accumulate(np.where(mask, 0, push))[0]


def _merge_rough_rows(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
    table = np.concatenate([first[0], second[0]])
    kept = _roughest(table[:, 0])
    return table[kept], first[1] + second[1] + table[~kept, 1] @ table[~kept, 6:]


def unit_deviances(family: Family, y: np.ndarray, weights: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """For a matrix of valid predictors, with a column for each row of data."""
    y, weights = (np.broadcast_to(values, eta.shape).ravel() for values in (y, weights))
    with np.errstate(all="ignore"):
        return family.row_terms(y, weights, eta.ravel())[0].reshape(eta.shape)


class _Integrand:
    """The posterior of the coefficients, with the precision integrated out."""

    def __init__(self, mode: Mode, ceiling: float) -> None:
        problem, n_coef = mode.target.problem, len(mode.coef)
        self.mode, self.ceiling, self.family, self.log_base = mode, ceiling, problem.family, mode.log_base
        table, tilt = problem.source.reduce(partial(_rough_rows, Peak.of(mode)), _merge_rough_rows)
        self.y, self.weights, repeats, self.offset = np.ascontiguousarray(table[:, 2:6].T)
        self.X, self.totals = np.ascontiguousarray(table[:, 6:]), self.weights * repeats
        self.complete = len(table) == problem.tally.n_present
        if not self.complete:
            basis = plain_basis(n_coef)
            design = Design((Numeric(basis.columns, self.X),), len(table), n_coef, False)
            chunk = Chunk(design, self.y, self.weights, repeats, self.offset)
            rest = problem.sums(mode.coef, OBSERVED), tasks.sums(basis, self.family, mode.coef, OBSERVED, chunk)
            self.level = rest[0][DEVIANCE] - rest[1][DEVIANCE]
            score, information = np.split(rest[0][N_TOTALS:] - rest[1][N_TOTALS:], [n_coef])
            # On average, the cubic terms of the other rows act as a slope.
            self.slope, self.information = tilt / mode.precision - 2 * score, information.reshape(n_coef, n_coef)

    def deviances(self, points: np.ndarray) -> np.ndarray:
        """Infinite where a row has no valid mean."""
        domain, size = self.family.predictor_domain, max(_BLOCK_VALUES // len(self.y), 1)
        deviances = np.full(len(points), np.inf)
        for start in range(0, len(points), size):
            eta = points[start : start + size] @ self.X.T
            eta += self.offset
            valid: Any = domain.contains(eta).all(axis=1) if domain.restricted else slice(None)
            if (eta := eta[valid]).size:
                deviances[start : start + size][valid] = (
                    unit_deviances(self.family, self.y, self.weights, eta) @ self.totals
                )
        if not self.complete:
            away = points - self.mode.coef
            deviances += self.level + ((away @ self.information + self.slope) * away).sum(1)
        deviances[~(deviances < self.ceiling)] = np.inf
        return deviances

    def table(self, deviances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The joint log density of each precision with a ladder of deviances, and where these deviances lie on it."""
        mode, least = self.mode, min(deviances.min(), self.mode.local.deviance)
        excess, unit = (deviances - least) * mode.precision, max(mode.target.problem.tally.nobs, 1)
        joint = self.log_base - np.outer(least + _LADDER / mode.precision, np.exp(mode.grid.t) / 2)
        # The log density is all but linear in this coordinate.
        return joint, np.interp(np.log1p(excess / unit), np.log1p(_LADDER / unit), np.arange(len(_LADDER)))

    def log_density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """And the deviances."""
        with np.errstate(over="ignore", invalid="ignore"):
            mode, deviances = self.mode, self.deviances(points)
            if len(mode.grid.t) == 1:
                likelihood = self.log_base[0] - mode.precision * deviances / 2
            else:
                joint, place = self.table(deviances)
                likelihood = np.interp(place, np.arange(len(joint)), np.logaddexp.reduce(joint, axis=1))
                likelihood[place == len(joint) - 1] = -np.inf
        return likelihood + log(mode.grid.step) - mode.target.prior_terms(points)[0] / 2, deviances


class _Proposal(NamedTuple):
    mean: np.ndarray
    root: np.ndarray  # the covariance to cover is root @ root.T

    def weigh(self, integrand: _Integrand, n_points: int, seed: int) -> tuple[np.ndarray, ...]:
        """The standardised points, the points, their log weights, their deviances and their uniform numbers."""
        make = _kept_points if n_points * len(self.mean) <= _MOST_KEPT else _long_tailed
        standard, own, uniform = make(len(self.mean), n_points, seed)
        points = self.mean + standard @ self.root.T
        log_density, deviances = integrand.log_density(points)
        return standard, points, log_density - own + np.linalg.slogdet(self.root)[1], deviances, uniform


def _normalised(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights, and how many equally weighted points they are worth."""
    if (top := log_weights.max()) == -np.inf:
        return np.zeros(len(log_weights)), 0.0
    weights = np.exp(log_weights - top)
    weights /= weights.sum()
    return weights, float(1 / (weights @ weights))


def _first_proposal(integrand: _Integrand, near_edge: bool) -> _Proposal:
    """Laplace's normal. Near an edge it moves inside, and narrows to an ellipsoid that the nearest rows allow."""
    mode, n_coef = integrand.mode, len(integrand.mode.coef)
    if not near_edge:
        return _Proposal(mode.coef, mode.axes)
    inward = mode.coef + np.outer(np.append(0.5 ** np.arange(1, 40), 0), valid_start(mode.target.problem) - mode.coef)
    log_density = integrand.log_density(inward)[0]
    mean = inward[np.argmax(log_density >= log_density[-1] - n_coef / 2)]
    normals = integrand.X @ mode.axes / integrand.family.valid.distance(integrand.X @ mean + integrand.offset)[:, None]
    nearest = normals[np.argsort(-(normals**2).sum(1))[: 2 * n_coef]]
    triangle = np.linalg.qr(np.vstack([np.eye(n_coef), nearest]), "r")
    return _Proposal(mean, mode.axes @ np.linalg.inv(triangle))


def _adapted(integrand: _Integrand, proposal: _Proposal) -> tuple[_Proposal, float]:
    """Match the posterior's mean and covariance in a few rounds. Also gives the worth of one point."""
    n_coef = len(proposal.mean)
    n_points = _power_of_two(min(max(2048, 8 * n_coef**2), 16_384))
    best, enough = (proposal, 0.0), max(n_points / 16, 2 * n_coef)
    for _ in range(24):
        standard, _, log_weights, *_ = proposal.weigh(integrand, n_points, 0)
        weights, worth = _normalised(log_weights)
        settled = worth > n_points / 2 or enough < worth < 1.1 * best[1] * n_points
        best = max(best, (proposal, worth / n_points), key=lambda pair: pair[1])
        if settled:
            break
        if np.isfinite(log_weights).sum() < 1.5 * enough:
            proposal = proposal._replace(root=proposal.root / 2)
            continue
        while worth < enough:  # flatten the weights, and so go only part of the way
            weights, worth = _normalised(log_weights := log_weights / 1.5)
        mean = weights @ standard
        change = (standard - mean).T * weights @ (standard - mean) - np.eye(n_coef)
        signal = max(1 - n_coef**2 / worth / (change**2).sum(), 0)  # James and Stein's shrinkage
        root = np.linalg.cholesky((1 + 1e-9) * np.eye(n_coef) + signal * change)
        proposal = _Proposal(proposal.mean + proposal.root @ mean, proposal.root @ root)
    return best


def _power_of_two(count: float) -> int:
    return 2 ** ceil(log2(count))


class Cubature(NamedTuple):
    """Weighted points that stand for the posterior. Any leading part of them does too, less exactly."""

    points: np.ndarray
    weights: np.ndarray  # positive, with a sum of 1
    levels: np.ndarray  # for each point, a node of the grid drawn from the precision's posterior given that point
    grid: Grid
    worth: float  # in equally weighted points
    complete: bool  # whether every row was treated exactly


def integrate(mode: Mode, near_edge: bool, ceiling: float, worth: float, seed: int = 0) -> Cubature | None:
    """Aim for points of this `worth`. None if no point has any weight. Deviances above `ceiling` are left out."""
    integrand, n_coef = _Integrand(mode, ceiling), len(mode.coef)
    proposal, efficiency = _adapted(integrand, _first_proposal(integrand, near_edge))
    most = min(_MOST_POINTS, _MOST_VALUES / n_coef, _MOST_WORK / len(integrand.y))
    n_points = _power_of_two(max(min(worth / max(efficiency, 1e-6), most), 512))
    _, points, log_weights, deviances, uniform = proposal.weigh(integrand, n_points, seed + 1)
    weights, worth = _normalised(log_weights)
    if not worth:
        return None
    kept = np.flatnonzero(weights > 1e-15)
    log_total = log_weights.max() - log(weights.max() * n_points * mode.grid.step)
    points, weights, uniform = points[kept], weights[kept], uniform[kept]
    joint, place = integrand.table(deviances[kept])
    given = np.exp(joint - np.logaddexp.reduce(joint, axis=1, keepdims=True))
    rung = np.minimum(place.astype(int), len(joint) - 2)
    above = weights * (place - rung)
    masses = (np.bincount(rung, weights - above, len(joint)) + np.bincount(rung + 1, above, len(joint))) @ given
    # One search serves all the points, with each rung's distribution function raised by its number.
    rung, steps = np.rint(place).astype(int), given.cumsum(1) + np.arange(len(given))[:, None]
    levels = np.clip(np.searchsorted(steps.ravel(), rung + uniform) - rung * len(masses), 0, len(masses) - 1)
    grid = mode.grid._replace(log_density=np.log(masses + 1e-300) + log_total)
    return Cubature(points, weights, levels, grid, worth, integrand.complete)
