"""The elastic net at one strength after another, each starting from the last."""

from __future__ import annotations

from functools import cache, partial
from math import inf

import numpy as np

from glmfast._native.enums import Status, Want
from glmfast.data.basis import Basis
from glmfast.data.encoder import Encoder
from glmfast.data.source import Source
from glmfast.data.tally import check_design
from glmfast.engine import driver, edge
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem, checked_problem
from glmfast.engine.rank import find_rank
from glmfast.engine.records import Constraints, Penalty, Ridge, Start, for_estimate
from glmfast.engine.separation import is_separated_within
from glmfast.families.base import Family
from glmfast.penalties.columns import Narrowed, standard_deviations, subset
from glmfast.penalties.kinds import ElasticNet, Strengths

_SCREEN_FROM = 400  # columns; below this, X'WX on all of them costs less than the passes that screening adds
_LEAST_GROWTH = 100  # columns that may join the working set at once
_LOOKAHEAD = 0.7  # admit what would enter at this share of alpha, so that the set lasts for several steps
_EDGE_GROWTH = 4  # times as many join at an edge, where each new set costs about ten steps
_BALANCED = 1e-7  # relative, of a gradient and the forces against it


def _aliased(whole: Problem, free: np.ndarray, bounds: Constraints | None) -> np.ndarray:
    """A mask of the free columns that earlier free ones can stand in for. No penalty chooses, so they stay at zero."""
    aliased, free = np.zeros(len(free), bool), free & (True if bounds is None else ~bounds.rows.any(axis=0))
    if free.sum() > 1:
        aliased[find_rank(whole.with_basis(subset(whole.basis, np.flatnonzero(free)))).dropped] = True
    return aliased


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
        self.aliased = _aliased(whole, self.kept & ~self.strengths.penalised, options.constraints)
        self.screening = whole.n_coef >= _SCREEN_FROM and not self.kept.all()
        self.params, self.alpha = options.start, inf
        self.part: Narrowed | None = None
        self.constraints: Constraints | None = None  # in the coordinates of `part`, with any rows on the edge
        self.held: Constraints | None = None  # the rows that touch the edge, on all the columns
        self.resumable = False
        self.entry: np.ndarray | None = None
        self.runs_off = cache(partial(is_separated_within, whole, ~self.strengths.penalised, options.constraints))

    def _narrow(self, wanted: np.ndarray) -> None:
        self.part, self.resumable = Narrowed(self.whole, np.flatnonzero(wanted & ~self.aliased)), False
        given, held = self.options.constraints, self.held
        self.constraints = None if given is None else given._replace(rows=given.rows @ self.part.basis.matrix())
        if held is not None:
            held = held._replace(rows=np.ascontiguousarray(held.rows[:, self.part.columns]))
            self.constraints = held if self.constraints is None else edge.joined(self.constraints, held)

    def _run(self, alpha: float) -> Estimate:
        """Solve on the working set, and give the estimate in the coordinates of all the columns."""
        assert self.part is not None
        part, options = self.part, self.options
        lasso = alpha * self.strengths.lasso[part.columns] if self.strengths.lasso.any() else None
        ridge = Ridge(alpha * self.strengths.ridge_on(part.columns)) if self.strengths.ridge.any() else None
        goal = for_estimate(options.tol, options.max_iter, Want.SCORE_ONLY)
        own = Options(warm=self.params is not options.start)
        if self.params is not None:
            own = own._replace(start=part.problem.basis.to_user(part.basis.from_user(self.params)))
        nearby = [Start(None)] if self.resumable else []
        first = driver.begin(part.problem, goal, Penalty(ridge, lasso, self.constraints), own, nearby, path=True)
        found = driver.settle(first, goal, own, self.runs_off)
        self.resumable = found.coef is first.coef and first.status == Status.CONVERGED
        self.params, self.constraints = part.to_whole(found), first.constraints
        nothing = Covariance(Basis(self.whole.n_coef, np.zeros(0, np.int32)), np.zeros((0, 0)))
        basis = self.whole.basis if found.basis.shift is not None else self.whole.basis._replace(shift=None)
        return found._replace(basis=basis, coef=basis.from_user(self.params), covariance=nothing)

    def _measure(self, alpha: float, on_edge: bool) -> np.ndarray:
        """For each column, the alpha at which its coefficient would leave zero."""
        assert self.part is not None and self.params is not None
        gradient = self.part.score(self.params) - alpha * self.strengths.ridge_times(self.params)
        if not np.isfinite(gradient).all():
            check_design(self.whole.source)
        self.held = None
        if on_edge and self.constraints is not None:
            whole, coef = self.whole, self.whole.basis.from_user(self.params)
            self.held = edge.holding_rows(whole.source, whole.basis, whole.family.valid, coef, self.constraints)
            if (push := self._push(self.held.rows, gradient, alpha * self.strengths.lasso)) is None:
                return np.full(len(gradient), inf)
            gradient += push
        return np.abs(gradient) / np.where(self.strengths.lasso > 0, self.strengths.lasso, inf)

    def _push(self, rows: np.ndarray, gradient: np.ndarray, lasso: np.ndarray) -> np.ndarray | None:
        """What the edge adds to each column's gradient, by the multipliers that balance the nonzero coefficients.

        None if they do not prove the optimum of the working set, as when many sets of multipliers would balance them.
        """
        assert self.part is not None and self.params is not None
        inside, bounds = self.part.columns, self.options.constraints
        inside = inside if bounds is None else inside[~bounds.rows[:, inside].any(axis=0)]
        inside = inside[rows[:, inside].any(axis=0)]  # the edge has no hold on the others
        moving = inside[(self.params[inside] != 0) | (lasso[inside] == 0)]
        wanted, scales = lasso * np.sign(self.params) - gradient, np.linalg.norm(rows, axis=0)
        multipliers, _, rank, _ = np.linalg.lstsq((rows[:, moving] / scales[moving]).T, wanted[moving] / scales[moving])
        if bounds is not None and rank < len(rows):  # the bounded columns may need another set
            return None
        push, slack = np.maximum(multipliers, 0) @ rows, _BALANCED * (lasso + scales * np.linalg.norm(multipliers))
        balanced = (np.abs(push - wanted) <= slack)[moving].all()
        return push if balanced and (np.abs(gradient + push) <= lasso + slack)[inside].all() else None

    def _admit(self, entry: np.ndarray, alpha: float) -> bool:
        """Rebuild the working set if it lacks a column whose `entry` is above `alpha`."""
        assert self.part is not None and self.params is not None
        if np.delete(entry, self.part.columns).max(initial=0) <= alpha * (1 + 1e-9):
            return False
        wanted = self.kept | (self.params != 0)
        # The strong rule of Tibshirani et al. (2012), looking several steps ahead since each new set costs an X'WX.
        ranked = np.flatnonzero(~wanted & (entry > _LOOKAHEAD * alpha))
        growth = max(_LEAST_GROWTH, wanted.sum() // 2) * (1 if self.held is None else _EDGE_GROWTH)
        wanted[ranked[np.argsort(-entry[ranked])[:growth]]] = True
        if np.isinf(entry).all() or (self.held is not None and wanted.mean() > 0.5):
            wanted[:], self.screening = True, False
        self._narrow(wanted)
        return True

    def largest_alpha(self, l1_ratio: float) -> float:
        """The least alpha that leaves every penalised coefficient at zero; for a ridge, that of l1_ratio = 0.001."""
        penalised, bounds = self.strengths.penalised, self.options.constraints
        if self.whole.family.predictor_domain.restricted and not self.whole.intercept:
            raise ValueError("With no intercept, zero coefficients give no valid mean under this link. Pass alphas.")
        if not penalised.any():
            raise ValueError("No coefficient is penalised, so there is no path. Use fit, or change factors.")
        self.part, self.constraints = Narrowed(self.whole, np.flatnonzero(~penalised & ~self.aliased)), None
        self.resumable = False
        score = np.abs(self.part.score(self._run(0.0).params))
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
        elif self.screening and self.entry is not None and alpha < _LOOKAHEAD * self.alpha:
            self._admit(self.entry, alpha)
        n_iter = 0
        while True:
            found = self._run(alpha)
            n_iter += found.figures.n_iter
            if not self.screening or found.failure:
                break
            self.entry = self._measure(alpha, found.edge is not None)
            if not self._admit(self.entry, alpha):
                break
        self.alpha = alpha
        return found._replace(figures=found.figures._replace(n_iter=n_iter))
