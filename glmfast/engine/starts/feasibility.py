"""Coefficients that give every row a valid mean, by projecting onto a growing set of rows."""

from __future__ import annotations

from functools import partial
from typing import NoReturn

import numpy as np

from glmfast._native import rows, solver
from glmfast.base.errors import DomainError
from glmfast.base.interval import POSITIVE
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.engine import tasks
from glmfast.engine.edge import as_constraints, distances, rows_per_round
from glmfast.engine.problem import Problem
from glmfast.engine.records import Constraints
from glmfast.families.ranges import ValidRange

# Shares of the typical distance from the edge that the rows are to keep. Less than the last is rounding.
_ROOMS = 0.5 / 4.0 ** np.arange(21)
_ROOMY = 1e-3  # a start that keeps this share is left as it is


def _nearest(basis: Basis, valid: ValidRange, coef: np.ndarray, limit: int, chunk: Chunk) -> tuple[np.ndarray, ...]:
    kernel = rows.Rows(chunk.design, basis, chunk)
    eta = kernel.predict(coef)
    distance = distances(valid, eta, chunk)
    chosen = tasks.lowest_distinct(distance, limit)
    return distance[chosen], *as_constraints(valid, kernel, chunk, chosen, eta)


def _refuse(problem: Problem, bounded: bool) -> NoReturn:
    family = problem.family
    advice = "Use a link without that limit, such as the log or the logit"
    raise DomainError(
        f"No coefficients{' within bounds' * bounded} give every row a valid mean: the {family.name} family with the "
        f"{family.link.name} link needs {family.predictor_domain.describe('eta')} in all rows at once. {advice}"
        + (", or check the offset." if problem.intercept else ", or add an intercept.")
    )


def make_valid(problem: Problem, origin: np.ndarray, bounds: Constraints | None) -> np.ndarray:
    """The nearest coefficients that leave ample room in the rows nearest the edge, adding rows until all have it.

    Each row's room is in proportion to its own size, since one whose covariates are all tiny can have no more.
    """
    task, limit = partial(_nearest, problem.basis, problem.family.valid), rows_per_round(problem.n_coef)
    units = np.where(POSITIVE.contains(extents := problem.extents(problem.source)), extents, 1.0)
    held = bounds or Constraints(np.empty((0, problem.n_coef)), np.empty(0), np.empty(0))
    normals, limits, sizes = held.rows / units, held.limits - held.rows @ origin, np.zeros(len(held.limits))
    coef, rooms = origin, list(problem.room * _ROOMS)
    while True:
        distance, found, ends = problem.source.reduce(partial(task, coef, limit), partial(tasks.merge_lowest, limit))
        size = np.abs(found / units).max(axis=1, initial=0)
        if (distance > size * (_ROOMY * problem.room if coef is origin else rooms[0] / 2)).all():
            return coef
        normals, sizes = np.r_[normals, found / units], np.r_[sizes, size]
        limits = np.r_[limits, ends - found @ origin]
        while (move := solver.nearest_point(0 * origin, normals, limits + sizes * rooms[0], held.n_equal)) is None:
            if not (rooms := rooms[1:]):
                _refuse(problem, bounds is not None)
        if np.array_equal(origin + move / units, coef):  # all that is lacking is rounding, or a row that is all zeros
            if distance[0] > 0:
                return coef
            _refuse(problem, bounds is not None)
        coef = origin + move / units
