"""Choose the penalties' weights, and any open shape parameter, with the outer optimiser.

Most of the way is covered on quadratic models of rough fits' deviance, which need no rows. The climb then goes on
from there on the exact criterion, which refits the coefficients at each point.
"""

from __future__ import annotations

from functools import cache, partial
from math import inf, isnan, sqrt
from typing import NamedTuple

import numpy as np

from glmfast._native import rows, solver
from glmfast._native.enums import Curvature, Want
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.effects.slopes import observed_slopes
from glmfast.engine import driver, outer, tasks
from glmfast.engine.climb import Limits, Summit, climb
from glmfast.engine.conclusion import conclude
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem
from glmfast.engine.records import Constraints, Penalty, Ridge, Start, for_estimate, for_start
from glmfast.engine.remedies import in_working_basis
from glmfast.engine.separation import is_separated_within
from glmfast.families.base import Family
from glmfast.families.compiled import ShapedFamily
from glmfast.families.parameters import Parameter
from glmfast.smooth.criterion import Likelihood, Mode, Penalties, height, normal_likelihood, restricted_likelihood
from glmfast.smooth.kernel import kernel
from glmfast.smooth.quadratic import Quadratic, log_determinant_of, working_coef
from glmfast.smooth.rivals import rival_starts

_POSITION_TOL = 1e-7
_LEAST_GAIN = 1e-6  # a step of a thousandth of a standard error
# Past so many rows to a column, the first penalties weaken with this power of the rows: it gave the fewest sweeps.
_ROWS_PER_COLUMN, _WEAKENING = 30, 1.5
# The first rough fit has this `tol`, and the climb on its model this least gain. The second ends at this decrement.
_FIRST_TOL, _ROUGH_GAIN, _NEAR_DECREMENT = 0.03, 1e-2, 1.0
_MOST_ROUGH_STEPS = 25
_SHAPE_DIFFERENCE = 1e-2  # in its position: long enough to stand clear of the tolerance of each fit
_LEAST_DEVIANCE = 1e-290  # over any number of rows, it is still not zero
_LONGEST_SHAPE_STEP = 1.0
_CLEAR_GAIN = 1e-3  # of the criterion: two climbs that end closer than this have found one peak


class Point(NamedTuple):
    """The exact criterion at one position, with the fit there."""

    value: float
    gradient: np.ndarray
    information: np.ndarray
    estimate: Estimate  # its covariance is from the observed information
    dispersion: float = 1.0
    shape_move: np.ndarray | None = None  # d params / d position of the shape
    mode: Mode | None = None


def determinant_slope(
    family: Family, covariance: Covariance, coef: np.ndarray, chunk: Chunk, more: np.ndarray | None = None
) -> np.ndarray:
    """The gradient of log|H + S| in the working coefficients: each row's variance times the slope of its weight.

    Any `more` variance comes from coefficients that have no columns.
    """
    (basis, matrix), slopes = covariance, None
    design = rows.Rows(chunk.design, basis, chunk, family.kernel_model)
    if not family.compiled:
        slopes = observed_slopes(family, chunk, design.predict(coef))
    return kernel.determinant_slope(design.sweeper_capsule(), coef, matrix, more, slopes)


def as_penalty(ridge: np.ndarray, basis: Basis, constraints: Constraints | None = None) -> Penalty:
    """The penalty on working coefficients, from the diagonal of one on the user's."""
    if basis.replaced is None and constraints is None:  # centring changes only the intercept, which has none
        return Penalty(Ridge(np.diag(ridge[basis.columns])))
    return in_working_basis(Penalty(Ridge(np.diag(ridge)), None, constraints), basis)


