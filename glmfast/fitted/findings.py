"""What a user must be told about a fit: once as warnings, and again in its summary."""

from typing import NamedTuple

import numpy as np

from glmfast.base.errors import AliasedWarning, BoundaryWarning, ConvergenceWarning, SeparationWarning, listing
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import NO_VARIANCE
from glmfast.fitted.wald import standard_errors, untestable

_FRACTIONAL_TRIALS = (
    "A binomial fit takes its weights for numbers of trials, but these are not whole numbers. If they are sampling or "
    "propensity weights, the coefficients hold, but the standard errors, tests and AIC do not: use robust()."
)


class Advice(NamedTuple):
    """The remedies that findings name. The defaults are in the arguments of `glmfast.fit`."""

    no_intercept: str = "intercept=False"
    against_separation: str = "penalty=glmfast.Firth()"
    profile: str = "conf_int(method='profile')"
    failure: str | None = None  # in place of the engine's own account of why a fit did not converge
    about_tests: bool = True  # if not, only what affects predictions is reported


def _dependent_terms(fit: Fitted) -> list[str]:
    """The intercept and the terms whose kept columns take part in a dependency."""
    encoder, dependent = fit.encoder, set(fit.estimate.dependent)
    terms = [term for term, columns in encoder.terms.items() if dependent.intersection(columns)]
    return [encoder.names[0], *terms] if encoder.intercept and 0 in dependent else terms


def _only_smooths_overlap(fit: Fitted) -> bool:
    """As s(x) and s(x, by=g) do, in their straight lines. Their sum is the same whichever has those."""
    if not (fit.encoder.smooths and fit.estimate.dependent):
        return False
    within = {0} if fit.encoder.intercept else set()
    within.update(*(term.columns.tolist() for term in fit.encoder.smooths))
    return within >= {*np.flatnonzero(fit.dropped).tolist(), *fit.estimate.dependent}


def _aliased(fit: Fitted, advice: Advice) -> str:
    others = "the absorbed effects and earlier columns" if fit.encoder.absorbs else "earlier columns"
    text = f"Dropped as linear combinations of {others}, with NaN for a coefficient: {listing(fit.aliased)}."
    if terms := _dependent_terms(fit):
        text += (
            f" They depend on {listing(terms, 50)}, whose coefficients take up the dropped effects, and would change "
            "if other columns were dropped instead."
        )
    if fit.nobs < len(fit.names):
        text += f" There are {len(fit.names):,} columns and only {fit.nobs:,} rows."
    if fit.encoder.intercept and fit.encoder.formula is None:
        text += f" If X has its own constant column or a full set of indicators, pass {advice.no_intercept}."
    return text + fit.family.aliasing_note


def lost_errors(fit: Fitted) -> str | None:
    """What to say of the standard errors that a sandwich cannot give, if there are any."""
    if not fit.sandwich:
        return None
    lost = np.isnan(standard_errors(fit))
    if (mask := untestable(fit)) is not None:
        lost &= ~mask
    if not lost.any():
        return None
    return (
        f"The standard error of {listing(np.compress(lost, fit.names))} is NaN: {NO_VARIANCE}. The other errors hold. "
        "For these, use the model's own errors, or one way of clustering with several clusters behind each effect."
    )


def findings(fit: Fitted, advice: Advice = Advice()) -> list[tuple[type[Warning], str]]:  # noqa: B008
    """Each thing that is amiss, with its class of warning."""
    estimate, family = fit.estimate, fit.family
    found: list[tuple[type[Warning], str]] = []
    if estimate.failure:
        found.append((ConvergenceWarning, f"The fit did not converge: {advice.failure or estimate.failure}."))
    if not fit.complete and not _only_smooths_overlap(fit):
        found.append((AliasedWarning, _aliased(fit, advice)))
    if (separation := estimate.separation) and not family.several:
        names = np.compress(separation.unbounded, fit.names)
        remedy = (
            f", or pass {advice.against_separation} for finite estimates"
            if family.allows_firth and not fit.random
            else ""
        )
        text = (
            f"The data are separated: the deviance keeps falling as {separation.n_rows:,} of the rows are fitted ever "
            f"more exactly, so there is no finite estimate for {listing(names)}. Their values are a point far along "
            "that path, and have no Wald tests; the other coefficients hold. Merge or drop those columns"
            f"{remedy}."
        )
        found.append((SeparationWarning, text))
    if estimate.absorption and estimate.absorption.n_separated:
        text = (
            f"{estimate.absorption.n_separated:,.13g} separated rows were dropped: the absorbed effects, alone or "
            "with the regressors, fit them exactly in the limit, so they say nothing of the coefficients."
        )
        found.append((SeparationWarning, text))
    if edge := estimate.edge:
        remedy = "" if estimate.absorption else f"{advice.profile}, or "
        text = (
            f"The maximum is on the edge of the valid range ({family.predictor_domain.describe('eta')}), in "
            f"row{'s' * (edge.n_rows > 1)} {listing(edge.first, total=edge.n_rows)}. Every fitted mean is valid, but "
            f"Wald tests do not hold there, so standard errors are NaN. Use {remedy}a link "
            "with no edge."
        )
        found.append((BoundaryWarning, text))
    if fit.random:
        found += fit.random.findings
    if advice.about_tests and fit.data.fractional_trials and not fit.sandwich:
        found.append((UserWarning, _FRACTIONAL_TRIALS))
    if advice.about_tests and (lost := lost_errors(fit)):
        found.append((UserWarning, lost))
    return found + family.findings + fit.notes
