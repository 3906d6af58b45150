"""The mean, a part or a category's probability of a model with several predictors, in SQL."""

from __future__ import annotations

from typing import Any

import numpy as np
from sqlglot import exp

from glmfast.export.sql import nodes
from glmfast.export.sql.links import event_probability, mean_of
from glmfast.export.sql.model import Translation
from glmfast.export.sql.nodes import Sql
from glmfast.families import Binomial, Poisson
from glmfast.several.encoder import Part, Role
from glmfast.several.families import COUNTED, Hurdle, Level, Ordinal, density_of
from glmfast.several.kernel import likelihood_of
from glmfast.several.prediction import target_of
from glmfast.several.record import SeveralFitted

_NEARLY_POISSON = 1e-5  # a mean over theta below which log(1 + t) cancels, and two terms of its series serve


def _eta(fit: SeveralFitted, translation: Translation, part: Part) -> Sql:
    coef, encoder = part.own(fit.params), fit.encoder.encoder_of(part)
    if encoder is None:
        return nodes.number(coef[0])
    return translation.predictor(encoder, coef, with_offset=part.role is Role.MEAN)


def _probability(fit: SeveralFitted, translation: Translation, code: int) -> Sql:
    parts = fit.encoder.parts
    if isinstance(fit.family, Ordinal):
        eta, binomial = _eta(fit, translation, parts[0]), Binomial(fit.family.link)
        if translation.exposure is not None:
            eta = nodes.add(eta, nodes.log(translation.exposure))
        below = [0, *(mean_of(binomial, nodes.subtract(t, eta), None) for t in fit.params[parts[1].columns]), 1]
        return nodes.subtract(below[code + 1], below[code])
    coef = [np.zeros(parts[0].n_columns)] * (len(fit.levels) - len(parts)) + [part.own(fit.params) for part in parts]
    gaps = (translation.predictor(fit.encoder.inner, each - coef[code]) for k, each in enumerate(coef) if k != code)
    return nodes.divide(1, nodes.joined(exp.Add, [nodes.number(1), *(nodes.call(exp.Exp, gap) for gap in gaps)]))


def _dispersion(fit: SeveralFitted, translation: Translation) -> Sql:
    if (part := fit.encoder.part(Role.DISPERSION)) is None:
        return nodes.number(1 / likelihood_of(fit.family, fit.encoder.parts).precision)
    return nodes.call(exp.Exp, _eta(fit, translation, part))


def _chance_of_a_count(fit: SeveralFitted, translation: Translation, mu: Sql) -> Sql:
    """That the count part alone is not zero."""
    if isinstance(density_of(fit.family), Poisson):
        return event_probability(mu)
    dispersion = _dispersion(fit, translation)
    excess = nodes.multiply(dispersion, mu)
    series = nodes.multiply(mu, nodes.subtract(1, nodes.divide(excess, 2.0)))
    exact = nodes.divide(nodes.log(nodes.add(1, excess)), dispersion)
    return event_probability(nodes.case([(nodes.binary(exp.LT, excess, _NEARLY_POISSON), series)], exact))


def _response(fit: SeveralFitted, translation: Translation, place: int | None) -> Sql:
    family, part = fit.family, fit.encoder.parts[place or 0]
    if part.role is Role.DISPERSION:
        return _dispersion(fit, translation)
    if part.role is Role.ZERO:
        return mean_of(Binomial(), _eta(fit, translation, part), None)
    mu = mean_of(density_of(family), _eta(fit, translation, part), translation.exposure)
    if place is not None or (zero := fit.encoder.part(Role.ZERO)) is None:
        return mu
    mean = nodes.multiply(mu, mean_of(Binomial(), nodes.negative(_eta(fit, translation, zero)), None))
    truncated = isinstance(family, Hurdle) and isinstance(family.family, COUNTED)
    return nodes.divide(mean, _chance_of_a_count(fit, translation, mu)) if truncated else mean


def to_sql(fit: SeveralFitted, dialect: str | None, offset: Any, exposure: Any, unseen: str, part: Level | None) -> str:
    """As `Model.to_sql`."""
    target, translation = (
        target_of(fit.family, fit.encoder, part, "response"),
        Translation(fit, offset, exposure, unseen),
    )
    if fit.encoder.matrices:
        raise ValueError("A part that was fitted to a matrix has no named columns for SQL. Fit it with a formula.")
    if not fit.levels:
        return translation.text(_response(fit, translation, target.place), dialect)
    if target.place is None:
        raise ValueError(f"One expression gives one category's probability. Choose it, as in part={fit.levels[0]!r}.")
    return translation.text(_probability(fit, translation, target.place), dialect)
