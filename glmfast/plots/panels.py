"""The diagnostic panels. Each draws on `ax`, or on a new figure, and returns the axes.

Rows with a NaN or an infinity, or with a weight of zero, are left out. Many rows are binned.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmfast.plots.marks import (
    ACCENT,
    GUIDE,
    MOST_DOTS,
    choose_scale,
    cloud,
    draw_means,
    finite_rows,
    label,
    log_scale,
    new_axes,
)


def observed_expected(observed: ArrayLike, expected: ArrayLike, *, weights: Any = None, ax: Any = None) -> Any:
    """Responses against their means, with the identity line and the responses' weighted means in bins."""
    y, mu, weights = finite_rows(weights, observed=observed, expected=expected)
    ax = new_axes(ax)
    choose_scale(ax.yaxis, y, mu)
    if ax.get_yscale() != "linear" and mu.min() > 0:
        log_scale(ax.xaxis, None, np.log10(mu.max() / mu.min()))
    cloud(ax, mu, y)
    if len(mu):
        line = (np.geomspace if mu.min() > 0 else np.linspace)(mu.min(), mu.max(), 200)  # it bends if the scales differ
        ax.plot(line, line, color=GUIDE, lw=1)
    draw_means(ax, mu, y, weights)
    label(ax, "Expected", "Observed", "Observed against expected")
    return ax


def residuals_expected(
    residuals: ArrayLike, expected: ArrayLike, *, weights: Any = None, name: str = "Residual", ax: Any = None
) -> Any:
    """Residuals against the means, with their own weighted means in bins. `name` labels their axis."""
    residual, mu, weights = finite_rows(weights, residuals=residuals, expected=expected)
    ax = new_axes(ax)
    choose_scale(ax.xaxis, mu, mu)
    cloud(ax, mu, residual)
    ax.axhline(0, color=GUIDE, lw=1)
    draw_means(ax, mu, residual, weights)
    label(ax, "Expected", name, "Residuals against expected")
    return ax


def normal_quantiles(residuals: ArrayLike, *, weights: Any = None, name: str = "Residual", ax: Any = None) -> Any:
    """A normal Q-Q plot, with a pointwise 95% band. `weights` says how many rows each residual stands for."""
    from scipy.special import betaincinv, ndtri

    residual, weights = finite_rows(weights, residuals=residuals)
    ax, order = new_axes(ax), np.argsort(residual)
    weights = weights[order] / min(weights.min(initial=1), 1)
    total, ranks = weights.sum(), np.cumsum(weights) - (weights - 1) / 2
    scores, residual = ndtri((ranks - 0.5) / total), residual[order]
    if len(scores) > MOST_DOTS:  # evenly along the axis, which keeps every row of the tails
        shown = np.unique(np.searchsorted(scores, np.linspace(scores[0], scores[-1], MOST_DOTS // 2)))
        scores, residual, ranks = scores[shown], residual[shown], ranks[shown]
    band = (ndtri(betaincinv(ranks, total + 1 - ranks, tail)) for tail in (0.025, 0.975))
    ax.fill_between(scores, *band, color=GUIDE, alpha=0.15, lw=0)
    ax.plot(scores, scores, color=GUIDE, lw=1)
    cloud(ax, scores, residual)
    label(ax, "Normal quantile", name, "Normal Q-Q")
    return ax


def leverage(leverages: ArrayLike, residuals: ArrayLike, n_coef: float, *, names: Any = None, ax: Any = None) -> Any:
    """Standardised Pearson residuals against leverage, with the contours of Cook's distance at 0.5 and 1.

    The three rows of greatest distance (one, among many rows) are marked with their `names`, or else their positions.
    """
    h, residual, row, _ = finite_rows(
        None, leverages=leverages, residuals=residuals, rows=np.arange(np.size(leverages))
    )
    ax = new_axes(ax)
    choose_scale(ax.xaxis, h, h)
    cloud(ax, h, residual)
    ax.axhline(0, color=GUIDE, lw=1)
    label(ax, "Leverage", "Standardised Pearson residual", "Residuals against leverage")
    if not len(h) or not h.max() > 0:
        return ax
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    if ax.get_xscale() == "linear":
        ax.locator_params("x", nbins=5)  # small leverages have long labels
    distance = residual**2 * h / np.maximum(1 - h, 1e-300)
    for k in np.argsort(-distance)[:3] if len(h) <= MOST_DOTS else [distance.argmax()]:
        name = str(int(row[k]) if names is None else names[int(row[k])])
        left = ax.transLimits.transform(ax.transScale.transform((h[k], 0)))[0] < 0.5
        place = {"xytext": (4 if left else -4, -3), "textcoords": "offset points", "ha": "left" if left else "right"}
        ax.annotate(name, (h[k], residual[k]), fontsize="small", parse_math=False, **place)
    grid = np.geomspace(1e-3 * h.max(), min(ax.get_xlim()[1], 1), 200)
    for level, dashes in ((0.5, ":"), (1, "--")):
        contour = np.sqrt(level * n_coef * (1 - grid) / grid)
        if contour[-1] < np.abs(ax.get_ylim()).max():
            both = np.r_[grid, np.nan, grid], np.r_[contour, np.nan, -contour]
            ax.plot(*both, dashes, color=ACCENT, lw=1, label=f"Cook's distance {level:g}")
            ax.legend(loc="lower left", fontsize="small", framealpha=0.7)
    return ax
