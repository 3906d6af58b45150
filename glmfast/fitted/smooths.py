"""What a fit says of its smooths: their degrees of freedom, their tests, and the variances of random effects."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glmfast.base.errors import require
from glmfast.data.splines import SmoothTerm
from glmfast.engine.estimate import Smoothing
from glmfast.fitted.abilities import Ability, Method
from glmfast.fitted.covariance import full_matrix
from glmfast.fitted.record import Fitted
from glmfast.fitted.wald import covariance_of, n_clusters, uses_t

if TYPE_CHECKING:
    import pandas as pd

_PENALISED = (
    "Its smooths are penalised, by weights that were chosen from the same rows, so differences of deviance have no "
    "known distribution. Use the tests in fit.smooths, wald_test() for other terms, or compare AICs."
)
SMOOTHED = Method(
    "penalised likelihood, with smoothness by REML",
    {
        **dict.fromkeys((Ability.REFITS, Ability.LIKELIHOOD_RATIO, Ability.PROFILE), _PENALISED),
        Ability.BOOTSTRAP: "That refits by plain maximum likelihood, which would leave the smooths unpenalised.",
    },
)
_NEARLY_FULL = 0.9  # of a term's columns: with more degrees of freedom than this, its knots limit it
_LOW_WAVES = 3  # in a cyclic margin: the constant, a sine and a cosine. A test takes in all their products
_NEGLIGIBLE = 1e-12  # of the largest variance of a curve


class TermTest(NamedTuple):
    """One smooth, with the test that it is zero."""

    edf: float
    statistic: float  # chi-squared, or F where the dispersion is estimated
    pvalue: float


class _Statistic(NamedTuple):
    edf: float
    chi_squared: float
    rank: float


def _chi_squared(coef: np.ndarray, covariance: np.ndarray, metric: np.ndarray, rank: float) -> tuple[float, float]:
    """The Wald statistic of a curve, by an inverse of fractional rank, and that rank as it could be used.

    The directions that the penalty has all but removed would add degrees of freedom and no signal. See Wood (2013),
    "On p-values for smooth components of an extended generalized additive model".
    """
    sizes, axes = np.linalg.eigh(metric)
    root = axes.T * np.sqrt(np.maximum(sizes, 0))[:, None]
    variances, directions = np.linalg.eigh(root @ covariance @ root.T)
    used = variances > _NEGLIGIBLE * max(variances[-1], 0)
    if not used.any():
        return np.nan, np.nan
    squares = ((root @ coef @ directions[:, used]) ** 2 / variances[used])[::-1]
    rank = float(np.clip(rank, 1, len(squares)))
    return float(squares @ np.clip(rank - np.arange(len(squares)), 0, 1)), rank


def _shrinkage(fit: Fitted, smoothing: Smoothing, term: SmoothTerm) -> np.ndarray:
    """The part of a term's covariance that allows for the penalties' bias, and is no scatter of its estimate.

    A cyclic curve has no straight line to fall back on. With this part left in, its test would seldom reject.
    """
    pull = full_matrix(fit.estimate.covariance)[term.columns] * np.sqrt(fit.dispersion * smoothing.ridge)
    return pull @ pull.T


def _statistics(fit: Fitted) -> Iterator[tuple[SmoothTerm, _Statistic]]:
    """Of each curve or surface. It is NaN where Wald tests do not hold."""
    if (smoothing := fit.estimate.smoothing) is None:
        return
    testable = fit.has(Ability.WALD) and fit.has(Ability.DISPERSION)
    covariance = full_matrix(covariance_of(fit)) if testable else np.full((len(fit.params),) * 2, np.nan)
    unbounded = fit.estimate.separation.unbounded if fit.estimate.separation else np.zeros(len(fit.params), bool)
    curves = [term for term in fit.encoder.smooths if not term.random]
    for term, rank, metric in zip(curves, smoothing.ranks, smoothing.metrics, strict=True):
        own, statistic = covariance[np.ix_(term.columns, term.columns)], np.nan
        if np.isfinite(own).all() and not unbounded[term.columns].any():
            if smoothing.ridge[term.columns].all():
                own, rank = own - _shrinkage(fit, smoothing, term), max(rank, _LOW_WAVES ** len(term.penalties) - 1)
            statistic, rank = _chi_squared(fit.params[term.columns], own, metric, rank)
        yield term, _Statistic(max(float(smoothing.edf[term.columns].sum()), 0.0), statistic, rank)


def _referred(fit: Fitted, found: _Statistic, test: str | None = None) -> TermTest:
    """By chi-squared, or by F if the fit's own tests are. From few clusters it is Hotelling's F."""
    from scipy import special

    edf, statistic, rank = found
    if test == "chi2" or not (test or uses_t(fit)):
        return TermTest(edf, statistic, float(special.chdtrc(rank, statistic)))
    df = fit.df_resid
    if counts := n_clusters(fit):
        df = min(counts) - rank if min(counts) > rank else np.nan
        statistic *= df / (min(counts) - 1)
    return TermTest(edf, statistic / rank, float(special.fdtrc(rank, df, statistic / rank)))


def term_tests(fit: Fitted) -> dict[str, TermTest]:
    """For each smooth, by name."""
    return {term.name: _referred(fit, found) for term, found in _statistics(fit)}


def joint_test(fit: Fitted, columns: Collection[int], test: str) -> TermTest | None:
    """That the smooths in these columns, such as the curves of a factor's levels, are all zero; None if none is."""
    own = [found for term, found in _statistics(fit) if term.columns[0] in columns]
    return _referred(fit, _Statistic(*map(float, np.sum(own, axis=0))), test) if own else None


