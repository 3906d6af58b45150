"""Firth's penalty, as a change to the sums that the loop is given."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from glmfast._native import rows, solver
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source, add_fields
from glmfast.engine import tasks, thinning
from glmfast.engine.driver import failure_of
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import DEVIANCE, EXPECTED, INVALID_START, N_TOTALS, SCORE_ONLY, VALID, Options
from glmfast.engine.problem import Problem, checked_problem, sweep
from glmfast.engine.rank import find_rank, refuse_constrained
from glmfast.engine.start import refuse_start, valid_start
from glmfast.families.base import Family

_STEP = 1e-4  # in eta, for the derivatives of the log of the working weight
_EXACT_WORK = 3e7  # rows times coefficients cubed, up to which the exact curvature is worth its cost


def _adjustment(
    basis: Basis, family: Family, coef: np.ndarray, inverse: np.ndarray, root: np.ndarray | None, chunk: Chunk
) -> tuple[Any, ...]:
    """What the penalty adds to the score and the curvature; with `root`, also the derivatives of the information."""
    kernel, (eta, terms, _) = rows.Rows(chunk.design, basis), tasks.row_terms(basis, family, coef, chunk)
    weights = chunk.total_weights * terms.expected
    used = np.flatnonzero(weights > 0)
    slope, bend = np.zeros((2, len(eta)))
    near = [
        family.row_terms(chunk.y[used], None, eta[used] + side * _STEP)[3] / terms.expected[used] for side in (-1, 1)
    ]
    slope[used], bend[used] = (near[1] - near[0]) / (2 * _STEP), (near[0] + near[1] - 2) / _STEP**2
    leverage = np.where(weights > 0, weights * kernel.quadratic(inverse), 0.0)
    observed = chunk.total_weights * terms.observed
    if root is None:  # keep the part that is surely positive
        return kernel.accumulate(leverage * slope / 2, weights + leverage * np.maximum(slope**2 - bend, 0) / 2)
    changes = [kernel.accumulate(None, weights * slope * column)[1] for column in kernel.predict(root)]
    return *kernel.accumulate(leverage * slope / 2, observed - leverage * bend / 2), np.array(changes)


def _penalised_sums(
    source: Source, basis: Basis, family: Family, report: Any, coef: np.ndarray, want: int
) -> np.ndarray:
    n_coef = len(coef)
    sums = sweep(source, basis, family, report, coef, EXPECTED)
    score, information = sums[N_TOTALS : N_TOTALS + n_coef], sums[N_TOTALS + n_coef :].reshape(n_coef, n_coef)
    factor = solver.Factorisation(information)
    if not (sums[VALID] and factor.kept.all() and np.isfinite(sums[DEVIANCE])):
        sums[DEVIANCE] = np.inf
    else:
        inverse, root = factor.inverse(), None
        # Near separation the penalty bends as much as the likelihood does, and only the exact curvature converges fast.
        if want != EXPECTED and source.n_rows * n_coef**3 < _EXACT_WORK:
            root = np.array([factor.residual(j) for j in range(n_coef)]) / np.sqrt(factor.pivots)[:, None]
        pull, curvature, *changes = source.reduce(partial(_adjustment, basis, family, coef, inverse, root), add_fields)
        if root is not None:
            whitened = (root @ changes[0]).reshape(-1, n_coef)
            curvature = curvature + whitened.T @ whitened / 2
        sums[DEVIANCE] -= np.log(factor.pivots).sum()
        score += pull
        information[:] = curvature
    return sums[: N_TOTALS + n_coef] if want == SCORE_ONLY else sums


class FirthProblem(Problem):
    """Its "deviance" is the deviance less the log determinant of the information."""

    def sweeper(self) -> object:
        return partial(_penalised_sums, self.source, self.basis, self.family, self.report)

    @property
    def traits(self) -> tuple[bool, bool]:
        return False, False

    def penalised_deviance(self, coef: np.ndarray) -> float:
        return float(_penalised_sums(self.source, self.basis, self.family, None, coef, SCORE_ONLY)[DEVIANCE])


def estimate_firth(source: Source, family: Family, options: Options) -> Estimate:
    if not family.fixed_dispersion or not family.support.closed or family.predictor_domain.restricted:
        raise ValueError(
            f"Firth's penalty is for binomial and count models whose link has no edge, such as Binomial() or "
            f"Poisson(); not {family!r}. ElasticNet with l1_ratio=0 works for any."
        )
    plain = checked_problem(source, family, options)
    rank = find_rank(plain)
    refuse_constrained(rank, options.constraints)
    plain = plain.with_basis(rank.basis)
    problem, constraints = FirthProblem(source, family, rank.basis, plain.tally, options.report), options.constraints
    if constraints is not None:
        constraints = constraints._replace(rows=constraints.rows @ rank.basis.matrix())
    # The penalty matters most to rare levels, so judge a step against a hundred rows and not all of them.
    tol = options.tol * min(1.0, 10 / np.sqrt(plain.tally.n_present))
    starts: Iterable[tuple[Any, Any]]
    if options.start is None:
        starts = thinning.starts(plain, valid_start(plain, constraints), None, constraints)
    else:
        starts = [(rank.carry(options.start), None)]
    for start, _ in starts:
        outcome = problem.solve(start, tol=tol, max_iter=options.max_iter, constraints=constraints, final=SCORE_ONLY)
        if outcome.status != INVALID_START:
            break
    else:
        refuse_start(plain, start, options.start is not None)
    # The figures and standard errors are the ordinary ones, at the penalised estimate.
    there = plain.solve(outcome.coef, tol=0.0, max_iter=0)
    covariance = Covariance(rank.basis, there.solver.covariance())
    figures = there.figures._replace(n_iter=outcome.figures.n_iter)
    failure = failure_of(outcome.status, options.max_iter, False)
    return Estimate(rank.basis, outcome.coef, covariance, figures, plain.tally.nobs, failure, rank.probe())
