"""What a user must be told about a fit: once as warnings, and again in its summary."""

from __future__ import annotations

import numpy as np

from glmfast.base.errors import AliasedWarning, BoundaryWarning, ConvergenceWarning, SeparationWarning, listing
from glmfast.results.estimates import Estimates
from glmfast.results.reference import NO_VARIANCE

_FRACTIONAL_TRIALS = (
    "A binomial fit takes its weights for numbers of trials, but these are not whole numbers. If they are sampling or "
    "propensity weights, the coefficients hold, but the standard errors, tests and AIC do not: use robust()."
)


def _dependent_terms(fit: Estimates) -> list[str]:
    """The intercept and the terms whose kept columns take part in a dependency."""
    encoder, dependent = fit._encoder, set(fit._estimate.dependent)
    terms = [term for term, columns in encoder.terms.items() if dependent.intersection(columns)]
    return [encoder.names[0], *terms] if encoder.intercept and 0 in dependent else terms


def _aliased(fit: Estimates) -> str:
    text = f"Dropped as linear combinations of earlier columns, with NaN for a coefficient: {listing(fit.aliased)}."
    if terms := _dependent_terms(fit):
        text += (
            f" They depend on {listing(terms, 50)}, whose coefficients take up the dropped effects, and would change "
            "if other columns were dropped instead."
        )
    if fit.nobs < len(fit.names):
        text += f" There are {len(fit.names):,} columns and only {fit.nobs:,} rows."
    if fit._encoder.intercept and fit._encoder.formula is None:
        text += " If X has its own constant column or a full set of indicators, pass intercept=False."
    return text


def lost_errors(fit: Estimates) -> str | None:
    """What to say of the standard errors that a sandwich cannot give, if there are any."""
    if not fit._robust:
        return None
    lost = np.isnan(fit._bse) if (mask := fit._no_wald) is None else np.isnan(fit._bse) & ~mask
    if not lost.any():
        return None
    return (
        f"The standard error of {listing(np.compress(lost, fit.names))} is NaN: {NO_VARIANCE}. The other errors hold. "
        "For these, use the model's own errors, or one way of clustering with several clusters behind each effect."
    )


def findings(fit: Estimates, about_tests: bool = True) -> list[tuple[type[Warning], str]]:
    """Each thing that is amiss, with its class of warning. Without `about_tests`, only what affects predictions."""
    estimate, family = fit._estimate, fit.family
    found: list[tuple[type[Warning], str]] = []
    if estimate.failure:
        found.append((ConvergenceWarning, f"The fit did not converge: {estimate.failure}."))
    if len(estimate.coef) < len(fit._params):
        found.append((AliasedWarning, _aliased(fit)))
    if separation := estimate.separation:
        names = np.compress(separation.unbounded, fit.names)
        firth = family.fixed_dispersion and family.support.closed and not family.predictor_domain.restricted
        text = (
            f"The data are separated: the deviance keeps falling as {separation.n_rows:,} of the rows are fitted ever "
            f"more exactly, so there is no finite estimate for {listing(names)}. Their values are a point far along "
            "that path, and have no Wald tests; the other coefficients hold. Merge or drop those columns"
            f"{', or pass penalty=glmfast.Firth() for finite estimates' * firth}."
        )
        found.append((SeparationWarning, text))
    if edge := estimate.edge:
        text = (
            f"The maximum is on the edge of the valid range ({family.predictor_domain.describe('eta')}), in "
            f"row{'s' * (edge.n_rows > 1)} {listing(edge.first, total=edge.n_rows)}. Every fitted mean is valid, but "
            "Wald tests do not hold there, so standard errors are NaN. Use conf_int(method='profile'), or a link "
            "with no edge."
        )
        found.append((BoundaryWarning, text))
    if about_tests and fit._record.fractional_trials and not fit._robust:
        found.append((UserWarning, _FRACTIONAL_TRIALS))
    if about_tests and (lost := lost_errors(fit)):
        found.append((UserWarning, lost))
    return found + family.findings
