"""The diagnostic panels and the effect plot of a fit with several predictors."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmfast.base.errors import listing
from glmfast.base.seeds import Seed, entropy_of
from glmfast.data.chunk import Chunk
from glmfast.formula.encoder import FormulaEncoder
from glmfast.inference.residuals import uniforms
from glmfast.inference.variables import Columns, covariates, reduce_with_columns, variables_of
from glmfast.plots import panels
from glmfast.plots.diagnostics import shown_rows
from glmfast.plots.marks import four_axes, new_axes
from glmfast.several.bands import mean_band
from glmfast.several.diagnostics import Responses
from glmfast.several.effects import one_response
from glmfast.several.record import SeveralFitted

_MOST_ROWS = 50_000  # a distribution function can cost ten microseconds a row
_MOST_COUNTS, _N_BINS, _N_POINTS, _MOST_CURVES = 20, 10, 200, 8


def _gather(fit: SeveralFitted, share: float, entropy: int, chunk: Chunk) -> list[dict[str, np.ndarray]]:
    hidden = np.ones(chunk.design.n_rows, bool)
    hidden[shown_rows(share, chunk)] = False
    rows = Responses(fit.evaluated(chunk.without(hidden)))
    known, law, evaluated = rows.known, rows.law, rows.rows
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        figures = {"y": chunk.y, "weights": chunk.total_weights, "score": rows.quantile(uniforms(entropy, chunk))}
        figures["mean"] = np.arange(len(fit.levels)) @ evaluated.probabilities if fit.levels else evaluated.mean().value
        figures["last"] = evaluated.eta[-1]
        figures = {name: values[known] for name, values in figures.items()}
        if law.spacing is not None and known.any():
            counts = range(len(fit.levels) or _MOST_COUNTS)
            figures["chances"] = np.diff([law.cdf(np.full(known.sum(), float(k))) for k in counts], axis=0, prepend=0)
    return [figures] if known.any() else []


def _frequencies(fit: SeveralFitted, rows: dict[str, np.ndarray], ax: Any) -> None:
    """How often each count or category occurs, beside how often the model expects it."""
    expected = rows["chances"] @ rows["weights"]
    observed = np.bincount(np.minimum(rows["y"], len(expected)).astype(np.intp), rows["weights"], len(expected) + 1)
    stop = len(fit.levels) or int(min(rows["y"].max() + 1, len(expected)))
    ax.bar(range(stop), observed[:stop], color="0.8", label="Observed")
    ax.plot(range(stop), expected[:stop], "o-", label="Expected")
    if fit.levels:
        ax.set_xticks(range(stop), list(map(str, fit.levels)))
    ax.set(xlabel=fit.data.response, ylabel="Frequency")
    ax.legend(frameon=False)


def _calibration(fit: SeveralFitted, rows: dict[str, np.ndarray], ax: Any) -> None:
    """The share of each category against its mean probability, in bins of that probability."""
    for code, (level, chances) in enumerate(zip(fit.levels, rows["chances"], strict=True)):
        edges = np.unique(np.quantile(chances, np.linspace(0, 1, _N_BINS + 1)[1:-1]))
        bins = np.unique(np.searchsorted(edges, chances), return_inverse=True)[1]
        total, expected, observed = (
            np.bincount(bins, rows["weights"] * each) for each in (1, chances, rows["y"] == code)
        )
        ax.plot(expected / total, observed / total, "o-", label=str(level))
    ax.axline((0, 0), slope=1, color="0.6", lw=1)
    ax.set(xlabel="Fitted probability", ylabel="Observed share")
    ax.legend(frameon=False)


def diagnostic_figure(fit: SeveralFitted, ax: Any, seed: Seed) -> Any:
    """As `Fit.plot`, with quantile residuals throughout, and frequencies in place of leverage."""
    source = fit.checked_rows()
    parts = source.reduce(partial(_gather, fit.without_rows(), _MOST_ROWS / source.n_rows, entropy_of(seed)))
    rows = {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}
    axes = four_axes(ax)
    scores, weights, name = rows["score"], rows["weights"], "Quantile residual"
    if fit.levels:
        _calibration(fit, rows, axes[0])
    else:
        panels.observed_expected(rows["y"], rows["mean"], weights=weights, ax=axes[0])
    panels.residuals_expected(scores, rows["mean"], weights=weights, name=name, ax=axes[1])
    panels.normal_quantiles(scores, name=name, ax=axes[2])
    if "chances" in rows:
        _frequencies(fit, rows, axes[3])
    else:  # a trend here is a fault in the model of the dispersion
        panels.residuals_expected(np.abs(scores), rows["mean"], weights=weights, name=f"|{name}|", ax=axes[3])
    return axes[0].figure


def _sample(share: float, chunk: Chunk, columns: Columns) -> list[pd.DataFrame]:
    shown = shown_rows(share, chunk)
    return [pd.DataFrame({name: column.take(shown).decoded() for name, column in columns.items()})]


def effect_plot(
    fit: SeveralFitted,
    name: str,
    by: str | None,
    at: Mapping[str, Any],
    span: tuple[float, float] | None,
    alpha: float,
    ax: Any,
) -> Any:
    """As `Fit.plot_effect`: the mean, or each category's probability, with its band."""
    encoder = fit.encoder.inner
    if not isinstance(encoder, FormulaEncoder):
        raise ValueError("With several linear predictors, plot_effect needs a fit from glmfast.glm. Or use predict().")
    variables, known = variables_of(encoder), covariates(encoder)
    if strangers := [each for each in (name, by, *at) if each is not None and each not in variables]:
        raise ValueError(f"The model has no variable {strangers[0]!r}; it has {listing(known)}.")
    task = partial(_sample, _MOST_ROWS / fit.require_training().source.n_rows)
    table = pd.concat(reduce_with_columns(one_response(fit), variables, task))
    numbers = {key for key, variable in variables.items() if variable.kind == "number"}
    typical = {key: table[key].median() if key in numbers else table[key].mode()[0] for key in variables} | dict(at)
    if name not in numbers and span is not None:
        raise ValueError(f"span is for a number, and {name} is a factor.")
    grid: Any = variables[name].levels
    if name in numbers:
        low, high = span or (table[name].min(), table[name].max())
        grid = np.linspace(low, high, _N_POINTS)
    settings: Any = [None] if by is None else variables[by].levels or np.unique(table[by])
    if by in numbers and len(settings) > _MOST_CURVES:
        settings = np.unique(table[by].quantile([0.25, 0.5, 0.75]))
    neutral = {
        key: value for key, value in (("offset", 0.0), ("exposure", 1.0)) if encoder.arguments.get(key, "") is None
    }
    ax, x = new_axes(ax), grid if name in numbers else list(map(str, grid))
    for setting in settings:
        new = pd.DataFrame(typical | {name: list(grid)} | ({} if by is None else {by: setting}))
        band = mean_band(fit, new, alpha, None, "nan", {"offset": None, "exposure": None, **neutral})
        mean, lower, upper = (np.reshape(np.asarray(each), (len(new), -1)).T for each in band[:3])
        for k, level in enumerate(fit.levels or [None]):
            label = ", ".join(
                [*([] if level is None else [str(level)]), *([] if by is None else [f"{by} = {setting}"])]
            )
            if name in numbers:
                color = ax.plot(x, mean[k], label=label)[0].get_color()
                ax.fill_between(x, lower[k], upper[k], color=color, alpha=0.2, lw=0)
            else:
                ax.errorbar(x, mean[k], (mean[k] - lower[k], upper[k] - mean[k]), fmt="o", capsize=3, label=label)
    ax.set(xlabel=name, ylabel=f"Probability of {fit.data.response}" if fit.levels else fit.data.response)
    if fit.levels or by is not None:
        ax.legend(frameon=False)
    return ax
