"""The plots of a posterior."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, pi
from typing import Any

import numpy as np

from glmfast.base.errors import require
from glmfast.bayes.marginal import Marginal
from glmfast.bayes.posterior import FittedPosterior
from glmfast.bayes.priors import PowerPrior
from glmfast.data.chunk import Chunk
from glmfast.plots import marks, panels

_MOST_PANELS = 36


def _axes(ax: Any, count: int, size: tuple[float, float]) -> Any:
    if ax is not None:
        if len(axes := np.ravel(ax)) != count or not all(hasattr(each, "plot") for each in axes):
            raise ValueError(
                f"ax must be {count} matplotlib Axes, one for each panel, as from plt.subplots(1, {count})."
            )
        return axes
    across = 2 if count == 4 else min(count, 3 if count <= 9 else 4)
    down = ceil(count / across)
    figure = require("matplotlib.pyplot", "plot").figure(
        figsize=(size[0] * across, size[1] * down), layout="constrained"
    )
    return [figure.add_subplot(down, across, k + 1) for k in range(count)]


def _prior_density(posterior: FittedPosterior, position: int, x: np.ndarray) -> np.ndarray | None:
    """None for a flat prior."""
    means, precisions, _ = posterior.priors
    if position < len(means):
        precision = precisions[position]
        return (
            np.sqrt(precision / (2 * pi)) * np.exp(-precision * (x - means[position]) ** 2 / 2) if precision else None
        )
    prior = list(posterior.hyperpriors.values())[position - len(means)]
    t = np.log((x - 1) / (2 - x) if isinstance(prior, PowerPrior) else x)
    return np.exp(prior.log_density(t)) / prior.slope(t)


def _between(marginal: Marginal, tail: float) -> np.ndarray:
    return np.linspace(marginal.quantile(tail), marginal.quantile(1 - tail), 400)


def _draw_marginal(ax: Any, marginal: Marginal, x: np.ndarray, prior: np.ndarray | None) -> None:
    density, inside = marginal.pdf(x), _between(marginal, 0.025)
    ax.plot(x, density, color=marks.INK, label="posterior")
    ax.fill_between(inside, marginal.pdf(inside), color=marks.INK, alpha=0.2, linewidth=0, label="95% interval")
    if prior is not None and prior.max() > 0.02 * density.max():  # else it would lie along the axis
        ax.plot(x, prior, "--", color=marks.ACCENT, linewidth=1, label="prior")
        ax.legend(fontsize="small", framealpha=0.7)
    ax.set_ylim(0, 1.08 * density.max())
    ax.locator_params(axis="x", nbins=5)


def marginals_figure(posterior: FittedPosterior, names: Sequence[str], ax: Any) -> Any:
    marginals = [posterior.marginal(name) for name in names]
    if not 0 < len(marginals) <= _MOST_PANELS:
        raise ValueError(
            f"A figure shows 1 to {_MOST_PANELS} marginals, not {len(marginals)}. Choose some with names=."
        )
    axes = _axes(ax, len(marginals), (3.4, 2.7))
    for each, name, marginal in zip(axes, names, marginals, strict=True):
        x = _between(marginal, 2e-4)
        _draw_marginal(each, marginal, x, _prior_density(posterior, posterior.labels.index(name), x))
        marks.label(each, name, "Posterior density")
    return axes[0].figure


def _observations(chunk: Chunk) -> np.ndarray:
    ones = np.ones(chunk.design.n_rows)
    return np.array([chunk.y, *(ones if values is None else values for values in (chunk.weights, chunk.freq_weights))])


def residuals_figure(posterior: FittedPosterior, ax: Any) -> Any:
    source, (family, precision) = posterior.rows()[0], posterior.at_mean
    mu, observations = posterior.fitted_means(source), source.map_rows(_observations)
    shown = (observations[1] * observations[2] > 0) & family.valid.means.contains(mu)
    mu, (y, weights, frequencies) = mu[shown], np.ascontiguousarray(observations[:, shown])
    _, squares, score, _, _ = family.row_terms(y, weights, family.link(mu))
    residuals = np.copysign(np.sqrt(precision * weights * squares), score if family.valid.increasing else -score)
    axes = _axes(ax, 2, (4.8, 3.8))
    panels.observed_expected(y, mu, weights=weights * frequencies, ax=axes[0])
    panels.residuals_expected(residuals, mu, weights=frequencies, name="Scaled Pearson residual", ax=axes[1])
    return axes[0].figure
