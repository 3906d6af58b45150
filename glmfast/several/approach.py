"""A start for a multinomial model with many coefficients, whose information costs as much as dozens of scores."""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import NamedTuple

import numpy as np

from glmfast._native import solver
from glmfast._native.enums import Want
from glmfast.data.source import add_fields
from glmfast.engine import tasks
from glmfast.engine.records import Ridge
from glmfast.several.problem import SeveralProblem

_MEMORY = 12  # steps
_SHORTEST = 1e-3  # share of a step
_ROUNDING = 1e-14  # of the objective
_NEAR, _THERE = 1e-3, 1e-26  # decrements per observation; after the second, the loop needs one sweep


class _Secant(NamedTuple):
    step: np.ndarray
    fall: np.ndarray  # of the score
    solved: np.ndarray  # that over the information
    product: float  # of the first two


def _direction(secants: deque[_Secant], score: np.ndarray, solved: np.ndarray) -> np.ndarray:
    """The two-loop recursion of L-BFGS (Nocedal, 1980), from the score and the score over the information."""
    shares = []
    for each in reversed(secants):
        shares.append(each.step @ score / each.product)
        score, solved = score - shares[-1] * each.fall, solved - shares[-1] * each.solved
    direction = solved * (secants[-1].product / (secants[-1].fall @ secants[-1].solved) if secants else 1.0)
    for each, share in zip(secants, reversed(shares), strict=True):
        direction += (share - each.fall @ direction / each.product) * each.step
    return direction


def _descend(
    problem: SeveralProblem, ridge: Ridge | None, coef: np.ndarray, information: np.ndarray, goal: float, most: int
) -> tuple[np.ndarray, int]:
    """Quasi-Newton steps until the decrement meets the goal, or for `most` tries; and how many were taken."""

    def evaluate(coef: np.ndarray) -> tuple[float, np.ndarray]:
        sums, pull = problem.sums(coef), np.zeros(len(coef)) if ridge is None else ridge.matrix @ coef
        return sums.deviance + pull @ coef if sums.valid else np.inf, sums.score - pull

    metric = solver.Factorisation(information if ridge is None else information + ridge.matrix, 1e-5)
    if not metric.kept.all():
        return coef, 0
    (objective, score), secants = evaluate(coef), deque[_Secant](maxlen=_MEMORY)
    solved, length, n_steps = metric.solve(score), 1.0, 0
    for _ in range(most):
        step = length * _direction(secants, score, solved)
        if length < _SHORTEST or not step @ score > length * goal * problem.size:
            break
        found, own = evaluate(coef + step)
        if not found <= objective * (1 + _ROUNDING):
            length /= 4
            continue
        own_solved = metric.solve(own)
        if (product := step @ (score - own)) > 0:
            secants.append(_Secant(step, score - own, solved - own_solved, product))
        coef, objective, score, solved, length = coef + step, found, own, own_solved, 1.0
        n_steps += 1
    return coef, n_steps


def approach(problem: SeveralProblem, counts: np.ndarray, ridge: Ridge | None, max_iter: int) -> tuple[np.ndarray, int]:
    """Working coefficients at or near the optimum, and the steps taken. `counts` has the weight of each category.

    The information of the fit with no covariates is a Kronecker product, which takes one small sweep. Steps on that
    come near, and steps on the information there do the rest. Aliased columns and separation are left to the loop.
    """
    stack = problem.stack
    shares = (counts / counts.sum())[-len(stack.parts) :]
    gram = problem.source.reduce(partial(tasks.gram, stack.bases[0]), add_fields)[1]
    information = np.kron(np.diag(shares) - np.outer(shares, shares), gram)
    near, n_steps = _descend(problem, ridge, problem.usual_start, information, _NEAR, max_iter // 3)
    if not n_steps:
        return near, 0
    there, n_more = _descend(problem, ridge, near, problem.sums(near, Want.OBSERVED).information, _THERE, max_iter // 6)
    return there, n_steps + n_more
