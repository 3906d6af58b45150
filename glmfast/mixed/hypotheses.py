"""Likelihood-ratio tests and comparisons of fits with random effects.

Restricted likelihoods of different fixed parts are of different data, so such fits are refitted by maximum likelihood.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from math import nan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmfast.base.errors import ConvergenceWarning, warn
from glmfast.data.training import Training
from glmfast.engine.options import Options, default_tol
from glmfast.fitted.abilities import Ability
from glmfast.fitted.figures import llf
from glmfast.fitted.record import Fitted
from glmfast.inference import updating
from glmfast.inference.comparison import check_same_rows
from glmfast.inference.deviance import robust_test
from glmfast.inference.likelihood_ratio import check_same_family, lies_inside
from glmfast.inference.wald import HypothesisTest, chosen_test, refer
from glmfast.mixed.fitting import fit_mixed
from glmfast.mixed.solving import Integration, is_linear

_NO_GAIN = 1e-6  # of twice a log-likelihood: the larger model has found the smaller one


def original_training(fit: Fitted) -> Training:
    """The fit's training data, checked, without its effects in their offsets."""
    fit.checked_rows()
    training = fit.require_training()
    return training._replace(source=training.without_effects or training.source)


def integration_of(fit: Fitted) -> Integration:
    """The same approximation as the fit's, by maximum likelihood."""
    assert fit.random is not None
    return Integration(fit.random.n_nodes or None, False)


def refit(fit: Fitted, how: Integration, dropped: Collection[int] = ()) -> Fitted:
    """The same rows and random effects, integrated out in this way, and without some columns."""
    training = original_training(fit)
    columns = np.delete(np.arange(len(fit.names), dtype=np.int32), list(dropped))
    return fit_mixed(
        training, fit.family.reopened(), Options(tol=default_tol(training.source.n_rows), columns=columns), how
    )


def _comparable(fit: Fitted, by_laplace: bool = False) -> Fitted:
    """The fit by maximum likelihood, and with `by_laplace` not by quadrature."""
    if fit.random is None or not (fit.random.reml or (by_laplace and fit.random.n_nodes > 1)):
        return fit
    if fit.training is None:
        again = "reml=False" if fit.random.reml else "nodes=1"
        raise ValueError(
            f"To be compared with the other, this fit must be made again with {again}, and a saved or pickled fit has "
            "no rows to do that with."
        )
    return refit(fit, Integration(1, False))


def comparable(fits: Sequence[Fitted]) -> list[Fitted]:
    """The fits that `glmfast.compare` tabulates. Restricted likelihoods do compare if the fixed part is the same."""
    if all(fit.random and fit.random.reml and fit.names == fits[0].names for fit in fits):
        return list(fits)
    return [_comparable(fit) for fit in fits]


def _variance_parameters(fit: Fitted) -> set[tuple[str, frozenset[str]]]:
    """Each variance and covariance, as its factor and its one or two columns."""
    return {
        (grouping.name, frozenset((first, second)))
        for grouping in fit.encoder.groupings
        for first in grouping.columns
        for second in (grouping.columns if grouping.correlated else [first])
    }


def _check_test(test: str | None) -> None:
    if test not in (None, "chi2"):
        raise ValueError(
            f"With random effects this test is chi-squared, so test cannot be {test!r}. For F tests of a linear model, "
            "use wald_test() or drop1(test='F')."
        )


