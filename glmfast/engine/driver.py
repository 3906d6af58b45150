"""The one driver: begin at the best valid start, apply remedies until the loop proves its answer, and conclude."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain

import numpy as np

from glmfast._native.enums import Status, Want
from glmfast.data.source import Source
from glmfast.data.tally import check_design
from glmfast.engine import limit, rank, remedies
from glmfast.engine.conclusion import conclude
from glmfast.engine.estimate import Estimate
from glmfast.engine.options import Options
from glmfast.engine.problem import Outcome, Problem, checked_problem
from glmfast.engine.records import NO_PENALTY, Goal, Penalty, Start, adjusted, for_estimate
from glmfast.engine.separation import is_separated_within
from glmfast.engine.starts import thinning
from glmfast.engine.starts.valid import refuse_start, valid_start
from glmfast.families.base import Family

_MOST_REMEDIES = 40  # each takes a step or a change of basis, so max_iter usually ends a fit first
_MOST_RECONDITIONINGS = 8
# Of `_how_far`: a row that runs off can seem still; its weight is lost to rounding; no finite optimum is expressible.
_FAR, _LOST, _HOPELESS = 1e3, 1e7, 1e20
_PATIENCE = 20  # slow steps before the conditioning is looked at
_WALKING = 1e-3  # a movement above this is on its way somewhere, and is not rounding


def estimate(source: Source, family: Family, options: Options = Options()) -> Estimate:  # noqa: B008
    """The estimate that minimises the deviance and any ridge, or what stands in its way. It gives no warnings."""
    problem, goal = checked_problem(source, family, options), for_estimate(options.tol, options.max_iter)
    if options.ridge is None and options.constraints is None:
        return settle(begin(problem, goal, NO_PENALTY, options), goal, options)
    penalty = remedies.in_working_basis(Penalty(options.ridge, None, options.constraints), problem.basis)
    free = np.ones(problem.basis.n_columns, bool) if options.ridge is None else options.ridge.matrix.diagonal() == 0
    runs_off = cache(partial(is_separated_within, problem, free, options.constraints))
    return settle(begin(problem, goal, penalty, options), goal, options, runs_off)


def patient(goal: Goal, problem: Problem) -> Goal:
    """A search for separation costs a few sweeps of many rows, but hundreds of a few."""
    slow_steps = 3 if problem.source.whole is None else 10
    return adjusted(goal, patience=slow_steps if problem.separable else _PATIENCE)


def own_starts(problem: Problem, penalty: Penalty) -> Iterator[Start]:
    """The starts that need no help from the caller. None is worked out before it is needed."""
    yield from thinning.starts(problem, valid_start(problem, penalty.constraints), penalty)


def begin(
    problem: Problem, goal: Goal, penalty: Penalty, options: Options, nearby: Iterable[Start] = (), path: bool = False
) -> Outcome:
    """The first run, from the first valid start: those `nearby`, the caller's, and then our own.

    On a `path` the next run may go on from this one.
    """
    given = () if options.start is None else (Start(problem.basis.from_user(options.start)),)
    insisted = bool(given) and not options.warm
    starts = chain(nearby, given, () if insisted else own_starts(problem, penalty))
    check_rank = penalty.ridge is None and penalty.lasso is None and goal.final != Want.SCORE_ONLY and problem.dense
    outcome = problem.solve(starts, patient(goal, problem), penalty, check_rank=check_rank, resumable=path)
    if outcome.status == Status.INVALID_START:
        check_design(problem.source)
        refuse_start(problem, outcome.coef, given=insisted)
    return outcome


def _is_accurate(outcome: Outcome, goal: Goal) -> bool:
    """Whether rounding leaves every row its digits. Its bias is the same in each step, so no step shows it."""
    figures, problem = outcome.figures, outcome.problem
    if goal.final == Want.SCORE_ONLY or not problem.dense:
        return figures.least_ratio > rank.LEAST_RATIO or outcome.penalty.lasso is not None
    spread = 1.0  # of eta, where each row's own size is what counts
    if not problem.family.valid.unit and figures.eta_min * figures.eta_max > 0:
        spread = max(figures.eta_min / figures.eta_max, figures.eta_max / figures.eta_min)
    return figures.least_ratio > rank.LEAST_RATIO and problem.loop.inflation() * spread * rank.LEAST_RATIO < 1


def _may_be_separated(outcome: Outcome) -> bool:
    """Convergence rules it out, unless the rows that run off are lost to rounding, or so far out as to seem still."""
    problem, figures = outcome.problem, outcome.figures
    far = problem.family.valid.unit and max(-figures.eta_min, figures.eta_max) > _FAR
    return bool(outcome.status != Status.CONVERGED or figures.least_ratio < rank.NO_RATIO or far) and problem.separable


def _is_proved(outcome: Outcome, goal: Goal) -> bool:
    settled = outcome.status == Status.CONVERGED and outcome.figures.movement <= goal.row_tol
    return settled and _is_accurate(outcome, goal)


def _how_far(outcome: Outcome) -> float:
    """The largest |eta|, over a typical one."""
    problem, furthest = outcome.problem, max(-outcome.figures.eta_min, outcome.figures.eta_max)
    return furthest / (problem.family.valid.unit or abs(problem.typical_eta) or 1.0)


def _is_running_off(outcome: Outcome, was_flat: bool) -> bool:
    """For a fit that no remedy could finish, and that is not separated."""
    if not outcome.problem.separable:
        return False
    if outcome.figures.least_ratio < rank.NO_RATIO and _how_far(outcome) > _LOST:
        return True
    return was_flat and outcome.status != Status.CONVERGED and not outcome.edge_width


def settle(
    outcome: Outcome,
    goal: Goal,
    options: Options,
    runs_off: Callable[[], bool] | None = None,
    find_limit: Callable[[Outcome], Estimate | None] | None = None,
) -> Estimate:
    """Carry a first run through to an estimate.

    Separated data are fitted in the limit. A penalised or bounded fit has no such limit, and gives `runs_off`, which
    says whether its free coefficients are separated. A problem with several predictors may give its own `find_limit`.
    """
    found = None
    if outcome.status == Status.SINGULAR:
        found = rank.find_rank(outcome.problem)
        rank.refuse_constrained(found, options.constraints)
        outcome = remedies.without_aliased(outcome, patient(goal, outcome.problem), found)
    if _is_proved(outcome, goal) and not _may_be_separated(outcome):
        return conclude(outcome, goal, found)
    goal, flat, restarted, n_reconditioned = patient(goal, outcome.problem), False, False, 0
    for _ in range(_MOST_REMEDIES):
        status, movement, doubtful = outcome.status, outcome.figures.movement, _may_be_separated(outcome)
        flat |= status == Status.FLAT
        for_rest = partial(settle, options=options)
        if doubtful and runs_off is None and (in_the_limit := limit.fit_in_the_limit(outcome, goal, for_rest, found)):
            return in_the_limit
        if find_limit and (in_the_limit := find_limit(outcome)):
            return in_the_limit
        if doubtful and status != Status.SLOW and ((runs_off and runs_off()) or _how_far(outcome) > _HOPELESS):
            return conclude(outcome, goal, found, running_off=True)
        if status == Status.OUT_OF_STEPS or _is_proved(outcome, goal):
            break
        if status == Status.SLOW:
            goal = goal._replace(patience=3 * goal.patience)
            outcome = remedies.hasten(outcome, goal)
        elif status == Status.SADDLE:
            outcome = remedies.leave_saddle(outcome, goal) or outcome._replace(status=Status.CONVERGED)
        elif n_reconditioned < _MOST_RECONDITIONINGS and (again := remedies.recondition(outcome, goal)):
            outcome, n_reconditioned = again, n_reconditioned + 1
        elif status == Status.CONVERGED:
            break
        elif goal.patience or (status == Status.FLAT and movement > _WALKING and outcome.figures.least_ratio):
            goal = goal._replace(patience=0)  # nothing more can be done for the loop, so let it persevere
            outcome = remedies.go_on(outcome, goal)
        elif not restarted and (again := remedies.leave_plateau(outcome, goal)):
            outcome, restarted = again, True
        else:
            break
    return conclude(outcome, goal, found, _is_running_off(outcome, flat))
