"""On many rows, move a family's parameter and the coefficients towards their maximum together, by cheap passes.

Like thinning, this only ever supplies a start.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from math import exp, expm1, log
from typing import Any

import numpy as np

from glmfast._native import rows, solver
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source, add_fields
from glmfast.engine import thinning
from glmfast.engine.options import CONVERGED, SCORE_ONLY
from glmfast.engine.problem import Problem
from glmfast.engine.start import valid_start
from glmfast.families.calculus import rounded_inwards
from glmfast.families.compiled import ShapedFamily
from glmfast.families.totals import present_rows, repeated_sum

_PILOT_ROWS, _PIECE_ROWS = 40_000, 2_000


def _chunk_sums(family: ShapedFamily, basis: Basis, coef: np.ndarray, chunk: Chunk) -> tuple[Any, ...]:
    y, weights, repeats = present_rows(chunk)
    if not len(y):
        return 0.0, 0.0, 0.0
    kernel, present = rows.Rows(chunk.design, basis, chunk), slice(None) if chunk.present is None else chunk.present
    eta = kernel.predict(coef)[present]
    if not family.predictor_domain.lower < eta.min() <= eta.max() < family.predictor_domain.upper:
        return np.nan, np.nan, 0.0
    with np.errstate(all="ignore"):
        mu = rounded_inwards(family.mean_domain, family.link.inverse(eta))
        score, information, shared = family.shape_terms(y, mu, weights)
        sums = repeated_sum(score, repeats, len(y)), repeated_sum(information, repeats, len(y))
    if shared is None:
        return *sums, 0.0
    spread = np.zeros(chunk.design.n_rows)
    spread[present] = shared * family.link.inverse_derivative(eta) / mu * (1 if repeats is None else repeats)
    return *sums, kernel.accumulate(spread)[0]


def _sampled(task: Callable[[Chunk], tuple[Any, ...]], share: int, chunk: Chunk) -> tuple[Any, ...]:
    """Run the task on the middles of equal stretches of the chunk, which stand for it even if it is sorted."""
    n_rows = chunk.design.n_rows
    count = 1 + n_rows // (share * _PIECE_ROWS)
    length = 1 + n_rows // (share * count)
    starts = (max(0, int((k + 0.5) * n_rows / count) - length // 2) for k in range(count))
    return reduce(add_fields, (task(chunk.cut(start, start + length)) for start in starts))


def shape_sums(source: Source, family: ShapedFamily, basis: Basis, coef: np.ndarray, share: int = 1) -> list[Any]:
    """The score and information for log(parameter), and the information that it shares with the coefficients (or 0).

    With `share`, they are estimated from one row in that many.
    """
    task = partial(_chunk_sums, family, basis, coef)
    return [
        share * total for total in source.reduce(task if share == 1 else partial(_sampled, task, share), add_fields)
    ]


def _newton_step(
    problem: Problem, family: ShapedFamily, most: float, coef: np.ndarray, curvature: np.ndarray, share: int
) -> tuple[float, np.ndarray]:
    """For log(parameter), which may not pass `most`, with the coefficients that follow it."""
    t = log(family.parameter)
    score, information, shared = shape_sums(problem.source, family, problem.basis, coef, share)
    drift = np.zeros(len(coef))
    if np.ndim(shared):
        drift = -solver.Factorisation(curvature).solve(shared) * exp(t)
        information += float(shared @ drift)
    step = min(family.shape_step(score, information, problem.tally.y_sum / problem.tally.weight), most - t)
    return step, coef + drift * expm1(step)


def approach(problem: Problem, family: ShapedFamily, t: float, most: float) -> tuple[float, np.ndarray] | None:
    """log(parameter) and user coefficients, from a problem at `t`; or None if the way is not plain."""
    source, basis = problem.source, problem.basis
    base = coef = valid_start(problem)
    curvature = None
    for _ in range(3):  # until the thinned fit was made at about the right parameter
        problem, before = Problem(source, family.at(exp(t)), basis, problem.tally, problem.report), t
        coef, curvature = thinning.starts(problem, base, None, None)[0]
        if curvature is None:
            return None
        for _ in range(4):
            step, coef = _newton_step(
                problem, family.at(exp(t)), most, coef, curvature, max(1, source.n_rows // _PILOT_ROWS)
            )
            if np.isnan(step):
                return None
            t += step
            if abs(step) < 0.15:
                break
        if abs(t - before) < 0.15:
            break
    assert curvature is not None
    for _ in range(6):
        problem = Problem(source, family.at(exp(t)), basis, problem.tally, problem.report)
        # One sweep with no X'WX and a blind step, unless the coefficients are far off.
        settings = problem.settings((30 * len(coef) / problem.tally.n_present) ** 0.5, 5, SCORE_ONLY)
        if problem.loop.run(coef, settings, None, None, None, None, curvature) != CONVERGED:
            return None
        step, coef = _newton_step(problem, family.at(exp(t)), most, problem.loop.coef, curvature, 1)
        if np.isnan(step):
            return None
        t += step
        if abs(step) < 5e-4:
            break
    return t, basis.to_user(coef)
