"""Ways to put many rows on axes. Nothing drawn here grows with their number."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmfast.base.errors import require

MOST_DOTS, LEAST_BINNED = 3000, 100  # rows
INK, ACCENT, GUIDE = "#34618e", "#d1492e", "0.4"
_CELLS = 90
_MOST_TICKS, _MOST_LETTERS = 22, 50  # along an axis; the second, if they are to lie flat
_BARS, _BAR_SHARE = 40, 0.2  # how many at most, and their share of the height of the axes


def new_axes(ax: Any) -> Any:
    if ax is None:
        return require("matplotlib.pyplot", "plot").subplots(figsize=(6.4, 4.4), layout="constrained")[1]
    if not hasattr(ax, "plot"):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def four_axes(ax: Any) -> Any:
    """Those of a diagnostic figure, in a flat array."""
    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(2, 2, figsize=(9.6, 7.6), layout="constrained")[1]
    if len(axes := np.ravel(ax)) != 4 or not all(hasattr(each, "plot") for each in axes):
        raise ValueError("ax must be four Axes, as from plt.subplots(2, 2). For one panel, see glmfast.plots.")
    return axes


def label(ax: Any, x: str, y: str, title: str = "") -> None:
    """A dollar sign in a column's name is not mathematics."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    if title:
        ax.set_title(title, parse_math=False)


def legend(ax: Any, entries: list[tuple[Any, str]], **options: Any) -> None:
    """A legend of artists and their names, which may come from the user's table."""
    if entries:
        for text in ax.legend(*zip(*entries, strict=True), fontsize="small", **options).get_texts():
            text.set_parse_math(False)


