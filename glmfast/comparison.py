"""Several fits of one response, side by side."""

from __future__ import annotations

from collections.abc import Sequence
from math import nan
from typing import Any

from glmfast.base.errors import ConvergenceWarning, require, warn
from glmfast.results.estimates import Estimates


def check_same_rows(*fits: Estimates, weights: bool = True) -> None:
    """Raise unless the fits have the same responses in the same rows, and with `weights` the same weights too."""
    first = fits[0]
    for k, fit in enumerate(fits[1:], 1):
        indexes = [each._rows.index for each in (first, fit) if each._rows and each._record.n_dropped]
        if fit.nobs != first.nobs or (
            len(indexes) == 2 and hasattr(indexes[0], "equals") and not indexes[0].equals(indexes[1])
        ):
            problem = f"different rows ({first.nobs:,} and {fit.nobs:,} of them)"
            advice = "If the models use different columns, drop the rows that lack any of them before fitting."
        elif fit._fingerprints[0] != first._fingerprints[0]:
            problem = "different responses, or the rows in a different order"
            advice = "A transformed response cannot be compared; for log(y), fit LogNormal() to y itself."
        elif weights and fit._fingerprints[1] != first._fingerprints[1]:
            problem, advice = "different weights", "Give each the same ones."
        else:
            continue
        raise ValueError(f"Fits 0 and {k} cannot be compared, as they have {problem}. {advice}")


def _row(fit: Estimates) -> dict[str, Any]:
    family = fit.family
    likelihood = not family.no_likelihood
    counted = not fit._record.no_inference
    return {
        "family": family.label,
        "link": family.link.name,
        "df": fit._n_parameters if counted else nan,
        "deviance": fit.deviance,
        "llf": fit.llf if likelihood else nan,
        "aic": fit.aic if likelihood and counted else nan,
        "bic": fit.bic if likelihood and counted else nan,
    }


def compare(*fits: Estimates, names: Sequence[str] | None = None) -> Any:
    """Tabulate fits of the same response to the same rows.

    Parameters
    ----------
    *fits : Fit
    names : sequence of str, optional
        A label for each fit. By default they are numbered from 0.

    Returns
    -------
    pandas.DataFrame
        One row per fit, in the order given: `family`, `link`, `df` (the parameters that AIC counts), `deviance`, `llf`,
        `aic`, `delta_aic` (above the lowest) and `bic`. A quasi fit has NaN for the last four.

    Raises
    ------
    ValueError
        If the rows or the responses differ. Weights may differ only where every family estimates a dispersion.

    Notes
    -----
    Deviances compare only within a family. A count family's AIC does not compare with a continuous one's.
    """
    if not fits:
        raise TypeError("compare needs at least one fit.")
    for k, fit in enumerate(fits):
        if not isinstance(fit, Estimates):
            hint = " Unpack it: compare(*fits)." if isinstance(fit, list | tuple) else ""
            raise TypeError(
                f"compare takes fits from glmfast.fit or glmfast.glm, but argument {k} is a {type(fit).__name__}.{hint}"
            )
    if names is not None and (isinstance(names, str) or len(names) != len(fits)):
        raise ValueError(f"names must hold one label for each of the {len(fits)} fits, not {names!r}.")
    check_same_rows(*fits, weights=any(fit.family.fixed_dispersion for fit in fits))
    if failed := [k for k, fit in enumerate(fits) if not fit.converged]:
        warn(f"Fit {failed[0]} did not converge, so its likelihood is not the maximum.", ConvergenceWarning)
    table = require("pandas", "formula").DataFrame(list(map(_row, fits)), None if names is None else list(names))
    table.insert(6, "delta_aic", table["aic"] - table["aic"].min())
    return table