class Search:
    """The criterion of a problem whose unpenalised columns are independent.

    Another kind of problem overrides `fit`, and whichever of the methods that read a fit do not suit it.
    """

    n_sketches = 2

    def __init__(self, problem: Problem, penalties: Penalties, options: Options) -> None:
        self.problem, self.penalties, self.options = problem, penalties, options
        free = penalties.diagonals.sum(axis=0) == 0
        self.n_free = int(free[problem.basis.columns].sum())
        self._runs_off = cache(partial(is_separated_within, problem, free, None))
        self._first: Estimate | None = None
        self._approached: tuple[Problem, np.ndarray] | None = None
        self._latest: tuple[Problem, list[float], Point] | None = None
        self.shape: Parameter | None = None  # if set, it has the last position
        self.guess: np.ndarray | None = None  # user coefficients to start the next fit from
        self.n_iter = 0
        # The more rows there are, the less REML will take from each term, and the first fit should be near its last.
        looseness = min(1.0, _ROWS_PER_COLUMN * problem.n_coef / problem.tally.n_present) ** _WEAKENING
        self.first_ridge = penalties.weighted(penalties.start).sum(axis=0) * looseness
        self._pearson_dispersion: float | None = None

    def problem_at(self, position: np.ndarray) -> Problem:
        """The problem with its family's shape at this position."""
        problem = self.problem
        if self.shape is None:
            return problem
        assert isinstance(problem.family, ShapedFamily)
        return problem.with_family(problem.family.at(self.shape.value(position[-1])))

    def fit(self, problem: Problem, ridge: np.ndarray, final: Want, constraints: Constraints | None = None) -> Estimate:
        """The best coefficients under a ridge, with a covariance from the `final` information."""
        options, penalty = self.options, as_penalty(ridge, problem.basis, constraints)
        goal = for_estimate(options.tol, options.max_iter, final)
        if constraints:  # which no earlier start need satisfy
            options, self.guess = options._replace(start=None), None
        outcome = driver.begin(problem, goal, penalty, options, self._nearby(problem))
        found = driver.settle(outcome, goal, options, self._runs_off)
        self.n_iter += found.figures.n_iter
        self.guess = None if found.failure or found.edge else found.params
        return found

    def sketch(self, ridge: np.ndarray, tol: float) -> Estimate:
        """A rough fit, whose last step and covariance are those of the last point swept."""
        problem, goal = self.problem, for_start(tol, _MOST_ROUGH_STEPS)._replace(final=Want.OBSERVED, skip_tol=inf)
        penalty, starts = as_penalty(ridge, problem.basis), self._nearby(problem)
        if not starts and self.options.start is None:  # a sample's information is too rough for the model
            starts = [Start(start.coef) for start in driver.own_starts(problem, penalty)]
        outcome = driver.begin(problem, goal, penalty, self.options, starts)
        self.n_iter += outcome.figures.n_iter
        return conclude(outcome, goal, None)

    def _nearby(self, problem: Problem) -> list[Start]:
        return [] if self.guess is None else [Start(problem.basis.from_user(self.guess))]

    def is_separated(self) -> bool:
        """Whether the unpenalised columns separate some rows, which leaves the criterion with no value."""
        return self.problem.separable and bool(self._point(self.approach()).estimate.failure) and self._runs_off()

    def first_fit(self) -> Estimate:
        """The fit under `first_ridge`."""
        if self._first is None:
            self._first = self.fit(self.problem, self.first_ridge, Want.OBSERVED)
        return self._first

    def predictor(self, found: Estimate) -> outer.Predictor:
        """Each row's eta in the latest fit."""
        return partial(tasks.predictor, found.basis, found.coef)

    def bare_mode(self, found: Estimate) -> Mode:
        """What the criterion's value needs of the latest fit."""
        basis, covariance = found.covariance
        log_determinant = -log_determinant_of(solver.Factorisation(covariance))
        return Mode(found.params, basis.covariance_to_user(covariance), log_determinant)

    def mode(self, problem: Problem, found: Estimate) -> Mode:
        """What its gradient needs too."""
        mode, basis = self.bare_mode(found), found.covariance.basis
        if problem.curvature == Curvature.CONSTANT:
            return mode
        slope = problem.source.reduce(partial(determinant_slope, problem.family, found.covariance, working_coef(found)))
        return mode._replace(determinant_slope=basis.from_user(np.eye(basis.n_columns)) @ slope)

    def likelihood(self, problem: Problem, found: Estimate, deviance: float) -> Likelihood:
        """The part of the criterion that rests on a fit's penalised deviance."""
        family, nobs = problem.family, problem.tally.nobs
        if family.poles and not family.fixed_dispersion:  # the deviance has no natural zero, and so gives no scale
            known = self._pearson_dispersion = self._pearson_dispersion or found.figures.pearson / nobs
            return Likelihood(-deviance / (2 * known), known)
        deviance = _above_rounding(deviance, found)
        return restricted_likelihood(problem.source, family, deviance, nobs, self.n_free, whole=self.shape is not None)

    def _point(self, position: np.ndarray, bare: bool = False) -> Point:
        """The criterion with its derivatives in the penalties alone, which are rough if it is `bare`."""
        if (latest := self._latest) is None or latest[0] is not self.problem or latest[1] != position.tolist() or bare:
            latest = self.problem, position.tolist(), self._new_point(position, bare)
            self._latest = None if bare else latest
        return latest[2]

    def _new_point(self, position: np.ndarray, bare: bool) -> Point:
        problem, parts = self.problem_at(position), self.penalties.weighted(position)
        ridge = parts.sum(axis=0)
        found = self.fit(problem, ridge, Want.OBSERVED)
        mode = None if found.failure else self.bare_mode(found) if bare else self.mode(problem, found)
        if mode is None or np.isnan(mode.log_determinant):
            return Point(-inf, np.zeros(len(position)), np.eye(len(position)), found)
        likelihood = self.likelihood(problem, found, found.figures.deviance + ridge @ np.square(mode.params))
        value, gradient, information = height(parts, position[: len(parts)], mode, likelihood)
        assert information is not None
        return Point(value, gradient, information, found, likelihood.dispersion, mode=mode)

    def exact(self, position: np.ndarray) -> Point:
        """The criterion, from a fit at this position. A shape's derivatives are differences, of a fit on each side."""
        point = self._point(position)
        if self.shape is None or point.value == -inf:
            return point
        step = np.append(np.zeros(len(position) - 1), _SHAPE_DIFFERENCE)
        below, above = (self._point(position + side * step, bare=True) for side in (-1, 1))
        if -inf in (below.value, above.value):
            return min(below, above, key=lambda each: each.value)
        span, information = 2 * _SHAPE_DIFFERENCE, np.pad(point.information, (0, 1))
        information[-1, :-1] = information[:-1, -1] = (below.gradient - above.gradient) / span
        information[-1, -1] = (2 * point.value - below.value - above.value) / _SHAPE_DIFFERENCE**2
        gradient = np.append(point.gradient, (above.value - below.value) / span)
        move = (above.estimate.params - below.estimate.params) / span
        return point._replace(gradient=gradient, information=information, shape_move=move)

    def _on_model(self, position: np.ndarray, found: Estimate, ridge: np.ndarray, sloping: bool) -> np.ndarray:
        """The best position on the quadratic model of the deviance at a fit. Its coefficients are the next guess."""
        slope = self.mode(self.problem, found).determinant_slope if sloping else None
        model = Quadratic(found, ridge, self.penalties, slope)
        deviance = _above_rounding(found.figures.deviance + ridge @ np.square(found.params), found)
        likelihood = self.likelihood(self.problem, found, deviance)

        def criterion(position: np.ndarray) -> Point:
            parts = model.penalties.weighted(position)
            mode, change = model.mode(parts.sum(axis=0))
            own = Likelihood(-change / (2 * likelihood.dispersion), likelihood.dispersion)
            if likelihood.curvature:
                own = normal_likelihood(_above_rounding(deviance + change, found), deviance / likelihood.dispersion)
            value, gradient, information = height(parts, position, mode, own)
            assert information is not None
            return Point(-inf if isnan(value) else value, gradient, information, found, mode=mode)

        least_gain = _LEAST_GAIN / 10 if sloping or self.problem.curvature == Curvature.CONSTANT else _ROUGH_GAIN
        summit = climb(criterion, position, self.penalties.limits, _POSITION_TOL, least_gain, exact=True)
        if summit.found.value > -inf and summit.found.mode:
            self.guess = model.centred.to_user(summit.found.mode.params)
        return summit.position

    def approach(self) -> np.ndarray:
        """A position near the peak, from quadratic models of the deviance at rough fits, each nearer than the last."""
        if self._approached is None or self._approached[0] is not self.problem:
            position, ridge, constant = (
                self.penalties.start,
                self.first_ridge,
                self.problem.curvature == Curvature.CONSTANT,
            )
            last_tol = sqrt(_NEAR_DECREMENT / self.problem.tally.n_present)
            for tol, sloping in [(_FIRST_TOL, False), (last_tol, True)][: 1 if constant else self.n_sketches]:
                found = self.sketch(ridge, tol)
                if found.failure or found.edge or not np.isfinite(found.covariance.matrix).all():
                    break
                position = self._on_model(position, found, ridge, sloping)
                ridge = self.penalties.weighted(position).sum(axis=0)
            self._approached = self.problem, position
        return self._approached[1]

    def summit(self, position: np.ndarray) -> Summit[Point]:
        """The highest peak of the exact criterion that is found from a position, or from the rivals of a peak."""
        best = self._uphill(position)
        while (mode := best.found.mode) is not None and not best.found.estimate.edge:
            rivals = map(self._uphill, rival_starts(self.penalties, best.position, mode, best.found.dispersion))
            higher = next((each for each in rivals if _beats(each, best)), None)
            if higher is None:
                break
            best = higher
        return best

    def _uphill(self, position: np.ndarray) -> Summit[Point]:
        limits = self.penalties.limits
        if shape := self.shape:
            own = shape.position(shape.lower.value), shape.position(shape.upper.value), _LONGEST_SHAPE_STEP
            others = (np.broadcast_to(each, len(position) - 1) for each in limits)
            limits = Limits(*map(np.append, others, own))
        return climb(self.exact, position, limits, _POSITION_TOL, _LEAST_GAIN)


def _beats(rival: Summit[Point], best: Summit[Point]) -> bool:
    """On the edge of the valid range the criterion does not hold, so a value there counts for nothing."""
    return rival.settled and not rival.found.estimate.edge and rival.found.value > best.found.value + _CLEAR_GAIN


def _above_rounding(deviance: float, found: Estimate) -> float:
    """An exact fit has a dispersion too, so that the criterion stays finite and prefers the smoothest of them."""
    return max(deviance, found.figures.noise, _LEAST_DEVIANCE)
