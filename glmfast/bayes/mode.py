"""The posterior's peak for a family whose shape is known, and Laplace's approximation around it."""

from __future__ import annotations

from collections.abc import Iterable
from math import exp, inf, log, pi, sqrt
from typing import NamedTuple

import numpy as np

from glmfast._native.enums import Status, Want
from glmfast.bayes.grid import CHEAP, COSTLY, Grid, explore
from glmfast.bayes.priors import Hyperprior, NormalPriors
from glmfast.bayes.saturated import Saturated
from glmfast.engine.problem import Outcome, Problem
from glmfast.engine.records import Constraints, Figures, Penalty, Ridge, Start, for_estimate
from glmfast.engine.starts.valid import valid_start

_SETTLED = 0.01  # posterior standard deviations that the mode may still have to move
_MOST_ROUNDS = 20  # of finding the peak and the precision in turn
_SOLVE_TOLERANCE = 1e-6  # far below _SETTLED
_LEAST_EIGENVALUE = 1e-12  # of a curvature with a unit diagonal
_CONFLICT = 2.0  # the prior's penalty at the peak, above which the precision may have a second peak
_SCAN = np.arange(-80, 2, 0.125)  # where to look for it, in log precision from the first


class Quadratic(NamedTuple):
    """The log posterior near its peak at one precision, in a form that holds at any other.

    Along `axes` its curvature is the identity, of which the prior supplies `shares`. With the precision multiplied
    by r the curvature is ``r (1 - shares) + shares``, and the slope ``(r - 1) pull``. Leading axes are for a batch.
    """

    precision: float
    deviance: np.ndarray | float
    penalty: np.ndarray | float  # -2 log prior, without its constant
    log_determinant: np.ndarray | float
    axes: np.ndarray  # in columns
    shares: np.ndarray
    pull: np.ndarray

    def response(self, precisions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the curvature, the slope and so the peak's move along each axis, with a row for each precision."""
        excess = precisions[:, None] / self.precision - 1
        shares = self.shares[..., None, :]
        curvature = precisions[:, None] / self.precision * (1 - shares) + shares
        slope = excess * self.pull[..., None, :]
        return curvature, slope, slope / curvature

    def log_integral(self, precisions: np.ndarray) -> np.ndarray:
        """Integrate ``exp(-(precision * deviance + penalty) / 2)`` over the coefficients, and return the logs."""
        curvature, slope, move = self.response(precisions)
        deviance, penalty, log_determinant = (
            np.asarray(value)[..., None] for value in (self.deviance, self.penalty, self.log_determinant)
        )
        # Moving the peak cannot take the deviance or the penalty below zero, though a parabola might.
        most = np.maximum((precisions - self.precision) * deviance, (1 - precisions / self.precision) * penalty)
        least = precisions * deviance + penalty - np.minimum((slope * move).sum(-1), most)
        return (self.shares.shape[-1] * log(2 * pi) - log_determinant - np.log(curvature).sum(-1) - least) / 2


def quadratic(
    precision: float,
    deviance: np.ndarray | float,
    penalty: np.ndarray | float,
    information: np.ndarray,
    ridge: np.ndarray,
    pull: np.ndarray,
) -> Quadratic:
    """Diagonalise the curvature at a peak, where the likelihood's slope balances ``pull = ridge @ (coef - centre)``."""
    curvature = precision * information + ridge
    try:
        lower = np.linalg.cholesky(curvature)
    except np.linalg.LinAlgError:  # on an edge or a plateau, where only its size matters
        diagonal = np.abs(np.diagonal(curvature, 0, -2, -1))
        scale = np.sqrt(np.where(diagonal > 0, diagonal, diagonal.max() or 1.0))[..., None]
        values, vectors = np.linalg.eigh(curvature / scale / scale.mT)
        root = scale * vectors * np.sqrt(np.abs(values) + _LEAST_EIGENVALUE)[..., None, :]
        lower = np.linalg.cholesky(root @ root.mT)
    whitener = np.linalg.inv(lower)
    shares, rotation = np.linalg.eigh(whitener @ ridge @ whitener.mT)
    axes = whitener.mT @ rotation
    log_determinant = 2 * np.log(lower.diagonal(0, -2, -1)).sum(-1)
    along = (pull[..., None, :] @ axes)[..., 0, :]
    return Quadratic(precision, deviance, penalty, log_determinant, axes, np.clip(shares, 0, 1), along)


class Target:
    """A problem with its priors, in working coordinates. `precision` is the precision's prior, or its fixed value."""

    def __init__(
        self, problem: Problem, priors: NormalPriors, precision: Hyperprior | float, threads: int | None
    ) -> None:
        self.problem, self.priors, self.precision, self.threads = problem, priors, precision, threads
        self.to_user = np.ascontiguousarray(problem.basis.matrix())
        self.ridge = (self.to_user.T * priors.precision) @ self.to_user
        self.centre = problem.basis.from_user(priors.mean)
        self.saturated = Saturated(problem.source, problem.family)

    def solve(self, starts: Iterable[Start], precision: float, tol: float, held: Constraints | None = None) -> Outcome:
        """Maximise the posterior at this precision, under any constraints that are `held`."""
        penalty = Penalty(Ridge(self.ridge / precision, self.centre), None, held)
        return self.problem.solve(starts, for_estimate(tol, final=Want.OBSERVED), penalty)

    def prior_terms(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the penalty and the pull of `Quadratic`, for coefficients along the last axis."""
        away = (coef - self.centre) @ self.to_user.T
        weighted = away * self.priors.precision
        return (away * weighted).sum(-1), weighted @ self.to_user

    def log_base(self, t: np.ndarray) -> np.ndarray:
        """Return all of the joint log density that is free of the coefficients, at these log precisions."""
        prior = 0.0 if isinstance(self.precision, float) else self.precision.log_density(t)
        return self.saturated(np.exp(t)) + prior + self.priors.log_constant


class Mode(NamedTuple):
    """The peak, at the most probable precision."""

    target: Target
    coef: np.ndarray
    figures: Figures
    information: np.ndarray  # observed, for a precision of 1
    converged: bool
    precision: float
    local: Quadratic
    axes: np.ndarray  # the covariance is axes @ axes.T
    grid: Grid  # Laplace's approximation to the joint density of y and the log precision

    @property
    def log_base(self) -> np.ndarray:
        """`Target.log_base` on the grid."""
        return self.grid.log_density - self.local.log_integral(np.exp(self.grid.t))

    @property
    def drift(self) -> float:
        """How many of its standard deviations the peak moves as the precision varies."""
        curvature, _, move = self.local.response(np.exp(self.grid.t))
        weights = self.grid.weights
        return sqrt(weights @ (curvature * (move - weights @ move) ** 2).sum(-1))


def _peak(target: Target, start: np.ndarray, precision: float) -> tuple[Outcome, Quadratic]:
    def starts() -> Iterable[Start]:
        yield Start(start)
        yield Start(valid_start(target.problem))

    outcome, loop = target.solve(starts(), precision, _SOLVE_TOLERANCE), target.problem.loop
    penalty, pull = target.prior_terms(outcome.coef)
    deviance, information = outcome.figures.deviance, loop.information
    if (edge := outcome.constraints) is not None and (active := loop.active):
        # Against an edge the density falls exponentially, and its rate sets the width that no curvature shows.
        normals = edge.rows[active]
        pushes = np.linalg.lstsq(normals.T, pull - precision * loop.score)[0][:, None] * normals
        information = information + pushes.T @ pushes / precision
    return outcome, quadratic(precision, deviance, penalty, information, target.ridge, pull)


def _scan(prior: Hyperprior, local: Quadratic, nobs: float) -> tuple[float, tuple[float, float]]:
    """Find the highest peak in the log precision, and a range that holds the rest.

    Where prior and data conflict there are two: one fits the data, the other calls their signal noise.
    """
    t = log(local.precision) + _SCAN
    values = nobs / 2 * t + prior.log_density(t) + local.log_integral(np.exp(t))
    high = t[values > values.max() - CHEAP.fall]
    return float(t[values.argmax()]), (high[0], high[-1]) if high[-1] - high[0] > 0.5 else (inf, -inf)


def find_mode(target: Target, start: np.ndarray, precision: float) -> Mode:
    """Find the peak from a guess at the coefficients, and at the precision if that is not fixed."""
    prior, nobs = target.precision, target.problem.tally.nobs
    outcome, local = _peak(target, start, precision := prior if isinstance(prior, float) else precision)

    def log_density(t: np.ndarray) -> np.ndarray:
        return target.log_base(t) + local.log_integral(np.exp(t))

    if isinstance(prior, float):
        t = np.array([log(prior)])
        grid, axes = Grid(t, log_density(t)), local.axes
    else:
        centre, sd, cover = log(precision), sqrt(2 / (nobs + 2)), (inf, -inf)
        if local.penalty > _CONFLICT:
            centre, cover = _scan(prior, local, nobs)
        for _ in range(_MOST_ROUNDS):
            grid = explore(log_density, centre, sd, CHEAP if target.saturated.cheap else COSTLY, cover)
            centre, sd = grid.peak()
            curvature, slope, move = local.response(np.array([precision := exp(centre)]))
            axes = local.axes / np.sqrt(curvature)
            if slope[0] @ move[0] < _SETTLED**2:
                break
            outcome, local = _peak(target, outcome.coef, precision)
    converged = outcome.status == Status.CONVERGED
    return Mode(
        target, outcome.coef, outcome.figures, target.problem.loop.information, converged, precision, local, axes, grid
    )
