"""On many rows, get close on a fraction of them first. This only ever supplies a start."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from glmfast._native.enums import Curvature, Status
from glmfast.data.source import Source
from glmfast.engine.problem import Problem
from glmfast.engine.records import Penalty, Ridge, Start, for_start
from glmfast.engine.starts.correction import corrected_step

_LEAST_ROWS = 4096
_ROWS_PER_COEFFICIENT = 50
_STAGE_TIME = 350e3  # nanoseconds; a stage saves a sweep or so, which must take longer than this to repay it
_LAST_STAGE = 8  # from one row in this many, Newton's method needs three sweeps of all rows


def _stages(problem: Problem) -> list[int]:
    """How thinly to sample at each stage."""
    tally, family = problem.tally, problem.family
    if tally.n_present < 4 * _LEAST_ROWS or problem.curvature == Curvature.CONSTANT:
        return []
    if not problem.source.lazy and problem.sweep_time < _STAGE_TIME:
        return []
    if problem.n_coef == 1 and problem.intercept and tally.offset_min == tally.offset_max:  # the mean is a better start
        return []
    informative = 1.0
    if family.valid.separable and family.support.closed and family.support.lower == 0:  # rare events carry it all
        mean = tally.y_sum / tally.weight
        rate = min(mean, family.support.upper - mean) * max(1.0, tally.weight / tally.n_present)
        informative = min(1.0, 10 * rate)
    dear = problem.sweep_time > 4 * _STAGE_TIME
    every = int(tally.n_present / max(_LEAST_ROWS, _ROWS_PER_COEFFICIENT * problem.n_coef / max(informative, 1e-9)))
    return [] if every < 4 else [every] if every < 2 * _LAST_STAGE or not dear else [every, _LAST_STAGE]


def _blends(start: Start, base: np.ndarray) -> Iterator[Start]:
    """A start fitted to some rows may be invalid for others, and `base` never is."""
    assert start.coef is not None
    yield start
    yield from (Start(base + share * (start.coef - base)) for share in (0.97, 0.8, 0.4))
    yield Start(base)


def starts(problem: Problem, base: np.ndarray, penalty: Penalty) -> Iterable[Start]:
    """Starts to try in turn, down to the valid `base`."""
    if not (plan := _stages(problem)):
        return [Start(base)]
    near, information = _close_in(problem, base, plan, penalty)
    if problem.source.access_cost > problem.cost.information:
        information = None  # the true one comes almost free with the first pass
        if problem.one_predictor and all(part is None for part in penalty):
            near = corrected_step(problem, near, plan[-1])
    return _blends(Start(near, information), base)


def _close_in(
    problem: Problem, base: np.ndarray, plan: list[int], penalty: Penalty
) -> tuple[np.ndarray, np.ndarray | None]:
    tally, coef, information, stiffness = problem.tally, base, None, None
    for every in plan:
        source = problem.source.thinned(every)
        if source is None:
            break
        if stiffness is None:
            stiffness = one_row_of_information(problem, source)
        stage = problem.on(source)
        # Stop when one more step, taken unswept, will land within the sampling error.
        tol = (0.25 * problem.n_coef * every / tally.n_present) ** 0.25
        # Near an edge the weights change fast, so the information that is handed on must be from closer by.
        goal = for_start(0.1 * tol if problem.family.valid.predictors.restricted else tol, 12)
        lasso = None if penalty.lasso is None else penalty.lasso / every
        ridge = penalty.ridge and penalty.ridge._replace(matrix=penalty.ridge.matrix / every)
        share = Penalty(Ridge(np.diag(stiffness), coef).plus(ridge), lasso, penalty.constraints)
        outcome = stage.run(_blends(Start(coef), base), goal, share)
        if outcome.status == Status.INVALID_START:
            break
        coef, information = outcome.coef, None if outcome.status == Status.BLOCKED else stage.loop.information * every
    return coef, information


def one_row_of_information(problem: Problem, source: Source) -> np.ndarray:
    """What a sample's most extreme row says about each coefficient: enough to hold a level that it separates."""
    extents = problem.extents(source)
    with np.errstate(all="ignore"):
        return problem.row_information * np.where(extents > 0, extents, 1.0) ** 2
