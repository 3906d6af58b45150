"""Standard errors and intervals for linear combinations of the coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmfast.base.errors import listing, warn
from glmfast.fitted.abilities import Ability
from glmfast.fitted.covariance import as_contrasts
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import NO_VARIANCE, critical_value
from glmfast.fitted.wald import covariance_of, errors_and_df, reference_of


class WaldFigures(NamedTuple):
    """One of each for every combination."""

    errors: np.ndarray
    df: np.ndarray  # of its test
    half_widths: np.ndarray  # of its interval


def wald_figures(
    fit: Fitted, multipliers: np.ndarray, lost: np.ndarray, alpha: float, method: str | None, labels: Sequence[str]
) -> WaldFigures:
    """For rows of multipliers of the user's coefficients. They are NaN in the mask `lost`, and with no Wald tests."""
    figures = np.full((3, len(multipliers)), np.nan)
    if not (not fit.has(Ability.WALD) or lost.all()):
        contrasts = as_contrasts(covariance_of(fit), multipliers[~lost])
        errors, df = errors_and_df(fit, contrasts)
        critical = critical_value(alpha, df if method is None else reference_of(fit, method).each(contrasts))
        figures[:, ~lost] = errors, df, critical * errors
        if fit.sandwich and (unseen := np.isnan(figures[0]) & ~lost).any():
            warn(f"There is no interval for {listing(dict.fromkeys(np.compress(unseen, labels)))}: {NO_VARIANCE}.")
    return WaldFigures(*figures)
