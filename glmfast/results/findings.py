"""What a user must be told about a fit: once as warnings, and again in its summary."""

from __future__ import annotations

from glmfast.errors import AliasedWarning, BoundaryWarning, ConvergenceWarning, SeparationWarning, listing
from glmfast.results.estimates import Estimates


def _aliased(fit: Estimates) -> str:
    text = f"Dropped as linear combinations of earlier columns, with NaN for a coefficient: {listing(fit.aliased)}."
    if fit.nobs < len(fit.names):
        text += f" There are {len(fit.names):,} columns and only {fit.nobs:,} rows."
    if fit._encoder.intercept and fit._encoder.formula is None:
        text += " If X has its own constant column or a full set of indicators, pass intercept=False."
    return text


def findings(fit: Estimates) -> list[tuple[type[Warning], str]]:
    """Each thing that is amiss, with its class of warning."""
    estimate, family = fit._estimate, fit.family
    found: list[tuple[type[Warning], str]] = []
    if estimate.failure:
        found.append((ConvergenceWarning, f"The fit did not converge: {estimate.failure}."))
    if len(estimate.coef) < len(fit._params):
        found.append((AliasedWarning, _aliased(fit)))
    if separation := estimate.separation:
        names = [name for name, lost in zip(fit.names, separation.unbounded, strict=True) if lost]
        text = (
            f"The data are separated: the deviance keeps falling as {separation.n_rows:,} of the rows are fitted ever "
            f"more exactly, so there is no finite estimate for {listing(names)}. Their values are a point far along "
            "that path, and have no Wald tests; the other coefficients hold. Merge or drop those columns, or pass "
            "penalty=glmfast.Firth() for finite estimates."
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
    return found + family.findings
