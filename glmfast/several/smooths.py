"""Smooths in any of several predictors, by the criterion and the search of glmfast/smooth."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from glmfast._native import solver
from glmfast._native.enums import Want
from glmfast.data.splines import SmoothTerm
from glmfast.engine import rank
from glmfast.engine.estimate import Estimate
from glmfast.engine.problem import Problem
from glmfast.engine.records import Constraints, Penalty, Ridge
from glmfast.engine.sums import Request
from glmfast.several.search import Search
from glmfast.smooth import search as smoothness
from glmfast.smooth.criterion import Likelihood, Mode, Penalties
from glmfast.smooth.fitting import concluded, free_columns, shape_constraints
from glmfast.smooth.quadratic import log_determinant_of

_NUDGE = 1e-6  # of a predictor, for a difference of the information
_LEAST_WEIGHT = 1e-6  # of a row, in place of the weight that it has lost at a limit


class _Smoothness(smoothness.Search):
    """The observed information stands in for the expected throughout, as no row has a formula for that."""

    n_sketches = 1

    def __init__(self, search: Search, penalties: Penalties) -> None:
        super().__init__(search.problem, penalties, search.options)
        self.search = search

    def fit(self, problem: Problem, ridge: np.ndarray, final: Want, constraints: Constraints | None = None) -> Estimate:
        penalty = Penalty(Ridge(np.diag(ridge)), None, constraints)
        found = self.search.estimate(penalty, nearby=None if constraints else self.guess)
        self.n_iter += found.figures.n_iter
        self.guess = None if found.failure or found.separation else found.params
        self.ridge = ridge
        return found

    def sketch(self, ridge: np.ndarray, tol: float) -> Estimate:
        return self.first_fit()

    def approach(self) -> np.ndarray:
        return self.penalties.start if self.first_fit().separation else super().approach()

    def likelihood(self, problem: Problem, found: Estimate, deviance: float) -> Likelihood:
        return Likelihood((self.search.problem.padding - deviance) / 2, 1.0)

    def mode(self, problem: Problem, found: Estimate) -> Mode:
        """The slope of the determinant is needed only along the way that each penalty moves the coefficients."""
        basis, covariance = found.covariance
        here, full = (
            problem.sweep(Request(found.coef, Want.OBSERVED, extents=True)),
            basis.covariance_to_user(covariance),
        )
        curvature = here.information + np.diag(self.ridge[basis.columns])
        if (found.separation is None) != (self.first_fit().separation is None):
            return Mode(found.params, full, np.nan)  # the criterion at a limit does not compare with that short of it
        if found.separation:
            curvature += np.diag(_LEAST_WEIGHT * here.extents**2)
        moves = self.penalties.diagonals * found.params @ full
        sizes = np.abs(basis.from_user(moves)) @ here.extents
        moves = moves[sizes > 0] / sizes[sizes > 0, None]
        nudged = (problem.sums(found.coef + _NUDGE * basis.from_user(move), Want.OBSERVED) for move in moves)
        slopes = np.array([np.vdot(covariance, each.information - here.information) / _NUDGE for each in nudged])
        log_determinant = log_determinant_of(solver.Factorisation(curvature))
        return Mode(found.params, full, log_determinant, np.linalg.lstsq(moves, slopes)[0])


def _rough_information(search: Search) -> np.ndarray:
    problem = search.problem
    kept, information = problem.basis.columns, np.zeros((problem.basis.n_columns,) * 2)
    information[np.ix_(kept, kept)] = problem.sums(problem.usual_start, Want.EXPECTED).information
    return information


def estimate_smooths(search: Search, terms: Sequence[SmoothTerm]) -> tuple[Search, Estimate]:
    """The search on the columns that stay, and the estimate at the best penalties, with its padding."""
    information, free, aliasing = _rough_information(search), free_columns(terms, search.problem.basis), None
    if not solver.Factorisation(information[np.ix_(free, free)], rank.SOUND_RATIO).kept.all():
        unpenalised = search.on_columns(np.flatnonzero(free))
        aliasing = unpenalised.drop_aliased()
        search = search.on_columns(np.delete(np.arange(len(free)), aliasing.dropped))
    constraints = shape_constraints(terms, search.problem.basis)
    outer = _Smoothness(search, Penalties.of(terms, information.diagonal()))
    summit = outer.summit(outer.approach())
    found, ridge = summit.found.estimate, outer.penalties.weighted(summit.position).sum(axis=0)
    if constraints:
        found = outer.fit(search.problem, ridge, Want.OBSERVED, constraints)
    found = concluded(outer, summit, found, terms, constraints)
    return search, found if aliasing is None else aliasing.noted_on(found)
