"""What can be done for a run of the loop that ended short of a proved optimum. Each remedy gives the next outcome."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from glmfast._native import rows
from glmfast._native.enums import Curvature, Status, Want
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.chunk import Chunk
from glmfast.engine import rank, tasks
from glmfast.engine.problem import Outcome, Problem, after
from glmfast.engine.records import Goal, Penalty, Ridge, Start
from glmfast.engine.starts.pilot import log_linear_start
from glmfast.engine.starts.valid import near, refuse_start, valid_start
from glmfast.families.base import Family

_CAUTIOUS = 0.25  # a stride that keeps rows off even the double-exponential tails of cloglog and loglog
_LONG = 15  # steps, after which another model's fit is worth its cost as a start
_TIE = 1e-10  # of the objective
_OFF_SADDLE = 0.3  # of the scale of eta


def in_basis(penalty: Penalty, old: Basis, new: Basis) -> Penalty:
    """The penalty for coefficients on other columns, which span no more than the old ones. A lasso has no such form."""
    ridge, constraints = penalty.ridge, penalty.constraints
    if ridge is None and constraints is None:
        return penalty
    change = old.from_user(new.matrix().T).T
    if ridge is not None:
        centre = None if ridge.centre is None else new.from_user(old.to_user(ridge.centre))
        ridge = Ridge(change.T @ ridge.matrix @ change, centre)
    return Penalty(ridge, None, None if constraints is None else constraints._replace(rows=constraints.rows @ change))


def in_working_basis(penalty: Penalty, basis: Basis) -> Penalty:
    """From a penalty on the user's coefficients."""
    return in_basis(penalty, plain_basis(basis.n_columns), basis)


def _solve(outcome: Outcome, goal: Goal, problem: Problem, starts: Iterable[Start], penalty: Penalty) -> Outcome:
    rest = goal._replace(max_iter=goal.max_iter - outcome.figures.n_iter)
    return after(outcome, problem.solve(starts, rest, penalty))


def go_on(outcome: Outcome, goal: Goal) -> Outcome:
    """From where it stopped, with the rows already found on the edge."""
    held = outcome.penalty._replace(constraints=outcome.constraints)
    return _solve(outcome, goal, outcome.problem, [Start(outcome.coef)], held)._replace(penalty=outcome.penalty)


def without_aliased(outcome: Outcome, goal: Goal, found: rank.Rank) -> Outcome:
    """On the independent columns alone."""
    problem = outcome.problem.with_basis(found.basis)
    penalty = in_basis(outcome.penalty, outcome.problem.basis, found.basis)
    again = _solve(outcome, goal, problem, near(problem, found.carry(outcome.params), penalty), penalty)
    if again.status == Status.INVALID_START:
        refuse_start(problem, again.coef, given=False)
    return again


def _information_at(old: Basis, family: Family, coef: np.ndarray, new: Basis, chunk: Chunk) -> np.ndarray:
    """Of the new columns, with the weights that the old ones give: carrying `coef` over could make a row invalid."""
    weights = chunk.total_weights * tasks.row_terms(old, family, coef, chunk)[1].expected
    return rows.Rows(chunk.design, new).accumulate(None, weights)[1]


def recondition(outcome: Outcome, goal: Goal) -> Outcome | None:
    """On columns that are well conditioned under the present weights. None if there are no better ones."""
    old = outcome.problem
    if outcome.penalty.lasso is not None or outcome.edge_width or not (old.dense and old.one_predictor):
        return None

    def information(basis: Basis) -> np.ndarray:
        ridge = in_basis(outcome.penalty, old.basis, basis).ridge
        task = partial(_information_at, old.basis, old.family, outcome.coef, basis)
        return old.source.reduce(task) + (0 if ridge is None else ridge.matrix)

    basis = rank.recondition(old.basis, information)
    if basis is old.basis:
        return None
    problem, penalty = old.with_basis(basis), in_basis(outcome.penalty, old.basis, basis)
    again = _solve(outcome, goal, problem, near(problem, rank.carry(old.basis, outcome.coef, basis), penalty), penalty)
    return None if again.status == Status.INVALID_START else again


def _try_elsewhere(outcome: Outcome, goal: Goal, starts: Iterable[Start]) -> Outcome | None:
    """A run from other starts, if it ends no higher. It has a loop of its own, so that `outcome` stays whole."""
    again = _solve(outcome, goal, outcome.problem.with_basis(outcome.problem.basis), starts, outcome.penalty)
    return (
        again if again.figures.objective <= outcome.figures.objective + _TIE * abs(outcome.figures.objective) else None
    )


def leave_plateau(outcome: Outcome, goal: Goal) -> Outcome | None:
    """Rows whose weights have vanished show no way back, so begin again from middling means, in short steps."""
    if not outcome.problem.dense:
        return None
    start = Start(valid_start(outcome.problem, outcome.penalty.constraints))
    return _try_elsewhere(outcome, goal._replace(stride=_CAUTIOUS), [start])


def _other_starts(outcome: Outcome) -> Iterator[np.ndarray | None]:
    problem = outcome.problem
    yield valid_start(problem, outcome.penalty.constraints)
    if outcome.figures.n_iter >= _LONG and problem.curvature == Curvature.GENERAL and not outcome.penalty.constraints:
        yield log_linear_start(problem)


def hasten(outcome: Outcome, goal: Goal) -> Outcome:
    """For a slow run: another start that is already lower, or a better basis, or else more patience."""
    problem, penalty = outcome.problem, outcome.penalty
    for start in _other_starts(outcome) if problem.dense and penalty.ridge is None and penalty.lasso is None else ():
        lower = start is not None and (sums := problem.sums(start)).valid and sums.deviance < outcome.figures.deviance
        if lower and (better := _try_elsewhere(outcome, goal, [Start(start)])):
            return better
    return (outcome.figures.least_ratio < rank.LEAST_RATIO and recondition(outcome, goal)) or go_on(outcome, goal)


def leave_saddle(outcome: Outcome, goal: Goal) -> Outcome | None:
    """Go along the direction in which the objective curves down most. None if that leads nowhere lower."""
    problem, ridge = outcome.problem, outcome.penalty.ridge
    if outcome.penalty.lasso is not None or outcome.penalty.constraints is not None or not problem.dense:
        return None
    scales = 1 / np.where((extents := problem.loop.extents) > 0, extents, 1)
    curvature = problem.sums(outcome.coef, Want.OBSERVED).information + (0 if ridge is None else ridge.matrix)
    if not np.isfinite(curvature).all():
        return None
    direction = np.linalg.eigh(curvature * scales * scales[:, None]).eigenvectors[:, 0]
    move = direction * scales / np.abs(direction).sum() * (problem.family.valid.unit or abs(problem.typical_eta))
    again = _try_elsewhere(outcome, goal, (Start(outcome.coef + move * _OFF_SADDLE / 4**k) for k in range(8)))
    return again if again and again.figures.objective < outcome.figures.objective - outcome.figures.noise else None
