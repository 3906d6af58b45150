"""A large factor that is an ordinary term. It is fitted as if absorbed, and its effects become its coefficients."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from glmfast.absorbed.estimation import LevelRidge, Solution, solve
from glmfast.absorbed.pruning import Pruned, prune
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.design import Design, Indicators
from glmfast.data.groups import Groups
from glmfast.data.memory import changed_whole
from glmfast.data.source import Source
from glmfast.effects.columns import orthogonalise, prior_information
from glmfast.effects.held import HeldPanel
from glmfast.effects.information import Elimination
from glmfast.effects.panel import Linear
from glmfast.engine.compact import Compact
from glmfast.engine.conclusion import with_sums
from glmfast.engine.edge import rows_on_edge
from glmfast.engine.estimate import Covariance, Estimate, Separation
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem
from glmfast.engine.rank import Rank
from glmfast.engine.separation import limit_predictors, pulls
from glmfast.engine.sums import Request, sweep
from glmfast.families.base import Family

_CLOSENESS = 1e-11  # the share of its usual score that a separated row is left with, as in engine/separation.py
_TELLING = 1e7  # a probe's value for a row that fails it, which must be over 1
_NEGLIGIBLE = 1e-8  # of the largest entry of a dependency


class Split(NamedTuple):
    """A design as a factor and the other columns. Level 0 is the base, and level k has the factor's k-th column."""

    rows: Pruned  # with those others as the design, and the factor as its group
    n_columns: int  # of the whole design
    own: np.ndarray  # this and the next are positions among those
    others: np.ndarray
    relative: bool  # whether the intercept is one level's effect, and the factor's coefficients are differences from it

    def coefficients(self, params: np.ndarray, effects: np.ndarray, reference: int) -> np.ndarray:
        """For the whole design, along the last axis."""
        whole = np.zeros((*params.shape[:-1], self.n_columns))
        whole[..., self.others], whole[..., self.own] = params, effects[..., 1:]
        if self.relative:
            whole[..., 0] = effects[..., reference]
            whole[..., self.own] -= effects[..., reference, None]
        return whole


def _split(source: Source, factor: Indicators, threads: int | None, ridged: bool) -> Split:
    design, own = source.sample.design, np.unique(factor.columns[factor.columns >= 0])
    relative = design.intercept and not ridged
    others = np.delete(np.arange(design.n_columns), np.r_[own, [0] * relative].astype(int))
    places, levels = np.full(design.n_columns + 1, -1, np.int32), np.zeros(design.n_columns + 1, np.int32)
    places[others], levels[own] = np.arange(len(others)), np.arange(1, len(own) + 1)
    pieces = tuple(piece._replace(columns=places[piece.columns]) for piece in design.pieces if piece is not factor)
    group = Groups(levels[factor.columns].take(factor.codes), len(own) + 1)
    narrow = Design(pieces, design.n_rows, len(others), design.intercept and ridged, (group,))
    rows = Pruned(changed_whole(source, lambda chunk: chunk._replace(design=narrow)), threads)
    return Split(prune(rows, None, singletons=False), design.n_columns, own, others, relative)


def _covariance(split: Split, found: Solution, reference: int) -> Compact:
    """Given the other coefficients, each effect's error is independent of all else."""
    panel, matrix = found.panel, np.asarray(found.estimate.covariance.matrix)
    root = np.linalg.cholesky(matrix).T if np.isfinite(matrix).all() else matrix
    variances = panel.by_factor(1 / found.level_weights, missing=0.0)[0]
    effects = -root @ panel.by_factor(found.projections, missing=0.0)[0]
    loadings = split.coefficients(root @ panel.transform.T, effects, reference)
    if split.relative:
        alone = np.sqrt(variances) * (np.arange(len(variances)) == reference)
        loadings = np.vstack([loadings, split.coefficients(np.zeros(len(split.others)), alone, reference)])
        variances[reference] = 0
    own = np.zeros(split.n_columns)
    own[split.own] = variances[1:]
    return Compact(own, loadings)


def _far_effects(split: Split, found: Solution, separated: np.ndarray) -> np.ndarray:
    """The effects, with those of the separated levels so far out that their rows add next to nothing."""
    effects, family = np.nan_to_num(found.linear.effects[0]), found.family
    if not separated.any():
        return effects
    source = split.rows.source
    chunk, far = source.sample, limit_predictors(Problem(source, family, plain_basis(0), found.tally), _CLOSENESS)
    signs, codes = pulls(family.valid, chunk), chunk.design.groups[0].codes
    eta = Linear(found.linear.params, [effects]).of(chunk) + (0 if chunk.offset is None else chunk.offset)
    chosen, pushes = np.flatnonzero(separated[codes] & (signs != 0)), np.full(len(effects), -np.inf)
    signs, codes = signs[chosen], codes[chosen]
    np.maximum.at(pushes, codes, signs * (np.where(signs < 0, *far) - eta[chosen]))
    effects[codes] = signs * pushes[codes]
    return effects


def _dependencies(split: Split, found: Solution, reference: int) -> list[np.ndarray] | None:
    """For each other column that was dropped, coefficients that give zero in all rows. None if separation hides one."""
    dropped = np.delete(np.arange(len(split.others)), found.panel.kept)
    if len(dropped) and found.rows.n_separated:
        orthogonalise(panel := split.rows.panel(), split.rows.source)
        if not np.array_equal(panel.kept, found.panel.kept):
            return None
    if not len(dropped):
        return []
    panel, kept = HeldPanel(split.rows.source.sample, split.rows.counts, split.rows.threads), found.panel.kept
    for _ in range(2):  # the second makes up for the rounding of the first
        panel.subtract(Elimination(prior_information(panel, split.rows.source)).means)
    within, params = panel.columns[: panel.n_columns, :-1], np.eye(panel.n_columns)[dropped]
    lengths = np.linalg.norm(within[kept], axis=1)
    params[:, kept] = -np.linalg.lstsq(within[kept].T / lengths, within[dropped].T, rcond=0)[0].T / lengths
    effects = panel.by_factor(-params @ panel.projections, missing=0.0)[0]
    return list(split.coefficients(params, effects, reference))


