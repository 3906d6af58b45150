"""The covariance of a fit, and the Wald test and interval of each coefficient."""

from __future__ import annotations

from math import inf, nan

import numpy as np

from glmfast.base.errors import choose, warn
from glmfast.engine.estimate import Covariance
from glmfast.fitted.abilities import Ability
from glmfast.fitted.covariance import (
    Sandwich,
    as_contrasts,
    coefficient_errors,
    contrast_variances,
    full_matrix,
    scaled,
)
from glmfast.fitted.cr2 import KeptFreedom
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import Reference, critical_value

# A robust variance under this share of the model's own is rounding. What the last step left undone grows with the rows.
_ROUNDING, _ROUNDING_PER_ROW = 1e-10, 1e-14


def covariance_of(fit: Fitted) -> Covariance:
    """The covariance that tests and intervals use: a sandwich, or the model's own times the dispersion."""
    covariance = fit.sandwich.covariance if fit.sandwich else scaled(fit.estimate.covariance, fit.dispersion)
    if (estimated := fit.family.estimated) and estimated.drift:  # the coefficients share its uncertainty
        drift = covariance.basis.from_user(np.array(estimated.drift))
        return Covariance(covariance.basis, covariance.matrix + np.outer(drift, drift))
    return covariance


def least_dispersion(fit: Fitted) -> float:
    """The dispersion at which the model's own variances would be rounding to a sandwich."""
    scatter = fit.pearson_chi2 / fit.nobs
    share = max(_ROUNDING, _ROUNDING_PER_ROW * fit.nobs)
    return share * (min(scatter, 1) if fit.family.fixed_dispersion else scatter)


def least_covariance(fit: Fitted) -> Covariance | None:
    """What a sandwich must exceed to show a variance; None for a fit that has no sandwich."""
    return scaled(fit.estimate.covariance, least_dispersion(fit)) if fit.sandwich else None


def n_clusters(fit: Fitted) -> tuple[int, ...]:
    """The number of clusters in each way of clustering."""
    return fit.sandwich.n_clusters if fit.sandwich else ()


def uses_t(fit: Fitted) -> bool:
    """Whether tests are t and F by default, and not z and chi-squared."""
    if fit.random:
        return fit.random.changes is not None
    return not fit.family.fixed_dispersion or bool(n_clusters(fit))


def reference_of(fit: Fitted, method: str | None = None) -> Reference:
    """The degrees of freedom for intervals by this method. The default is that of the tests."""
    if method is not None:
        choose("method", method, ("z", "t"))
    if method == "z" or (method is None and not uses_t(fit)):
        return Reference(inf)
    if fit.random and fit.random.changes is not None:
        return Reference(inf, changes=(covariance_of(fit).matrix, fit.random.changes))
    if not (sandwich := fit.sandwich) or not sandwich.n_clusters:
        return Reference(float(fit.df_resid))
    # Under CR2, a second way with too many clusters for it has more degrees of freedom anyway.
    df = inf if sandwich.cr2 else min(sandwich.n_clusters) - 1.0
    return Reference(df, sandwich.cr2, sandwich.unseen)


def warn_of_least_df(fit: Fitted, contrasts: np.ndarray | None = None) -> None:
    """Say so if a stored fit has only a bound on the degrees of freedom of these contrasts, or of all but a few."""
    kept = fit.sandwich and fit.sandwich.cr2
    if isinstance(kept, KeptFreedom) and (contrasts is None or not kept.knows(contrasts)):
        warn(
            "This CR2 fit was saved or pickled, which leaves out its clusters. So intervals and tests of anything but "
            f"a single coefficient are conservative: they use {kept.least:.3g} degrees of freedom, the fewest that "
            "any could have. For the exact ones, fit again."
        )


def untestable(fit: Fitted) -> np.ndarray | None:
    """A mask of the coefficients for which Wald tests do not hold, or None if they hold for all."""
    if not fit.has(Ability.WALD):
        return np.ones(len(fit.params), bool)
    separation, pinned = fit.estimate.separation, fit.estimate.pinned
    if fit.complete and separation is None and not pinned:
        return None
    mask = fit.dropped if separation is None else fit.dropped | separation.unbounded
    mask[list(pinned)] = True
    return mask


def errors_and_df(fit: Fitted, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The standard error of each contrast, which is NaN where a sandwich shows none, and the df of its test."""
    warn_of_least_df(fit, contrasts)
    variances, df = contrast_variances(covariance_of(fit), contrasts), reference_of(fit).each(contrasts)
    floor = 0 if (least := least_covariance(fit)) is None else contrast_variances(least, contrasts)
    return np.sqrt(np.where((variances < floor) | np.isnan(df), nan, variances)), df


def robust_tests(fit: Fitted, sandwich: Sandwich) -> tuple[np.ndarray, np.ndarray]:
    """`errors_and_df` of each coefficient. Under CR2 they can cost as much as the sandwich."""
    return sandwich.tests or errors_and_df(fit, as_contrasts(sandwich.covariance))


def standard_errors(fit: Fitted) -> np.ndarray:
    """The standard error of each coefficient, with NaN where Wald tests do not hold."""
    if fit.sandwich:
        errors = robust_tests(fit, fit.sandwich)[0].copy()
    elif fit.family.estimated:
        errors = coefficient_errors(covariance_of(fit))
    else:  # spares a copy of the matrix
        errors = coefficient_errors(fit.estimate.covariance, fit.dispersion)
    if (mask := untestable(fit)) is not None:
        errors[mask] = nan
    return errors


def coefficient_df(fit: Fitted, method: str | None = None) -> np.ndarray | float:
    """The degrees of freedom of each coefficient's test, or one number for them all."""
    reference = reference_of(fit, method)
    if reference.varies and fit.sandwich:
        return robust_tests(fit, fit.sandwich)[1]
    return reference.each(as_contrasts(covariance_of(fit))) if reference.varies else reference.df


def cov_params(fit: Fitted) -> np.ndarray:
    """The covariance matrix of the coefficients, with NaN where their standard errors have it."""
    matrix = full_matrix(covariance_of(fit))
    if (mask := np.isnan(standard_errors(fit)) if fit.sandwich else untestable(fit)) is not None:
        matrix[mask] = matrix[:, mask] = nan
    return matrix


def wald_limits(fit: Fitted, alpha: float, method: str | None) -> np.ndarray:
    """The lower and upper limit of each coefficient."""
    half = critical_value(alpha, coefficient_df(fit, method)) * standard_errors(fit)
    return np.column_stack([fit.reported - half, fit.reported + half])
