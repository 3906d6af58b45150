"""The caterpillar plot: each level's effects in order, with their intervals."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmfast.base.errors import choose, require
from glmfast.fitted.record import Fitted
from glmfast.mixed.results import effect_limits
from glmfast.plots.marks import ACCENT, GUIDE

_MOST_NAMED, _MOST_DRAWN = 50, 500  # levels; of more, evenly spaced ranks are drawn


def caterpillar(fit: Fitted, name: str | None, alpha: float, ax: Any) -> Any:
    """As `Fit.plot_caterpillar`."""
    limits = effect_limits(fit, alpha, "caterpillar plot")
    if name is not None:
        choose("name", name, tuple(limits))
    effects, halves = limits[name := name or next(iter(limits))]
    ranks = np.unique(np.linspace(0, len(effects) - 1, _MOST_DRAWN).round().astype(int))
    order, named = np.argsort(effects.to_numpy()[:, 0], kind="stable")[ranks], len(effects) <= _MOST_NAMED
    if ax is None:
        size = 1 + 3.5 * effects.shape[1], max(3, 1 + 0.18 * len(effects)) if named else 5
        pyplot = require("matplotlib.pyplot", "plots")
        ax = pyplot.subplots(1, effects.shape[1], sharey=True, figsize=size, layout="constrained")[1]
    if len(axes := np.ravel(ax)) != effects.shape[1]:
        raise ValueError(f"ax must hold {effects.shape[1]} Axes, one for each effect of {name}, not {len(axes)}.")
    for own, column in zip(axes, effects, strict=True):
        effect, half = effects[column].to_numpy()[order], halves[column].to_numpy()[order]
        own.axvline(0, color=GUIDE, lw=1)
        own.hlines(ranks + 1, effect - half, effect + half, color=ACCENT, lw=1, alpha=1 if named else 0.35)
        own.plot(effect, ranks + 1, "o", color=ACCENT, ms=4 if named else 1.5)
        own.set(xlabel="Effect on the linear predictor", title=column)
    axes[0].set_ylabel(name if named else f"Rank of {name}")
    if named:
        axes[0].set_yticks(ranks + 1, [str(level).replace("$", r"\$") for level in effects.index[order]])
    return axes[0].figure
