"""A source, a family and a basis, joined to the compiled loop."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmfast._native import rows, solver
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.cost import sweep_cost
from glmfast.data.source import Source
from glmfast.engine import tasks
from glmfast.engine.options import (
    DEFAULT_MAX_ITER,
    DEFAULT_TOL,
    EXPECTED,
    STALLED,
    Constraints,
    Figures,
    Options,
    Ridge,
)
from glmfast.engine.tally import Tally, checked_tally
from glmfast.families.base import Family
from glmfast.families.ranges import typical_mean

_CHEAP_SWEEP = 40e3  # nanoseconds
_NEAR = 1e-3  # of the typical distance from the edge


class Outcome(NamedTuple):
    """One run of the loop. `solver` holds the rest (information, constraints, ...) until the problem's next run."""

    status: int
    coef: np.ndarray
    figures: Figures
    solver: solver.Solver


def centred_basis(source: Source, columns: np.ndarray | None = None) -> Basis:
    """The given columns (all by default), roughly centred if the intercept is among them."""
    sample = source.sample
    design = sample.design
    basis = plain_basis(design.n_columns) if columns is None else Basis(design.n_columns, columns)
    if not design.intercept or (columns is not None and (not len(columns) or columns[0] != 0)):
        return basis
    return Basis(design.n_columns, basis.columns, rows.Rows(design, basis, sample).centres())


def _merge_sums(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return rows.merge_sums(first, second)


def sweep(
    source: Source,
    basis: Basis,
    family: Family,
    report: Callable[[float], None] | None,
    coef: np.ndarray,
    want: int,
    near: float = 0,
) -> np.ndarray:
    """The sums over all rows, laid out as in sums.pxd."""
    sums = source.reduce(partial(tasks.sums, basis, family, coef, want, near=near), _merge_sums)
    if report is not None:
        report(float(sums[0]))
    return sums


class Problem:
    """Everything that stays fixed while coefficients change. Use one in one thread at a time."""

    def __init__(
        self, source: Source, family: Family, basis: Basis, tally: Tally, report: Callable[[float], None] | None = None
    ) -> None:
        self.source, self.family, self.basis, self.tally, self.report = source, family, basis, tally, report
        self.n_coef = len(basis.columns)
        self._solver: solver.Solver | None = None
        self._typical_eta: float | None = None

    def with_basis(self, basis: Basis) -> Problem:
        return Problem(self.source, self.family, basis, self.tally, self.report)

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
        if self._typical_eta is None:
            self._typical_eta = self.family.link._at(self.typical_mean)
        return self._typical_eta

    @property
    def room(self) -> float:
        """How far a typical row is from the edge of the valid range."""
        lower, upper = self.family.predictor_domain
        return min(self.typical_eta - lower, upper - self.typical_eta)

    def sums(self, coef: np.ndarray, want: int) -> np.ndarray:
        return sweep(self.source, self.basis, self.family, self.report, coef, want)

    def reach(self, source: Source) -> np.ndarray:
        """The largest |x| of each working column, over the rows of `source`."""
        larger: Any = np.maximum
        return source.reduce(partial(tasks.reach, self.basis), larger)

    def settings(
        self,
        tol: float,
        max_iter: int,
        final: int,
        patience: int = 0,
        stop_damped: bool = False,
        check_rank: bool = False,
        cheap: bool = False,
    ) -> tuple[Any, ...]:
        """The struct Settings of state.pxd."""
        family, source = self.family, self.source
        information_cost = 1.0
        if not (cheap := cheap or source.n_rows * (self.n_coef + 10) ** 2 < 1e5):
            cost = sweep_cost(source.sample.design, self.n_coef)
            cheap = source.n_rows * cost.information + cost.matrix < _CHEAP_SWEEP
            information_cost = (cost.information + cost.matrix / source.n_rows) / cost.score
            if source.access_cost > cost.information:  # each pass is dear, and X'WX adds little to it
                information_cost = 0.0
        link = family.link.name if family.link.code else None
        traits = link in family.canonical_links, link in family.constant_links
        rest = tol, max_iter, information_cost, cheap, patience, stop_damped, check_rank, final
        return family.valid.predictors + traits + rest

    def sweeper(self) -> object:
        """What the loop calls for its sums."""
        whole, family = self.source.whole, self.family
        near = _NEAR * self.room if family.valid.predictors.restricted else 0.0
        if whole is None or not family.compiled or self.report is not None:
            return partial(sweep, self.source, self.basis, family, self.report, near=near)
        return rows.Rows(whole.design, self.basis, whole, family.kernel_model, near).sweeper_capsule()

    @property
    def loop(self) -> solver.Solver:
        if self._solver is None:
            self._solver = solver.Solver(self.sweeper(), self.n_coef)
        return self._solver

    def solve(
        self,
        start: np.ndarray | None,
        *,
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
        ridge: Ridge | None = None,
        lasso: np.ndarray | None = None,
        constraints: Constraints | None = None,
        final: int = EXPECTED,
        patience: int = 0,
        stop_damped: bool = False,
        check_rank: bool = False,
        curvature: np.ndarray | None = None,
        resumable: bool = False,
    ) -> Outcome:
        """Run the loop from a valid start, adding rows on the edge to the constraints as they get in the way.

        All arguments are in working coordinates; `lasso` adds ``2 * lasso @ |coef|`` to the deviance. With
        `final=SCORE_ONLY`, only the coefficients and the deviance are brought up to date with the last step.
        After a `resumable` run that converged, a start of None goes on from its end.
        """
        loop, shift = self.loop, self.basis.shift
        settings = self.settings(tol, max_iter, final, patience, stop_damped, check_rank)
        status = loop.run(start, settings, shift, ridge, constraints, self.find_edge, curvature, lasso, resumable)
        coef, figures, (lower, upper) = loop.coef, Figures._make(loop.figures), self.family.valid.predictors
        if (
            self.family.valid.predictors.restricted
            and status <= STALLED
            and min(figures.eta_min - lower, upper - figures.eta_max) < 1e-7 * self.room
            and not loop.active
            and (found := self.find_edge(coef, coef, loop.constraints))
        ):
            # It came to the edge without ever being blocked, so no constraint holds it there yet.
            settings = self.settings(tol, max_iter - figures.n_iter, final, patience, stop_damped)
            status = loop.run(coef, settings, shift, ridge, found, self.find_edge, None, lasso, resumable)
            coef, again = loop.coef, Figures._make(loop.figures)
            figures = again._replace(n_iter=figures.n_iter + again.n_iter, n_sweeps=figures.n_sweeps + again.n_sweeps)
        return Outcome(status, coef, figures, loop)

    def find_edge(self, coef: np.ndarray, trial: np.ndarray, known: Constraints | None) -> Constraints | None:
        from glmfast.engine.edge import find_edge

        return find_edge(self.source, self.basis, self.family.valid, self.room, coef, trial, known)


def checked_problem(source: Source, family: Family, options: Options) -> Problem:
    """The problem on the columns that `options` asks for, once the rows have passed their checks."""
    tally = checked_tally(source, family)
    return Problem(source, family, centred_basis(source, options.columns), tally, options.report)
