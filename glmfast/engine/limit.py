"""The fit of separated data: the other rows' own fit, carried far along the separating direction."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from glmfast._native import rows, solver
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source, add_fields
from glmfast.engine.conclusion import with_sums
from glmfast.engine.edge import MARGIN
from glmfast.engine.estimate import Covariance, Estimate, Separation
from glmfast.engine.problem import Outcome
from glmfast.engine.rank import Rank, find_rank
from glmfast.engine.records import Goal
from glmfast.engine.remedies import without_aliased
from glmfast.engine.separation import find_direction, push_length, restricted, without_moved


def _leak_sums(basis: Basis, path: np.ndarray, chunk: Chunk) -> tuple[Any, Any]:
    present = chunk.total_weights > 0
    leak = np.where(present, rows.Rows(chunk.design, plain_basis(len(path))).predict(path), 0.0)
    return rows.Rows(chunk.design, basis).accumulate(leak, present.astype(float))


def _refined(path: np.ndarray, source: Source, basis: Basis) -> np.ndarray:
    """Take out of a path what moves these rows. It is only rounding, but a step of 1e9 would make it count."""
    moments, gram = source.reduce(partial(_leak_sums, basis, path), add_fields)
    return path - basis.to_user(solver.Factorisation(gram).solve(moments))


def fit_in_the_limit(
    outcome: Outcome, goal: Goal, settle: Callable[[Outcome, Goal], Estimate], aliasing: Rank | None
) -> Estimate | None:
    """None if the data are not separated. `settle` is the driver's, for the other rows."""
    problem, basis = outcome.problem, outcome.problem.basis
    direction = find_direction(problem, outcome.coef, problem.loop.move)
    if direction is None:
        return None
    rest = restricted(problem, partial(without_moved, basis, problem.family.valid, direction))
    n_moved = int(problem.tally.n_present - rest.tally.n_present)
    if n_moved == 0:
        return None
    if rest.tally.n_present:
        rank, figures = find_rank(rest), outcome.figures._replace(n_iter=0)  # they get steps of their own
        carried = outcome._replace(problem=rest, coef=rest.basis.from_user(outcome.params), figures=figures)
        finite = settle(without_aliased(carried, goal, rank), goal)
    else:
        nothing = Basis(basis.n_columns, basis.columns[:0])
        finite = Estimate(nothing, np.zeros(0), Covariance(nothing, np.zeros((0, 0))), outcome.figures, 0)
        rank = Rank(nothing, np.eye(basis.n_columns)[basis.columns], basis.columns, np.zeros(basis.n_columns))

    probe, unbounded = rank.probe(), rank.involved()
    if probe is None:
        return None
    # Go on in the user's own coordinates, where so long a step leaves the finite coefficients exactly as they are.
    path = np.where(unbounded, basis.to_user(direction.coef), 0.0)
    if not problem.family.valid.unit and len(rank.basis.columns):
        path = np.where(unbounded, _refined(path, rest.source, rank.basis), 0.0)
    wanted = push_length(problem, basis.from_user(finite.params), direction)
    lengths = [wanted / 4**k for k in range(12)]
    if finite.edge is not None and (size := np.abs(path) @ rank.lengths):
        # Prefer a step whose rounding stays inside the margin; a longer one may yet be needed to make all rows valid.
        safe = MARGIN * rest.edge_scale / (16 * np.finfo(float).eps * size)
        lengths = [min(wanted, safe), *reversed([length for length in lengths if length > safe]), *lengths]
    basis = Basis(basis.n_columns, basis.columns)
    for length in lengths:
        coef = basis.from_user(finite.params + length * path)
        sums = problem.with_basis(basis).sums(coef)
        if sums.valid:
            break
    else:
        return None

    if deeper := finite.separation:
        n_moved, unbounded, probe = n_moved + deeper.n_rows, unbounded | deeper.unbounded, probe + deeper.probe
    n_iter = outcome.figures.n_iter + (finite.figures.n_iter if rest.tally.n_present else 0)
    figures = with_sums(finite.figures, sums)._replace(objective=sums.deviance, n_iter=n_iter)
    separation = Separation(n_moved, unbounded, probe)
    whole = Estimate(
        basis, coef, finite.covariance, figures, problem.tally.nobs, finite.failure, None, finite.edge, separation
    )
    return whole if aliasing is None else aliasing.noted_on(whole)
