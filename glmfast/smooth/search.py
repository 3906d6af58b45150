"""Choose the penalties' weights, and any open shape parameter, with the outer optimiser.

Most of the way is covered on the quadratic model of one fit's deviance, which needs no rows. The climb then goes on
from there on the exact criterion, which refits the coefficients at each point.
"""

from __future__ import annotations

from functools import cache, partial
from math import inf, log
from typing import NamedTuple

import numpy as np

from glmfast._native import rows, solver
from glmfast._native.enums import Curvature, Want
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.engine import driver
from glmfast.engine.climb import Height, Limits, Summit, climb
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem
from glmfast.engine.records import Constraints, Penalty, Ridge, Start, for_estimate
from glmfast.engine.remedies import in_working_basis
from glmfast.engine.separation import is_separated_within
from glmfast.families.base import Family
from glmfast.families.compiled import ShapedFamily
from glmfast.families.parameters import Parameter
from glmfast.families.third import observed_slope
from glmfast.smooth.criterion import Likelihood, Mode, Penalties, height, normal_likelihood, restricted_likelihood

_POSITION_TOL = 1e-7
_LEAST_GAIN = 1e-6  # a step of a thousandth of a standard error
_ROWS_PER_COLUMN = 30  # with about so many, REML leaves a typical curve half its degrees of freedom
_SHAPE_DIFFERENCE = 2e-3  # in the position of a shape parameter
_LONGEST_SHAPE_STEP = 1.0


class Point(NamedTuple):
    """The exact criterion at one position, with the fit there."""

    value: float
    gradient: np.ndarray
    information: np.ndarray | None
    family: Family
    estimate: Estimate  # its covariance is from the observed information
    dispersion: float = 1.0
    shape_move: np.ndarray | None = None  # d params / d position of the shape


def _determinant_slope(family: Family, covariance: Covariance, coef: np.ndarray, chunk: Chunk) -> np.ndarray:
    """The gradient of log|H + S| in the working coefficients: each row's variance times the slope of its weight."""
    basis, matrix = covariance
    kernel, present = rows.Rows(chunk.design, basis, chunk), chunk.present
    used = slice(None) if present is None else present
    eta, slopes = kernel.predict(coef)[used], np.zeros(chunk.design.n_rows)
    if len(eta):
        weights = None if chunk.weights is None else chunk.weights[used]
        slopes[used] = observed_slope(family, chunk.y[used], weights, eta) * chunk.total_weights[used]
    return kernel.accumulate(slopes * kernel.quadratic(matrix))[0]


def _working(found: Estimate) -> np.ndarray:
    """The coefficients in the basis of the covariance. Near an edge, those that are reported have another."""
    basis = found.covariance.basis
    return found.coef if basis is found.basis else basis.from_user(found.params)


def _log_determinant(factor: solver.Factorisation) -> float:
    """NaN unless the matrix is positive definite."""
    return float(np.log(factor.pivots).sum()) if factor.kept.all() else np.nan


def as_penalty(ridge: np.ndarray, basis: Basis, constraints: Constraints | None = None) -> Penalty:
    """The penalty on working coefficients, from the diagonal of one on the user's."""
    if basis.replaced is None and constraints is None:  # centring changes only the intercept, which has none
        return Penalty(Ridge(np.diag(ridge[basis.columns])))
    return in_working_basis(Penalty(Ridge(np.diag(ridge)), None, constraints), basis)


