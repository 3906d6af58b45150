"""Average marginal effects, with errors by the delta method."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmfast._native import rows
from glmfast.base.errors import listing, warn
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.engine import tasks
from glmfast.inference.combinations import wald_figures
from glmfast.inference.counterfactual import ALIASED, Effect, counterfactual_effects, linear_columns
from glmfast.inference.point import Point, largest_values
from glmfast.inference.variables import covariates
from glmfast.results.estimates import Estimates
from glmfast.results.reference import critical_value, two_sided


def _mean_derivatives(point: Point, chunk: Chunk) -> np.ndarray:
    """The weight, the weighted sum of dmu, and that sum's gradient."""
    weights, link = chunk.total_weights, point.family.link
    eta = np.where(weights > 0, tasks.predictor(point.basis, point.coef, chunk), point.family.valid.inside)
    kernel = rows.Rows(chunk.design, plain_basis(point.basis.n_columns))
    gradient = kernel.accumulate(weights * link.inverse_second_derivative(eta))[0]
    return np.concatenate([[weights.sum(), (weights * link.inverse_derivative(eta)).sum()], gradient])


def _linear_effects(fit: Estimates, columns: dict[str, int]) -> list[Effect]:
    """Of variables that are a column of the design and nothing else, all from one pass."""
    if not columns:
        return []
    source, probe = fit._own_rows(), fit._estimate.probe
    sums = source.reduce(partial(_mean_derivatives, Point.of(fit)))
    reach: Any = None if probe is None else largest_values(source, plain_basis(len(probe)))
    slope, bend, effects = sums[1] / sums[0], sums[2:] / sums[0], []
    for name, column in columns.items():
        gradient = fit._params[column] * bend
        gradient[column] += slope
        # Moving one column of a dependency leaves the data behind.
        tied = probe is not None and abs(probe[column]) * (reach[column] or 1) > 1
        effects.append(Effect(name, "slope", fit._params[column] * slope, gradient, [column], ALIASED * bool(tied)))
    return effects


def _effects(fit: Estimates, names: Any) -> list[Effect]:
    encoder: Any = fit._encoder
    if hasattr(encoder, "variables"):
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


def margins(fit: Estimates, names: Any, alpha: float, method: str | None) -> Any:
    critical_value(alpha, fit._reference(method).df)  # refuse bad arguments before any pass over the rows
    effects = _effects(fit, names)
    for flaw in dict.fromkeys(effect.flaw for effect in effects if effect.flaw):
        flawed = (f"{effect.variable} ({effect.contrast})" for effect in effects if effect.flaw == flaw)
        warn(f"The marginal effect of {listing(flawed)} is NaN: {flaw}.")
    size = np.array([np.nan if effect.flaw else effect.size for effect in effects])
    separation = fit._estimate.separation
    lost = [bool(each.flaw or (separation and separation.unbounded[each.columns].any())) for each in effects]
    gradients = np.reshape([effect.gradient for effect in effects], (len(effects), len(fit.names)))
    labels = [f"{effect.variable} ({effect.contrast})" for effect in effects]
    error, df, half = wald_figures(fit, gradients, np.array(lost, bool), alpha, method, labels)
    with np.errstate(divide="ignore", invalid="ignore"):
        pvalue = two_sided(size / error, df)
    table = {
        "contrast": [effect.contrast for effect in effects],
        "effect": size,
        "se": error,
        "lower": size - half,
        "upper": size + half,
        "pvalue": pvalue,
    }
    return pd.DataFrame(table, pd.Index([effect.variable for effect in effects], name="variable"), copy=False)
