"""The figures of a fit that may take another pass over its rows. `Fit` says what each means."""

from __future__ import annotations

from functools import partial
from math import inf, log
from typing import Any

from glmfast._native.enums import RowFigure
from glmfast.data.tally import tally
from glmfast.engine.sums import Request, sweep
from glmfast.families.compiled import ShapedFamily
from glmfast.fitted.abilities import Ability
from glmfast.fitted.fingerprint import Fingerprints, fingerprints_of
from glmfast.fitted.record import Fitted


def of_each_row(fit: Fitted, figure: RowFigure) -> Any:
    """The mean or the linear predictor of each training row."""
    return fit.map_rows(partial(fit.without_rows().row_figure, figure))


def at_a_pole(fit: Fitted) -> bool:
    """Whether some response has an infinite deviance, for which the estimate's figure holds a stand-in."""
    if fit.family.poles and fit.totals.at_a_pole is None:
        responses = tally(fit.checked_rows())
        fit.totals.at_a_pole = any(y in fit.family.poles for y in (responses.y_min, responses.y_max))
    return bool(fit.totals.at_a_pole)


def deviance(fit: Fitted) -> float:
    return inf if at_a_pole(fit) else fit.least_deviance


def null_deviance(fit: Fitted) -> float:
    if fit.totals.null_deviance is None:
        source, given = fit.checked_rows(), fit.require_training().without_effects
        fit.totals.null_deviance = inf if at_a_pole(fit) else fit.null_deviance_of(given or source)
    return fit.totals.null_deviance


def distribution_dispersion(fit: Fitted) -> float:
    family, totals = fit.family, fit.totals
    if family.fixed_dispersion or family.no_likelihood or fit.random or not fit.has(Ability.DISPERSION):
        return fit.dispersion
    if totals.distribution_dispersion is None and fit.training is not None:
        source = fit.checked_rows()
        if deviance(fit) > fit.estimate.figures.noise:
            likeliest = family.best_dispersion(source, deviance(fit), fit.nobs)
            totals.distribution_dispersion = likeliest * fit.nobs / fit.df_resid
    return fit.dispersion if totals.distribution_dispersion is None else totals.distribution_dispersion


def checked_dispersion(fit: Fitted, given: float | None) -> float:
    """A `dispersion` argument, whose default is `distribution_dispersion`."""
    if given is None:
        return distribution_dispersion(fit)
    if not 0 < given < inf or (fit.family.fixed_dispersion and given != 1):
        allowed = "1" if fit.family.fixed_dispersion else "positive"
        raise ValueError(f"dispersion must be {allowed} for the {fit.family.name} family, not {given}.")
    return float(given)


def _require_likelihood(fit: Fitted) -> None:
    if reason := fit.family.no_likelihood:
        raise ValueError(f"{fit.family.name} has no llf, aic or bic. {reason}")


def llf(fit: Fitted) -> float:
    _require_likelihood(fit)
    if fit.random:
        return fit.random.llf
    if fit.totals.llf is None:
        exact = abs(deviance(fit)) <= fit.estimate.figures.noise  # all that is left is rounding
        fit.totals.llf = fit.family.max_loglike(fit.checked_rows(), 0.0 if exact else deviance(fit), fit.nobs)
    return fit.totals.llf


def loglike(fit: Fitted, dispersion: float) -> float:
    """The log-likelihood at the fitted means and this dispersion."""
    _require_likelihood(fit)
    if fit.random:
        raise ValueError("A fit with random effects has its likelihood only at its own dispersion. Use llf.")
    dispersion = checked_dispersion(fit, dispersion)
    source, family, estimate, misfit = fit.checked_rows(), fit.family, fit.estimate, deviance(fit)
    if isinstance(family, ShapedFamily) and family.dispersion_in_deviance:
        misfit = sweep(source, estimate.basis, family.at(dispersion), Request(estimate.coef)).deviance
    return float(family.total_loglike(source, misfit, dispersion))


def n_parameters(fit: Fitted) -> float:
    """The parameters that AIC and BIC count."""
    fit.require(Ability.DEGREES_OF_FREEDOM, "aic or bic")
    n_variances = fit.random.n_variances if fit.random else 0
    return fit.df_model + n_variances + (not fit.family.fixed_dispersion) + fit.family.n_estimated


def aic(fit: Fitted) -> float:
    return 2 * n_parameters(fit) - 2 * llf(fit)


def bic(fit: Fitted) -> float:
    return log(fit.nobs) * n_parameters(fit) - 2 * llf(fit)


def fingerprints(fit: Fitted) -> Fingerprints:
    """What tells whether another fit has the same rows."""
    if fit.totals.fingerprints is None:
        fit.totals.fingerprints = fingerprints_of(fit.checked_rows())
    return fit.totals.fingerprints


def fill_totals(fit: Fitted) -> None:
    """Work out all that a summary or a comparison needs from the rows, before parting with them."""
    if fit.training is None:
        return
    null_deviance(fit)
    fingerprints(fit)
    if not fit.family.no_likelihood:
        llf(fit)
        distribution_dispersion(fit)
