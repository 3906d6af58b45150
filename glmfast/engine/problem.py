"""A source, a family and a basis, joined to the compiled loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from glmfast._native import rows, solver
from glmfast._native.enums import Curvature, Status, Want
from glmfast.base.caching import cached
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.cost import Cost, sweep_cost
from glmfast.data.source import Source
from glmfast.data.tally import Tally
from glmfast.engine import edge, tasks
from glmfast.engine.options import Options
from glmfast.engine.records import NO_PENALTY, Constraints, Figures, Goal, Penalty, Start, Traits, adjusted
from glmfast.engine.sums import Request, Sums, kernel_of, sweep
from glmfast.families.base import Family
from glmfast.families.checks import checked_tally
from glmfast.families.ranges import typical_mean

if TYPE_CHECKING:
    from glmfast._native.shared import SharedRows

_CHEAP_SWEEP = 40e3  # nanoseconds; it is not worth saving one of these
_DEAR_TERMS = 4  # how much several predictors, or a family in Python, slow a sweep
_NEAR = 1e-3  # of `Problem.room`; see Traits
_LEAST_SCALE = 1e-8  # responses that are all but on the edge leave its margin as it is
_AT_EDGE = 1e-7  # a row this near the edge should have a constraint

FindEdge = Callable[[np.ndarray, np.ndarray, Constraints | None], Constraints | None]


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
    centres = rows.Rows(design, basis, sample).centres()
    if 1 in centres.tolist():  # an indicator whose zeros are rare
        centres[centres == 1] = 0
    return Basis(design.n_columns, basis.columns, centres)


class Problem:
    """Everything that stays fixed while coefficients change. Use one in one thread at a time."""

    dense = True  # whether the loop holds the information as a matrix; see engine/structure.py
    one_predictor = True  # whether that is all a row has, with the terms of `family`
    usual_start: np.ndarray | None = None  # valid coefficients, from a problem that knows its own

    def __init__(
        self, source: Source, family: Family, basis: Basis, tally: Tally, report: Callable[[float], None] | None = None
    ) -> None:
        self.source, self.family, self.basis, self.tally, self.report = source, family, basis, tally, report
        self.n_coef = len(basis.columns)

    def with_basis(self, basis: Basis) -> Self:
        return type(self)(self.source, self.family, basis, self.tally, self.report)

    def with_family(self, family: Family) -> Self:
        return type(self)(self.source, family, self.basis, self.tally, self.report)

    def on(self, source: Source) -> Problem:
        """The same problem on a sample of its rows, with no reports."""
        return Problem(source, self.family, self.basis, self.tally)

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
    def row_information(self) -> float:
        """The working weight of a typical row."""
        tally = self.tally
        y = tally.y_max if self.family.kind is None else self.typical_mean  # a user's likelihood needs a real one
        with np.errstate(all="ignore"):
            terms = self.family.terms(np.array([y]), None, np.array([self.typical_eta]))
            return float(terms.expected[0] * tally.weight / tally.n_present)

    @property
    def room(self) -> float:
        """How far a typical row is from the edge of the valid range."""
        return self._distance(self.typical_mean)

    @cached
    def edge_scale(self) -> float:
        """The same for the response nearest the edge. A mean that belongs that near must not pass for one on it."""
        means, ends = self.family.valid.means, (self.tally.y_min, self.tally.y_max)
        if all(means.lower < y < means.upper for y in ends):
            return min([self.room, *(distance for y in ends if (distance := self._distance(y)) > 0)])
        nearest = self.source.responses().reduce(partial(edge.nearest_response, self.family), min)
        return min(max(nearest, _LEAST_SCALE * self.room), self.room)

    def _distance(self, mu: float) -> float:
        (lower, upper), eta = self.family.valid.predictors, self.family.link.at(mu)
        return min(eta - lower, upper - eta)

    @property
    def curvature(self) -> Curvature:
        return self.family.curvature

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

    @cached
    def cost(self) -> Cost:
        return sweep_cost(self.source.sample.design, self.n_coef)

    @property
    def sweep_time(self) -> float:
        """Rough nanoseconds on one core, with X'WX."""
        per_row = self.cost.information * (1 if self.one_predictor and self.family.compiled else _DEAR_TERMS)
        return self.source.n_rows * (per_row + self.source.access_cost) + self.cost.matrix

    @cached
    def cheap(self) -> bool:
        """Whether a sweep costs so little that it is not worth saving one."""
        if self.source.n_rows * (self.n_coef + 10) ** 2 < 1e5:  # too small to be worth costing
            return True
        return self.source.n_rows * self.cost.information + self.cost.matrix < _CHEAP_SWEEP

    @property
    def traits(self) -> Traits:
        source, valid, information_cost = self.source, self.family.valid, 1.0
        if not self.cheap:
            cost = self.cost
            if source.access_cost <= cost.information:  # else each pass is dear, and X'WX adds little to it
                information_cost = (cost.information + cost.matrix / source.n_rows) / cost.score
        near = _NEAR * self.room if valid.predictors.restricted else 0.0
        return Traits(
            valid.predictors,
            valid.finite,
            valid.unit,
            valid.share,
            near,
            self.curvature,
            information_cost,
            4 if self.cheap else 1,
        )

    def kernel(self) -> rows.Rows | SharedRows | None:
        """The rows as the loop can sweep them without calling Python, if it can."""
        return kernel_of(self.source, self.basis, self.family) if self.report is None else None

    @cached
    def loop(self) -> solver.Solver:
        if kernel := self.kernel():
            sweeper = kernel.sweeper_capsule()
        else:  # of a copy, lest the two keep each other and their matrices alive
            sweeper = partial(_sweep_for_loop, self.with_basis(self.basis))
        return solver.Solver(sweeper, self.n_coef, self.traits, self.basis.shift)

    def fitted_to(self, goal: Goal) -> Goal:
        """Where sweeps are cheap, the last step gets one however short it is."""
        return adjusted(goal, skip_tol=0.0) if goal.skip_tol < 1 and self.cheap else goal

    def run(
        self,
        starts: Iterable[Start],
        goal: Goal,
        penalty: Penalty,
        find_edge: FindEdge | None = None,
        check_rank: bool = False,
        resumable: bool = False,
    ) -> Outcome:
        """Run the loop from the first of the starts that is valid. The last arguments are those of `Solver.run`."""
        loop, goal = self.loop, self.fitted_to(goal)
        for start in starts:
            if (status := loop.run(start, goal, penalty, find_edge, check_rank, resumable)) != Status.INVALID_START:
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
        outcome = self.run(starts, goal, penalty, self.find_edge, check_rank, resumable)
        figures, (lower, upper) = outcome.figures, self.family.valid.predictors
        if (
            self.family.valid.predictors.restricted
            and outcome.status < Status.INVALID_START
            and min(figures.eta_min - lower, upper - figures.eta_max) < _AT_EDGE * self.room
            and not self.loop.active
            and (found := self.find_edge(outcome.coef, outcome.coef, outcome.constraints))
        ):
            # It came to the edge without ever being blocked, so no constraint holds it there yet.
            rest = goal._replace(max_iter=goal.max_iter - figures.n_iter)
            held = penalty._replace(constraints=found)
            outcome = after(outcome, self.run([Start(outcome.coef)], rest, held, self.find_edge, resumable=resumable))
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
