"""Fits with one large factor among their terms, by maximum likelihood or under a ridge."""

from __future__ import annotations

import numpy as np

from glmfast.absorbed.ordinary import estimate_by_level
from glmfast.data.design import MAX_COLUMNS, Indicators
from glmfast.data.training import Training
from glmfast.engine.options import Options
from glmfast.engine.problem import checked_problem
from glmfast.families.base import Family
from glmfast.fitted.abilities import FROM_DEVIANCES, Ability, Method
from glmfast.fitted.fitting import record_of
from glmfast.fitted.record import Fitted
from glmfast.penalties.columns import standard_deviations
from glmfast.penalties.fits import known_family
from glmfast.penalties.kinds import ElasticNet, Firth

_TOO_WIDE = (
    "A refit would need a full matrix over all its coefficients. Use wald_test(), or compare() with another fit."
)
_SHRUNKEN = (
    "Ridge coefficients are shrunk, so AIC and deviance tests do not hold. Their standard errors are posterior "
    "standard deviations, with the ridge as a normal prior."
)


def _ridge(training: Training, family: Family, options: Options, penalty: ElasticNet) -> np.ndarray | None:
    """Its diagonal, if the penalty is a plain ridge that leaves nothing but the intercept free."""
    if penalty.l1_ratio or penalty.ridge is not None:
        return None
    whole = checked_problem(training.source, family, options)
    unit = penalty.strengths(training.encoder, standard_deviations(whole) if penalty.standardize else 1.0).ridge
    return penalty.alpha * whole.tally.weight * unit if unit[training.encoder.intercept :].all() else None


def fit_large_factor(
    training: Training, factor: Indicators, family: Family, options: Options, penalty: ElasticNet | Firth | None
) -> Fitted | None:
    """The fit with that factor eliminated, or None if it needs the dense information."""
    ridge, method = None, Method()
    if isinstance(penalty, ElasticNet) and penalty.alpha > 0:
        family = known_family(family, training)
        if (ridge := _ridge(training, family, options, penalty)) is None:
            return None
        method = Method.without_inference(f"elastic net (alpha = {penalty.alpha:.4g}, l1_ratio = 0)", _SHRUNKEN)
        method = method.keeping(Ability.WALD, Ability.BANDS)
    elif penalty is not None and not isinstance(penalty, ElasticNet):
        return None
    elif len(training.encoder.names) > MAX_COLUMNS:
        method = Method(lacks=dict.fromkeys([*FROM_DEVIANCES, Ability.BOOTSTRAP], _TOO_WIDE))
    found = estimate_by_level(training.source, factor, family, options, training.threads, ridge)
    return found and record_of(training, *found, method)
