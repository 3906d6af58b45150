"""Run the loop, and deal with whatever it hands back."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from glmfast.data.basis import Basis
from glmfast.data.source import Source
from glmfast.engine import thinning
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import (
    CONVERGED,
    EXPECTED,
    INVALID_START,
    N_TOTALS,
    OUT_OF_STEPS,
    SINGULAR,
    SLOW,
    STALLED,
    Constraints,
    Options,
    Ridge,
)
from glmfast.engine.problem import Outcome, Problem, checked_problem
from glmfast.engine.start import refuse_start, valid_start
from glmfast.engine.tally import check_design
from glmfast.families.base import Family

if TYPE_CHECKING:
    from glmfast.engine.rank import Rank

_SOUND_RATIO = 1e-7  # standard errors keep nine digits down to here
_SETTLED, _RUNNING_OFF = 1e-5, 5e-3  # relative changes of eta in the step after the last


def estimate(source: Source, family: Family, options: Options = Options()) -> Estimate:  # noqa: B008
    """The maximum-likelihood estimate, or what stands in its way. It gives no warnings."""
    return Fitting(checked_problem(source, family, options), options).run()


def failure_of(status: int, max_iter: int, running_off: bool) -> str | None:
    """Why a fit did not converge, if it did not."""
    if status == OUT_OF_STEPS:
        return f"it used all max_iter={max_iter} iterations. Raise max_iter, or give a start"
    if status != CONVERGED:
        return "no step lowers the deviance, though the score is not zero. Try another start or link"
    if running_off:
        return (
            "the deviance is flat while some coefficients run off towards infinity, as when a group's responses "
            "average at or past a limit of the mean. Try another link, or a penalty on every coefficient"
        )
    return None


class Fitting:
    """One fit in progress: the problem's basis changes as aliased and ill-conditioned columns come to light."""

    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options = problem, options
        self.rank: Rank | None = None
        self.n_iter = 0
        self.free = options.ridge is None and options.constraints is None  # else the optimum is taken to be finite
        # A search for separation costs a few sweeps of many rows, but hundreds of a few.
        slow_steps = 3 if problem.source.whole is None else 10
        self.patience = slow_steps if self.free and problem.separable else 0
        self.may_recondition = True

    def run(self) -> Estimate:
        return self.settle(self.begin())

    def _in_basis(self) -> tuple[Ridge | None, Constraints | None]:
        if self.free:
            return None, None
        ridge, constraints, basis = self.options.ridge, self.options.constraints, self.problem.basis
        change = basis.matrix()
        if ridge is not None:
            centre = None if ridge.centre is None else basis.from_user(ridge.centre)
            ridge = Ridge(change.T @ ridge.ridge @ change, centre)
        return ridge, None if constraints is None else constraints._replace(rows=constraints.rows @ change)

    def solve(
        self,
        start: np.ndarray,
        known: Constraints | None = None,
        check_rank: bool = False,
        curvature: np.ndarray | None = None,
    ) -> Outcome:
        ridge, constraints = self._in_basis()
        outcome = self.problem.solve(
            start,
            tol=self.options.tol,
            max_iter=self.options.max_iter - self.n_iter,
            ridge=ridge,
            constraints=known or constraints,
            patience=self.patience,
            stop_damped=self.may_recondition,
            check_rank=check_rank,
            curvature=curvature,
        )
        self.n_iter += outcome.figures.n_iter
        return outcome

    def begin(self) -> Outcome:
        """The first run, from the best start that is valid."""
        problem, options = self.problem, self.options
        check_rank = options.ridge is None
        if options.start is not None:
            outcome = self.solve(problem.basis.from_user(options.start), check_rank=check_rank)
            if outcome.status != INVALID_START:
                return outcome
            if not options.warm:
                check_design(problem.source)
                refuse_start(problem, outcome.coef, given=True)
        ridge, constraints = self._in_basis()
        base = valid_start(problem, constraints)
        for start, curvature in thinning.starts(problem, base, ridge, constraints):
            if (outcome := self.solve(start, check_rank=check_rank, curvature=curvature)).status != INVALID_START:
                return outcome
        check_design(problem.source)
        refuse_start(problem, base, given=False)

    def drop_aliased(self, params: np.ndarray) -> Outcome:
        """Go on from these user coefficients without the dependent columns."""
        from glmfast.engine.rank import find_rank, refuse_constrained

        self.rank = find_rank(self.problem)
        refuse_constrained(self.rank, self.options.constraints)
        self.problem = self.problem.with_basis(self.rank.basis)
        outcome = self.solve(self.rank.carry(params))
        if outcome.status == INVALID_START:  # the rounding of large cancelling terms can cross an edge
            outcome = self.solve(valid_start(self.problem, self._in_basis()[1]))
        if outcome.status == INVALID_START:
            refuse_start(self.problem, outcome.coef, given=False)
        return outcome

    def settle(self, outcome: Outcome) -> Estimate:
        if outcome.status == SINGULAR:
            outcome = self.drop_aliased(self.problem.basis.to_user(outcome.coef))
        figures = outcome.figures
        if outcome.status == CONVERGED and figures.least_ratio > _SOUND_RATIO and not figures.doubtful:
            return self.conclude(outcome)
        n_reconditioned = 0
        while True:
            drift = self._drift(outcome)
            if self.free and drift > _SETTLED:
                from glmfast.engine.limit import fit_in_the_limit

                if limit := fit_in_the_limit(self, outcome):
                    return limit
            if outcome.status != SLOW and self._far_out(outcome):
                return self.conclude(outcome._replace(status=CONVERGED), running_off=True)
            if outcome.status == SLOW:
                self.patience *= 3
                outcome = self.solve(outcome.coef, outcome.solver.constraints)
            elif outcome.figures.least_ratio <= _SOUND_RATIO and n_reconditioned < 3 and not self._edge_width(outcome):
                n_reconditioned += 1
                if n_reconditioned == 3:
                    self._persevere()
                outcome = self._recondition(outcome)
            elif outcome.status == STALLED and self.may_recondition:
                self._persevere()
                outcome = self.solve(outcome.coef, outcome.solver.constraints)
            else:
                return self.conclude(outcome, drift > _RUNNING_OFF and not self._edge_width(outcome))

    def _persevere(self) -> None:
        """From here on the loop hands nothing back, since nothing more can be done for it."""
        self.patience, self.may_recondition = 0, False

    def _far_out(self, outcome: Outcome) -> bool:
        """Whether eta is so large that rounding hides the score of the rows that are running off."""
        problem, furthest = self.problem, max(-outcome.figures.eta_min, outcome.figures.eta_max)
        return problem.separable and furthest > (1e12 if problem.family.valid.unit else 1e7 * abs(problem.typical_eta))

    def _drift(self, outcome: Outcome) -> float:
        if not self.problem.separable:
            return 0.0
        if outcome.status != CONVERGED or (outcome.figures.least_ratio < 1e-12 and not self._edge_width(outcome)):
            return np.inf
        from glmfast.engine.separation import drift

        return drift(self.problem, outcome.coef, outcome.solver.move)

    @staticmethod
    def _edge_width(outcome: Outcome) -> float:
        if outcome.solver.constraints is None:
            return 0.0
        from glmfast.engine.edge import edge_width

        return edge_width(outcome.coef, outcome.solver.constraints)

    def _recondition(self, outcome: Outcome) -> Outcome:
        from glmfast.engine.rank import recondition

        params, n_coef = self.problem.basis.to_user(outcome.coef), self.problem.n_coef

        def information(basis: Basis) -> np.ndarray:
            self.problem = self.problem.with_basis(basis)
            sums, ridge = self.problem.sums(basis.from_user(params), EXPECTED), self._in_basis()[0]
            return sums[N_TOTALS + n_coef :].reshape(n_coef, n_coef) + (0 if ridge is None else ridge.ridge)

        before = self.problem
        basis = recondition(before.basis, information)
        self.problem = before.with_basis(basis)
        if (again := self.solve(basis.from_user(params))).status != INVALID_START:
            return again
        self.problem = before
        return outcome

    def conclude(self, outcome: Outcome, running_off: bool = False) -> Estimate:
        problem, figures, edge = self.problem, outcome.figures, None
        failure = failure_of(outcome.status, self.options.max_iter, running_off)
        if width := self._edge_width(outcome):
            from glmfast.engine.edge import rows_on_edge

            edge = rows_on_edge(problem.source, problem.basis, problem.family.valid, outcome.coef, width)
        if figures.n_iter != self.n_iter:
            figures = figures._replace(n_iter=self.n_iter)
        covariance = Covariance(problem.basis, outcome.solver.covariance())
        probe = None if self.rank is None else self.rank.probe()
        return Estimate(problem.basis, outcome.coef, covariance, figures, problem.tally.nobs, failure, probe, edge)
