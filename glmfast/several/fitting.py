"""From encoded rows to the record of a fit with several predictors."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmfast._native.enums import Want
from glmfast.data.arguments import Arguments
from glmfast.data.training import Training
from glmfast.engine.estimate import Estimate
from glmfast.engine.problem import Problem
from glmfast.engine.records import Penalty, Ridge
from glmfast.families.base import Family
from glmfast.fitted.fitting import fitting, record_of
from glmfast.fitted.record import Fitted
from glmfast.fitted.smooths import SMOOTHED
from glmfast.penalties.columns import standard_deviations
from glmfast.penalties.fits import bounded_fit, net_fit, with_bounds
from glmfast.penalties.kinds import ElasticNet, Firth
from glmfast.several.encoder import Role, StackedEncoder
from glmfast.several.families import Categorical, Multinomial, Ordinal, SeveralFamily
from glmfast.several.limits import limits_by_part
from glmfast.several.record import SeveralFitted
from glmfast.several.responses import categorised, checked_amounts
from glmfast.several.search import Responses, Search


def _checked(training: Training, family: SeveralFamily) -> tuple[Responses, SeveralFamily]:
    encoder, sample = training.encoder, training.source.sample
    if encoder.groupings:
        raise ValueError(
            f"Absorbed and random effects, such as those of {encoder.groupings[0].name}, are for families with one "
            f"linear predictor. With {family.label}, write the factor as an ordinary term, with C()."
        )
    if sample.origin.counted:
        raise ValueError(
            f"y has two columns, and {family.label} needs one. For counts of categories, give a row to each category "
            "and pass the counts as freq_weights."
        )
    if not isinstance(family, Categorical):
        return checked_amounts(training.source, family), family
    if sample.exposure is not None or (sample.offset is not None and isinstance(family, Multinomial)):
        given = "offset" if sample.exposure is None else "exposure"
        raise ValueError(f"{family.name} takes no {given}, which would have no one meaning. Make it a covariate.")
    if isinstance(family, Ordinal) and family.levels is None and encoder.outcomes and not encoder.ordered:
        raise ValueError(
            f"Ordinal needs the order of the categories, but {training.response} holds text. List them from the "
            f"lowest, as in Ordinal(levels={list(encoder.outcomes[:8])}), or make the column an ordered categorical."
        )
    return categorised(training.source, family, encoder.outcomes)


def _column_scales(search: Search) -> np.ndarray:
    """The standard deviation of each coefficient's column."""
    problem = search.problem
    scales = np.ones(problem.basis.n_columns)
    for part, basis in zip(problem.stack.parts, problem.stack.bases, strict=True):
        if part.role is not Role.THRESHOLDS:
            source = search.with_design_of(part)
            scales[part.columns] = standard_deviations(Problem(source, problem.model, basis, problem.tally))[
                part.first < 0 :
            ]
    return scales


def net_penalty(search: Search, encoder: StackedEncoder, net: ElasticNet) -> Penalty:
    """An elastic net on the user's coefficients, which leaves every intercept and threshold free."""
    unit = net.strengths(encoder, _column_scales(search) if net.standardize else 1.0)
    strength, shrunk = net.alpha * search.problem.tally.weight, ~encoder.constants
    lasso = strength * unit.lasso * shrunk
    ridge = strength * unit.ridge_on(np.arange(len(shrunk))) * np.outer(shrunk, shrunk)
    if encoder.symmetric:
        # Adding a number to a column's coefficient in every category changes no probability. Where the net leaves
        # that open, make them sum to zero, which costs nothing.
        count, extents = len(encoder.parts), search.problem.extents(search.problem.source)
        free = ~(unit.penalised & shrunk).reshape(count, -1).any(axis=0)
        sizes = search.problem.tally.weight / count**2 * free * np.maximum(extents[: len(free)], 1e-8) ** 2
        ridge += np.kron(np.ones((count, count)), np.diag(sizes))
    return Penalty(Ridge(ridge) if ridge.any() else None, lasso if lasso.any() else None)


def _as_several(fit: Fitted, search: Search, estimate: Estimate) -> SeveralFitted:
    return SeveralFitted.of(fit, limits_by_part(search.problem, estimate), search.problem.stack)


def fit_several(
    training: Training, family: Family, arguments: Arguments, penalty: ElasticNet | Firth | None, bounds: Any
) -> SeveralFitted:
    """Fit by maximum likelihood, or under an elastic net."""
    assert isinstance(family, SeveralFamily)
    if not isinstance(penalty, ElasticNet | None):
        raise TypeError(f"With {family.label}, penalty must be glmfast.ElasticNet(alpha, l1_ratio), not {penalty!r}.")
    net = penalty if penalty is not None and penalty.alpha > 0 else None
    rows, family = _checked(training, family)
    encoder = StackedEncoder(training.encoder, family, symmetric=net is not None and isinstance(family, Multinomial))
    training = training._replace(source=rows.source, encoder=encoder)
    with fitting(training, family, arguments, smooth=penalty is None and bounds is None) as options:
        options = with_bounds(options, bounds, training)
        search = Search(rows, family, encoder.parts, options)
        if encoder.smooths:
            from glmfast.several.smooths import estimate_smooths

            search, estimate = estimate_smooths(search, encoder.smooths)
            return _as_several(
                record_of(training, family, search.without_padding(estimate), SMOOTHED), search, estimate
            )
        if net is None:
            estimate = search.without_padding(search.estimate())
            return _as_several(bounded_fit(training, family, estimate, options), search, estimate)
        estimate = search.without_padding(search.estimate(net_penalty(search, encoder, net), Want.SCORE_ONLY))
        return _as_several(net_fit(training, family, estimate, net.alpha, net.l1_ratio, options), search, estimate)
