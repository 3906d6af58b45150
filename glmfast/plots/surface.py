"""A smooth of two variables as a map of the fitted mean."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from glmfast.fitted.record import Fitted
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.scope import is_smooth
from glmfast.plots.curves import curve
from glmfast.plots.marks import new_axes

_STEPS = 100  # along each side
_FAR = 0.1  # of the sides: further than this from every row, the surface is a guess and is left blank
_MOST_DOTS = 2000
_CONTOURS = 12


def _smooth_variables(fit: Fitted) -> dict[str, tuple[str, ...]]:
    """The variables of each smooth, by its label."""
    if not isinstance(encoder := fit.encoder, FormulaEncoder):
        return {}
    recipe = encoder.recipe
    atoms = zip(encoder.labels, recipe.parsed.atoms, strict=True)
    return {label: recipe.inputs[atom.text] for label, atom in atoms if is_smooth(atom, recipe.scope)}


def plotted_variables(fit: Fitted, name: str, by: str | None) -> tuple[str, str | None]:
    """The variables to draw against, where `name` may be that of a smooth."""
    spelt = {label.replace(" ", ""): variables for label, variables in _smooth_variables(fit).items()}
    if (variables := spelt.get(str(name).replace(" ", ""))) is None:
        return name, by
    if len(variables) > 1 and by is not None:
        raise ValueError(f"{name} is drawn as one map, so it takes no by=. Choose a value with at={{{by!r}: ...}}.")
    return variables[0], variables[1] if len(variables) > 1 else by


def is_surface(fit: Fitted, name: str, by: str | None) -> bool:
    """Whether two variables are in one smooth."""
    return any({name, by} <= set(variables) for variables in _smooth_variables(fit).values())


def draw_surface(
    fit: Fitted,
    rows: Mapping[str, np.ndarray],
    span: tuple[float, float] | None,
    held: Mapping[str, Any],
    offset: float | None,
    response: str,
    ax: Any,
) -> Any:
    """Filled contours over the two variables of `rows`, with the rows as dots. `span` is that of the first."""
    from scipy.spatial import KDTree

    points = np.column_stack(list(rows.values())).astype(float)
    low, high = points.min(axis=0), points.max(axis=0)
    left, right = span or (low[0], high[0])
    grid = np.meshgrid(np.linspace(left, right, _STEPS), np.linspace(low[1], high[1], _STEPS))
    cells = np.column_stack([axis.ravel() for axis in grid])
    mean = curve(fit, {**held, **dict(zip(rows, cells.T.copy(), strict=True))}, offset, 0.05)[0]
    mean[KDTree(points / (high - low)).query(cells / (high - low))[0] > _FAR] = np.nan
    if np.isnan(mean).all():
        raise ValueError("No part of the map has both a valid mean and rows near it. Choose another span or at.")
    ax = new_axes(ax)
    filled = ax.contourf(*grid, np.ma.masked_invalid(mean).reshape(_STEPS, _STEPS), _CONTOURS, cmap="viridis")
    ax.plot(*points[:: 1 + len(points) // _MOST_DOTS].T, ".", ms=1.5, color="black", alpha=0.3, scalex=False)
    ax.figure.colorbar(filled, ax=ax).set_label(response, parse_math=False)
    return ax
