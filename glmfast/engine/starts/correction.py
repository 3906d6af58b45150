"""A second-order correction: where each pass is dear, get the good of two Newton steps from one."""

from __future__ import annotations

from functools import partial

import numpy as np

from glmfast._native import solver
from glmfast._native.enums import Want
from glmfast.engine.problem import Problem
from glmfast.engine.sums import Request, sweep


def corrected_step(problem: Problem, coef: np.ndarray, every: int) -> np.ndarray:
    """A better start than `coef`, which is fitted to one row in `every`, for one pass over all the rows.

    That pass gives the score and its slope. What Newton's step then misses is the bend in the score, which is small
    enough for the sample's estimate of it to do.
    """
    if (sample := problem.source.thinned(every)) is None:
        return coef
    problem = Problem(problem.source, problem.family, problem.basis, problem.tally, problem.report)  # unpenalised
    sample_sums = partial(sweep, sample, problem.basis, problem.family)
    full, own = problem.sums(coef, Want.OBSERVED), sample_sums(Request(coef, Want.OBSERVED))
    if not (full.valid and own.valid and np.isfinite([full.information, own.information]).all()):
        return coef
    factor, extents = solver.Factorisation(full.information, 1e-9), problem.extents(sample)
    move = factor.solve(full.score)
    # There is no line search here, so a step that a rare level makes long is cut short.
    length = np.abs(move) @ np.where(extents > 0, extents, 1.0)
    if not length <= (limit := problem.family.valid.unit or abs(problem.typical_eta)):
        return coef + move * (limit / length) if np.isfinite(length) else coef
    for _ in range(2):
        there = sample_sums(Request(coef + move))
        bend = every * (there.score - own.score + own.information @ move)
        if there.valid and np.isfinite(bend).all():
            move = factor.solve(full.score + bend)
    return coef + move
