"""The variances and the effects of a fit, labelled."""

from __future__ import annotations

from math import inf
from typing import Any

import numpy as np
import pandas as pd

from glmfast.data.chunk import Chunk
from glmfast.data.source import add_fields
from glmfast.effects.record import labelled_effects
from glmfast.fitted.random import RandomPart
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import critical_value
from glmfast.mixed.layout import columns_of


def random_part(fit: Fitted, what: str) -> RandomPart:
    """The fit's random part, or the refusal of `what` if it has none."""
    if fit.random is None:
        smooth = " Beside a smooth, (1 | g) is one more penalised term." * ("|" in (fit.encoder.formula or ""))
        raise ValueError(f"This fit has no {what}, which need random effects, as in y ~ x + (1 | g).{smooth}")
    return fit.random


def variances(fit: Fitted) -> dict[str, pd.DataFrame]:
    """As `Fit.variances`."""
    shown: dict[str, pd.DataFrame] = {}
    for grouping, matrix in zip(fit.encoder.groupings, random_part(fit, "variances").variances, strict=True):
        table, name = pd.DataFrame(matrix, list(grouping.columns), list(grouping.columns), copy=True), grouping.name
        shown[name] = pd.concat([shown[name], table]).fillna(0.0) if name in shown else table
    return shown


def _labelled(fit: Fitted, values: tuple[np.ndarray, ...]) -> dict[str, pd.DataFrame]:
    return labelled_effects(
        [each._replace(effects=own) for each, own in zip(fit.encoder.groupings, values, strict=True)]
    )


def effect_errors(fit: Fitted) -> dict[str, pd.DataFrame]:
    """As `Fit.effect_errors`."""
    return _labelled(fit, random_part(fit, "errors of effects").errors)


def effect_limits(fit: Fitted, alpha: float, what: str) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
    """Each factor's effects, and the half widths of their intervals."""
    errors, critical = _labelled(fit, random_part(fit, what).errors), critical_value(alpha, inf)
    return {name: (table, errors[name] * critical) for name, table in labelled_effects(fit.encoder.groupings).items()}


def _exposures(chunk: Chunk) -> tuple[np.ndarray, ...]:
    """For each grouping, each level's exposure or else its weight, once for each of its effects."""
    weights = chunk.total_weights
    if chunk.exposure is not None:
        weights = np.where(weights > 0, chunk.exposure, 0) * (1 if chunk.freq_weights is None else chunk.freq_weights)
    return tuple(
        np.bincount(own.codes, weights, own.n_levels)[:, None].repeat(columns_of(own).shape[1], axis=1)
        for own in chunk.design.groups
    )


def with_levels(fit: Fitted, table: pd.DataFrame, alpha: float) -> Any:
    """A table of relativities, followed by those of the random effects."""
    tables, exposures = [table], None
    if "exposure" in table:
        exposures = _labelled(fit, fit.checked_rows().reduce(_exposures, add_fields))
    for name, (effects, halves) in effect_limits(fit, alpha, "shrunken levels").items():
        for column in effects:
            effect, half = effects[column], halves[column]
            own = np.exp(pd.DataFrame({"relativity": effect, "lower": effect - half, "upper": effect + half}))
            own["base"] = False
            if exposures is not None:
                own["exposure"] = exposures[name][column]
            term = name if column == "Intercept" else f"{column} | {name}"
            tables.append(pd.concat({term: own}, names=table.index.names))
    return pd.concat(tables)
