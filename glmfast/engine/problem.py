"""A source, a family and a basis, joined to the compiled loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from glmfast._native import rows, solver
from glmfast._native.enums import Curvature, Status, Want
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.cost import sweep_cost
from glmfast.data.source import Source
from glmfast.data.tally import Tally
from glmfast.engine import edge, tasks
from glmfast.engine.options import Options
from glmfast.engine.records import NO_PENALTY, Constraints, Figures, Goal, Penalty, Start, Traits
from glmfast.engine.sums import Request, Sums, sweep
from glmfast.families.base import Family
from glmfast.families.checks import checked_tally
from glmfast.families.ranges import typical_mean

_CHEAP_SWEEP = 40e3  # nanoseconds; it is not worth saving one of these
_NEAR = 1e-3  # of `Problem.edge_scale`; see Traits
_AT_EDGE = 1e-7  # a row this near the edge should have a constraint


class Outcome(NamedTuple):
    """One run of the loop. `problem.loop` holds the rest, such as the information, until the problem's next run."""

    problem: Problem
    penalty: Penalty  # as it was given
    status: int
    coef: np.ndarray
    figures: Figures
    constraints: Constraints | None  # the penalty's, and then any rows found on the edge

    @property
    def params(self) -> np.ndarray:
        """User coefficients."""
        return self.problem.basis.to_user(self.coef)

    @property
    def edge_width(self) -> float:
        """The distance within which rows count as on the edge, or 0 if the fit does not touch it."""
        return edge.edge_width(self.coef, self.constraints)


def centred_basis(source: Source, columns: np.ndarray | None = None) -> Basis:
    """The given columns (all by default), roughly centred if the intercept is among them."""
    sample = source.sample
    design = sample.design
    basis = plain_basis(design.n_columns) if columns is None else Basis(design.n_columns, columns)
    if not design.intercept or (columns is not None and (not len(columns) or columns[0] != 0)):
        return basis
    return Basis(design.n_columns, basis.columns, rows.Rows(design, basis, sample).centres())


