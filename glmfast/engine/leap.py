"""Where each pass is dear, get the good of two Newton steps from one."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from glmfast._native import solver
from glmfast.engine.options import N_TOTALS, OBSERVED, SCORE_ONLY, VALID
from glmfast.engine.problem import Problem, sweep


def leap(problem: Problem, coef: np.ndarray, every: int) -> np.ndarray:
    """A better start than `coef`, which is fitted to one row in `every`, for one pass over all the rows.

    That pass gives the score and its slope. What Newton's step then misses is the bend in the score, which is small
    enough for the sample's estimate of it to do.
    """
    if (sample := problem.source.thinned(every)) is None:
        return coef
    p, sample_sums = problem.n_coef, partial(sweep, sample, problem.basis, problem.family, None)

    def parts(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return sums[N_TOTALS : N_TOTALS + p], sums[N_TOTALS + p :].reshape(-1, p)

    full, own = problem.sums(coef, OBSERVED), sample_sums(coef, OBSERVED)
    (score, information), (own_score, own_information) = parts(full), parts(own)
    if not (full[VALID] and own[VALID] and np.isfinite([information, own_information]).all()):
        return coef
    factor = solver.Factorisation(information, 1e-9)
    move = factor.solve(score)
    reach: Any = problem.reach(sample)
    # There is no line search here, so a step that a rare level makes long is cut short.
    length = np.abs(move) @ np.where(reach > 0, reach, 1.0)
    if not length <= (limit := problem.family.valid.unit or abs(problem.typical_eta)):
        return coef + move * (limit / length) if np.isfinite(length) else coef
    for _ in range(2):
        there = sample_sums(coef + move, SCORE_ONLY)
        bend = every * (parts(there)[0] - own_score + own_information @ move)
        if there[VALID] and np.isfinite(bend).all():
            move = factor.solve(score + bend)
    return coef + move
