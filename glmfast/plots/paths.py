"""Plots of an elastic-net path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from glmfast.plots.marks import ACCENT, GUIDE, INK, label, legend, new_axes

_MOST_NAMED = 10


def _finish(ax: Any, y: str, chosen: Sequence[float], named: list[tuple[Any, str]]) -> Any:
    for alpha, style, name in zip(chosen, ("--", ":"), ("best", "one standard error"), strict=False):
        named.append((ax.axvline(alpha, color=GUIDE, linestyle=style), name))
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)  # the path is walked from the strongest penalty
    label(ax, "alpha", y)
    legend(ax, named)
    return ax


def plot_coefficients(
    ax: Any, alphas: np.ndarray, params: np.ndarray, names: Sequence[str], chosen: Sequence[float]
) -> Any:
    """The first coefficients to leave zero get colours and names; the rest are grey."""
    ax, active = new_axes(ax), np.flatnonzero(params.any(axis=0))
    order = active[np.lexsort((-np.abs(params[-1, active]), (params[:, active] != 0).argmax(axis=0)))]
    rest = params[:, order[_MOST_NAMED:]].T
    if len(rest):  # one line, broken by NaN, however many coefficients there are
        gaps = np.c_[rest, np.full(len(rest), np.nan)]
        ax.plot(np.tile(np.r_[alphas, np.nan], len(rest)), gaps.ravel(), color="0.75", linewidth=0.6)
    named = [(ax.plot(alphas, params[:, column])[0], names[column]) for column in order[:_MOST_NAMED]]
    return _finish(ax, "Coefficient", chosen, named)


def plot_validation(ax: Any, alphas: np.ndarray, deviance: Any, error: Any, chosen: Sequence[float]) -> Any:
    ax = new_axes(ax)
    ax.fill_between(alphas, deviance - error, deviance + error, color=INK, alpha=0.2, linewidth=0)
    ax.plot(alphas, deviance, color=ACCENT)
    return _finish(ax, "Mean held-out deviance", chosen, [])
