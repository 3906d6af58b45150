"""A start at which every row has a valid mean, whenever one exists."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import inf
from typing import Any, NoReturn

import numpy as np

from glmfast._native import rows, solver
from glmfast.base.errors import DomainError
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.memory import MemorySource
from glmfast.data.source import add_fields
from glmfast.data.tally import Fault, check_design, fault_in, merge_faults
from glmfast.engine import tasks
from glmfast.engine.problem import Problem
from glmfast.engine.records import NO_PENALTY, Constraints, Penalty, Start
from glmfast.engine.starts.feasibility import make_valid
from glmfast.families.ranges import ValidRange


def _projection_sums(basis: Basis, eta: float, chunk: Chunk) -> tuple[Any, Any]:
    weights = chunk.total_weights
    target = eta if chunk.offset is None else np.where(weights > 0, eta - chunk.offset, 0.0)
    return rows.Rows(chunk.design, basis).accumulate(weights * target, weights)


def _near_the_mean(problem: Problem) -> tuple[np.ndarray, bool]:
    """Coefficients that put eta near link(mean y), and whether they are sure to be valid."""
    if problem.usual_start is not None:
        return problem.usual_start, True
    tally, (lower, upper) = problem.tally, problem.family.valid.predictors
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


def within_bounds(problem: Problem, start: np.ndarray, bounds: Constraints) -> np.ndarray:
    """The coefficients that satisfy `bounds` and change eta least, roughly."""
    sample = problem.source.sample
    units = problem.extents(MemorySource(sample._replace(every=max(sample.design.n_rows // 2048, 1)), 1))
    units[~(units > 0) | np.isinf(units)] = 1
    nearest = solver.nearest_point(start * units, bounds.rows / units, bounds.limits, bounds.n_equal)
    if nearest is None:
        raise ValueError("bounds contradict one another: no coefficients satisfy them all.")
    return nearest / units


def valid_start(problem: Problem, bounds: Constraints | None = None) -> np.ndarray:
    """Coefficients that satisfy `bounds`, and keep every row inside the valid range."""
    start, valid = _near_the_mean(problem)
    if bounds is not None:
        start, valid = within_bounds(problem, start, bounds), False
    if valid or not problem.family.predictor_domain.restricted:
        return start
    return make_valid(problem, start, bounds)


def near(problem: Problem, coef: np.ndarray, penalty: Penalty = NO_PENALTY) -> Iterator[Start]:
    """`coef`, which rounding may have carried over an edge, and then points ever nearer a valid start."""
    yield Start(coef)
    inside = valid_start(problem, penalty.constraints)
    yield from (Start(coef + share * (inside - coef)) for share in (1e-12, 1e-6, 1e-3))
    yield Start(inside)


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
