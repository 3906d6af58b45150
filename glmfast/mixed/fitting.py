"""From encoded rows with random effects to the record of their fit."""

from __future__ import annotations

from dataclasses import replace
from math import nan, sqrt

import numpy as np

from glmfast._native.enums import Total
from glmfast.data.training import Training
from glmfast.effects.record import given_effects
from glmfast.engine.conclusion import with_sums
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import Options
from glmfast.engine.sums import Sums
from glmfast.families.base import Family
from glmfast.fitted.fitting import record_of
from glmfast.fitted.random import RandomPart
from glmfast.fitted.record import Fitted
from glmfast.mixed.batch import Point
from glmfast.mixed.confounding import confounded
from glmfast.mixed.criterion import State
from glmfast.mixed.kernel import algebra
from glmfast.mixed.layout import Layout
from glmfast.mixed.linear import LinearCriterion
from glmfast.mixed.marginal import MarginalCriterion
from glmfast.mixed.quadrature import WHOLE_VECTORS
from glmfast.mixed.roots import ZERO
from glmfast.mixed.search import refined
from glmfast.mixed.solving import Integration, Solution, is_linear, solve

# Laplace's method is doubtful if quadrature moves its peak by more standard errors than the first, or a level's edge is
# fewer conditional standard deviations from its mode than the second.
_DOUBTFUL_SHIFT, _CLEAR_OF_EDGE = 0.1, 2.0
_ROUNDING = 1e-12  # of a deviance, relative


def _by_grouping(
    layout: Layout, widths: list[int], values: list[np.ndarray], square: bool = False
) -> tuple[np.ndarray, ...]:
    """Each factor's columns, shared out to the terms that they came from."""
    parts = {}
    for factor, own in zip(layout.factors, values, strict=True):
        stops = np.cumsum([widths[term] for term in factor.terms])
        for term, stop in zip(factor.terms, stops, strict=True):
            columns = slice(stop - widths[term], stop)
            parts[term] = np.ascontiguousarray(own[columns if square else slice(None), columns])
    return tuple(parts[term] for term in range(len(widths)))


def _covariance(solution: Solution) -> tuple[np.ndarray, np.ndarray | None]:
    """That of the coefficients, and for a linear model the `changes` of a `Reference`."""
    criterion, optimum, _ = solution
    if isinstance(criterion, MarginalCriterion):
        n_coef = len(criterion.units)
        return optimum.covariance[:n_coef, :n_coef] * criterion.units * criterion.units[:, None], None
    covariance = optimum.found.state.covariance
    assert isinstance(criterion, LinearCriterion) and covariance is not None
    axes = np.linalg.inv(np.linalg.cholesky(optimum.information[np.ix_(optimum.free, optimum.free)]))
    changes = np.einsum("ij,jab->iab", axes, optimum.changes.reshape(len(axes), *covariance.shape))
    return covariance, np.concatenate([changes, [covariance * sqrt(2 / criterion.df)]])


def _estimate(solution: Solution, state: State, effects: np.ndarray, covariance: np.ndarray) -> Estimate:
    plain, optimum = solution.criterion.plain, solution.optimum
    totals = solution.criterion.batches.sweep(Point(state.family, state.coef, effects)).totals
    noise = max(plain.figures.noise, _ROUNDING * totals[Total.DEVIANCE])
    figures = with_sums(plain.figures, Sums(totals, 0))._replace(n_iter=optimum.n_iter, noise=noise, movement=nan)
    return plain._replace(
        coef=state.coef,
        covariance=Covariance(plain.covariance.basis, covariance / state.dispersion),
        figures=figures._replace(objective=-2 * optimum.found.value),
        failure=optimum.failure,
        edge=None,
    )


def _laplace_is_doubtful(solution: Solution) -> bool:
    """Where quadrature is the default but cannot be had, whether it may have mattered."""
    criterion, optimum, _ = solution
    if optimum.failure or criterion.n_nodes != 1 or not criterion.layout.scalar:
        return False
    assert isinstance(criterion, MarginalCriterion)
    state = optimum.found.state
    for side in (-_CLEAR_OF_EDGE, _CLEAR_OF_EDGE):
        effects = algebra.times(
            criterion.layout, state.system.roots, state.modes + side * np.sqrt(state.system.inverse)
        )
        if criterion.batches.sweep(Point(state.family, state.coef, effects)).totals[Total.INVALID]:
            return True
    return refined(criterion, optimum.found, optimum.free, WHOLE_VECTORS)[1] > _DOUBTFUL_SHIFT


def fit_mixed(training: Training, family: Family, options: Options, how: Integration) -> Fitted:
    """A fit with random effects. It gives no warnings."""
    criterion, optimum, family = solution = solve(training, family, options, how)
    layout, found, (covariance, changes) = criterion.layout, optimum.found, _covariance(solution)
    state = criterion.at_the_modes(found) if isinstance(criterion, MarginalCriterion) else found.state
    position, widths = found.position[criterion.of_roots], [len(each.columns) for each in training.encoder.groupings]
    matrices = criterion.roots.exact_matrices(position)
    roots = [factor.whitening @ matrix for factor, matrix in zip(layout.factors, matrices, strict=True)]
    effects, errors = (
        algebra.times(layout, roots, state.modes),
        np.sqrt(state.scale * algebra.diagonal(layout, state.system.covariance(roots))),
    )
    singular = [(criterion.roots.diagonal & (position == ZERO))[own].any() for own in criterion.roots.slices]
    part = RandomPart(
        variances=_by_grouping(layout, widths, criterion.variances(found), square=True),
        errors=_by_grouping(layout, widths, [factor.part(errors).T for factor in layout.factors]),
        singular=tuple(factor.name for factor, flag in zip(layout.factors, singular, strict=True) if flag),
        n_variances=criterion.roots.size,
        dispersion=float(state.dispersion),
        llf=float(found.value),
        n_nodes=criterion.n_nodes,
        reml=isinstance(criterion, LinearCriterion) and criterion.reml,
        changes=changes,
        confounded=confounded(criterion.batches, is_linear(family)),
        doubtful=how.nodes is None and _laplace_is_doubtful(solution),
    )
    estimate = _estimate(solution, state, algebra.times(layout, matrices, state.modes), covariance)
    fitted = given_effects(
        training, _by_grouping(layout, widths, [factor.part(effects).T for factor in layout.factors])
    )
    return replace(record_of(fitted, family, estimate, part.method), random=part)
