"""A start at which every row has a valid mean, whenever one exists."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import Any, NoReturn

import numpy as np

from glmfast._native import rows, solver
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import add_fields
from glmfast.engine import tasks
from glmfast.engine.edge import as_constraints, distances, rows_per_round
from glmfast.engine.options import Constraints
from glmfast.engine.problem import Problem
from glmfast.engine.tally import Fault, check_design, fault_in, merge_faults
from glmfast.errors import DomainError
from glmfast.families.ranges import ValidRange

_LEAST_ROOM = 1e-9  # of the typical distance from the edge; less is taken as none


def _projection_sums(basis: Basis, eta: float, chunk: Chunk) -> tuple[Any, Any]:
    weights = chunk.total_weights
    target = eta if chunk.offset is None else np.where(weights > 0, eta - chunk.offset, 0.0)
    return rows.Rows(chunk.design, basis).accumulate(weights * target, weights)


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


def _make_valid(problem: Problem, origin: np.ndarray, bounds: Constraints | None) -> np.ndarray:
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


def _near_the_mean(problem: Problem) -> tuple[np.ndarray, bool]:
    """Coefficients that put eta near link(mean y), and whether they are sure to be valid."""
    tally, (lower, upper) = problem.tally, problem.family.predictor_domain
    typical_eta = problem.typical_eta
    if problem.intercept:
        intercept = typical_eta - tally.offset_sum / tally.weight
        if upper == inf and lower > -inf:
            intercept = max(intercept, (lower + typical_eta) / 2 - tally.offset_min)
        elif lower == -inf and upper < inf:
            intercept = min(intercept, (upper + typical_eta) / 2 - tally.offset_max)
        if lower < intercept + tally.offset_min and intercept + tally.offset_max < upper:
            start = np.zeros(problem.n_coef)
            start[0] = intercept
            return start, True
    moments, gram = problem.source.reduce(partial(_projection_sums, problem.basis, typical_eta), add_fields)
    if not np.isfinite(gram).all():
        check_design(problem.source)
    return solver.Factorisation(gram, 1e-11).solve(moments), False


def _within(problem: Problem, start: np.ndarray, bounds: Constraints) -> np.ndarray:
    """The coefficients that satisfy `bounds` and change eta least, roughly."""
    reach = tasks.reach(problem.basis, problem.source.sample)
    reach[~(reach > 0) | np.isinf(reach)] = 1
    nearest = solver.nearest_point(start * reach, bounds.rows / reach, bounds.limits, bounds.n_equal)
    if nearest is None:
        raise ValueError("bounds contradict one another: no coefficients satisfy them all.")
    return nearest / reach


def valid_start(problem: Problem, bounds: Constraints | None = None) -> np.ndarray:
    """Coefficients that satisfy `bounds`, and keep every row inside the valid range."""
    start, valid = _near_the_mean(problem)
    if bounds is not None:
        start, valid = _within(problem, start, bounds), False
    return start if valid or not problem.family.predictor_domain.restricted else _make_valid(problem, start, bounds)


def _invalid_rows(basis: Basis, valid: ValidRange, coef: np.ndarray, chunk: Chunk) -> Fault:
    eta = tasks.predictor(basis, coef, chunk)
    return fault_in(chunk, ~valid.predictors.contains(eta) & (chunk.total_weights != 0), eta)


def refuse_start(problem: Problem, coef: np.ndarray, given: bool) -> NoReturn:
    """Say why the loop could not begin at `coef`."""
    family = problem.family
    fault = problem.source.reduce(partial(_invalid_rows, problem.basis, family.valid, coef), merge_faults)
    reason = "the deviance overflows there"
    if fault.n_rows:
        reason = f"{fault.describe('eta')}, and the model needs {family.predictor_domain.describe('eta')}"
    if given:
        raise DomainError(f"start is not valid: {reason}. Leave start out, and a valid one will be found.")
    raise DomainError(
        f"The fit cannot begin at the mean response: {reason}. Rescale y, and check that the offset is on the scale "
        "of the link: a count of years or policies belongs in exposure."
    )