def _less(other: np.ndarray, column: int, row: np.ndarray) -> np.ndarray:
    return other - other[column] * row if other[column] else other


def _without_aliased(
    params: np.ndarray, covariance: Compact, null: list[np.ndarray], lengths: np.ndarray, fixed: np.ndarray
) -> tuple[np.ndarray, Compact, list[int]]:
    """Drop the last column of each dependency that is not `fixed`, as a dense fit would. It revises `null` to match."""
    dropped = []
    for k in range(len(null)):
        sizes = np.abs(null[k]) * lengths * ~fixed
        column = int(
            np.flatnonzero(sizes >= _NEGLIGIBLE * sizes.max())[-1] if sizes.any() else np.abs(null[k]).argmax()
        )
        row = null[k] / null[k][column]
        null[:] = [row if at == k else _less(other, column, row) for at, other in enumerate(null)]
        dropped.append(column)
    if not dropped:
        return params, covariance, dropped
    rows, own = np.array(null), covariance.own.copy()
    spreads = -rows * np.sqrt(own[dropped, None])
    own[dropped] = spreads[:, dropped] = 0
    loadings = np.vstack([covariance.loadings - covariance.loadings[:, dropped] @ rows, spreads[spreads.any(axis=1)]])
    return params - params[dropped] @ rows, Compact(own, loadings), dropped


def _estimate(source: Source, split: Split, found: Solution, ridge: np.ndarray | None) -> Estimate | None:
    used, finite = split.rows.counts[0] > 0, found.rows.counts[0] > 0
    separated, family, nothing = used & ~finite, found.family, np.zeros(len(split.others))
    last = int(np.flatnonzero(finite)[-1])
    reference = 0 if used[0] else last
    if (null := _dependencies(split, found, reference)) is None:
        return None
    params = split.coefficients(found.linear.params, _far_effects(split, found, separated), reference)
    covariance, blank = _covariance(split, found, 0 if finite[0] else last), split.own[~used[1:]]
    if ridge is not None:
        covariance.own[blank], blank = 1 / ridge[blank], blank[:0]
    params[blank] = 0
    problem = Problem(source, family, plain_basis(split.n_columns), found.tally)
    lengths = np.maximum(problem.extents(source), np.finfo(float).tiny) if null else np.ones(split.n_columns)
    probe = split.coefficients(nothing, separated * _TELLING, reference)
    unbounded = (probe != 0) | np.isin(np.arange(split.n_columns), split.own[separated[1:]])
    for row in null:
        row[blank] = 0
    params, covariance, dropped = _without_aliased(params, covariance, null, lengths, unbounded)
    if split.relative and reference:  # the base has no rows, so the last level stands in for it
        dropped, null = (
            [*dropped, split.own[last - 1]],
            [*null, -split.coefficients(nothing, 1.0 * (np.arange(len(used)) == 0), 0)],
        )
    kept = np.delete(plain_basis(split.n_columns).columns, np.r_[dropped, blank].astype(int))
    unknown = split.own[separated[1:] | (np.arange(1, len(used)) == last) & separated[0]]
    basis, known = Basis(split.n_columns, kept), np.setdiff1d(kept, unknown, assume_unique=True)
    sums = sweep(source, basis, family, Request(params[kept]))
    estimate = found.estimate._replace(
        basis=basis,
        coef=params[kept],
        covariance=Covariance(Basis(split.n_columns, known), cast(np.ndarray, covariance.restricted(known))),
        figures=with_sums(found.estimate.figures, sums),
        nobs=found.tally.nobs + found.rows.n_separated,
    )
    if len(blank):  # one row serves for all of them, since no row of the design has two
        null = [*null, np.isin(np.arange(split.n_columns), blank) * 1.0]
    if null:
        estimate = Rank(basis, np.array(null), np.r_[dropped, blank].astype(int), lengths).noted_on(estimate)
    if separated.any():
        n_rows = int(split.rows.counts[0][separated].sum())
        estimate = estimate._replace(separation=Separation(n_rows, unbounded, probe))
    if found.edge_width:
        estimate = estimate._replace(edge=rows_on_edge(source, basis, family.valid, estimate.coef, found.edge_width))
    return estimate


def estimate_by_level(
    source: Source,
    factor: Indicators,
    family: Family,
    options: Options,
    threads: int | None,
    ridge: np.ndarray | None = None,
) -> tuple[Family, Estimate] | None:
    """As `estimate_with_family`, with the diagonal of any ridge. None if the fit needs the dense information.

    That is so if the base level's rows have no effect of their own, or if more than whole levels is separated.
    """
    split = _split(source, factor, threads, ridge is not None)
    if split.rows.counts[0][0] and not split.relative:
        return None
    if options.start is not None:
        options = options._replace(start=options.start[split.others])
    penalty = None if ridge is None else LevelRidge(ridge[split.others], np.r_[0, ridge[split.own]])
    found = solve(split.rows, family, options, singletons=False, ridge=penalty)
    if isinstance(found, Pruned) or found.n_searches or (estimate := _estimate(source, split, found, ridge)) is None:
        return None
    if ridge is not None:  # the residuals lose only what the ridge leaves of each coefficient
        shrunk = np.nansum(ridge * estimate.covariance.matrix.diagonal())
        estimate = estimate._replace(df_effects=-round(float(shrunk)))
    return found.family, estimate
