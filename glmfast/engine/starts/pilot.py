"""A start from the means of an easier model, for a link under which Newton's steps keep missing."""

from __future__ import annotations

from functools import partial

import numpy as np

from glmfast._native import rows, solver
from glmfast._native.enums import Status
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import add_fields
from glmfast.engine.problem import Problem
from glmfast.engine.records import Start, for_deviance
from glmfast.engine.starts.valid import valid_start
from glmfast.families.base import Family
from glmfast.families.discrete import Poisson


def _without_offset(chunk: Chunk) -> Chunk:
    return chunk._replace(offset=None)


def _normal_equations(basis: Basis, family: Family, coef: np.ndarray, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """For the regression of the pilot's means, on the scale of the family's own link."""
    kernel = rows.Rows(chunk.design, basis)
    with np.errstate(over="ignore"):
        mu = np.exp(kernel.predict(coef))
    used, target = family.valid.means.contains(mu) & (chunk.total_weights > 0), np.zeros(len(mu))
    target[used] = family.link(mu[used]) - (0 if chunk.offset is None else chunk.offset[used])
    return kernel.accumulate(target, used.astype(float))


def log_linear_start(problem: Problem) -> np.ndarray | None:
    """Coefficients that come near the means of a Poisson fit, whose loss is convex. They need not be valid."""
    if not problem.one_predictor or problem.tally.y_min < 0 or problem.tally.y_max == 0:
        return None
    tally = problem.tally._replace(offset_sum=0.0, offset_min=0.0, offset_max=0.0)
    pilot = Problem(problem.source.changed(_without_offset), Poisson(), problem.basis, tally)
    found = pilot.solve([Start(valid_start(pilot))], for_deviance(1e-5))
    if found.status != Status.CONVERGED:
        return None
    task = partial(_normal_equations, problem.basis, problem.family, found.coef)
    moments, gram = problem.source.reduce(task, add_fields)
    return solver.Factorisation(gram).solve(moments)
