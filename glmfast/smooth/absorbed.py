"""Smooths beside absorbed effects, which count as unpenalised coefficients.

The determinant of the information is that of the effects' block times that of the columns less their projections. The
first is taken as the product of its diagonal. That is exact for one factor, and for weights that do not depend on the
fit. Otherwise it leaves out only how the overlap of the factors changes with the weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from glmfast._native.enums import Curvature, Want
from glmfast.absorbed.estimation import Fitter, Solution
from glmfast.absorbed.fitting import absorption_of, fit_absorbed
from glmfast.absorbed.freedom import rank_of_effects
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.splines import SmoothTerm
from glmfast.data.training import Training
from glmfast.effects.columns import prior_information
from glmfast.engine import outer
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem
from glmfast.engine.records import Constraints
from glmfast.families.base import Family
from glmfast.fitted.absorption import partialled_rows
from glmfast.fitted.record import Fitted
from glmfast.fitted.smooths import SMOOTHED
from glmfast.smooth.criterion import Mode, Penalties
from glmfast.smooth.fitting import at_first_guess, best_fit
from glmfast.smooth.search import Search, determinant_slope

_ON_THE_EDGE = (
    "some means are on the edge of their valid range, where the smoothness of a term cannot be chosen beside absorbed "
    "effects. Use a link with no edge"
)


def _slope(
    family: Family, found: Estimate, effects: Sequence[np.ndarray], variances: Sequence[np.ndarray], chunk: Chunk
) -> np.ndarray:
    offset, variance = (
        sum(values.take(group.codes) for values, group in zip(by_factor, chunk.design.groups, strict=True))
        for by_factor in (effects, variances)
    )
    rows = partialled_rows(found, chunk._replace(offset=offset + (0 if chunk.offset is None else chunk.offset)))
    return determinant_slope(
        family, Covariance(plain_basis(len(found.coef)), found.covariance.matrix), found.coef, rows, variance
    )


class _AbsorbedSearch(Search):
    """`solution` is that of the latest fit."""

    def __init__(self, fitter: Fitter, family: Family, penalties: Penalties) -> None:
        super().__init__(
            Problem(fitter.rows.source, family, fitter.panel.basis, fitter.tally), penalties, fitter.options
        )
        self.fitter = fitter
        self.n_free += rank_of_effects(fitter.panel)
        self.solution: Solution

    def fit(self, problem: Problem, ridge: np.ndarray, final: Want, constraints: Constraints | None = None) -> Estimate:
        fitter = self.fitter
        fitter.ridge = ridge
        self.solution = fitter.solution(problem.family, fitter.fit(problem.family, self.options.tol, final))
        found = self.solution.estimate._replace(absorption=absorption_of(self.solution))
        self.n_iter += found.figures.n_iter
        return found._replace(failure=_ON_THE_EDGE) if fitter.edge_width else found

    def predictor(self, found: Estimate) -> outer.Predictor:
        return self.fitter.predictor

    def bare_mode(self, found: Estimate) -> Mode:
        mode = super().bare_mode(found)
        return mode._replace(log_determinant=mode.log_determinant + np.log(self.solution.level_weights).sum())

    def mode(self, problem: Problem, found: Estimate) -> Mode:
        mode, solution, basis = self.bare_mode(found), self.solution, found.basis
        if problem.curvature == Curvature.CONSTANT:
            return mode
        variances = solution.panel.by_factor(1 / solution.level_weights)
        slope = problem.source.reduce(partial(_slope, problem.family, found, solution.linear.effects, variances))
        return mode._replace(determinant_slope=basis.from_user(np.eye(basis.n_columns)) @ slope)


def _solve(terms: Sequence[SmoothTerm], fitter: Fitter, family: Family) -> Solution:
    basis = fitter.panel.basis
    change = basis.from_user(np.eye(basis.n_columns))
    information = change @ prior_information(fitter.panel).gram @ change.T
    penalties = Penalties.of(terms, information.diagonal())
    penalties.diagonals[:, np.delete(np.arange(basis.n_columns), basis.columns)] = 0
    search = _AbsorbedSearch(fitter, at_first_guess(family), penalties)
    family, found = best_fit(search, family, terms, information, None, refitting=True)
    return search.solution._replace(family=family, estimate=found)


def fit_beside_absorbed(training: Training, family: Family, options: Options) -> Fitted:
    """A fit whose encoder has smooths and absorbed effects. It gives no warnings."""
    terms = training.encoder.smooths
    if held := [term.name for term in terms if term.rising is not None]:
        raise ValueError(f"{held[0]} cannot be held to a shape beside absorbed effects. Write them as terms, with C().")
    return fit_absorbed(training, family, options, partial(_solve, terms), SMOOTHED)
