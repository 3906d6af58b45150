"""Standard errors and intervals for linear combinations of the coefficients."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmfast.base.errors import listing, warn
from glmfast.fitted.abilities import Ability
from glmfast.fitted.covariance import as_contrasts
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import NO_VARIANCE, critical_value
from glmfast.fitted.wald import covariance_of, errors_and_df, reference_of

Label = Callable[[int], str]  # of a combination, by its position


class WaldFigures(NamedTuple):
    """One of each for every combination."""

    errors: np.ndarray
    df: np.ndarray  # of its test
    half_widths: np.ndarray  # of its interval


def named(mask: np.ndarray, label: Label) -> str:
    """Some combinations, for a message."""
    return listing(dict.fromkeys(map(label, np.flatnonzero(mask).tolist())))


def wald_figures(
    fit: Fitted, multipliers: np.ndarray, lost: np.ndarray, alpha: float, method: str | None, label: Label
) -> WaldFigures:
    """For rows of multipliers of the user's coefficients. They are NaN in the mask `lost`, and with no Wald tests."""
    figures = np.full((3, len(multipliers)), np.nan)
    if fit.has(Ability.WALD) and not lost.all():
        contrasts = as_contrasts(covariance_of(fit), multipliers[~lost])
        errors, df = errors_and_df(fit, contrasts)
        critical = critical_value(alpha, df if method is None else reference_of(fit, method).each(contrasts))
        figures[:, ~lost] = errors, df, critical * errors
        if fit.sandwich and (unseen := np.isnan(figures[0]) & ~lost).any():
            warn(f"There is no interval for {named(unseen, label)}: {NO_VARIANCE}.")
    return WaldFigures(*figures)
