"""Average marginal effects, with errors by the delta method."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmfast._native import rows
from glmfast._native.enums import RowFigure
from glmfast.base.errors import listing, warn
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.engine import tasks
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import critical_value, two_sided, wald_ratios
from glmfast.fitted.wald import reference_of
from glmfast.formula.encoder import FormulaEncoder
from glmfast.inference.combinations import wald_figures
from glmfast.inference.counterfactual import ALIASED, Effect, counterfactual_effects, linear_columns
from glmfast.inference.variables import covariates


def _mean_derivatives(fit: Fitted, chunk: Chunk) -> np.ndarray:
    """The weight, the weighted sum of dmu, and that sum's gradient."""
    weights, link = chunk.total_weights, fit.family.link
    eta = np.where(weights > 0, fit.row_figure(RowFigure.ETA, chunk)[0], fit.family.valid.inside)
    kernel = rows.Rows(chunk.design, plain_basis(len(fit.params)))
    gradient = kernel.accumulate(weights * link.inverse_second_derivative(eta))[0]
    return np.concatenate([[weights.sum(), (weights * link.inverse_derivative(eta)).sum()], gradient])


def _linear_effects(fit: Fitted, columns: dict[str, int]) -> list[Effect]:
    """Of variables that are a column of the design and nothing else, all from one pass."""
    if not columns:
        return []
    source, test = fit.checked_rows(), fit.estimability
    sums = source.reduce(partial(_mean_derivatives, fit.without_rows()))
    tied = np.zeros(len(fit.params), bool)
    if test is not None:  # moving one column of a dependency leaves the data behind
        extents = tasks.extents(source, plain_basis(len(test)))
        tied = np.abs(test) * np.where(extents, extents, 1) > 1
    slope, slope_gradient, effects = sums[1] / sums[0], sums[2:] / sums[0], []
    for name, column in columns.items():
        gradient = fit.params[column] * slope_gradient
        gradient[column] += slope
        flaw = ALIASED if tied[column] else ""
        effects.append(Effect(name, "slope", fit.params[column] * slope, gradient, [column], flaw))
    return effects


def _effects(fit: Fitted, names: Any) -> list[Effect]:
    encoder = fit.encoder
    if isinstance(encoder, FormulaEncoder):
        known, linear = covariates(encoder), linear_columns(encoder)
    else:
        linear = {name: columns[0] for name, columns in encoder.terms.items()}
        known = list(linear)
    wanted = known if names is None else [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if unknown := [name for name in wanted if name not in known]:
        raise ValueError(f"The model has no variable {unknown[0]!r}; it has {listing(known) or 'none'}.")
    effects = _linear_effects(fit, {name: linear[name] for name in wanted if name in linear})
    if others := [name for name in wanted if name not in linear]:
        effects += counterfactual_effects(fit, others)
    order = {name: place for place, name in enumerate(wanted)}
    return sorted(effects, key=lambda effect: order[effect.variable])


def margins(fit: Fitted, names: Any, alpha: float, method: str | None) -> Any:
    critical_value(alpha, reference_of(fit, method).df)  # refuse bad arguments before any pass over the rows
    effects = _effects(fit, names)
    for flaw in dict.fromkeys(effect.flaw for effect in effects if effect.flaw):
        flawed = (f"{effect.variable} ({effect.contrast})" for effect in effects if effect.flaw == flaw)
        warn(f"The marginal effect of {listing(flawed)} is NaN: {flaw}.")
    size = np.array([np.nan if effect.flaw else effect.size for effect in effects])
    separation = fit.estimate.separation
    lost = [bool(each.flaw or (separation and separation.unbounded[each.columns].any())) for each in effects]
    gradients = np.reshape([effect.gradient for effect in effects], (len(effects), len(fit.names)))
    labels = [f"{effect.variable} ({effect.contrast})" for effect in effects]
    error, df, half = wald_figures(fit, gradients, np.array(lost, bool), alpha, method, labels)
    pvalue = two_sided(wald_ratios(size, error), df)
    table = {
        "contrast": [effect.contrast for effect in effects],
        "effect": size,
        "se": error,
        "lower": size - half,
        "upper": size + half,
        "pvalue": pvalue,
    }
    return pd.DataFrame(table, pd.Index([effect.variable for effect in effects], name="variable"), copy=False)
