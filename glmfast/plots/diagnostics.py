"""The four diagnostic panels of a fit."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from glmfast.base.seeds import Seed, entropy_of
from glmfast.data.chunk import Chunk
from glmfast.fitted.abilities import Ability
from glmfast.fitted.figures import distribution_dispersion
from glmfast.fitted.record import Fitted
from glmfast.inference.residuals import Diagnostics, NotCounts, normal_scores, uniforms
from glmfast.plots import panels
from glmfast.plots.marks import four_axes

MOST_ROWS = 2_000_000  # gathered for a plot; past this, a random share of them
_MOST_QUANTILES = 30_000  # a distribution function can cost ten microseconds a row
_TAIL = 1000


def shown_rows(share: float, chunk: Chunk) -> np.ndarray:
    """The positions of a random share of a chunk's present rows."""
    shown = chunk.total_weights > 0
    return np.flatnonzero(shown if share >= 1 else shown & (uniforms(0, chunk) < share))


def _gather(fit: Fitted, share: float, entropy: int, influence: bool, chunk: Chunk) -> list[dict[str, np.ndarray]]:
    rows, shown, ones = Diagnostics(fit, chunk), shown_rows(share, chunk), np.ones(chunk.design.n_rows)
    with np.errstate(divide="ignore", invalid="ignore"):
        figures = {
            "y": chunk.y,
            "mu": rows.mu,
            "weights": ones if chunk.weights is None else chunk.weights,
            "frequencies": ones if chunk.freq_weights is None else chunk.freq_weights,
            "uniform": uniforms(entropy, chunk),
            "position": chunk.origin.first + np.arange(len(ones)),
            "pearson": rows.pearson / np.sqrt(fit.dispersion),
            "deviance": rows.deviance,
        }
        if influence:
            figures |= {"leverage": rows.leverage, "standardised": rows.standardised_pearson}
    return [figures if len(shown) == len(ones) else {name: values[shown] for name, values in figures.items()}]


def _tails_and_sample(residuals: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A sample that is denser towards each tail and whole at its end, with how many rows each stands for.

    A quantile residual can be extreme through the response, or through its random place within a jump.
    """
    n_rows = len(residuals)
    if n_rows <= _MOST_QUANTILES:
        return np.arange(n_rows), np.ones(n_rows)
    ranks = np.empty(n_rows)
    ranks[np.argsort(residuals)] = np.arange(n_rows)
    depth = np.minimum(np.minimum(ranks, n_rows - 1 - ranks), n_rows * np.minimum(uniform, 1 - uniform))
    chance = np.clip(_TAIL / (depth + 1), _MOST_QUANTILES / n_rows, 1)
    chosen = np.flatnonzero(np.random.default_rng(entropy_of(0)).random(n_rows) < chance)
    return chosen, 1 / chance[chosen]


def _draw_quantiles(fit: Fitted, rows: dict[str, np.ndarray], ax: Any) -> None:
    if not fit.family.no_distribution and fit.dispersion > 0:
        chosen, stands_for = _tails_and_sample(rows["deviance"], rows["uniform"])
        y, mu, weights, uniform, frequencies = (
            rows[key][chosen] for key in ("y", "mu", "weights", "uniform", "frequencies")
        )
        with suppress(NotCounts):
            scores = normal_scores(fit.family, y, mu, weights, distribution_dispersion(fit), uniform)
            panels.normal_quantiles(scores, weights=stands_for * frequencies, name="Quantile residual", ax=ax)
            return
    panels.normal_quantiles(rows["pearson"], weights=rows["frequencies"], name="Scaled Pearson residual", ax=ax)


class _RowNames:
    """Looks up the few names that get drawn."""

    def __init__(self, fit: Fitted, positions: np.ndarray) -> None:
        self.training, self.positions = fit.require_training(), positions

    def __getitem__(self, k: int) -> Any:
        index, source, position = self.training.index, self.training.source, int(self.positions[k])
        if source.lazy:
            return ""  # a position counts within a file or partition
        return source.sample.origin.describe([position])[0] if index is None else index[position]


def diagnostic_figure(fit: Fitted, ax: Any, seed: Seed) -> Any:
    source, influence = fit.checked_rows(), fit.has(Ability.DEGREES_OF_FREEDOM) and fit.has(Ability.LEVERAGE)
    parts = source.reduce(partial(_gather, fit.without_rows(), MOST_ROWS / source.n_rows, entropy_of(seed), influence))
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    axes = four_axes(ax)
    panels.observed_expected(rows["y"], rows["mu"], weights=rows["weights"] * rows["frequencies"], ax=axes[0])
    # Pearson residuals, unlike deviance residuals, average zero under a right model.
    name = "Scaled Pearson residual"
    panels.residuals_expected(rows["pearson"], rows["mu"], weights=rows["frequencies"], name=name, ax=axes[1])
    _draw_quantiles(fit, rows, axes[2])
    if influence:
        n_coef, names = fit.df_finite, _RowNames(fit, rows["position"])
        panels.leverage(rows["leverage"], rows["standardised"], n_coef, names=names, ax=axes[3])
    else:
        axes[3].text(0.5, 0.5, "A penalised fit has no leverage.", ha="center", transform=axes[3].transAxes)
        axes[3].set_axis_off()
    return axes[0].figure
