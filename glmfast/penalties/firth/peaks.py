"""Find the highest peak of Firth's objective.

A row with far covariates can have a peak to itself. While its mean is middling it supplies most of the information in
some direction, which the penalty rewards; once it is fitted all but exactly it supplies none, and the other rows have
their way. So each peak is a choice of the far rows that count, and its neighbours are found by changing that choice.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from glmfast._native import rows, solver
from glmfast._native.enums import Status, Want
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.data.tally import tally
from glmfast.engine import driver, remedies, tasks
from glmfast.engine.conclusion import with_sums
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import Options
from glmfast.engine.problem import Outcome, checked_problem
from glmfast.engine.rank import find_rank, refuse_constrained
from glmfast.engine.records import Goal, Penalty, Ridge, Start, for_deviance, for_estimate, for_start
from glmfast.families.base import Family
from glmfast.penalties.firth.objective import FirthProblem

_LEAST_LEVERAGE = 0.15  # a row with less cannot hold the others in place
_MOST_RIVALS = 6  # rows that are tried each way from one peak
_MOST_PEAKS = 4  # that are searched from
_DEAREST = 12.0  # how many times its gain the quadratic model may say that bringing a row back costs
_SAME = 1e-5  # peaks whose objectives are this close are one
_ROUGH = for_deviance(1e-5)


class FarRows(NamedTuple):
    """Rows that could make another peak, with the best first."""

    rank: np.ndarray  # lower is better
    x: np.ndarray  # working covariates
    change: np.ndarray  # of eta, to where the row would count; or the eta that it has


def _far_rows(
    basis: Basis, family: Family, coef: np.ndarray, inverse: np.ndarray, chunk: Chunk
) -> tuple[FarRows, FarRows]:
    """The rows that hold the fit here, and the exactly fitted ones that could gain more than they would cost."""
    kernel, (eta, terms, _) = rows.Rows(chunk.design, basis), tasks.row_terms(basis, family, coef, chunk)
    weights, variance = chunk.total_weights, kernel.quadratic(inverse)
    present, leverage = weights > 0, weights * terms.expected * variance
    y = np.where(present, chunk.y, 0.5)
    trials = np.where(present, weights, 1.0)
    # Where a row alone would put its mean.
    own = family.link((trials * y + 0.5) / (trials + (family.support.upper == 1)))
    with np.errstate(all="ignore"):
        gain = np.log1p(weights * family.terms(y, None, own).expected * variance)
        cost = (own - eta) ** 2 / variance
        holding = np.where(present & (leverage < 1 - 1e-9), -leverage, np.inf)  # at 1 it has a coefficient to itself
        lost = np.where(present & (gain > 1) & (np.abs(own - eta) > 2), cost / gain, np.inf)
    found = []
    for rank, below, change in ((holding, -_LEAST_LEVERAGE, eta), (lost, _DEAREST, own - eta)):
        chosen = tasks.lowest_distinct(rank, _MOST_RIVALS, below)
        found.append(FarRows(rank[chosen], kernel.take(chosen), change[chosen]))
    return found[0], found[1]


def _merge_far_rows(first: tuple[FarRows, FarRows], second: tuple[FarRows, FarRows]) -> tuple[FarRows, FarRows]:
    holding, lost = (FarRows(*tasks.merge_lowest(_MOST_RIVALS, *pair)) for pair in zip(first, second, strict=True))
    return holding, lost


def _without_like(basis: Basis, probe: np.ndarray, values: np.ndarray, chunk: Chunk) -> Chunk:
    """Leave out the rows that have one of these values of ``x @ probe``."""
    own = rows.Rows(chunk.design, basis).predict(probe)
    return chunk.without(np.isclose(own[:, None], values, rtol=1e-11, atol=0).sum(axis=1) > 0)


def _rivals(outcome: Outcome, problem: FirthProblem) -> Iterator[np.ndarray]:
    """Starts on the slopes of the neighbouring peaks."""
    plain, coef, penalty = problem.plain, outcome.coef, outcome.penalty
    information = plain.sums(coef, Want.EXPECTED).information
    inverse = solver.Factorisation(information).inverse()
    ridge = penalty.ridge
    freedom = inverse if ridge is None else solver.Factorisation(information + ridge.matrix).inverse()
    task = partial(_far_rows, problem.basis, problem.family, coef, inverse)
    holding, lost = problem.source.reduce(task, _merge_far_rows)
    for x, change in zip(lost.x, lost.change, strict=True):
        yield coef + freedom @ x * (change / (x @ freedom @ x))
    if not len(holding.rank):
        return
    # With all of them let go: the likelihood's own peak, which a faint pull keeps finite.
    for strength in (1e-2, 1e-5):
        yield plain.run([Start(coef)], for_start(1e-3, 30), _anchored(penalty, strength * information, coef)).coef
    probe = np.sqrt(inverse.diagonal()) * (1 + np.sin(np.arange(len(coef))) ** 2)  # tells distinct rows apart
    values = holding.x @ probe
    for dropped in [values[k : k + 1] for k in range(len(values))] + [values[:k] for k in range(2, len(values) + 1)]:
        source = problem.source.changed(partial(_without_like, problem.basis, probe, dropped))
        if (totals := tally(source)).n_present:
            rest = FirthProblem(source, problem.family, problem.basis, totals)
            if (found := rest.run([Start(coef)], for_start(1e-2, 25), penalty)).status != Status.INVALID_START:
                yield found.coef


def _anchored(penalty: Penalty, matrix: np.ndarray, coef: np.ndarray) -> Penalty:
    return penalty._replace(ridge=Ridge(matrix, coef).plus(penalty.ridge))


def all_peaks(first: Outcome) -> list[Outcome]:
    """The peaks that can be reached from this one, the highest first. Any but `first` is found only roughly."""
    assert isinstance(first.problem, FirthProblem)
    problem, peaks = first.problem.with_basis(first.problem.basis), [first]
    searched: list[Outcome] = []
    while len(searched) < _MOST_PEAKS and (left := [peak for peak in peaks if all(peak is not s for s in searched)]):
        searched.append(left[0])
        for start in _rivals(left[0], problem):
            if first.penalty.constraints is not None and not first.penalty.constraints.admit(start):
                continue
            found = problem.solve([Start(start)], _ROUGH, first.penalty)
            height = found.figures.objective
            if found.status == Status.CONVERGED and all(abs(height - p.figures.objective) > _SAME for p in peaks):
                peaks.append(found)
        peaks.sort(key=lambda peak: peak.figures.objective)
    return peaks


def highest_peak(first: Outcome, goal: Goal) -> Outcome:
    """`first`, unless another peak is higher."""
    best = all_peaks(first)[0] if first.status != Status.OUT_OF_STEPS else first
    return first if best is first else best.problem.solve([Start(best.coef)], goal, best.penalty)


def estimate_firth(source: Source, family: Family, options: Options) -> Estimate:
    """The penalised estimate, with the ordinary figures and standard errors there."""
    if not family.allows_firth:
        raise ValueError(
            f"Firth's penalty is for binomial and count models whose link has no edge, such as Binomial() or "
            f"Poisson(); not {family!r}. ElasticNet with l1_ratio=0 works for any."
        )
    plain = checked_problem(source, family, options)
    rank = find_rank(plain)
    refuse_constrained(rank, options.constraints)
    problem = FirthProblem(source, family, rank.basis, plain.tally, options.report)
    penalty = remedies.in_working_basis(Penalty(constraints=options.constraints), rank.basis)
    if options.start is not None:
        options = options._replace(start=rank.basis.to_user(rank.carry(options.start)))
    goal = for_estimate(options.tol, options.max_iter, Want.SCORE_ONLY)
    best = highest_peak(driver.begin(problem, goal, penalty, options), goal)
    found = driver.settle(best, goal, options)
    sums = plain.with_basis(found.basis).sums(found.coef, Want.EXPECTED)
    covariance = Covariance(found.basis, solver.Factorisation(sums.information).inverse())
    return rank.noted_on(found._replace(covariance=covariance, figures=with_sums(found.figures, sums)))
