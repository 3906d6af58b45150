"""The methods of `Fit` that work otherwise with several predictors. Each has the name and the arguments of its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import signature
from math import exp
from typing import TYPE_CHECKING, Any

import numpy as np

from glmfast.base.errors import choose, require
from glmfast.base.seeds import Seed
from glmfast.fitted import figures
from glmfast.fitted.prediction import Invalid, Predictor
from glmfast.several.encoder import Part, Role
from glmfast.several.families import Hurdle, density_of
from glmfast.several.kernel import likelihood_of
from glmfast.several.prediction import labelled, target_of
from glmfast.several.record import SeveralFitted

if TYPE_CHECKING:
    from glmfast.fitted.summary import Summary
    from glmfast.inference.bands import Band

_ANSWERS: dict[str, Callable[..., Any]] = {}


def _answers(function: Callable[..., Any]) -> Callable[..., Any]:
    _ANSWERS[function.__name__] = function
    return function


def answer(method: Callable[..., Any], fit: SeveralFitted, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """What a call of a method of `Fit` gives for this fit, with that method's defaults; or why it gives nothing."""
    if method.__name__ not in _ANSWERS:
        fit.require_one_predictor(f"{method.__name__}()")
    call = signature(method).bind(fit, *args, **options)
    call.apply_defaults()
    return _ANSWERS[method.__name__](*call.args, **call.kwargs)


def _refuse_dispersion(given: float | None) -> None:
    if given is not None:
        raise ValueError("With several linear predictors, any dispersion is among the coefficients. Leave it out.")


# Figures


def _of_training_rows(fit: SeveralFitted, scale: str) -> Any:
    target = target_of(fit.family, fit.encoder, None, scale)
    values = fit.checked_rows().map_rows(partial(fit.without_rows().predictions, target, "nan"))
    return labelled(fit.encoder, target, values, fit.require_training().index)


@_answers
def fittedvalues(fit: SeveralFitted) -> Any:
    return _of_training_rows(fit, "response")


@_answers
def linear_predictor(fit: SeveralFitted) -> Any:
    return _of_training_rows(fit, "link")


@_answers
def pearson_chi2(fit: SeveralFitted) -> float:
    from glmfast.several import diagnostics

    return diagnostics.pearson_chi2(fit)


@_answers
def dispersion(fit: SeveralFitted) -> float:
    if (part := fit.encoder.part(Role.DISPERSION)) is None:
        return 1 / likelihood_of(fit.family, fit.encoder.parts).precision
    if part.n_columns > part.intercept:
        raise ValueError("This fit's dispersion differs from row to row. Use predict(new, part='dispersion').")
    return exp(fit.params[part.first])


@_answers
def distribution_dispersion(fit: SeveralFitted) -> float:
    return float(dispersion(fit))


@_answers
def loglike(fit: SeveralFitted, dispersion: float | None) -> float:
    _refuse_dispersion(dispersion)
    return figures.llf(fit)


def _title(fit: SeveralFitted, part: Part) -> str:
    if part.role is Role.CATEGORY:
        return f"{part.name}:" if fit.encoder.symmetric else f"{part.name} against {fit.levels[0]}:"
    if part.role is Role.ZERO:
        return "Any zero (logit):" if isinstance(fit.family, Hurdle) else "Structural zero (logit):"
    mean = "Coefficients:" if fit.levels else f"Mean ({density_of(fit.family).link.name}):"
    return {Role.THRESHOLDS: "Thresholds:", Role.DISPERSION: "Dispersion (log):"}.get(part.role, mean)


@_answers
def summary(fit: SeveralFitted) -> Summary:
    from glmfast.fitted.summary import summarise

    formulas = [(name.capitalize(), each.formula) for name, each in fit.encoder.others.items() if each.formula]
    return summarise(fit, formulas, {part.columns.start: _title(fit, part) for part in fit.encoder.parts})


# Rows


@_answers
def _predict_lazily(
    fit: SeveralFitted, _: SeveralFitted, new: Any, offset: Any, exposure: Any, options: dict[str, Any]
) -> Any:
    from glmfast.several.lazy import predict_lazily

    return predict_lazily(fit, new, offset, exposure, options)


@_answers
def residuals(fit: SeveralFitted, kind: str | None, *, seed: Seed, dispersion: float | None) -> Any:
    from glmfast.several import diagnostics

    _refuse_dispersion(dispersion)
    return diagnostics.residuals(fit, "quantile" if kind is None else kind, seed)


@_answers
def simulate(fit: SeveralFitted, n: int | None, *, seed: Seed, dispersion: float | None, effects: str | None) -> Any:
    from glmfast.several import diagnostics

    _refuse_dispersion(dispersion)
    if effects is not None:
        raise ValueError("effects is for random effects, and this fit has none. Leave it out.")
    return diagnostics.simulate(fit, n, seed)


@_answers
def predict_interval(
    fit: SeveralFitted,
    new: Any,
    kind: str,
    *,
    alpha: float,
    method: str | None,
    invalid: Invalid,
    weights: Any,
    dispersion: Any,
    **options: Any,
) -> Band:
    from glmfast.several.bands import mean_band

    choose("kind", kind, ("mean", "observation"))
    choose("invalid", invalid, ("raise", "nan"))
    if kind == "observation" or weights is not None:
        raise ValueError(
            "With several linear predictors, intervals are for the mean, a probability or a part, and take no weights. "
            "For the scatter of responses, use simulate()."
        )
    if "dispersion" in fit.encoder.matrices:
        options["dispersion"] = dispersion
    else:
        _refuse_dispersion(dispersion)
    return mean_band(fit, new, alpha, method, invalid, options)


# Plots


@_answers
def plot(fit: SeveralFitted, *, ax: Any, seed: Seed) -> Any:
    from glmfast.several.plots import diagnostic_figure

    return diagnostic_figure(fit, ax, seed)


@_answers
def plot_effect(
    fit: SeveralFitted, name: str, by: str | None, *, at: Any, span: Any, others: Any, alpha: float, ax: Any
) -> Any:
    from glmfast.several.plots import effect_plot

    if np.size(others):
        raise ValueError("With several linear predictors, plot_effect draws one fit. Pass the same ax= to each.")
    return effect_plot(fit, name, by, at or {}, span, alpha, ax)


# Export


@_answers
def to_sql(fit: SeveralFitted, dialect: str | None, **options: Any) -> str:
    require("sqlglot", "sql")
    from glmfast.several import sql

    return sql.to_sql(fit, dialect, **options)


@_answers
def rating_table(fit: SeveralFitted, grid: Any) -> Any:
    """A modelled dispersion leaves the mean a product, but zeros and categories do not."""
    from glmfast.export import rating
    from glmfast.inference.relativities import check_link

    if fit.levels or fit.encoder.part(Role.ZERO):
        fit.require_one_predictor("rating table")
    check_link(fit)
    mean = Predictor(density_of(fit.family), fit.encoder.inner, fit.encoder.parts[0].own(fit.params))
    return rating.rating_table(mean, {} if grid is None else grid)
