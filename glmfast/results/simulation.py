"""New responses for the training rows, drawn from the fitted model."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from glmfast.data.chunk import Chunk
from glmfast.errors import require
from glmfast.results.estimates import Estimates
from glmfast.results.labels import by_row


def _weights(chunk: Chunk) -> np.ndarray:
    return np.where(chunk.total_weights != 0, 1.0 if chunk.weights is None else chunk.weights, np.nan)


def simulate(fit: Estimates, n: int | None, seed: Any) -> Any:
    """As `Fit.simulate`. One generator serves all rows, so the draws do not depend on how they are cut into chunks."""
    family = fit.family
    if reason := family.no_distribution:
        raise ValueError(f"A {family.name} fit cannot be simulated. {reason}")
    if n is not None and (not isinstance(n, Integral) or isinstance(n, bool) or n < 1):
        raise ValueError(f"n must be a whole number of at least 1, or None for a single vector; not {n!r}.")
    # Where the means were fitted together with the dispersion, the two belong together.
    dispersion = family.parameter if family.dispersion_in_deviance else fit.dispersion
    if not dispersion > 0:
        raise ValueError("The fit is exact, so there is no dispersion to simulate with. Fit fewer coefficients.")
    fitted = fit.fittedvalues
    fitted = fitted.compute() if hasattr(fitted, "compute") else fitted
    mu, index = np.asarray(fitted), getattr(fitted, "index", None)
    weights = np.asarray(fit._training.source.map_rows(_weights))
    mu = np.broadcast_to(np.where(np.isnan(weights), np.nan, mu), (n or 1, len(mu)))
    draws = family.sample(mu, dispersion=dispersion, weights=weights, seed=seed)
    if n is None:
        return by_row(fit._encoder, draws[0], index)
    return require("pandas", "formula").DataFrame(draws.T, index) if fit._encoder.labelled else draws.T
