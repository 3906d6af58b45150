"""The inverse links in SQL."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from sqlglot import exp

from glmfast._native.enums import LinkKind
from glmfast.export.sql import nodes
from glmfast.export.sql.curves import Piecewise
from glmfast.export.sql.nodes import Sql
from glmfast.families.base import Family

# SQL has no normal distribution. Between these knots, polynomials give its logarithm to 1e-12.
_NORMAL_KNOTS, _NORMAL_DEGREE = np.array([-38.0, -24, -14, -8, -5, -3, -1.5, 0, 1.5, 3, 4.5, 6, 8.5]), 14
_SMALL_HAZARD = 1e-5  # below this, 1 - exp(-t) cancels, and two terms of its series are right to 2e-11


def _exp(value: Sql) -> Sql:
    return nodes.call(exp.Exp, value)


def _probit(eta: Sql) -> Sql:
    from scipy.special import log_ndtr

    logs = Piecewise.through(log_ndtr, _NORMAL_KNOTS, _NORMAL_DEGREE).write(eta, np.ones(1), float)
    low, high = _NORMAL_KNOTS[[0, -1]]
    return nodes.case([(nodes.binary(exp.LT, eta, low), 0), (nodes.binary(exp.GT, eta, high), 1)], _exp(logs))


def event_probability(hazard: Sql) -> Sql:
    """``1 - exp(-hazard)``."""
    series = nodes.multiply(hazard, nodes.subtract(1, nodes.divide(hazard, 2.0)))
    exact = nodes.subtract(1, _exp(nodes.negative(hazard)))
    return nodes.case([(nodes.binary(exp.LT, hazard, _SMALL_HAZARD), series)], exact)


_INVERSES: dict[int, Callable[[Sql], Sql]] = {
    LinkKind.IDENTITY: nodes.number,
    LinkKind.LOGIT: lambda eta: nodes.divide(1, nodes.add(1, _exp(nodes.negative(eta)))),
    LinkKind.LOGLOG: lambda eta: _exp(nodes.negative(_exp(nodes.negative(eta)))),
    LinkKind.CAUCHIT: lambda eta: nodes.add(0.5, nodes.divide(nodes.call(exp.Atan, eta), np.pi)),
    LinkKind.SQRT: lambda eta: nodes.power(eta, 2),
    LinkKind.INVERSE: lambda eta: nodes.divide(1, eta),
    LinkKind.INVERSE_SQUARED: lambda eta: nodes.power(eta, -0.5),
    LinkKind.NEGATIVE_INVERSE: lambda eta: nodes.divide(-1, eta),
}


def _with_named(value: Sql, use: Callable[[Sql], Sql]) -> Sql:
    """A subquery that works out a long expression once, for a formula that would repeat it many times."""
    source = exp.Select(expressions=[exp.alias_(value, "eta", quoted=True, copy=False)]).subquery(
        "predictor", copy=False
    )
    return exp.Select(expressions=[use(nodes.column("eta"))]).from_(source, copy=False).subquery(copy=False)


def mean_of(family: Family, eta: Sql, exposure: Sql | None) -> Sql:
    """The mean, or NULL where there is no valid one. A zero exposure gives zero."""
    if family.link.code is None:
        raise ValueError(f"There is no SQL for the link {family.link.name}, which is written in Python.")
    (kind, exponent), domain = family.link.code, family.predictor_domain
    if kind in (LinkKind.LOG, LinkKind.CLOGLOG):
        rate = _exp(eta)
        if exposure is not None:
            rate = nodes.case([(nodes.within(exposure, 0, np.inf, has_lower=True), nodes.multiply(exposure, rate))])
        if kind == LinkKind.CLOGLOG:
            return event_probability(rate)
        upper = family.valid.means.upper
        return rate if upper == np.inf else nodes.case([(nodes.binary(exp.LT, rate, upper), rate)])
    if kind == LinkKind.PROBIT:
        mean = _with_named(eta, _probit)
    else:
        mean = nodes.power(eta, 1 / exponent) if kind == LinkKind.POWER else _INVERSES[kind](eta)
    return nodes.case([(nodes.within(eta, *domain), mean)]) if domain.restricted else mean