class Search:
    """The criterion of a problem whose unpenalised columns are independent."""

    def __init__(self, problem: Problem, penalties: Penalties, options: Options) -> None:
        self.problem, self.penalties, self.options = problem, penalties, options
        free = penalties.diagonals.sum(axis=0) == 0
        self.n_free = int(free[problem.basis.columns].sum())
        self._runs_off = cache(partial(is_separated_within, problem, free, None))
        self._first: tuple[Problem, Estimate] | None = None
        self.shape: Parameter | None = None  # if set, it has the last position
        self.guess: np.ndarray | None = None  # user coefficients to start the next fit from
        self.n_iter = 0
        # The more rows there are, the less REML will take from each term.
        looseness = min(1.0, _ROWS_PER_COLUMN * problem.n_coef / problem.tally.n_present)
        self.first_ridge = penalties.weighted(penalties.start).sum(axis=0) * looseness
        self._pearson_dispersion: float | None = None

    def problem_at(self, position: np.ndarray) -> Problem:
        problem = self.problem
        if self.shape is None:
            return problem
        assert isinstance(problem.family, ShapedFamily)
        return problem.with_family(problem.family.at(self.shape.value(position[-1])))

    def fit(self, problem: Problem, ridge: np.ndarray, final: Want, constraints: Constraints | None = None) -> Estimate:
        """The best coefficients under a ridge, with a covariance from the `final` information."""
        options, penalty = self.options, as_penalty(ridge, problem.basis, constraints)
        goal = for_estimate(options.tol, options.max_iter, final)
        nearby = [] if self.guess is None or constraints else [Start(problem.basis.from_user(self.guess))]
        outcome = driver.begin(problem, goal, penalty, options, nearby)
        found = driver.settle(outcome, goal, options, self._runs_off)
        self.n_iter += found.figures.n_iter
        self.guess = None if found.failure or found.edge else found.params
        return found

    def first_fit(self) -> Estimate:
        """The fit under `first_ridge`."""
        if self._first is None or self._first[0] is not self.problem:
            self._first = self.problem, self.fit(self.problem, self.first_ridge, Want.OBSERVED)
        return self._first[1]

    def is_separated(self) -> bool:
        """Whether the unpenalised columns separate some rows, which leaves the criterion with no value."""
        return bool(self.first_fit().failure) and self.problem.separable and self._runs_off()

    def mode(self, problem: Problem, found: Estimate) -> Mode:
        """What the criterion needs of a fit. A problem with rows of another kind overrides this."""
        basis, covariance = found.covariance
        slope = None
        if problem.curvature != Curvature.CONSTANT:
            slope = problem.source.reduce(
                partial(_determinant_slope, problem.family, found.covariance, _working(found))
            )
            slope = basis.from_user(np.eye(basis.n_columns)) @ slope
        log_determinant = -_log_determinant(solver.Factorisation(covariance))
        return Mode(found.params, basis.covariance_to_user(covariance), log_determinant, slope)

    def likelihood(self, problem: Problem, found: Estimate, deviance: float) -> Likelihood:
        family, nobs = problem.family, problem.tally.nobs
        if family.poles and not family.fixed_dispersion:  # the deviance has no natural zero, and so gives no scale
            known = self._pearson_dispersion = self._pearson_dispersion or found.figures.pearson / nobs
            return Likelihood(-deviance / (2 * known), known)
        return restricted_likelihood(problem.source, family, _above_rounding(deviance, found), nobs, self.n_free)

    def exact(self, position: np.ndarray) -> Point:
        """The criterion, from a fit at this position."""
        problem, parts = self.problem_at(position), self.penalties.weighted(position)
        ridge = parts.sum(axis=0)
        found = self.fit(problem, ridge, Want.OBSERVED)
        if found.failure or np.isnan((mode := self.mode(problem, found)).log_determinant):
            return Point(-inf, np.zeros(len(position)), None, problem.family, found)
        deviance = found.figures.deviance + ridge @ np.square(mode.params)
        likelihood = self.likelihood(problem, found, deviance)
        point = Point(*height(parts, position[: len(parts)], mode, likelihood), problem.family, found)
        point = point._replace(dispersion=likelihood.dispersion)
        return point if self.shape is None else self._with_shape(point, position, mode, deviance, likelihood)

    def _with_shape(
        self, point: Point, position: np.ndarray, mode: Mode, deviance: float, likelihood: Likelihood
    ) -> Point:
        """Add the shape's derivatives. Those at fixed coefficients are central differences, of a sweep on each side."""
        found, step = point.estimate, np.append(np.zeros(len(position) - 1), _SHAPE_DIFFERENCE)
        basis, covariance = found.covariance
        problems = [self.problem_at(position + side * step).with_basis(basis) for side in (-1, 0, 1)]
        below, above = (problem.sums(_working(found), Want.OBSERVED) for problem in problems[::2])
        changes = below.deviance - found.figures.deviance, 0.0, above.deviance - found.figures.deviance
        values = [
            self._whole_likelihood(problem, deviance + change, likelihood.dispersion)
            for problem, change in zip(problems, changes, strict=True)
        ]
        pull = (above.score - below.score) / (2 * _SHAPE_DIFFERENCE)
        move = basis.to_user(covariance @ pull)
        gradient = values[2] - values[0] - np.vdot(covariance, above.information - below.information) / 2
        gradient /= 2 * _SHAPE_DIFFERENCE
        if mode.determinant_slope is not None:
            gradient -= move @ mode.determinant_slope / 2
        information = np.pad(point.information, (0, 1))  # type: ignore[arg-type]
        information[-1, -1] = (2 * values[1] - values[0] - values[2]) / _SHAPE_DIFFERENCE**2
        information[-1, -1] -= pull @ covariance @ pull / likelihood.dispersion
        value, gradients = point.value - likelihood.value + values[1], np.append(point.gradient, gradient)
        return point._replace(value=value, gradient=gradients, information=information, shape_move=move)

    def _whole_likelihood(self, problem: Problem, deviance: float, dispersion: float) -> float:
        """With the terms that only a shape changes. It is stationary in `dispersion`, so a near one will do."""
        family = problem.family
        dispersion = family.parameter if family.dispersion_in_deviance else dispersion
        loglike = family.max_loglike(problem.source, deviance + self.n_free * dispersion, problem.tally.nobs)
        return loglike + self.n_free / 2 * log(dispersion)

    def approach(self) -> np.ndarray:
        """The best position on the quadratic model of the deviance at the first fit."""
        problem, position, found = self.problem, self.penalties.start, self.first_fit()
        ridge = self.first_ridge
        if found.failure or found.edge or not np.isfinite(found.covariance.matrix).all():
            return position
        model = _Quadratic(found, ridge)
        deviance = _above_rounding(found.figures.deviance + ridge @ np.square(found.params), found)
        likelihood = self.likelihood(problem, found, deviance)

        def criterion(position: np.ndarray) -> Height:
            parts = self.penalties.weighted(position)
            mode, change = model.mode(parts.sum(axis=0))
            own = Likelihood(-change / (2 * likelihood.dispersion), likelihood.dispersion)
            if likelihood.curvature:
                own = normal_likelihood(_above_rounding(deviance + change, found), deviance / likelihood.dispersion)
            at = height(parts, position, mode, own)
            return at._replace(value=-inf) if np.isnan(at.value) else at

        gain = _LEAST_GAIN / 10
        position = climb(criterion, position, self.penalties.limits, _POSITION_TOL, gain).position
        mode = model.mode(self.penalties.weighted(position).sum(axis=0))[0]
        if not np.isnan(mode.log_determinant):
            self.guess = model.centred.to_user(mode.params[model.kept])
        return position

    def summit(self, position: np.ndarray) -> Summit[Point]:
        """The peak of the exact criterion that is uphill of a position."""
        limits = self.penalties.limits
        if shape := self.shape:
            own = shape.position(shape.lower.value), shape.position(shape.upper.value), _LONGEST_SHAPE_STEP
            others = (np.broadcast_to(each, len(position) - 1) for each in limits)
            limits = Limits(*map(np.append, others, own))
        return climb(self.exact, position, limits, _POSITION_TOL, _LEAST_GAIN)