class Problem:
    """Everything that stays fixed while coefficients change. Use one in one thread at a time."""

    def __init__(
        self, source: Source, family: Family, basis: Basis, tally: Tally, report: Callable[[float], None] | None = None
    ) -> None:
        self.source, self.family, self.basis, self.tally, self.report = source, family, basis, tally, report
        self.n_coef = len(basis.columns)

    def with_basis(self, basis: Basis) -> Self:
        return type(self)(self.source, self.family, basis, self.tally, self.report)

    @property
    def intercept(self) -> bool:
        """Whether the first working coefficient is the intercept."""
        return self.source.sample.design.intercept and self.n_coef > 0 and self.basis.columns[0] == 0

    @property
    def separable(self) -> bool:
        """Whether any response is at or past a limit that the mean reaches only as eta goes to infinity."""
        valid = self.family.valid
        return self.tally.y_min <= valid.y_lower or self.tally.y_max >= valid.y_upper

    @property
    def typical_mean(self) -> float:
        tally = self.tally
        return typical_mean(self.family.valid.means, tally.y_sum / tally.weight, tally.y_size / tally.weight)

    @property
    def typical_eta(self) -> float:
        return self.family.link.at(self.typical_mean)

    @property
    def room(self) -> float:
        """How far a typical row is from the edge of the valid range."""
        return self._distance(self.typical_mean)

    @cached_property
    def edge_scale(self) -> float:
        """The same for the response nearest the edge. A mean that belongs that near must not pass for one on it."""
        lower, upper = self.family.valid.means
        ends = (self._distance(y) for y in (self.tally.y_min, self.tally.y_max) if lower < y < upper)
        return min([self.room, *(distance for distance in ends if distance > 0)])

    def _distance(self, mu: float) -> float:
        (lower, upper), eta = self.family.valid.predictors, self.family.link.at(mu)
        return min(eta - lower, upper - eta)

    @property
    def curvature(self) -> Curvature:
        return self.family.curvature

    @property
    def share(self) -> float:
        """Of |eta|, in a row's scale of movement. Where tails are exponential, a change of 1 counts anywhere."""
        valid = self.family.valid
        slow_tail = not valid.unit or abs(self.family.link.at(valid.means.lower + 1e-8)) > 1e3
        return 1.0 if slow_tail else 1 / 32

    def sweep(self, request: Request) -> Sums:
        """The sums of the objective, over all rows."""
        sums = sweep(self.source, self.basis, self.family, request)
        if self.report is not None:
            self.report(sums.deviance)
        return sums

    def sums(self, coef: np.ndarray, want: Want = Want.SCORE_ONLY) -> Sums:
        return self.sweep(Request(coef, want))

    def extents(self, source: Source) -> np.ndarray:
        """The largest |x| of each working column, over the rows of `source`."""
        return tasks.extents(source, self.basis)

    @cached_property
    def cheap(self) -> bool:
        """Whether a sweep costs so little that it is not worth saving one."""
        if self.source.n_rows * (self.n_coef + 10) ** 2 < 1e5:  # too small to be worth costing
            return True
        cost = sweep_cost(self.source.sample.design, self.n_coef)
        return self.source.n_rows * cost.information + cost.matrix < _CHEAP_SWEEP

    @property
    def traits(self) -> Traits:
        source, valid, information_cost = self.source, self.family.valid, 1.0
        if not self.cheap:
            cost = sweep_cost(source.sample.design, self.n_coef)
            if source.access_cost <= cost.information:  # else each pass is dear, and X'WX adds little to it
                information_cost = (cost.information + cost.matrix / source.n_rows) / cost.score
        near = _NEAR * self.edge_scale if valid.predictors.restricted else 0.0
        return Traits(
            valid.predictors,
            valid.finite,
            valid.unit,
            self.share,
            near,
            self.curvature,
            information_cost,
            4 if self.cheap else 1,
        )

    def kernel(self) -> rows.Rows | None:
        """The rows as the loop can sweep them without calling Python, if it can."""
        whole, family = self.source.whole, self.family
        if whole is None or not family.compiled or self.report is not None:
            return None
        return rows.Rows(whole.design, self.basis, whole, family.kernel_model)

    @cached_property
    def loop(self) -> solver.Solver:
        if kernel := self.kernel():
            sweeper = kernel.sweeper_capsule()
        else:  # of a copy, lest the two keep each other and their matrices alive
            sweeper = partial(_sweep_for_loop, self.with_basis(self.basis))
        return solver.Solver(sweeper, self.n_coef, self.traits, self.basis.shift)

    def fitted_to(self, goal: Goal) -> Goal:
        """Where sweeps are cheap, the last step gets one however short it is."""
        return goal._replace(skip_tol=0.0) if goal.skip_tol < 1 and self.cheap else goal

    def run(self, starts: Iterable[Start], goal: Goal, penalty: Penalty, **settings: Any) -> Outcome:
        """Run the loop from the first of the starts that is valid. `settings` are those of `Solver.run`."""
        loop, goal = self.loop, self.fitted_to(goal)
        for start in starts:
            if (status := loop.run(start, goal, penalty, **settings)) != Status.INVALID_START:
                break
        return Outcome(self, penalty, status, loop.coef, loop.figures(Figures), loop.constraints)

    def solve(
        self,
        starts: Iterable[Start],
        goal: Goal,
        penalty: Penalty = NO_PENALTY,
        *,
        check_rank: bool = False,
        resumable: bool = False,
    ) -> Outcome:
        """As `run`, adding rows on the edge to the constraints as they get in the way.

        After a `resumable` run that converged, a start with no coefficients goes on from its end.
        """
        run = partial(self.run, find_edge=self.find_edge, resumable=resumable)
        outcome, (lower, upper) = run(starts, goal, penalty, check_rank=check_rank), self.family.valid.predictors
        figures = outcome.figures
        if (
            self.family.valid.predictors.restricted
            and outcome.status < Status.INVALID_START
            and min(figures.eta_min - lower, upper - figures.eta_max) < _AT_EDGE * self.edge_scale
            and not self.loop.active
            and (found := self.find_edge(outcome.coef, outcome.coef, outcome.constraints))
        ):
            # It came to the edge without ever being blocked, so no constraint holds it there yet.
            rest = goal._replace(max_iter=goal.max_iter - figures.n_iter)
            outcome = after(outcome, run([Start(outcome.coef)], rest, penalty._replace(constraints=found)))
        return outcome._replace(penalty=penalty) if outcome.penalty is not penalty else outcome

    def find_edge(self, coef: np.ndarray, trial: np.ndarray, known: Constraints | None) -> Constraints | None:
        return edge.find_edge(self.source, self.basis, self.family.valid, self.edge_scale, coef, trial, known)


def _sweep_for_loop(problem: Problem, **request: Any) -> np.ndarray:
    return problem.sweep(Request(**request)).values


def after(first: Outcome, second: Outcome) -> Outcome:
    """The second outcome, counting the work of both."""
    before, own = first.figures, second.figures
    total = own._replace(n_iter=before.n_iter + own.n_iter, n_sweeps=before.n_sweeps + own.n_sweeps)
    return second._replace(figures=total)


def checked_problem(source: Source, family: Family, options: Options) -> Problem:
    """The problem on the columns that `options` asks for, once the rows have passed their checks."""
    tally = checked_tally(source, family)
    return Problem(source, family, centred_basis(source, options.columns), tally, options.report)