def level_ticks(ax: Any, levels: Any) -> None:
    """Name the levels at 0, 1, 2 and so on: turned if they are long, and only some of them if they are many."""
    step = -(-len(levels) // _MOST_TICKS)
    names = [f"{level:g}" if isinstance(level, float) else str(level) for level in levels[::step]]
    turned = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if len(" ".join(names)) > _MOST_LETTERS else {}
    ax.set_xticks(np.arange(0, len(levels), step), names, parse_math=False, **turned)


def exposure_bars(ax: Any, centres: np.ndarray, exposure: np.ndarray, widths: Any) -> None:
    """Bars along the foot of the axes, in room that is made for them, with their own scale on the right."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array(ax.get_ylim()))
    ticks = [tick for tick in ax.get_yticks() if ax.get_ylim()[0] <= tick <= ax.get_ylim()[1]]
    if ax.get_yscale() == "linear":
        ax.set_yticks(ticks)
    ax.set_ylim(scale.inverted().transform(np.array([high - (high - low) / (1 - _BAR_SHARE), high])))
    bars = ax.inset_axes([0, 0, 1, _BAR_SHARE], sharex=ax, zorder=0)
    bars.bar(centres, exposure, widths, color=GUIDE, alpha=0.3, lw=0)
    bars.tick_params(which="both", bottom=False, labelbottom=False, labelsize="small", colors=GUIDE)
    bars.yaxis.set(ticks_position="right", label_position="right")
    bars.locator_params("y", nbins=2)
    bars.set_ylabel("exposure", color=GUIDE, fontsize="small")
    bars.set_frame_on(False)


def exposure_histogram(ax: Any, x: np.ndarray, exposure: np.ndarray) -> None:
    """`exposure_bars` of one width on the axis as it is drawn, which for whole numbers is a whole number."""
    scale = ax.xaxis.get_transform()
    low, high = scale.transform(np.array(ax.get_xlim()))
    edges = scale.inverted().transform(np.linspace(low, high, _BARS + 1))
    if ax.get_xscale() == "linear" and not (spread_sample(x) % 1).any():
        edges = np.arange(np.floor(edges[0]) - 0.5, edges[-1] + 1, np.ceil(edges[1] - edges[0]))
    exposure_bars(ax, (edges[1:] + edges[:-1]) / 2, np.histogram(x, edges, weights=exposure)[0], 0.9 * np.diff(edges))


def finite_rows(weights: Any, **named: Any) -> list[np.ndarray]:
    """The arrays and then their weights, over the rows of positive weight in which all are finite."""
    arrays = {name: np.asarray(values, float) for name, values in named.items()}
    first = next(iter(arrays.values()))
    arrays["weights"] = np.ones(first.shape) if weights is None else np.asarray(weights, float)
    if first.ndim != 1 or any(array.shape != first.shape for array in arrays.values()):
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise ValueError(f"A panel needs flat arrays of one length, but {shapes}.")
    kept = np.logical_and.reduce([arrays["weights"] > 0, *map(np.isfinite, arrays.values())])
    return [array if kept.all() else array[kept] for array in arrays.values()]


def spread_sample(values: np.ndarray, size: int = 20_000) -> np.ndarray:
    """Random, since rows often repeat with a period."""
    return values if len(values) <= size else values[np.random.default_rng(0).integers(len(values), size=size)]


def log_scale(axis: Any, linear_below: float | None, decades: float) -> None:
    """Make an axis logarithmic, with few enough labels over that many decades that they cannot overlap."""
    ticker, set_scale = require("matplotlib.ticker", "plot"), getattr(axis.axes, f"set_{axis.axis_name}scale")
    if linear_below is None:
        set_scale("log")
        steps = (1.0,) if decades > 2.5 else (1.0, 2.0, 5.0)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=7) if decades > 0.7 else ticker.MaxNLocator(4))
    else:
        set_scale("symlog", linthresh=linear_below, linscale=0.5 + decades / 8)
        axis.get_major_locator().set_params(numticks=7)
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def choose_scale(axis: Any, values: np.ndarray, typical: np.ndarray) -> None:
    """Logarithmic where a long tail would squash the `typical` values, and linear near zero if there are zeros."""
    if not len(values) or (least := values.min()) < 0:
        return
    low, middle = np.quantile(spread_sample(typical), [0.05, 0.5])
    if 0 < 20 * middle < values.max():
        linear_below = 10.0 ** np.floor(np.log10(max(low, 1e-3 * middle)))
        log_scale(axis, None if least > 0 else linear_below, np.log10(values.max() / (least or linear_below)))


def _cells(axis: Any, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cell of each value, and the cells' edges, which are evenly spaced on the axis as it is drawn."""
    scale = axis.get_transform()
    drawn = scale.transform(values)
    if not (shown := np.isfinite(drawn)).all():
        drawn = np.where(shown, drawn, drawn[shown].min(initial=0))
    low, high = drawn.min(), drawn.max()
    width = (high - low or 0.1 * abs(high) or 1.0) / (_CELLS - 1)
    edges = scale.inverted().transform(low + width * (np.arange(_CELLS + 1) - 0.5))
    return ((drawn - low) / width + 0.5).astype(np.intp), edges


def cloud(ax: Any, x: np.ndarray, y: np.ndarray, colour: Any = INK) -> None:
    """A dot for each row or, for many rows, cells shaded by the logarithm of their count."""
    if len(x) <= MOST_DOTS:
        size, opacity = (22, 0.85) if len(x) <= 100 else (10, 0.5) if len(x) <= 1000 else (6, 0.35)
        ax.scatter(x, y, s=size, color=colour, alpha=opacity, linewidths=0)
        return
    colors = require("matplotlib.colors", "plot")
    (across, x_edges), (up, y_edges) = _cells(ax.xaxis, x), _cells(ax.yaxis, y)
    counts = np.bincount(up * _CELLS + across, minlength=_CELLS**2).reshape(_CELLS, _CELLS)
    shades = colors.LinearSegmentedColormap.from_list("", [colors.to_rgba(colour, 0.25), colors.to_rgba(colour)])
    norm = colors.LogNorm(1, max(counts.max(), 2))
    mesh = ax.pcolormesh(x_edges, y_edges, np.ma.masked_equal(counts, 0), cmap=shades, norm=norm, rasterized=True)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()


def bins_of(x: np.ndarray) -> np.ndarray:
    """The bin of each value, among up to 20 that hold about as many each."""
    edges = np.quantile(spread_sample(x), np.linspace(0, 1, min(20, max(len(x) // 20, 1)) + 1)[1:-1])
    return np.searchsorted(np.unique(edges), x)


def bin_means(bins: np.ndarray, weights: np.ndarray, *arrays: np.ndarray, n_bins: int = 0) -> list[np.ndarray]:
    """The weighted mean of each array in each bin, or NaN for an empty one."""
    totals = np.bincount(bins, weights, n_bins)
    return [np.bincount(bins, weights * array, n_bins) / np.where(totals > 0, totals, np.nan) for array in arrays]


def draw_means(ax: Any, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
    """They show a trend that the dots of counts or of zeros and ones hide. A few rows speak for themselves."""
    if len(x) >= LEAST_BINNED:
        centres, levels = bin_means(bins := bins_of(x), weights, x, y)
        errors = np.sqrt(np.bincount(bins, (weights * (y - levels[bins]) / np.bincount(bins, weights)[bins]) ** 2))
        ax.errorbar(centres, levels, 2 * errors, fmt="o", ms=3.5, lw=1, color=ACCENT, label="bin means, 2 s.e.")
        ax.legend(loc="upper left", fontsize="small", framealpha=0.7)
