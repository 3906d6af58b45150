"""The data and the fitted mean against one variable."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from glmfast.base.errors import listing, require
from glmfast.fitted.record import Fitted
from glmfast.inference.variables import offset_variables
from glmfast.plots.curves import Data, adjusted, check_variables, curve, levels_of, training_data, typical_values
from glmfast.plots.marks import (
    GUIDE,
    INK,
    LEAST_BINNED,
    MOST_DOTS,
    bin_means,
    bins_of,
    choose_scale,
    cloud,
    exposure_bars,
    exposure_histogram,
    label,
    legend,
    level_ticks,
    new_axes,
)
from glmfast.plots.surface import draw_surface, is_surface, plotted_variables

Bands = dict[tuple[int, int], np.ndarray]  # by fit and group: the mean, its limits, and eta
Others = list[tuple[Fitted, str | None]]  # more fits to draw, each with any label that the user gave it
_MOST_CURVES = 20
_MOST_SCATTER = 30  # a response of more than this many typical means would flatten the curve
_ADJUSTED, _UNADJUSTED = "observed means, adjusted", "observed means, unadjusted"
_STYLES = ("-", "o"), ("--", "s"), (":", "^"), ("-.", "D")


class Groups(NamedTuple):
    """The curves that `by` asks for."""

    values: list[Any]
    of_row: np.ndarray
    colours: list[Any]


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _named_fits(fit: Fitted, others: Others) -> list[tuple[str, Fitted]]:
    fits = [fit, *(each for each, _ in others if each is not fit)]
    if len(fits) > len(_STYLES):
        raise ValueError(f"One plot can tell {len(_STYLES)} fits apart, not {len(fits)}. Draw the rest on other axes.")
    titles = [f"{each.family.name}, {each.family.link.name}" for each in fits]
    if len(set(titles)) < len(fits):
        titles = [each.encoder.formula or f"fit {k + 1}" for k, each in enumerate(fits)]
    keys = {id(each): key for each, key in others if key is not None}
    return [(keys.get(id(each), title), each) for title, each in zip(titles, fits, strict=True)]


def _groups(fit: Fitted, by: str | None, data: Data) -> Groups:
    if by is None:
        return Groups([None], np.zeros(len(data.y), int), [INK])
    values, of_row = levels_of(fit)[by], data.values[by]
    if values is None:
        values = np.unique(of_row)
        if len(values) > 6:
            values = np.unique(np.quantile(of_row, [0.25, 0.5, 0.75]))
        values, of_row = values.astype(float).tolist(), np.searchsorted((values[1:] + values[:-1]) / 2, of_row)
    if len(values) > _MOST_CURVES:
        raise ValueError(f"{by} has {len(values):,} levels, and a plot can show {_MOST_CURVES}. Fix it with at=.")
    palette = require("matplotlib", "plot").colormaps["tab20"].colors
    colours = [f"C{k}" for k in range(len(values))] if len(values) <= 10 else palette[: len(values)]
    return Groups(list(values), of_row, colours)


def _grid(x: np.ndarray, span: Any) -> np.ndarray:
    if span is None:
        low, high = float(x.min()), float(x.max())
        margin = 0.04 * (high - low or abs(high) or 1)
        # Values that are never negative stay so, for the sake of log() and sqrt().
        low, high = max(low - margin, low / 2) if low >= 0 else low - margin, high + margin
    elif np.shape(span) != (2,) or not -np.inf < span[0] < span[1] < np.inf:
        raise ValueError(f"span must be two finite numbers in order, not {span!r}.")
    else:
        low, high = span
    return np.unique(np.r_[np.linspace(low, high, 300), np.geomspace(low, high, 300) if low > 0 else []])


def _shows_rows(data: Data, bands: Bands) -> bool:
    """Whether single rows belong on the plot. Most policies have no claim, and a few have a rate of thousands."""
    means = np.concatenate([band[0][np.isfinite(band[0])] for band in bands.values()])
    if len(data.y) < LEAST_BINNED or not len(means):
        return True
    if len(data.y) > MOST_DOTS and (data.y == 0).mean() > 0.5:
        return False
    return not (data.y.min() == 0 and data.y.max() > _MOST_SCATTER * np.median(means))


def _level_means(x: np.ndarray, data: Data, groups: Groups, bands: Bands) -> tuple[list[np.ndarray], str]:
    """The observed mean at each level in each group, and what the legend calls them.

    A fit all but matches the total of each level, so adjusted means would only repeat it, unless `by` divides the
    levels in a way that the model does not.
    """
    raw, moved, drawn = [], [], [bands[0, g][0] for g in range(len(groups.values))]
    for g, own in enumerate(drawn):
        rows = groups.of_row == g
        observed, fitted = bin_means(x[rows], data.weights[rows], data.y[rows], data.mu[rows], n_bins=len(own))
        raw.append(observed)
        moved.append(adjusted(data.family, observed, fitted, own))
    repeats = len(drawn) == 1 or not (np.abs(np.subtract(moved, drawn)) > 1e-4 * np.abs(drawn)).any()
    return (raw, _UNADJUSTED) if repeats else (moved, _ADJUSTED)


def _draw_levels(ax: Any, x: np.ndarray, data: Data, groups: Groups, grid: np.ndarray, bands: Bands) -> str | None:
    """A point and an interval at each level, side by side. Returns the name of any marks for observed means."""
    n_groups, n_fits = len(groups.values), len(bands) // len(groups.values)
    room, shows_rows = min(0.7 / n_groups, 0.3), len(x) <= MOST_DOTS and _shows_rows(data, bands)
    observed, marks = _level_means(x, data, groups, bands) if len(x) >= LEAST_BINNED else ([], None)
    for g, colour in enumerate(groups.colours):
        rows, shift = np.flatnonzero(groups.of_row == g), room * (g - (n_groups - 1) / 2)
        if shows_rows:
            jitter = room * np.random.default_rng(g).uniform(-0.4, -0.1, len(rows))
            cloud(ax, x[rows] + shift + jitter, data.y[rows], colour)
        if marks:
            ax.plot(grid + shift, observed[g], "x", color=colour)
        for k in range(n_fits):
            across, (mean, lower, upper, _) = grid + shift + 0.4 * room * (k + 1) / n_fits, bands[k, g]
            ax.plot(across, mean, _STYLES[k][1], ms=6, color=colour, mec="black", mew=0.8)
            ax.vlines(across, lower, np.where(np.isinf(upper), np.nanmax([ax.get_ylim()[1], *mean]), upper), colour)
    if not shows_rows:
        exposure_bars(ax, grid, np.bincount(x, data.weights, len(grid)), 0.8)
    return marks


def _draw_curves(ax: Any, x: np.ndarray, data: Data, groups: Groups, grid: np.ndarray, bands: Bands) -> bool:
    """Returns whether any part is shaded for having no valid mean."""
    means = np.concatenate([band[0][np.isfinite(band[0])] for band in bands.values()])
    if shows_rows := _shows_rows(data, bands):
        choose_scale(ax.yaxis, data.y, means if len(means) else data.y)
    choose_scale(ax.xaxis, grid, x)
    if shows_rows and len(x) > MOST_DOTS:
        cloud(ax, x, data.y, "0.65")
    shown = [data.y] if shows_rows else [band[0][(x.min() <= grid) & (grid <= x.max())] for band in bands.values()]
    for g, colour in enumerate(groups.colours):
        rows = np.flatnonzero(groups.of_row == g)
        if shows_rows and len(x) <= MOST_DOTS:
            cloud(ax, x[rows], data.y[rows], colour)
        if len(x) >= LEAST_BINNED and len(rows):
            centres, observed, fitted = bin_means(
                bins_of(x[rows]), data.weights[rows], x[rows], data.y[rows], data.mu[rows]
            )
            marks = adjusted(data.family, observed, fitted, np.interp(centres, grid, bands[0, g][0], np.nan, np.nan))
            ax.plot(centres, marks, "x", ms=5, color=colour, zorder=3)
            shown += [] if shows_rows else [marks]
    heights = np.concatenate(shown)
    _set_height(ax, heights[np.isfinite(heights)], x, grid, list(bands.values()))
    ax.set_xlim(grid[0], grid[-1])
    shaded, opacity = False, max(0.25 / len(bands), 0.05)  # the shades of several curves add up
    for (k, g), (mean, lower, upper, eta) in bands.items():
        colour = groups.colours[g]
        ax.fill_between(grid, *np.clip([lower, upper], *ax.get_ylim()), color=colour, alpha=0.15, lw=0)
        ax.plot(grid, mean, _STYLES[k][0], color=colour, lw=1.6)
        if (invalid := np.isnan(mean) & np.isfinite(eta)).any():
            ax.fill_between(grid, 0, 1, invalid, transform=ax.get_xaxis_transform(), color=GUIDE, alpha=opacity, lw=0)
            shaded = True
    if not shows_rows:
        exposure_histogram(ax, x, data.weights)
    return shaded


def _set_height(ax: Any, y: np.ndarray, x: np.ndarray, grid: np.ndarray, bands: list[np.ndarray]) -> None:
    """Show the data, and the curves over the data's range unless they run off towards a pole."""
    within = (x.min() <= grid) & (grid <= x.max())
    drawn = np.concatenate([band[:3, within].ravel() for band in bands])
    drawn, reach = drawn[np.isfinite(drawn)], np.ptp(y) or np.inf
    shown = np.r_[y.min(), y.max(), drawn[(y.min() - 0.3 * reach < drawn) & (drawn < y.max() + 0.3 * reach)]]
    scale = ax.yaxis.get_transform()
    ends = scale.transform(shown[shown > 0] if ax.get_yscale() == "log" else shown)
    margin = 0.05 * (np.ptp(ends) or 1)
    ax.set_ylim(scale.inverted().transform(np.array([ends.min() - margin, ends.max() + margin])))


