"""The proposal for importance sampling: fixed Sobol points, given long tails and the posterior's own shape."""

from __future__ import annotations

from functools import lru_cache
from math import ceil, log, log2, pi, sqrt
from typing import NamedTuple

import numpy as np
import scipy  # loads scipy.special on first use

from glmfast._native import rows
from glmfast.bayes.arrays import BLOCK_VALUES, TINY, along, on_threads
from glmfast.bayes.expansion import Expansion
from glmfast.bayes.integrand import Integrand
from glmfast.bayes.mode import Mode
from glmfast.data.basis import plain_basis
from glmfast.engine import tasks
from glmfast.engine.edge import as_constraints
from glmfast.engine.starts.valid import valid_start

_CLOSE = 2.5  # a row's mean distance from the edge over its sd, under which the edge shapes the posterior
_DISTINCT = 0.1  # the share of a row's variance that the folded rows must leave, for it to be folded too
_SOBOL_BITS = 30  # the points are multiples of 2**-30, and half of that keeps them off zero
_LEAST_PILOT, _MOST_PILOT = 2048, 16_384  # points in a round of adaptation; between them, 8 for each covariance
_MOST_ROUNDS, _MOST_FOLDS = 24, 3  # of adaptation, and of the search for a fold
_GOOD, _POOR = 0.5, 0.1  # efficiencies: the first ends the search, and under the second it goes on without gains
_ROUND_GAIN, _FOLD_GAIN = 1.1, 1.3  # the factors in efficiency that earn another round, and another fold
_SKEW_WIDTH, _MOST_SLOPE = 2.0, 0.6  # standard deviations over which a skew sets in; under 1, it stays one to one
_MOST_SKEWNESS = 2.0  # an exponential's; where the expansion gives more, it has diverged
_SKEW_RIDGE = 0.1  # shares out the skewness of coefficients that move together
_TEMPERING = 1.5  # divides the log weights at each step
_JITTER = 1e-9  # keeps a standardised distance or variance positive


def _unit_points(n_coef: int, n_points: int, seed: int) -> np.ndarray:
    from scipy.stats import qmc

    return qmc.Sobol(n_coef + 1, bits=_SOBOL_BITS, seed=seed).random(n_points) + 2.0 ** -(_SOBOL_BITS + 1)


