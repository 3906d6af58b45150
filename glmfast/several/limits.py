"""Fits whose likelihood rises for ever along some direction, as under separation or with no inflation.

Along such a direction the rows that move lose all their weight. So it shows as a direction in which the information is
nothing beside the rows' own X'X, and the other coefficients have the information that is left.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from functools import partial
from math import sqrt

import numpy as np

from glmfast._native.enums import Status, Want
from glmfast.data.chunk import Chunk
from glmfast.data.source import add_fields
from glmfast.engine import tasks
from glmfast.engine.estimate import Covariance, Estimate, Separation
from glmfast.engine.problem import Outcome
from glmfast.engine.records import Figures
from glmfast.engine.sums import Request
from glmfast.families import NegativeBinomial
from glmfast.several.encoder import Part, Role
from glmfast.several.families import ZeroInflated, density_of
from glmfast.several.problem import SeveralProblem, rows_of
from glmfast.several.rows import part_predictor

_NO_WEIGHT = 1e-7  # the mean working weight of the rows that a direction moves
_NO_SCORE = 1e-6  # their mean score; more means that they are stranded on a plateau, far from their responses
_SETTLED = 1e-5  # a Newton step in the other directions moves no row by more
_INVOLVED = 1e-4  # of a direction's largest part, in units of the columns' lengths
_VANISHED = -12.0  # a logarithm under this has gone to its limit


class Limit(Enum):
    """Why a part has coefficients with no finite estimate."""

    SEPARATION = "separation"
    NO_INFLATION = "no inflation"
    POISSON = "poisson"


def _gram(problem: SeveralProblem) -> np.ndarray:
    """The information if every row had a working weight of 1 in each predictor, in that predictor's unit."""
    stack, gram = problem.stack, np.zeros((problem.n_coef, problem.n_coef))
    for part, basis, positions in zip(stack.parts, stack.bases, stack.positions, strict=True):
        own, kept = np.eye(len(positions)) * problem.tally.weight, positions >= 0
        if part.role is not Role.THRESHOLDS:
            own = rows_of(part, problem.model, problem.source).reduce(partial(tasks.gram, basis), add_fields)[1]
        gram[np.ix_(positions[kept], positions[kept])] = own[np.ix_(kept, kept)] / (
            stack.unit**2 if part.role is Role.MEAN else 1
        )
    return gram * (problem.size / problem.tally.weight)


def at_the_limit(
    problem: SeveralProblem, coef: np.ndarray, figures: Figures, ridge: np.ndarray | None
) -> Estimate | None:
    """The estimate at `coef` if some directions have run off there and all the others have converged, or else None."""
    sums, gram = problem.sweep(Request(coef, Want.OBSERVED, extents=True)), _gram(problem)
    score, information = sums.score, sums.information
    if ridge is not None:
        score, information = score - ridge @ coef, information + ridge
    if not (sums.valid and np.isfinite(information).all()):
        return None
    try:
        whitening = np.linalg.inv(np.linalg.cholesky(gram))
    except np.linalg.LinAlgError:
        return None
    weights, directions = np.linalg.eigh(whitening @ information @ whitening.T)
    directions, flat = directions.T @ whitening, np.abs(weights) < _NO_WEIGHT
    if not flat.any() or weights[0] < -_NO_WEIGHT:
        return None
    covariance = directions[~flat].T / weights[~flat] @ directions[~flat]
    stranded = np.abs(directions[flat] @ score).max() > _NO_SCORE * sqrt(problem.size)
    if stranded or np.abs(covariance @ score) @ sums.extents > _SETTLED:
        return None
    basis, lengths = problem.basis, np.zeros(problem.basis.n_columns)
    to_working = basis.from_user(np.eye(basis.n_columns)[basis.columns])
    lengths[basis.columns] = np.sqrt((to_working @ gram * to_working).sum(axis=1))
    shares = np.abs(basis.to_user(directions[flat])) * lengths
    unbounded = (shares > _INVOLVED * shares.max(axis=1, keepdims=True)).any(axis=0)
    separation = Separation(0, unbounded, np.zeros(basis.n_columns))
    return Estimate(basis, coef, Covariance(basis, covariance), figures, problem.tally.nobs, separation=separation)


def limit_of(outcome: Outcome) -> Estimate | None:
    """The same for a run of the loop that has stopped short. Bounds and a lasso leave a score, and so have none."""
    problem, penalty = outcome.problem, outcome.penalty
    assert isinstance(problem, SeveralProblem)
    if outcome.status in (Status.SLOW, Status.CONVERGED) or penalty.lasso is not None:
        return None
    return at_the_limit(problem, outcome.coef, outcome.figures, penalty.ridge and penalty.ridge.matrix)


def _span(part: Part, params: np.ndarray, chunk: Chunk) -> np.ndarray:
    eta = part_predictor(part, params, chunk)[chunk.total_weights > 0]
    return np.array([-eta.min(initial=np.inf), eta.max(initial=-np.inf)])


def predictor_span(problem: SeveralProblem, part: Part, params: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value of a part's predictor."""
    wider: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.maximum
    minus_least, greatest = problem.source.reduce(partial(_span, part, params), wider)
    return -minus_least, greatest


def limits_by_part(problem: SeveralProblem, estimate: Estimate) -> dict[str, Limit]:
    """For each part that has unbounded coefficients, why it has them."""
    found: dict[str, Limit] = {}
    for part in problem.stack.parts:
        if estimate.separation is None or not estimate.separation.unbounded[part.columns].any():
            continue
        least, greatest = (0, 0) if part.role is Role.THRESHOLDS else predictor_span(problem, part, estimate.params)
        if part.role is Role.ZERO and isinstance(problem.model, ZeroInflated) and greatest < _VANISHED:
            found[part.name] = Limit.NO_INFLATION
        elif part.role is Role.DISPERSION and isinstance(density_of(problem.model), NegativeBinomial):
            found[part.name] = Limit.POISSON if least < _VANISHED else Limit.SEPARATION
        else:
            found[part.name] = Limit.SEPARATION
    return found