def _above_rounding(deviance: float, found: Estimate) -> float:
    """An exact fit has a dispersion too, so that the criterion stays finite and prefers the smoothest of them."""
    return max(deviance, found.figures.noise, 1e-150)


class _Quadratic:
    """The penalised deviance near a fit, as a function of the ridge and the coefficients of centred columns."""

    def __init__(self, found: Estimate, ridge: np.ndarray) -> None:
        basis, covariance = found.covariance
        self.centred, unshifted = Basis(basis.n_columns, basis.columns, basis.shift), basis._replace(shift=None)
        self.ridge, self.params, self.kept = ridge, unshifted.to_user(_working(found)), basis.columns
        own = unshifted.covariance_to_user(covariance)[np.ix_(self.kept, self.kept)]
        self.information = solver.Factorisation(own).inverse()  # with the ridge of the fit
        self.pull = self.information @ self.params[self.kept]

    def mode(self, ridge: np.ndarray) -> tuple[Mode, float]:
        """The best coefficients under another ridge, and how much that changes the penalised deviance."""
        extra, kept = ridge - self.ridge, self.kept
        factor = solver.Factorisation(self.information + np.diag(extra[kept]))
        covariance = np.zeros((len(ridge), len(ridge)))
        covariance[kept[:, None], kept] = factor.inverse()
        params = covariance[:, kept] @ self.pull
        return Mode(params, covariance, _log_determinant(factor)), float(extra * self.params @ params)
