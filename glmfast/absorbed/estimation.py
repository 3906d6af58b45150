"""Fit free effects by level with the one driver, leaving out separated rows as they come to light."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from glmfast._native import solver
from glmfast._native.enums import Status, Want
from glmfast.absorbed.pruning import Pruned, Selector, prune
from glmfast.absorbed.separation import separated_rows
from glmfast.base.errors import DomainError
from glmfast.data.chunk import Chunk
from glmfast.data.tally import Tally, tally
from glmfast.effects.columns import centre, orthogonalise
from glmfast.effects.information import Elimination
from glmfast.effects.panel import Linear, Panel
from glmfast.effects.problem import Additions, EffectsProblem
from glmfast.engine import driver, remedies
from glmfast.engine.conclusion import conclude, with_sums
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import Options
from glmfast.engine.outer import Refit, estimate_jointly
from glmfast.engine.problem import Outcome
from glmfast.engine.rank import NO_RATIO
from glmfast.engine.records import Goal, Start, for_deviance, for_estimate
from glmfast.families.base import Family
from glmfast.families.checks import checked_tally
from glmfast.families.compiled import ShapedFamily

_PATIENCE = 4  # slow steps between searches for separated rows
_CLEAR_STEPS = 25  # a fit in a restricted range that takes more is taken to be held up by the edge
_BARRIERS = np.geomspace(1e-1, 1e-9, 6)  # as shares of a typical row's deviance
_BARRIER_TOL = 1e-4
_ON_EDGE = 1e-6  # of a typical row's distance from it; the last barrier holds a row a thousand times nearer
_COVARIANCE_TOL = 1e-10  # the share of each variance that may be missed
_UNSOLVED = "the factors are so weakly connected that the equations for their effects could not be solved. Absorb fewer"


class _Separated(Exception):
    """The fit must begin again without these rows."""

    def __init__(self, chosen: Selector) -> None:
        self.chosen = chosen


class LevelRidge(NamedTuple):
    """The diagonal of a ridge, which leaves nothing but the intercept free."""

    columns: np.ndarray
    levels: np.ndarray  # of a lone factor, by their codes


class Solution(NamedTuple):
    """A fit with free effects. The estimate is of the dense columns alone."""

    rows: Pruned
    tally: Tally
    panel: Panel
    family: Family
    estimate: Estimate
    linear: Linear
    projections: np.ndarray  # of the estimate's working columns on the effects, under the final weights
    level_weights: np.ndarray  # the sum of those weights in each level
    edge_width: float  # within which rows are on the edge of the valid range; 0 if none is
    n_searches: int = 0  # that found separated rows


def _predictor(linear: Linear, chunk: Chunk) -> np.ndarray:
    return linear.of(chunk) if chunk.offset is None else linear.of(chunk) + chunk.offset


class Fitter:
    """Fits of one set of rows, each starting where the last ended."""

    def __init__(self, rows: Pruned, totals: Tally, options: Options, ridge: LevelRidge | None) -> None:
        self.rows, self.tally, self.options, self.panel = rows, totals, options, rows.panel()
        self.level_ridge = None if ridge is None else ridge.levels[self.panel.levels[0]]
        if ridge is None:
            orthogonalise(self.panel, rows.source, options.ridge is not None and options.ridge.matrix.diagonal() > 0)
        elif rows.source.sample.design.intercept:
            centre(self.panel, rows.source)
        self.coef: np.ndarray | None = None
        self.elimination: Elimination | None = None
        self.edge_width = 0.0
        self.ridge = None if ridge is None else ridge.columns  # the diagonal of one on the user's coefficients

    def _problem(self, family: Family, barrier: float = 0.0) -> EffectsProblem:
        transform = self.panel.transform
        additions = Additions(
            None if self.ridge is None else transform.T * self.ridge @ transform, self.level_ridge, barrier
        )
        return EffectsProblem(self.rows.source, self.panel, family, self.tally, self.options.report, additions)

    def _run(self, problem: EffectsProblem, starts: list[np.ndarray], goal: Goal) -> Outcome:
        """Convergence rules separation out. Short of that, look for it every few steps."""
        goal = goal._replace(patience=_PATIENCE * problem.separable)
        outcome = problem.solve(map(Start, starts), goal)
        if outcome.status == Status.INVALID_START:
            raise self._no_start(problem.family)
        while problem.separable and outcome.status != Status.CONVERGED:
            step, stuck = self.panel.to_user(problem.loop.move, missing=0.0), outcome.status != Status.SLOW
            if self.ridge is not None:  # a penalised coefficient cannot run off
                step.params[self.ridge > 0] = 0
            if chosen := separated_rows(self.rows, problem.family.valid, step, last_chance=stuck):
                problem.close()
                raise _Separated(chosen)
            if stuck:
                break
            outcome = remedies.go_on(outcome, goal)
        return outcome

    def _no_start(self, family: Family) -> DomainError:
        if self.options.start is not None:
            return DomainError("start is not valid: it gives some row no mean. Leave start out, and one will be found.")
        return DomainError(
            f"No start was found at which every row has {family.predictor_domain.describe('eta')} and a finite "
            "deviance. Rescale y, and check that the offset is on the scale of the link."
        )

    def _along_barrier(self, plain: EffectsProblem, goal: Goal, n_iter: int) -> Outcome:
        """An interior-point path. It serves for an edge that thousands of levels reach, as constraints would not."""
        coef = plain.start()
        sums = plain.sums(coef)
        for share in _BARRIERS:
            problem = self._problem(plain.family, share * min(abs(sums.deviance), sums.pearson) / self.tally.n_present)
            outcome = self._run(problem, [coef], for_deviance(_BARRIER_TOL, goal.max_iter))
            coef, n_iter = outcome.coef, n_iter + outcome.figures.n_iter
            problem.close()
        if _is_on_edge(outcome):
            self.edge_width = _ON_EDGE * plain.room
            figures = with_sums(outcome.figures, plain.sums(coef))
            outcome = outcome._replace(figures=figures._replace(movement=0.0, least_ratio=1.0, n_iter=0))
        else:
            outcome = self._run(plain, [coef], goal)
        return outcome._replace(figures=outcome.figures._replace(n_iter=n_iter + outcome.figures.n_iter))

    def _first_start(self, problem: EffectsProblem) -> np.ndarray:
        coef = problem.start()
        if self.options.start is not None:
            coef[: self.panel.n_columns] = problem.basis.from_user(self.options.start)
        return coef

    def fit(self, family: Family, tol: float, final: Want) -> Estimate:
        """The estimate, without its covariance."""
        problem, goal = self._problem(family), for_estimate(tol, self.options.max_iter, final)
        starts, self.edge_width = [self._first_start(problem) if self.coef is None else self.coef], 0.0
        restricted, self.elimination = family.valid.predictors.restricted, None
        limited = restricted and goal.max_iter > _CLEAR_STEPS
        outcome = self._run(problem, starts, goal._replace(max_iter=_CLEAR_STEPS) if limited else goal)
        if restricted and (_is_on_edge(outcome) or (limited and outcome.status != Status.CONVERGED)):
            outcome = self._along_barrier(problem, goal, outcome.figures.n_iter)
        if self.edge_width:
            found = conclude(outcome, goal, None)
        else:
            found = driver.settle(outcome, goal, self.options, runs_off=lambda: False)
            self.elimination = problem.elimination
        problem.close()
        self.coef = found.coef
        if self.ridge is not None:  # which the problem counts in its deviance
            deviance = found.figures.deviance - self.ridge @ np.square(self.linear.params)
            found = found._replace(figures=found.figures._replace(deviance=deviance))
        return found._replace(coef=found.coef[: self.panel.n_columns].copy())

    @property
    def linear(self) -> Linear:
        assert self.coef is not None
        return self.panel.to_user(self.coef)

    @property
    def predictor(self) -> Callable[[Chunk], np.ndarray]:
        """Each row's eta in the latest fit."""
        return partial(_predictor, self.linear)

    def _with_shape(self, family: ShapedFamily) -> tuple[Family, Estimate]:
        refit = Refit(
            lambda _, at_value, options: self.fit(at_value, options.tol, Want.SCORE_ONLY), lambda _: self.predictor
        )
        return estimate_jointly(self.rows.source, family, self.options, refit)

    def solve(self, family: Family) -> Solution:
        earlier = None
        if isinstance(family, ShapedFamily) and family.free:
            family, earlier = self._with_shape(family)
        elif pilot := family.pilot:
            earlier = self.fit(pilot, self.options.tol, Want.SCORE_ONLY)._replace(failure=None)
        found = self.fit(family, self.options.tol, Want.OBSERVED if family.observed_information else Want.EXPECTED)
        if earlier:
            figures = found.figures._replace(n_iter=earlier.figures.n_iter + found.figures.n_iter)
            found = found._replace(figures=figures, failure=earlier.failure or found.failure)
        return self.solution(family, found)

    def solution(self, family: Family, found: Estimate) -> Solution:
        """The latest fit, with its covariance."""
        panel, p = self.panel, self.panel.n_columns
        matrix, projections, weights = np.full((p, p), np.nan), panel.projections, np.full(panel.n_effects, np.nan)
        if elimination := self.elimination:
            projected = elimination.project_columns(_COVARIANCE_TOL)
            projections, weights = projections + projected.effects, elimination.information.weights + elimination.added
            floors = NO_RATIO * elimination.information.gram.diagonal()  # what is left under this is rounding
            if (factor := solver.Factorisation(projected.information, floors=floors)).kept.all():
                matrix = factor.inverse()
            if elimination.information.preconditioner.fell_short or not factor.kept.all():
                found = found._replace(failure=found.failure or _UNSOLVED)
        found = found._replace(covariance=Covariance(found.basis, matrix))
        return Solution(self.rows, self.tally, panel, family, found, self.linear, projections, weights, self.edge_width)


Finish = Callable[[Fitter, Family], Solution]


def _is_on_edge(outcome: Outcome) -> bool:
    problem, figures = outcome.problem, outcome.figures
    nearest = problem.family.valid.distance(np.array([figures.eta_min, figures.eta_max])).min()
    return bool(nearest < _ON_EDGE * problem.room)


def solve(
    rows: Pruned,
    family: Family,
    options: Options,
    singletons: bool = True,
    finish: Finish = Fitter.solve,
    ridge: LevelRidge | None = None,
) -> Solution | Pruned:
    """The fit to the rows that stay once the separated ones and any `singletons` are gone; or those, if none stays."""
    totals, valid = checked_tally(rows.source, family), family.valid
    family = family.vetted(rows.source).as_given()
    separable = ridge is None and (totals.y_min <= valid.y_lower or totals.y_max >= valid.y_upper)
    given, n_searches = rows.source, 0
    while not (rows := prune(rows, valid if separable else None, singletons)).empty:
        try:
            kept = totals if rows.source is given else tally(rows.source)
            return finish(Fitter(rows, kept, options, ridge), family)._replace(n_searches=n_searches)
        except _Separated as found:
            rows, n_searches = rows.without_separated(found.chosen), n_searches + 1
    return rows
