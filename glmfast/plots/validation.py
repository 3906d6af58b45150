"""Actual against expected on held-out rows, from the tables of a validation."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmfast.base.errors import require
from glmfast.plots.marks import ACCENT, GUIDE, INK, exposure_bars, label, level_ticks, new_axes


def actual_expected(table: Any, response: str, ax: Any = None) -> Any:
    """The actual and expected rates of each line of a table, over bars of its exposure."""
    ax, places = new_axes(ax), np.arange(len(table))
    line = "-" if table.index.name == "band" or table.attrs.get("ordered") else ""
    ax.plot(places, table["expected_rate"], "s", ls=line, ms=5, color=INK, label="expected")
    ax.plot(places, table["actual_rate"], "o", ls=line, lw=0.8, ms=5, color=ACCENT, label="actual")
    exposure_bars(ax, places, table["exposure"].to_numpy(), 0.8)
    level_ticks(ax, table.index)
    label(ax, "" if table.index.name is None else str(table.index.name), response)
    ax.legend(fontsize="small", framealpha=0.8)
    return ax


def overview(bands: Any, lorenz: Any, gini: float, response: str, axes: Any) -> Any:
    """The lift chart and the calibration of some bands, and the Lorenz curve."""
    if axes is None:
        axes = require("matplotlib.pyplot", "plot").subplots(1, 3, figsize=(13, 4), layout="constrained")[1]
    if len(axes := np.ravel(axes)) != 3:
        raise ValueError(f"Without a column, ax must be three matplotlib Axes, not {len(axes)}.")
    lift, calibration, curve = axes
    actual_expected(bands, response, lift).set(xlabel="Band of the predicted rate", title="Lift")
    ends = np.quantile(bands[["expected_rate", "actual_rate"]], [0, 1])
    calibration.plot(ends, ends, color=GUIDE, lw=1)
    calibration.plot(bands["expected_rate"], bands["actual_rate"], "o", color=ACCENT)
    label(calibration, "Expected rate", "Actual rate", "Calibration")
    curve.plot([0, 1], [0, 1], color=GUIDE, lw=1)
    curve.plot(np.r_[0, lorenz["exposure_share"]], np.r_[0, lorenz["actual_share"]], color=INK)
    label(curve, "Share of exposure, lowest predicted rate first", "Share of actual", f"Lorenz curve, Gini {gini:.3f}")
    return lift.figure