def lr_test(fit: Fitted, other: Fitted, test: str | None) -> HypothesisTest:
    """As `Fit.lr_test`, where one fit or both have random effects."""
    from scipy.special import chdtrc

    _check_test(test)
    for each in (fit, other):
        each.require(Ability.LIKELIHOOD_RATIO, "likelihood-ratio test")
        if each.random is None and (each.encoder.groupings or each.method.label):
            raise ValueError("A fit with random effects can be tested only against another, or against a plain fit.")
    smaller, larger = sorted((fit, other), key=lambda each: each.df_model + len(_variance_parameters(each)))
    check_same_family(smaller, larger)
    check_same_rows(smaller, larger)
    few, many = _variance_parameters(smaller), _variance_parameters(larger)
    df = int(larger.df_model - smaller.df_model) + len(many - few)
    with_rows = smaller.training is not None and larger.training is not None
    nested = lies_inside(smaller, larger) if with_rows else set(smaller.names) <= set(larger.names)
    if not (df and few <= many and nested):
        raise ValueError(
            "Neither fit is a special case of the other, with fewer coefficients or fewer random effects, so the "
            "likelihood ratio has no known distribution. Use compare() for their AIC."
        )
    by_laplace = any(each.random and each.random.n_nodes == 1 for each in (fit, other))
    statistic = max(2 * (llf(_comparable(larger, by_laplace)) - llf(_comparable(smaller, by_laplace))), 0.0)
    result = refer(larger, statistic, df, "chi2")
    if statistic < _NO_GAIN or not any(len(columns) == 1 for _, columns in many - few):
        return result._replace(pvalue=1.0) if statistic < _NO_GAIN else result
    # A variance of zero is on the boundary. This mixture is right for one new effect, and conservative for more.
    return result._replace(pvalue=(result.pvalue + (float(chdtrc(df - 1, statistic)) if df > 1 else 0.0)) / 2)


class _Reduced(NamedTuple):
    deviance: float  # -2 llf
    df_model: float


def _without(fit: Fitted, dropped: Collection[int], label: str) -> _Reduced:
    reduced = refit(fit, integration_of(fit), dropped)
    if not reduced.converged:
        warn(f"The model without {label} did not converge, so its deviance is NaN.", ConvergenceWarning)
    return _Reduced(-2 * llf(reduced) if reduced.converged else nan, reduced.df_model)


def _table(lines: Mapping[str, tuple[float, ...]], columns: list[str]) -> Any:
    return pd.DataFrame(list(lines.values()), pd.Index(list(lines), name="term"), columns)


def drop1(fit: Fitted, test: str | None) -> Any:
    """As `Fit.drop1`, with -2 llf for the deviance."""
    fit.require(Ability.REFITS, "analysis of deviance")
    if (test := chosen_test(fit, test or "chi2")) == "F" and not is_linear(fit.family):
        _check_test(test)
    least, terms, lines = -2 * llf(_comparable(fit)), fit.encoder.terms, {}
    for term in [term for term in terms if not fit.encoder.containing(term)]:
        reduced = _without(fit, terms[term], term)
        df, rise = int(fit.df_model - reduced.df_model), float(np.maximum(reduced.deviance - least, 0))
        result = robust_test(fit, terms[term], df, test) if test == "F" else refer(fit, rise, df, test)
        lines[term] = df, reduced.deviance, result.statistic, result.pvalue
    return _table(lines, ["df", "deviance", test, "pvalue"])


def add1(fit: Fitted, terms: str | Sequence[str], test: str | None) -> Any:
    """As `Fit.add1`, with -2 llf for the deviance."""
    _check_test(test)
    return updating.add1(fit, terms, "chi2", lr_test, lambda larger: -2 * llf(_comparable(larger)))


def anova(fit: Fitted, test: str | None) -> Any:
    """As `Fit.anova`, with -2 llf for the deviance."""
    _check_test(test)
    fit.require(Ability.LIKELIHOOD_RATIO, "analysis of deviance")
    larger, dropped, lines = _Reduced(-2 * llf(_comparable(fit)), fit.df_model), list[int](), {}
    for term, columns in reversed(list(fit.encoder.terms.items())):
        dropped += columns
        smaller = _without(fit, dropped, f"{term} and the terms after it")
        df = int(larger.df_model - smaller.df_model)
        fall = float(np.maximum(smaller.deviance - larger.deviance, 0)) if df else 0.0
        lines[term] = (
            df,
            fall,
            fit.nobs - larger.df_model,
            larger.deviance,
            fall if df else nan,
            refer(fit, fall, df, "chi2").pvalue,
        )
        larger = smaller
    return _table(
        dict(reversed(lines.items())), ["df", "deviance", "residual_df", "residual_deviance", "chi2", "pvalue"]
    )
