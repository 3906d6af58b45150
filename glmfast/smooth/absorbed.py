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
from glmfast.absorbed.freedom import connections
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import add_fields
from glmfast.data.splines import SmoothTerm
from glmfast.data.training import Training
from glmfast.effects.columns import prior_information
from glmfast.engine import outer, tasks
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem
from glmfast.engine.records import Constraints, Ridge
from glmfast.families.base import Family
from glmfast.fitted.absorption import partialled_rows
from glmfast.fitted.record import Fitted
from glmfast.fitted.smooths import SMOOTHED
from glmfast.smooth.criterion import Mode, Penalties
from glmfast.smooth.fitting import at_first_guess, best_fit, free_columns
from glmfast.smooth.search import Search, determinant_slope

_ALL_BUT_ABSORBED = 1e-4  # of a column's squared length: no less sets the scale of its penalty
_ON_THE_EDGE = (
    "some means are on the edge of their valid range, where the smoothness of a term cannot be chosen beside absorbed "
    "effects. Use a link with no edge"
)


def _of_rows(by_factor: Sequence[np.ndarray], chunk: Chunk) -> np.ndarray:
    """The sum of the values of each row's levels."""
    return np.sum([values.take(group.codes) for values, group in zip(by_factor, chunk.design.groups, strict=True)], 0)


def _slope(
    family: Family, found: Estimate, effects: Sequence[np.ndarray], variances: Sequence[np.ndarray], chunk: Chunk
) -> np.ndarray:
    offset = _of_rows(effects, chunk) + (0 if chunk.offset is None else chunk.offset)
    covariance = Covariance(plain_basis(len(found.coef)), found.covariance.matrix)
    rows = partialled_rows(found, chunk._replace(offset=offset))
    return determinant_slope(family, covariance, found.coef, rows, _of_rows(variances, chunk))


class _AbsorbedSearch(Search):
    """`solution` is that of the latest fit."""

    n_sketches = 1

    def __init__(self, fitter: Fitter, family: Family, penalties: Penalties) -> None:
        super().__init__(
            Problem(fitter.rows.source, family, fitter.panel.basis, fitter.tally), penalties, fitter.options
        )
        self.fitter = fitter
        panel = fitter.panel
        n_rest, rank = panel.n_effects - panel.n_lead, connections(panel).rank
        self.n_free += rank
        # Redundant effects have no part in the determinant, so the lesser factors' levels count for a little less.
        self.shares = np.append(np.ones(panel.n_lead), np.full(n_rest, (rank - panel.n_lead) / max(n_rest, 1)))
        self.solution: Solution

    def fit(self, problem: Problem, ridge: np.ndarray, final: Want, constraints: Constraints | None = None) -> Estimate:
        fitter = self.fitter
        fitter.ridge = ridge
        self.solution = fitter.solution(problem.family, fitter.fit(problem.family, self.options.tol, final))
        found = self.solution.estimate._replace(absorption=absorption_of(self.solution))
        self.n_iter += found.figures.n_iter
        return found._replace(failure=_ON_THE_EDGE) if fitter.edge_width else found

    def sketch(self, ridge: np.ndarray, tol: float) -> Estimate:
        return self.fit(self.problem, ridge, Want.OBSERVED)

    def predictor(self, found: Estimate) -> outer.Predictor:
        return self.fitter.predictor

    def bare_mode(self, found: Estimate) -> Mode:
        mode = super().bare_mode(found)
        return mode._replace(
            log_determinant=mode.log_determinant + (self.shares * np.log(self.solution.level_weights)).sum()
        )

    def mode(self, problem: Problem, found: Estimate) -> Mode:
        mode, solution, basis = self.bare_mode(found), self.solution, found.basis
        if problem.curvature == Curvature.CONSTANT:
            return mode
        variances = solution.panel.by_factor(self.shares / solution.level_weights)
        slope = problem.source.reduce(partial(_slope, problem.family, found, solution.linear.effects, variances))
        return mode._replace(determinant_slope=basis.from_user(np.eye(basis.n_columns)) @ slope)


def _solve(terms: Sequence[SmoothTerm], fitter: Fitter, family: Family) -> Solution:
    basis = fitter.panel.basis
    change = basis.from_user(np.eye(basis.n_columns))
    information = change @ prior_information(fitter.panel, fitter.rows.source).gram @ change.T
    squares = fitter.rows.source.reduce(partial(tasks.gram, plain_basis(basis.n_columns)), add_fields)[1].diagonal()
    penalties = Penalties.of(terms, np.maximum(information.diagonal(), _ALL_BUT_ABSORBED * squares))
    search = _AbsorbedSearch(fitter, at_first_guess(family), penalties)
    family, found = best_fit(search, family, terms, None, refitting=True)
    return search.solution._replace(family=family, estimate=found)


def fit_beside_absorbed(training: Training, family: Family, options: Options) -> Fitted:
    """A fit whose encoder has smooths and absorbed effects. It gives no warnings."""
    terms = training.encoder.smooths
    if held := [term.name for term in terms if term.rising is not None]:
        raise ValueError(f"{held[0]} cannot be held to a shape beside absorbed effects. Write them as terms, with C().")
    penalised = ~free_columns(terms, plain_basis(len(training.encoder.names)))
    options = options._replace(ridge=Ridge(np.diag(penalised.astype(float))))  # only to say which columns have one
    return fit_absorbed(training, family, options, partial(_solve, terms), SMOOTHED)
