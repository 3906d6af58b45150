"""A fit under the plug-in protocol of maketables, which sets several models side by side."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmfast.fitted import figures, wald
from glmfast.fitted.abilities import Ability
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import two_sided, wald_ratios

_STATISTICS: dict[str, Callable[[Fitted], Any]] = {
    "N": lambda fit: fit.nobs,
    "family": lambda fit: fit.family.label,
    "link": lambda fit: fit.family.link.name,
    "se_type": lambda fit: fit.sandwich.label if fit.sandwich else "model-based",
    "dispersion": lambda fit: None if fit.family.several else fit.dispersion,
    "deviance": figures.deviance,
    "null_deviance": figures.null_deviance,
    "ll": figures.llf,
    "aic": lambda fit: figures.aic(fit) if fit.has(Ability.DEGREES_OF_FREEDOM) else None,
    "bic": lambda fit: figures.bic(fit) if fit.has(Ability.DEGREES_OF_FREEDOM) else None,
}


@dataclass(frozen=True)
class Published:
    """One column of the table. A `Fit` cannot serve itself: maketables takes whatever has `params` for statsmodels'."""

    fit: Fitted
    ratios: bool

    @property
    def __maketables_coef_table__(self) -> Any:
        fit = self.fit
        errors, (lower, upper) = wald.standard_errors(fit), wald.wald_limits(fit, 0.05, None).T
        sizes, statistics = {"b": fit.reported, "ci95l": lower, "ci95u": upper}, wald_ratios(fit.reported, errors)
        if self.ratios:
            with np.errstate(over="ignore"):
                sizes = {name: np.exp(logs) for name, logs in sizes.items()}
            errors = errors * sizes["b"]
        tests = {"se": errors, "t": statistics, "p": two_sided(statistics, wald.coefficient_df(fit))}
        return pd.DataFrame(sizes | tests, pd.Index(fit.names, name="Coefficient"))

    def __maketables_stat__(self, key: str) -> Any:
        return _STATISTICS[key](self.fit) if key in _STATISTICS else None

    @property
    def __maketables_depvar__(self) -> str:
        return self.fit.data.response

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(each.name for each in self.fit.encoder.groupings if not each.random) or None

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return ["N", "deviance", "aic"]