def _legend_entries(
    by: str | None, groups: Groups, titles: list[str], is_factor: bool, marks: str | None, shaded: bool
) -> list[tuple[Any, str]]:
    line, patch = require("matplotlib.lines", "plot").Line2D, require("matplotlib.patches", "plot").Patch
    entries = []
    if by is not None:
        for value, colour in zip(groups.values, groups.colours, strict=True):
            entries.append((line([], [], color=colour), f"{by} = {_text(value)}"))
    if len(titles) > 1:
        for title, (dashes, marker) in zip(titles, _STYLES, strict=False):
            style = {"ls": "", "marker": marker} if is_factor else {"ls": dashes}
            entries.append((line([], [], color=GUIDE, **style), title))
    if marks:
        entries.append((line([], [], color=GUIDE, ls="", marker="x"), marks))
    if shaded:
        which = " for some curve" if len(titles) * len(groups.values) > 1 else ""
        entries.append((patch(color=GUIDE, alpha=0.3, lw=0), f"no valid mean{which}"))
    return entries


def _at_unit_exposure(fit: Fitted, varying: list[str], data: Data) -> tuple[Data, float | None, str]:
    """The data to draw, the offset to draw the curves at, and the name of the axis."""
    response = fit.data.response
    if offset_variables(fit.encoder).intersection(varying):
        return data, None, response
    if fit.family.link.name != "log" or not data.offset.any():
        return data, float(np.median(data.offset)), response
    exposure = np.exp(data.offset)
    return (
        data._replace(y=data.y / exposure, mu=data.mu / exposure, weights=data.weights * exposure),
        0.0,
        f"{response} per unit of exposure",
    )


