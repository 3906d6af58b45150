"""Standard errors and intervals for linear combinations of the coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmfast.base.errors import listing, warn
from glmfast.results.estimates import Estimates
from glmfast.results.reference import NO_VARIANCE, critical_value


class WaldFigures(NamedTuple):
    """One of each for every combination."""

    errors: np.ndarray
    df: np.ndarray  # of its test
    half_widths: np.ndarray  # of its interval


def wald_figures(
    fit: Estimates, multipliers: np.ndarray, lost: np.ndarray, alpha: float, method: str | None, labels: Sequence[str]
) -> WaldFigures:
    """For rows of multipliers of the user's coefficients. They are NaN in the mask `lost`, and with no Wald tests."""
    figures = np.full((3, len(multipliers)), np.nan)
    if not (fit.on_boundary or fit._record.no_inference or lost.all()):
        contrasts = multipliers[~lost] @ fit._covariance.basis.matrix()
        errors, df = fit._errors_and_df(contrasts)
        critical = critical_value(alpha, df if method is None else fit._reference(method).each(contrasts))
        figures[:, ~lost] = errors, df, critical * errors
        if fit._robust and (unseen := np.isnan(figures[0]) & ~lost).any():
            warn(f"There is no interval for {listing(dict.fromkeys(np.compress(unseen, labels)))}: {NO_VARIANCE}.")
    return WaldFigures(*figures)