def smooth_table(fit: Fitted) -> pd.DataFrame:
    """As `Fit.smooths`."""
    tests = term_tests(fit)
    table: pd.DataFrame = require("pandas", "formula").DataFrame(
        list(tests.values()), list(tests), TermTest._fields, float
    )
    return table


def notes_on_k(fit: Fitted) -> list[str]:
    """For each smooth that uses nearly all its columns."""
    smoothing = fit.estimate.smoothing
    return [
        f"{term.name} uses {edf:.1f} of its {len(term.columns)} degrees of freedom, so k may be too small to follow "
        "it. Fit again with twice the k, and see whether the curve or the AIC changes."
        for term in fit.encoder.smooths
        if smoothing
        and not term.random
        and (edf := smoothing.edf[term.columns].sum()) > _NEARLY_FULL * len(term.columns)
    ]


def random_variances(fit: Fitted) -> list[tuple[SmoothTerm, float]]:
    """Each random effect beside the smooths, with its variance."""
    smoothing = fit.estimate.smoothing
    terms = (term for term in fit.encoder.smooths if term.random)
    return [(term, smoothing.dispersion / smoothing.ridge[term.columns[0]]) for term in terms] if smoothing else []


def random_tables(fit: Fitted) -> tuple[dict[str, pd.DataFrame], dict[str, pd.DataFrame]]:
    """`Fit.variances` and `Fit.effects`, for the random effects beside smooths."""
    pandas, variances, modes = (
        require("pandas", "formula"),
        dict[str, dict[str, float]](),
        dict[str, dict[str, object]](),
    )
    for term, variance in random_variances(fit):
        assert term.random and fit.estimate.smoothing
        factor, effect, levels = term.random
        occurs = fit.params[term.columns] != 0 if len(levels) > 1 and ":" in factor else slice(None)
        variances.setdefault(factor, {})[effect] = variance
        modes.setdefault(factor, {})[effect] = pandas.Series(fit.params[term.columns], list(levels))[occurs]
    return (
        {name: pandas.DataFrame(np.diag(list(own.values())), list(own), list(own)) for name, own in variances.items()},
        {name: pandas.DataFrame(own).rename_axis(name) for name, own in modes.items()},
    )