def effect_plot(
    fit: Fitted, name: str, by: str | None, at: Mapping[str, Any], span: Any, others: Others, alpha: float, ax: Any
) -> Any:
    name, by = plotted_variables(fit, name, by)
    fits, varying = _named_fits(fit, others), [name] if by is None else [name, by]
    check_variables(fit, varying)
    check_variables(max((each for _, each in fits), key=lambda each: len(set(at) & set(levels_of(each)))), list(at))
    if len({*varying, *at}) < len(varying) + len(at):
        raise ValueError("name, by and the keys of at must all be different variables.")
    for key, value in at.items():
        if np.ndim(value) or value is None or value != value:
            raise ValueError(f"at must give {key} one value, not {value!r}. For several curves, pass by={key!r}.")
    if (levels := levels_of(fit)[name]) and span is not None:
        raise ValueError(f"{name} is a factor, so it has no span.")
    data, offset, response = _at_unit_exposure(fit, varying, training_data(fit, varying))
    if is_surface(fit, name, by) and not others:
        held = dict(at) | typical_values(fit, {*varying, *at})
        ends = None if span is None else tuple(_grid(data.values[name], span)[[0, -1]])
        ax = draw_surface(fit, data.values, ends, held, offset, response, ax)
        return _titled(ax, fit, name, str(by), held, offset)
    x, groups, held = data.values[name], _groups(fit, by, data), dict(at)
    grid = np.arange(len(levels)) if levels else _grid(x, span)
    bands = {}
    for k, (_, each) in enumerate(fits):
        check_variables(each, [name])
        held |= typical_values(each, {*varying, *held})
        for g, value in enumerate(groups.values):
            along = np.array(levels, object) if levels else grid
            bands[k, g] = curve(each, {**held, by or name: value, name: along}, offset, alpha)
    ax = new_axes(ax)
    shaded, marks = False, _ADJUSTED if len(x) >= LEAST_BINNED else None
    if levels:
        marks = _draw_levels(ax, x, data, groups, grid, bands)
        level_ticks(ax, levels)
    else:
        shaded = _draw_curves(ax, x, data, groups, grid, bands)
    titles = [title for title, _ in fits]
    legend(ax, _legend_entries(by, groups, titles, bool(levels), marks, shaded), framealpha=0.8)
    return _titled(ax, fit, name, response, held, offset)


def _titled(ax: Any, fit: Fitted, across: str, up: str, held: Mapping[str, Any], offset: float | None) -> Any:
    label(ax, across, up)
    hidden = () if offset is None else offset_variables(fit.encoder)
    if shown := [f"{key} = {_text(value)}" for key, value in held.items() if key not in hidden]:
        ax.set_title(textwrap.fill(f"At {listing(shown, 6)}", 80), fontsize="small", parse_math=False)
    return ax
