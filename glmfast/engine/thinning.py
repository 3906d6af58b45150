"""On many rows, get close on a fraction of them first. This only ever supplies a start."""

from __future__ import annotations

import numpy as np

from glmfast._native import solver
from glmfast.data.cost import sweep_cost
from glmfast.engine.options import BLOCKED, INVALID_START, SCORE_ONLY, Constraints, Ridge
from glmfast.engine.problem import Problem

_LEAST_ROWS = 4096
_ROWS_PER_COEFFICIENT = 50
_LAST_STAGE = 8  # from one row in this many, Newton's method needs three sweeps of all rows


def _stages(problem: Problem) -> list[int]:
    """How thinly to sample at each stage."""
    tally, family = problem.tally, problem.family
    if tally.n_present < 4 * _LEAST_ROWS or family.link.name in family.constant_links:
        return []
    if problem.n_coef == 1 and problem.intercept and tally.offset_min == tally.offset_max:  # the mean is a better start
        return []
    informative = 1.0
    if family.valid.separable and family.support.closed and family.support.lower == 0:  # rare events carry it all
        mean = tally.y_sum / tally.weight
        rate = min(mean, family.support.upper - mean) * max(1.0, tally.weight / tally.n_present)
        informative = min(1.0, 10 * rate)
    every = int(tally.n_present / max(_LEAST_ROWS, _ROWS_PER_COEFFICIENT * problem.n_coef / max(informative, 1e-9)))
    return [] if every < 4 else [every] if every < 3 * _LAST_STAGE else [every, _LAST_STAGE]


def _blends(start: np.ndarray, base: np.ndarray) -> list[np.ndarray]:
    """A start fitted to some rows may be invalid for others, and `base` never is."""
    return [start, *(base + share * (start - base) for share in (0.97, 0.8, 0.4)), base]


def starts(
    problem: Problem,
    base: np.ndarray,
    ridge: Ridge | None,
    constraints: Constraints | None,
    lasso: np.ndarray | None = None,
) -> list[tuple[np.ndarray, np.ndarray | None]]:
    """Starts to try in turn, down to the valid `base`, each with an estimate of the information there if any."""
    if not (plan := _stages(problem)):
        return [(base, None)]
    near, curvature = _close_in(problem, base, plan, ridge, constraints, lasso)
    if problem.source.access_cost > sweep_cost(problem.source.sample.design).information:
        curvature = None  # the true one comes almost free with the first pass
        if ridge is None and constraints is None and lasso is None:
            from glmfast.engine.leap import leap

            near = leap(problem, near, plan[-1])
    return [(start, curvature if start is near else None) for start in _blends(near, base)]


def _close_in(
    problem: Problem,
    base: np.ndarray,
    plan: list[int],
    ridge: Ridge | None,
    constraints: Constraints | None,
    lasso: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray | None]:
    tally, coef, curvature, stiffness = problem.tally, base, None, None
    for every in plan:
        source = problem.source.thinned(every)
        if source is None:
            break
        if stiffness is None:
            stiffness = _one_row_of_information(problem, problem.reach(source))
        stage = Problem(source, problem.family, problem.basis, tally)
        # Stop when one more step, taken blind, will land within the sampling error.
        tol = (0.25 * problem.n_coef * every / tally.n_present) ** 0.25
        settings = stage.settings(tol, 12, SCORE_ONLY, cheap=True)
        prior = _anchor(stiffness, coef, ridge, every)
        for start in _blends(coef, base):
            status = stage.loop.run(
                start, settings, None, prior, constraints, lasso=None if lasso is None else lasso / every
            )
            if status != INVALID_START:
                break
        else:
            break
        coef, curvature = stage.loop.coef, None if status == BLOCKED else stage.loop.information * every
    return coef, curvature


def _one_row_of_information(problem: Problem, reach: np.ndarray) -> np.ndarray:
    """What the most extreme row says about each coefficient: enough to hold a level that the sample separates."""
    tally = problem.tally
    y = tally.y_max if problem.family.kind is None else problem.typical_mean  # a user's likelihood needs a real one
    with np.errstate(all="ignore"):
        terms = problem.family.row_terms(np.array([y]), None, np.array([problem.typical_eta]))
        return terms[3, 0] * tally.weight / tally.n_present * np.where(reach > 0, reach, 1.0) ** 2


def _anchor(stiffness: np.ndarray, coef: np.ndarray, ridge: Ridge | None, every: int) -> Ridge:
    if ridge is None:
        return Ridge(np.diag(stiffness), coef)
    matrix = np.diag(stiffness) + ridge.ridge / every
    pull = stiffness * coef + (0 if ridge.centre is None else ridge.ridge @ ridge.centre / every)
    return Ridge(matrix, solver.Factorisation(matrix).solve(pull))
