"""From checked rows to the estimate: the bases, the starts, the highest peak, and what stands in its way."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf, log
from typing import NamedTuple

import numpy as np

from glmfast._native.enums import Status, Want
from glmfast.base.errors import DomainError
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.source import Source
from glmfast.data.tally import NonFiniteDesign, Tally, check_design, tally
from glmfast.engine import driver, rank
from glmfast.engine.estimate import Estimate
from glmfast.engine.options import Options
from glmfast.engine.problem import Outcome, Problem, centred_basis
from glmfast.engine.rank import Rank
from glmfast.engine.records import NO_PENALTY, Goal, Penalty, Ridge, Start, for_deviance, for_estimate
from glmfast.engine.remedies import in_working_basis
from glmfast.engine.starts import thinning
from glmfast.engine.starts.valid import within_bounds
from glmfast.several import starts
from glmfast.several.approach import approach
from glmfast.several.encoder import Part, Role
from glmfast.several.families import COUNTED, Categorical, Multinomial, SeveralFamily, ZeroInflated, density_of
from glmfast.several.kernel import Stack, likelihood_of
from glmfast.several.limits import at_the_limit, limit_of, predictor_span
from glmfast.several.problem import SeveralProblem, rows_of

# These four are differences in minus twice the log-likelihood.
_TIE = 1e-6
_SAME_PEAK = 0.05  # on a sample of the rows, after a rough search
_CONTENDER = 20.0  # a peak that is this far below the best on a sample may yet be the highest on all the rows
_CLEAR_INFLATION = 50.0  # a fit that gains this on the limit with no inflation needs no steep starts
_DEAR_INFORMATION = 6.0  # in sweeps without it
_SCOUTING = for_deviance(1e-4, max_iter=30)._replace(row_tol=inf)
_LOST_VARIANCE = 1e10  # of a predictor: the rows behind it have lost their weight, though the steps came to rest
_COLLAPSE = 15.0  # of the log dispersion under the pilot's, in a fit that did not converge
_ROUNDING_COLLAPSE = 45.0  # and in one that only rounding stopped

_UNBOUNDED_DENSITY = (
    "some rows are fitted exactly while their dispersion goes to zero, so the likelihood has no maximum. Merge the "
    "levels of dispersion= that have few rows or one value of y, or drop terms from it"
)
_RUNNING_OFF = (
    "the likelihood is nearly flat while some coefficients run off towards infinity, as when there are few rows for "
    "each. Drop terms, or add a ridge penalty"
)
_ON_THE_EDGE = "the likelihood rises up to the edge of the link's valid range. Use a link with no edge, such as the log"


class Responses(NamedTuple):
    """Rows that have passed their checks."""

    source: Source
    tally: Tally
    counts: np.ndarray  # the weight of each category; or of the zeros and of the other responses


def _bases(rows: Responses, family: SeveralFamily, parts: tuple[Part, ...], columns: np.ndarray | None) -> list[Basis]:
    bases: list[Basis] = []
    for part in parts:
        own = None
        if columns is not None:
            own = np.flatnonzero(np.isin(part.first + np.arange(part.n_columns), np.r_[-1, columns])).astype(np.int32)
        if part.role is Role.THRESHOLDS or (part.role in (Role.ZERO, Role.DISPERSION) and part.design_index is None):
            bases.append(plain_basis(part.n_columns))
        elif part.role is Role.CATEGORY and bases:  # the categories share their design, and so one pass over it
            bases.append(bases[0])
        else:
            bases.append(centred_basis(rows_of(part, family, rows.source), own))
    return bases


def _ranks(rows: Responses, family: SeveralFamily, stack: Stack) -> list[rank.Rank]:
    """The independent columns of each part, among the rows that bear on it."""
    found: list[rank.Rank] = []
    for part, basis in zip(stack.parts, stack.bases, strict=True):
        if part.role is Role.THRESHOLDS:
            found.append(rank.Rank(basis, np.zeros((0, part.n_columns)), np.zeros(0, int), np.ones(part.n_columns)))
        elif part.role is Role.CATEGORY and found:
            found.append(found[0])
        else:
            source = rows_of(part, family, rows.source)
            found.append(rank.find_rank(Problem(source, family, basis, tally(source))))
    return found


def _joined_rank(stack: Stack, ranks: list[rank.Rank]) -> rank.Rank:
    basis = stack.joined()
    null, dropped, lengths = [np.zeros((0, basis.n_columns))], [np.zeros(0, int)], np.zeros(basis.n_columns)
    for part, own in zip(stack.parts, ranks, strict=True):
        skipped = int(part.first < 0)
        null.append(np.zeros((len(own.null), basis.n_columns)))
        null[-1][:, part.columns], lengths[part.columns] = own.null[:, skipped:], own.lengths[skipped:]
        if skipped:  # the thresholds stand in for the intercept
            null[-1][:, stack.parts[-1].columns] = -own.null[:, :1]
        dropped.append(part.first + own.dropped)
    return rank.Rank(basis, np.concatenate(null), np.concatenate(dropped), lengths)


def _check_designs(rows: Responses, family: SeveralFamily, parts: tuple[Part, ...]) -> None:
    for part in parts:
        try:
            check_design(rows_of(part, family, rows.source))
        except NonFiniteDesign as error:
            raise NonFiniteDesign(error.fault._replace(column=part.first + error.fault.column)) from None


def _working_ridge(ridge: Ridge, basis: Basis) -> Ridge:
    """The joined basis adds multiples of few columns, mostly intercepts, so this needs no dense product."""
    assert ridge.centre is None
    matrix = ridge.matrix[np.ix_(basis.columns, basis.columns)]
    if basis.replaced is not None and basis.combinations is not None:
        added = basis.combinations - np.eye(len(matrix))[basis.replaced]
        few = np.flatnonzero(added.any(axis=0))
        for side in matrix, matrix.T:
            side[basis.replaced] += added[:, few] @ side[few]
    return Ridge(matrix)


class Search:
    """The problem that a family and some rows make, and the search for its highest peak."""

    def __init__(self, rows: Responses, family: SeveralFamily, parts: tuple[Part, ...], options: Options) -> None:
        self.rows, self.family, self.options = rows, family, options
        self.rank: Rank | None = None
        self.zero_share = float(rows.counts[0] / rows.counts.sum())
        self._pose(Stack(likelihood_of(family, parts), parts, tuple(_bases(rows, family, parts, options.columns))))

    def _pose(self, stack: Stack) -> None:
        rows = self.rows
        self.problem = problem = SeveralProblem(rows.source, self.family, stack, rows.tally, self.options.report)
        if isinstance(self.family, Categorical):
            problem.usual_start = starts.categorical_start(problem, rows.counts)
            return
        self.pilot = starts.fit_pilot(problem)
        if not self.pilot.dispersion and stack.parts[-1].role is Role.DISPERSION:
            raise ValueError(
                "The mean fits every row exactly, so there is no dispersion to estimate. Use fewer coefficients or "
                "more rows."
            )
        problem.stack = stack._replace(unit=self.pilot.unit)
        problem.usual_start = starts.density_start(problem, self.pilot, self.zero_share)

    def on_columns(self, columns: np.ndarray) -> Search:
        """The search with only these of the coefficients."""
        return Search(self.rows, self.family, self.problem.stack.parts, self.options._replace(columns=columns))

    def drop_aliased(self) -> Rank:
        """Leave out the dependent columns of each part, and recondition those that are nearly so."""
        stack = self.problem.stack
        _check_designs(self.rows, self.family, stack.parts)
        ranks = _ranks(self.rows, self.family, stack)
        stack = stack._replace(bases=tuple(each.basis for each in ranks))
        self.rank = _joined_rank(stack, ranks)
        rank.refuse_constrained(self.rank, self.options.constraints)
        self._pose(stack)
        return self.rank

    def _begin(self, start: np.ndarray, goal: Goal, penalty: Penalty, near: bool) -> Outcome:
        problem = self.problem.on(self.problem.source)
        if penalty.constraints is not None:
            start = within_bounds(problem, start, penalty.constraints)
        tries = [Start(start)] if near else list(thinning.starts(problem, start, penalty))
        cold, n_steps = not near and len(tries) == 1 and penalty.lasso is penalty.constraints is None, 0
        if cold and isinstance(self.family, Multinomial) and problem.traits.information_cost > _DEAR_INFORMATION:
            start, n_steps = approach(problem, self.rows.counts, penalty.ridge, goal.max_iter)
            tries, goal = [Start(start)], goal._replace(max_iter=goal.max_iter - n_steps)
        testing = self.rank is None and penalty.ridge is None and penalty.lasso is None
        outcome = problem.solve(tries, driver.patient(goal, problem), penalty, check_rank=testing)
        return outcome._replace(figures=outcome.figures._replace(n_iter=outcome.figures.n_iter + n_steps))

    def _settle(self, outcome: Outcome, goal: Goal) -> Estimate:
        problem, ridge = self.problem, outcome.penalty.ridge
        found = driver.settle(outcome, goal, self.options, find_limit=limit_of)
        variances = found.covariance.matrix.diagonal()
        lost = len(variances) and not (variances * outcome.problem.loop.extents**2).max() < _LOST_VARIANCE
        if lost and found.separation is None:
            found = at_the_limit(problem, found.coef, found.figures, ridge and ridge.matrix) or found
        return found

    def _scout(self, candidates: Iterable[np.ndarray], few: SeveralProblem, penalty: Penalty) -> list[Outcome]:
        return [few.run([Start(start)], _SCOUTING, penalty) for start in candidates]

    def _peaks(self, penalty: Penalty) -> list[np.ndarray]:
        """Points near the peaks of a mixture that could be the highest. On many rows, a sample finds them."""
        problem, every = self.problem, starts.thinning_for(self.problem)
        sample = problem.source.thinned(every) if every > 1 else None
        few, every = problem.on(sample or problem.source), every if sample else 1
        ridge = penalty.ridge and penalty.ridge._replace(matrix=penalty.ridge.matrix / every)
        if sample:  # hold the levels that the sample lacks or separates
            ridge = Ridge(np.diag(thinning.one_row_of_information(problem, sample)), problem.usual_start).plus(ridge)
        share = Penalty(ridge, None if penalty.lasso is None else penalty.lasso / every)
        candidates, at_no_inflation = starts.mixture_starts(few, self.zero_share)
        found = self._scout(candidates, few, share)
        if at_no_inflation < min(each.figures.deviance for each in found) + _CLEAR_INFLATION:
            found += self._scout(starts.steep_starts(few, candidates[-1]), few, share)
        found = sorted(
            (each for each in found if each.figures.objective < inf), key=lambda each: each.figures.objective
        )
        heights = np.array([each.figures.objective for each in found])
        distinct = (np.diff(heights, prepend=-inf) > _SAME_PEAK) & (heights <= heights.min(initial=inf) + _CONTENDER)
        return [each.coef for each, wanted in zip(found, distinct, strict=True) if wanted] or [problem.usual_start]

    def estimate(
        self, penalty: Penalty = NO_PENALTY, final: Want = Want.OBSERVED, nearby: np.ndarray | None = None
    ) -> Estimate:
        """The highest peak under a penalty on the user's coefficients, with the padding still in its figures.

        With the coefficients of a `nearby` fit, it is the peak that is uphill of them.
        """
        options, problem = self.options, self.problem
        goal = for_estimate(options.tol, options.max_iter, final)
        own = in_working_basis(Penalty(constraints=penalty.constraints or options.constraints), problem.basis)._replace(
            ridge=penalty.ridge and _working_ridge(penalty.ridge, problem.basis),
            lasso=None if penalty.lasso is None else penalty.lasso[problem.basis.columns],
        )
        if nearby is not None:
            candidates = [problem.basis.from_user(nearby)]
        elif options.start is not None:
            given = problem.basis.from_user(options.start) if self.rank is None else self.rank.carry(options.start)
            candidates = [given]
        else:
            candidates = self._peaks(own) if isinstance(self.family, ZeroInflated) else [problem.usual_start]
        best: Estimate | None = None
        for start in candidates:
            outcome = self._begin(start, goal, own, near=nearby is not None or options.start is not None)
            if outcome.status == Status.SINGULAR:
                self.drop_aliased()
                return self.estimate(penalty, final)
            if outcome.status != Status.INVALID_START:
                found = self._settle(outcome, goal)
                best = found if best is None or found.figures.objective < best.figures.objective - _TIE else best
        if best is None and nearby is not None:
            return self.estimate(penalty, final)
        if best is None:
            raise self._no_start()
        return self._explained(best if self.rank is None else self.rank.noted_on(best))

    def _no_start(self) -> DomainError:
        _check_designs(self.rows, self.family, self.problem.stack.parts)
        if self.options.start is not None:
            return DomainError(
                "start is not valid: some row has no valid mean or no likelihood there, as when thresholds are out of "
                "order. Leave start out, and a valid one will be found."
            )
        return DomainError(
            "The fit cannot begin: the likelihood of some row underflows. Rescale y, and check that the offset is on "
            "the scale of the link, and that any bounds leave the thresholds in order."
        )

    def _explained(self, found: Estimate) -> Estimate:
        """With a better reason for a failure than the driver can know."""
        problem, density = self.problem, density_of(self.family)
        first, last = problem.stack.parts[0], problem.stack.parts[-1]
        if last.role is Role.DISPERSION and not isinstance(density, COUNTED):
            floor = log(self.pilot.dispersion) - (_COLLAPSE if found.failure else _ROUNDING_COLLAPSE)
            if found.figures.eta_min < floor and predictor_span(problem, last, found.params)[0] < floor:
                return found._replace(failure=_UNBOUNDED_DENSITY, separation=None)
        if found.failure and density.predictor_domain.restricted:
            nearest = density.valid.distance(np.array(predictor_span(problem, first, found.params))).min()
            if nearest < 1e-6 * problem.stack.unit:
                return found._replace(failure=_ON_THE_EDGE)
        return (
            found._replace(failure=_RUNNING_OFF)
            if found.failure and found.figures.n_iter < self.options.max_iter
            else found
        )

    def without_padding(self, found: Estimate) -> Estimate:
        """The estimate as it is reported: its deviance is minus twice the log-likelihood."""
        figures, padding = found.figures, self.problem.padding
        return found._replace(
            figures=figures._replace(objective=figures.objective - padding, deviance=figures.deviance - padding)
        )
