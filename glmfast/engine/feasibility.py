"""Coefficients that give every row a valid mean, by a linear programme on a growing set of rows."""

from __future__ import annotations

from functools import partial
from typing import NoReturn

import numpy as np

from glmfast._native import rows, solver
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.engine import tasks
from glmfast.engine.edge import as_constraints, distances, rows_per_round
from glmfast.engine.options import Constraints
from glmfast.engine.problem import Problem
from glmfast.errors import DomainError
from glmfast.families.ranges import ValidRange

_LEAST_ROOM = 1e-9  # of the typical distance from the edge; less is taken as none


def _nearest(basis: Basis, valid: ValidRange, coef: np.ndarray, limit: int, chunk: Chunk) -> tuple[np.ndarray, ...]:
    kernel = rows.Rows(chunk.design, basis, chunk)
    eta = kernel.predict(coef)
    distance = distances(valid, eta, chunk)
    chosen = tasks.lowest_distinct(distance, limit)
    return distance[chosen], *as_constraints(valid, kernel, chunk, chosen, eta)


def _widest_margin(edge: Constraints, bounds: Constraints, most: float) -> tuple[np.ndarray, float]:
    """A short move that satisfies `bounds` and leaves the most room, up to `most`, in the rows of `edge`."""
    from scipy.optimize import linprog

    normals, limits = np.concatenate([bounds.rows, edge.rows]), np.r_[bounds.limits, edge.limits] / most
    lengths = np.abs(edge.rows).max(axis=0)
    lengths[lengths == 0] = 1
    scaled, roomy, n_equal = normals / lengths, np.arange(len(limits)) >= len(bounds.limits), bounds.n_equal
    matrix = np.c_[-scaled, roomy]
    best = linprog(
        np.r_[np.zeros(len(lengths)), -1.0],
        matrix[n_equal:],
        -limits[n_equal:],
        matrix[:n_equal],
        -limits[:n_equal],
        [(None, None)] * len(lengths) + [(None, 1)],
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    if best.x is None:
        raise RuntimeError(f"The search for a valid start failed: {best.message}")
    # A vertex may lie far out, where rows not yet seen are invalid; half the room can be had nearer.
    room = float(best.x[-1])
    near = solver.nearest_point(np.zeros(len(lengths)), scaled, limits + roomy * room / 2, n_equal)
    return (best.x[:-1] if near is None else near) * most / lengths, room * most / 2


def _refuse(problem: Problem, bounded: bool) -> NoReturn:
    family = problem.family
    advice = "Use a link without that limit, such as the log or the logit"
    raise DomainError(
        f"No coefficients{' within bounds' * bounded} give every row a valid mean: the {family.name} family with the "
        f"{family.link.name} link needs {family.predictor_domain.describe('eta')} in all rows at once. {advice}"
        + (", or check the offset." if problem.intercept else ", or add an intercept.")
    )


def make_valid(problem: Problem, origin: np.ndarray, bounds: Constraints | None) -> np.ndarray:
    """Solve the linear programme on the rows nearest the edge, adding rows until all are valid."""
    valid, limit = problem.family.valid, rows_per_round(problem.n_coef)
    wanted = problem.room
    coef, room, normals, limits = origin, 1e-3 * wanted, np.empty((0, problem.n_coef)), np.empty(0)
    held = (
        Constraints(normals, limits, limits)
        if bounds is None
        else bounds._replace(limits=bounds.limits - bounds.rows @ origin)
    )
    while True:
        task = partial(_nearest, problem.basis, valid, coef, limit)
        distance, found, ends = problem.source.reduce(task, partial(tasks.merge_lowest, limit))
        if distance[0] > room / 2:
            return coef
        normals, limits = np.concatenate([normals, found]), np.concatenate([limits, ends])
        move, room = _widest_margin(Constraints(normals, limits - normals @ origin, limits), held, wanted)
        if room < _LEAST_ROOM * wanted or np.array_equal(origin + move, coef):
            _refuse(problem, bounds is not None)
        coef = origin + move
