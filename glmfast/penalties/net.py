"""The elastic net at one strength after another, each starting from the last."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from glmfast.data.basis import Basis
from glmfast.data.encoder import Encoder
from glmfast.data.source import Source
from glmfast.engine import thinning
from glmfast.engine.driver import estimate, failure_of
from glmfast.engine.edge import edge_width, rows_on_edge
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import CONVERGED, INVALID_START, SCORE_ONLY, Constraints, Options, Ridge
from glmfast.engine.problem import Outcome, checked_problem
from glmfast.engine.start import refuse_start, valid_start
from glmfast.engine.tally import check_design
from glmfast.errors import DomainError
from glmfast.families.base import Family
from glmfast.penalties.columns import Narrowed, standard_deviations
from glmfast.penalties.kinds import ElasticNet, Strengths

_SCREEN_FROM = 400  # columns; below this, X'WX on all of them costs less than the passes that screening adds
_LEAST_GROWTH = 100  # columns that may join the working set at once
_LOOKAHEAD = 0.7  # admit what would enter at this share of alpha, so that the set lasts for several steps


class Net:
    """Holds the last solution, and on a wide design a working set of columns that is checked against the rest."""

    def __init__(self, source: Source, family: Family, penalty: ElasticNet, encoder: Encoder, options: Options) -> None:
        self.whole = whole = checked_problem(source, family, options)
        self.options = options
        unit = penalty.strengths(encoder, standard_deviations(whole) if penalty.standardize else 1.0)
        self.strengths = Strengths(unit.lasso * whole.tally.weight, unit.ridge * whole.tally.weight)
        self.kept = unit.lasso == 0  # always in the working set
        if options.constraints is not None:
            self.kept |= options.constraints.rows.any(axis=0)
        if family.predictor_domain.restricted and not whole.intercept:  # a valid start may need any column
            self.kept[:] = True
        self.screening = whole.n_coef >= _SCREEN_FROM and not self.kept.all()
        self.params, self.alpha = options.start, inf
        self.part: Narrowed | None = None
        self.constraints: Constraints | None = None  # in the coordinates of `part`, with any rows on the edge
        self.resumable = False
        self.entry: np.ndarray | None = None

    def _narrow(self, wanted: np.ndarray) -> None:
        self.part, self.resumable = Narrowed(self.whole, np.flatnonzero(wanted)), False
        given = self.options.constraints
        self.constraints = None if given is None else given._replace(rows=given.rows @ self.part.basis.matrix())

    def _run(self, alpha: float) -> Outcome:
        """Solve on the working set."""
        assert self.part is not None
        problem, columns, options = self.part.problem, self.part.columns, self.options
        lasso = alpha * self.strengths.lasso[columns] if self.strengths.lasso.any() else None
        ridge = Ridge(alpha * self.strengths.ridge_on(columns)) if self.strengths.ridge.any() else None
        for start, curvature in self._starts(ridge, lasso):
            outcome = problem.solve(
                start,
                tol=options.tol,
                max_iter=options.max_iter,
                ridge=ridge,
                lasso=lasso,
                constraints=self.constraints,
                final=SCORE_ONLY,
                curvature=curvature,
                resumable=True,
            )
            if outcome.status != INVALID_START:
                self.params, self.constraints = self.part.basis.to_user(outcome.coef), outcome.solver.constraints
                self.resumable = outcome.status == CONVERGED
                return outcome
            check_design(self.whole.source)
            if self.params is options.start is not None:
                break
        refuse_start(problem, outcome.coef, given=self.params is options.start is not None)

    def _starts(self, ridge: Ridge | None, lasso: np.ndarray | None) -> Iterator[tuple[Any, Any]]:
        assert self.part is not None
        problem = self.part.problem
        if self.resumable:
            yield None, None
        if self.params is not None:
            yield self.part.basis.from_user(self.params), None
        yield from thinning.starts(problem, valid_start(problem, self.constraints), ridge, self.constraints, lasso)

    def _measure(self, outcome: Outcome, alpha: float) -> np.ndarray:
        """For each column, the alpha at which its coefficient would leave zero."""
        assert self.part is not None and self.params is not None
        gradient = self.part.score(outcome.coef) - alpha * self.strengths.ridge_times(self.params)
        if not np.isfinite(gradient).all():
            check_design(self.whole.source)
        return np.abs(gradient) / np.where(self.strengths.lasso > 0, self.strengths.lasso, inf)

    def _admit(self, entry: np.ndarray, alpha: float) -> bool:
        """Rebuild the working set if it lacks a column whose `entry` is above `alpha`."""
        assert self.part is not None and self.params is not None
        if np.delete(entry, self.part.columns).max(initial=0) <= alpha * (1 + 1e-9):
            return False
        wanted = self.kept | (self.params != 0)
        # The strong rule of Tibshirani et al. (2012), looking several steps ahead since each new set costs an X'WX.
        ranked = np.flatnonzero(~wanted & (entry > _LOOKAHEAD * alpha))
        wanted[ranked[np.argsort(-entry[ranked])[: max(_LEAST_GROWTH, wanted.sum() // 2)]]] = True
        self._narrow(wanted)
        return True

    def largest_alpha(self, l1_ratio: float) -> float:
        """The least alpha that leaves every penalised coefficient at zero; for a ridge, that of l1_ratio = 0.001."""
        penalised, bounds = self.strengths.penalised, self.options.constraints
        if self.whole.family.predictor_domain.restricted and not self.whole.intercept:
            raise ValueError("With no intercept, zero coefficients give no valid mean under this link. Pass alphas.")
        if not penalised.any():
            raise ValueError("No coefficient is penalised, so there is no path. Use fit, or change factors.")
        self.part, self.constraints = Narrowed(self.whole, np.flatnonzero(~penalised)), None
        outcome = self._run(0.0)
        score = np.abs(self.part.score(outcome.coef))
        if not np.isfinite(score).all():
            check_design(self.whole.source)
        ridge = self.strengths.ridge_diagonal
        strength = self.strengths.lasso if l1_ratio >= 1e-3 else 1e-3 * np.sqrt(ridge * self.whole.tally.weight)
        self.part = None
        if bounds is not None:
            self.params = None
        return float((score[strength > 0] / strength[strength > 0]).max(initial=0))

    def solve(self, alpha: float) -> Estimate:
        if self.part is None:
            self._narrow(self.kept | (False if self.params is None else self.params != 0) | (not self.screening))
        elif self.entry is not None and alpha < _LOOKAHEAD * self.alpha:
            self._admit(self.entry, alpha)
        n_iter = 0
        while True:
            outcome = self._run(alpha)
            n_iter += outcome.figures.n_iter
            if not self.screening or outcome.status != CONVERGED:
                break
            if edge_width(outcome.coef, self.constraints):  # the edge's multipliers act on every column
                self.screening, self.entry = False, None
                self._narrow(np.ones(self.whole.n_coef, bool))
                continue
            self.entry = self._measure(outcome, alpha)
            if not self._admit(self.entry, alpha):
                break
        self.alpha = alpha
        return self._estimate(outcome, n_iter)

    @cached_property
    def _separated(self) -> bool:
        """Only free coefficients can run off to infinity, and they do so whatever the others are."""
        free, bounds = ~self.strengths.penalised, self.options.constraints
        if bounds is not None:
            free &= ~bounds.rows.any(axis=0)
        if not (self.whole.separable and free.any()):
            return False
        try:
            alone = estimate(
                self.whole.source, self.whole.family, Options(columns=np.flatnonzero(free).astype(np.int32))
            )
        except DomainError:
            return False
        return alone.separation is not None

    def _estimate(self, outcome: Outcome, n_iter: int) -> Estimate:
        assert self.part is not None and self.params is not None
        problem, valid, edge = self.part.problem, self.whole.family.valid, None
        if width := edge_width(outcome.coef, self.constraints):
            edge = rows_on_edge(problem.source, problem.basis, valid, outcome.coef, width)
        running_off = outcome.figures.n_sweeps > 8 and self._separated  # running off takes many steps to seem converged
        return Estimate(
            self.whole.basis,
            self.whole.basis.from_user(self.params),
            Covariance(Basis(self.whole.n_coef, np.zeros(0, np.int32)), np.zeros((0, 0))),
            outcome.figures._replace(n_iter=n_iter),
            self.whole.tally.nobs,
            failure_of(outcome.status, self.options.max_iter, running_off),
            edge=edge,
        )
