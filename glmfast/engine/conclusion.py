"""From the loop's last outcome to an estimate, whose figures are those of the coefficients that the user is given."""

from __future__ import annotations

from functools import partial

import numpy as np

from glmfast._native.enums import Status, Want
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.engine import tasks
from glmfast.engine.edge import distances, rows_on_edge
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.problem import Outcome, Problem
from glmfast.engine.rank import Rank
from glmfast.engine.records import Figures, Goal
from glmfast.engine.starts.valid import valid_start
from glmfast.engine.sums import Sums
from glmfast.families.ranges import ValidRange

_CLEAR = 1e-6  # of the largest |eta|: rows this far from the edge are safe from the rounding of the coefficients
_MOST_ROUNDING = 1e-4  # of a row's distance from the edge, as src/verdict.pxd allows for a step
_ROUNDING = 4 * 2.0**-52
# Shares of the way from a valid start.
_RETREATS = [1.0, *(1 - 10.0**-k for k in range(15, 0, -2)), *(10.0**-k for k in range(1, 20, 2)), 0.0]

_RUNNING_OFF = (
    "the deviance is flat while some coefficients run off towards infinity, as when a group's responses average at or "
    "past a limit of the mean. Try another link, or a penalty on every coefficient"
)
_INEXPRESSIBLE = (
    "the means span so wide a range that rounding the coefficients changes some of them. Use the log link, or make "
    "the group whose linear predictor is nearest zero the base level"
)


def _failure(outcome: Outcome, goal: Goal, running_off: bool) -> str | None:
    """Why a fit did not converge, if it did not."""
    if running_off:
        return _RUNNING_OFF
    if outcome.status == Status.CONVERGED:
        return None
    finite, figures = outcome.problem.family.valid.finite, outcome.figures
    if figures.eta_max > 0.99 * finite.upper > 0 or figures.eta_min < 0.99 * finite.lower < 0:
        return (
            "the likelihood keeps rising until some row's mean overflows. Transform or drop far values of the "
            "covariates, or use a family whose deviance grows with the mean, such as Gamma"
        )
    if outcome.status == Status.OUT_OF_STEPS:
        return f"it used all max_iter={goal.max_iter} iterations. Raise max_iter, or give a start"
    if outcome.status == Status.FLAT:
        return _INEXPRESSIBLE
    return "no step lowers the deviance, though the score is not zero. Try another start or link"


def with_sums(figures: Figures, sums: Sums) -> Figures:
    """The figures of another point, or of another objective."""
    return figures._replace(deviance=sums.deviance, pearson=sums.pearson, eta_min=sums.eta_min, eta_max=sums.eta_max)


def _largest_change(valid: ValidRange, ways: list[tuple[Basis, np.ndarray]], chunk: Chunk) -> float:
    own, other = (tasks.predictor(basis, coef, chunk) for basis, coef in ways)
    return float(np.nanmax(np.abs(other - own) / distances(valid, own, chunk), initial=0))


def _survives_rounding(outcome: Outcome, plain: Problem, coef: np.ndarray, on_edge: bool) -> bool:
    if on_edge:  # those rows need only stay inside it
        return plain.sums(coef).valid
    ways = [(outcome.problem.basis, outcome.coef), (plain.basis, coef)]
    return plain.source.reduce(partial(_largest_change, plain.family.valid, ways), max) <= _MOST_ROUNDING


def _as_reported(outcome: Outcome, estimate: Estimate) -> Estimate:
    """Near an edge, the rounding between working and user coefficients can change a mean, or make it invalid."""
    problem, figures = outcome.problem, estimate.figures
    lower, upper = problem.family.valid.predictors
    if min(figures.eta_min - lower, upper - figures.eta_max) > _CLEAR * max(-figures.eta_min, figures.eta_max):
        return estimate
    plain = problem.with_basis(Basis(problem.basis.n_columns, problem.basis.columns))
    coef = plain.basis.from_user(estimate.params)
    if not estimate.failure and _survives_rounding(outcome, plain, coef, estimate.edge is not None):
        return estimate
    inside, extents = valid_start(plain), plain.extents(problem.source)
    for share in _RETREATS:
        sums = plain.sums(nearest := inside + share * (coef - inside))
        if sums.valid and min(sums.eta_min - lower, upper - sums.eta_max) > _ROUNDING * np.abs(nearest) @ extents:
            break
    failure = estimate.failure or (None if estimate.edge and share > 1 - _CLEAR else _INEXPRESSIBLE)
    return estimate._replace(basis=plain.basis, coef=nearest, figures=with_sums(figures, sums), failure=failure)


def conclude(outcome: Outcome, goal: Goal, rank: Rank | None, running_off: bool = False) -> Estimate:
    """The estimate where the loop ended. It has a covariance if the goal asked for the information."""
    problem, edge = outcome.problem, None
    basis, valid = problem.basis, problem.family.valid
    if outcome.constraints is not None and (width := outcome.edge_width):
        edge = rows_on_edge(problem.source, basis, valid, outcome.coef, width)
    if goal.final == Want.SCORE_ONLY:
        covariance = Covariance(Basis(basis.n_columns, basis.columns[:0]), np.zeros((0, 0)))
    else:
        covariance = Covariance(basis, problem.loop.covariance())
    failure = _failure(outcome, goal, running_off)
    estimate = Estimate(basis, outcome.coef, covariance, outcome.figures, problem.tally.nobs, failure, None, edge)
    estimate = estimate if rank is None else rank.noted_on(estimate)
    return _as_reported(outcome, estimate) if valid.predictors.restricted else estimate