def sobol_points(n_coef: int, n_points: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each point, a standard normal vector and a uniform number."""
    unit = _unit_points(n_coef, n_points, seed)
    return scipy.special.ndtri(unit[:, :-1]), unit[:, -1].copy()


def _long_tailed(unit: np.ndarray, stretch: float) -> tuple[np.ndarray, np.ndarray]:
    """Turn uniform points into ones with long tails, and return their log density too.

    Stretching normal points along their radius gives tails that fall as a power. Unlike Student's t it takes no
    further coordinate, which would cost Sobol's sequence much of its evenness.
    """
    normal, n_coef = scipy.special.ndtri(unit), unit.shape[1]
    squares, rate = np.einsum("ij,ij->i", normal, normal), stretch / sqrt(2 * n_coef)
    log_stretch = rate * (squares - n_coef)
    log_density = -(squares + n_coef * log(2 * pi)) / 2 - n_coef * log_stretch - np.log1p(2 * rate * squares)
    return normal * np.exp(log_stretch)[:, None], log_density


@lru_cache(maxsize=4)
def _pilot_points(n_coef: int, stretch: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the points of every round of adaptation, as `_long_tailed` does."""
    return _long_tailed(_unit_points(n_coef, _pilot_size(n_coef), 0)[:, :-1], stretch)


class _Fold(NamedTuple):
    """A smooth map of all space onto the valid side of some rows' edges.

    A distance from the edge, ``normals @ coef - limits``, goes from v to log(1 + e^v). Where the posterior piles up
    against that edge the distance is exponential, and v is then logistic: a shape that an ellipsoid covers well.
    """

    normals: np.ndarray
    limits: np.ndarray
    moves: np.ndarray  # in rows: each changes one distance by 1, and the others not at all

    def apply(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the folded points, and the log of the Jacobian at each."""
        lifts = np.logaddexp(0, self.limits - along(points, self.normals).T)
        return points + along(lifts, self.moves.T).T, -lifts.sum(1)

    def undo(self, points: np.ndarray) -> np.ndarray:
        distances = np.maximum(points @ self.normals.T - self.limits, _JITTER)
        return points + np.log(-np.expm1(-distances)) @ self.moves


class _Skew(NamedTuple):
    """A smooth map that lengthens one tail of standardised points, and shortens the other, along each of some lines.

    Along a line, u goes to ``u + slope * hypot(u, _SKEW_WIDTH)``, less the mean of that move.
    """

    directions: np.ndarray  # unit vectors, in rows
    slopes: np.ndarray

    def apply(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the skewed points, and the log of the Jacobian at each."""
        moves, jacobian = np.zeros((len(self.slopes), len(points))), np.ones(len(points))
        starts, overlaps = along(points, self.directions), self.directions @ self.directions.T
        for k, slope in enumerate(self.slopes):
            u = starts[k] + np.einsum("j,ji", overlaps[k, :k], moves[:k])
            radius = np.sqrt(u * u + _SKEW_WIDTH**2)
            moves[k] = slope * (radius - sqrt(1 + _SKEW_WIDTH**2))
            jacobian *= 1 + slope * u / radius
        return points + along(moves.T, self.directions.T).T, np.log(jacobian)


class Weighed(NamedTuple):
    """Points from a proposal, with what the posterior makes of each."""

    points: np.ndarray
    log_weights: np.ndarray
    deviances: np.ndarray
    origins: np.ndarray  # what each point was made from, as `Proposal.weigh` or `Proposal.pilot` says


class Proposal(NamedTuple):
    """An elliptical distribution over the working coefficients, perhaps skewed, or folded at an edge."""

    mean: np.ndarray
    root: np.ndarray  # the covariance to cover is root @ root.T
    fold: _Fold | None = None  # applied afterwards
    stretch: float = 0.25  # how long the tails are
    skew: _Skew | None = None  # applied first

    def weigh(self, integrand: Integrand, n_points: int, seed: int) -> Weighed:
        """Lay out points and find their importance weights. Of each origin, only a spare uniform number is kept."""
        unit = _unit_points(len(self.mean), n_points, seed)

        def weighed(batch: np.ndarray) -> Weighed:
            return self._weighed(integrand, *_long_tailed(batch[:, :-1], self.stretch))._replace(origins=batch[:, -1])

        batches = np.array_split(unit, ceil(unit.size / BLOCK_VALUES))
        parts = on_threads(weighed, batches, integrand.mode.target.threads)
        return Weighed._make(map(np.concatenate, zip(*parts, strict=True)))

    def pilot(self, integrand: Integrand) -> Weighed:
        """Weigh a few points. Their origins are as they were before the mean, root and fold were applied."""
        return self._weighed(integrand, *_pilot_points(len(self.mean), self.stretch))

    def _weighed(self, integrand: Integrand, standard: np.ndarray, own: np.ndarray) -> Weighed:
        if self.skew is not None:
            standard, log_jacobian = self.skew.apply(standard)
            own = own - log_jacobian
        points = self.mean + along(standard, self.root).T
        if self.fold is not None:
            points, log_jacobian = self.fold.apply(points)
            own = own - log_jacobian
        log_density, deviances = integrand.log_density(points)
        return Weighed(points, log_density - own + np.linalg.slogdet(self.root)[1], deviances, standard)


def normalised(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Return weights that sum to 1, and their effective sample size."""
    if (top := log_weights.max()) == -np.inf:
        return np.zeros(len(log_weights)), 0.0
    weights = np.exp(log_weights - top)
    weights /= weights.sum()
    return weights, float(1 / np.einsum("i,i", weights, weights))


def _first_proposal(integrand: Integrand, near_edge: bool) -> Proposal:
    """Start from Laplace's normal. Near an edge, move it inside and narrow it to what the nearest rows allow."""
    mode, n_coef = integrand.mode, len(integrand.mode.coef)
    if not near_edge:
        return Proposal(mode.coef, mode.axes)
    inward = mode.coef + np.outer(np.append(0.5 ** np.arange(1, 40), 0), valid_start(mode.target.problem) - mode.coef)
    log_density = integrand.log_density(inward)[0]
    mean = inward[np.argmax(log_density >= log_density[-1] - n_coef / 2)]
    normals = integrand.X @ mode.axes / integrand.family.valid.distance(integrand.X @ mean + integrand.offset)[:, None]
    nearest = normals[tasks.lowest_distinct(-(normals**2).sum(1), 2 * n_coef)]
    triangle = np.linalg.qr(np.vstack([np.eye(n_coef), nearest]), "r")
    return Proposal(mean, mode.axes @ np.linalg.inv(triangle))


def _skewed_proposal(mode: Mode, expansion: Expansion) -> Proposal:
    """Give Laplace's normal the expansion's mean, and its skewness along each of the user's coefficients."""
    directions = mode.target.to_user @ mode.axes / expansion.sd[:, None]
    # A skew along one line shows along another as the cube of their cosine.
    overlaps = (directions @ directions.T) ** 3 + _SKEW_RIDGE * np.eye(len(directions))
    slopes = np.linalg.solve(overlaps, np.clip(expansion.skewness, -_MOST_SKEWNESS, _MOST_SKEWNESS)) * _SKEW_WIDTH / 3
    mean = mode.coef + mode.target.problem.basis.from_user(expansion.shift)
    return Proposal(mean, mode.axes, skew=_Skew(directions, np.clip(slopes, -_MOST_SLOPE, _MOST_SLOPE)))


def _tempered(log_weights: np.ndarray, enough: float) -> tuple[np.ndarray, float]:
    """Temper weights to an effective sample size of `enough`, so that a poor proposal moves only part of the way."""
    weights, ess = normalised(log_weights)
    while ess < enough:
        weights, ess = normalised(log_weights := log_weights / _TEMPERING)
    return weights, ess


def _pilot_size(n_coef: int) -> int:
    return power_of_two(min(max(_LEAST_PILOT, 8 * n_coef**2), _MOST_PILOT))


def _adapted(integrand: Integrand, proposal: Proposal) -> tuple[Proposal, float]:
    """Match the posterior's mean and covariance in a few rounds. Return the best proposal and its efficiency."""
    n_coef = len(proposal.mean)
    n_points = _pilot_size(n_coef)
    best, enough = (proposal, 0.0), max(n_points / 16, 2 * n_coef)
    for _ in range(_MOST_ROUNDS):
        _, log_weights, _, standard = proposal.pilot(integrand)
        ess = normalised(log_weights)[1]
        settled = ess > _GOOD * n_points or enough < ess < _ROUND_GAIN * best[1] * n_points
        best = max(best, (proposal, ess / n_points), key=lambda pair: pair[1])
        if settled:
            break
        if np.isfinite(log_weights).sum() < 1.5 * enough:  # too few valid points to temper
            proposal = proposal._replace(root=proposal.root / 2)
            continue
        weights, ess = _tempered(log_weights, enough)
        mean = weights @ standard
        change = (standard - mean).T * weights @ (standard - mean) - np.eye(n_coef)
        signal = max(1 - n_coef**2 / ess / (change**2).sum(), 0)  # James and Stein's shrinkage
        root = np.linalg.cholesky((1 + _JITTER) * np.eye(n_coef) + signal * change)
        proposal = proposal._replace(mean=proposal.mean + proposal.root @ mean, root=proposal.root @ root)
    return best


def _matched(points: np.ndarray, weights: np.ndarray) -> Proposal:
    mean = weights @ points
    return Proposal(mean, np.transpose(np.linalg.qr((points - mean) * np.sqrt(weights)[:, None], "r")))


def _fold_for(integrand: Integrand, shape: Proposal) -> _Fold | None:
    """Choose a fold over the closest rows that are not near copies of one another."""
    valid, X = integrand.family.valid, integrand.X
    kernel, everything = rows.Rows(integrand.chunk.design, plain_basis(X.shape[1])), np.arange(len(X), dtype=np.int64)
    normals, limits = as_constraints(valid, kernel, integrand.chunk, everything, X @ shape.mean + integrand.offset)
    whitened = normals @ shape.root
    sd = np.sqrt((whitened**2).sum(1)) + TINY
    closeness, residuals, chosen = (normals @ shape.mean - limits) / sd, whitened / sd[:, None], []
    while (open_rows := (closeness < _CLOSE) & ((residuals**2).sum(1) > _DISTINCT)).any():
        chosen.append(k := int(np.where(open_rows, closeness, np.inf).argmin()))
        residuals = residuals - np.outer(residuals @ residuals[k], residuals[k] / (residuals[k] @ residuals[k]))
    if not chosen:
        return None
    unit = sd[chosen, None]
    moves = np.linalg.pinv(whitened[chosen] / unit).T @ shape.root.T
    return _Fold(normals[chosen] / unit, limits[chosen] / unit[:, 0], moves)


def best_proposal(integrand: Integrand, expansion: Expansion) -> tuple[Proposal, float]:
    """Fit a proposal to the posterior. Return it and its efficiency: the effective sample size per point."""
    best = latest = _adapted(integrand, _first_proposal(integrand, expansion.near_edge))
    if not expansion.near_edge:
        skewed = _adapted(integrand, _skewed_proposal(integrand.mode, expansion))
        return max(best, skewed, key=lambda pair: pair[1])
    n_points = _pilot_size(n_coef := len(best[0].mean))
    for _ in range(_MOST_FOLDS):
        points, log_weights, *_ = latest[0].pilot(integrand)
        if best[1] > _GOOD or (n_valid := np.isfinite(log_weights).sum()) < 4 * n_coef:
            break
        weights = _tempered(log_weights, min(n_valid / 2, n_points / 8))[0]
        if (fold := _fold_for(integrand, _matched(points, weights))) is None:
            break
        latest = _adapted(integrand, _matched(fold.undo(points), weights)._replace(fold=fold))
        gained, best = latest[1] > _FOLD_GAIN * best[1], max(best, latest, key=lambda pair: pair[1])
        if not gained and best[1] > _POOR:
            break
    return best


def power_of_two(count: float) -> int:
    """Round up to a size at which Sobol's points are balanced."""
    return 2 ** ceil(log2(count))
