"""Several fits of one response, side by side."""

from __future__ import annotations

from collections.abc import Sequence
from math import nan
from typing import Any

from glmfast.base.errors import ConvergenceWarning, require, warn
from glmfast.fitted.abilities import Ability
from glmfast.fitted.figures import aic, bic, deviance, fingerprints, llf, n_parameters
from glmfast.fitted.record import Fitted


def check_same_rows(*fits: Fitted, weights: bool = True) -> None:
    """Raise unless the fits have the same responses in the same rows, and with `weights` the same weights too."""
    first = fits[0]
    for k, fit in enumerate(fits[1:], 1):
        indexes = [each.training.index for each in (first, fit) if each.training and each.data.n_dropped]
        if fit.nobs != first.nobs or (
            len(indexes) == 2 and hasattr(indexes[0], "equals") and not indexes[0].equals(indexes[1])
        ):
            problem = f"different rows ({first.nobs:,} and {fit.nobs:,} of them)"
            advice = "If the models use different columns, drop the rows that lack any of them before fitting."
        elif fingerprints(fit).responses != fingerprints(first).responses:
            problem = "different responses, or the rows in a different order"
            advice = "A transformed response cannot be compared; for log(y), fit LogNormal() to y itself."
        elif weights and fingerprints(fit).weights != fingerprints(first).weights:
            problem, advice = "different weights", "Give each the same ones."
        else:
            continue
        raise ValueError(f"Fits 0 and {k} cannot be compared, as they have {problem}. {advice}")


def _row(fit: Fitted) -> dict[str, str | float]:
    family = fit.family
    likelihood = not family.no_likelihood
    counted = fit.has(Ability.DEGREES_OF_FREEDOM)
    return {
        "family": family.label,
        "link": family.link.name,
        "df": n_parameters(fit) if counted else nan,
        "deviance": deviance(fit),
        "llf": llf(fit) if likelihood else nan,
        "aic": aic(fit) if likelihood and counted else nan,
        "bic": bic(fit) if likelihood and counted else nan,
    }


def comparison_table(fits: Sequence[Fitted], names: Sequence[str] | None) -> Any:
    """As `glmfast.compare`."""
    if names is not None and (isinstance(names, str) or len(names) != len(fits)):
        raise ValueError(f"names must hold one label for each of the {len(fits)} fits, not {names!r}.")
    check_same_rows(*fits, weights=any(fit.family.fixed_dispersion for fit in fits))
    if failed := [k for k, fit in enumerate(fits) if not fit.converged]:
        warn(f"Fit {failed[0]} did not converge, so its likelihood is not the maximum.", ConvergenceWarning)
    table = require("pandas", "formula").DataFrame(list(map(_row, fits)), None if names is None else list(names))
    table.insert(6, "delta_aic", table["aic"] - table["aic"].min())
    return table
