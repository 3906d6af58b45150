"""The value of a spline atom, which the kernel evaluates in place, from the state that was learnt for it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import plain_basis
from glmfast.data.design import Design, Splines, cut
from glmfast.data.splines import BSplines, b_splines, cardinal
from glmfast.formula.columns import span_of
from glmfast.formula.natural import natural_table

_SUMMED_AT_ONCE = 1 << 16  # rows
_WIDE = 2000  # columns; with more, and fewer rows than that, the square table outweighs the columns themselves


class Spline(NamedTuple):
    """Columns that are the products of some variables' B-splines, the last varying fastest, times a table."""

    x: tuple[np.ndarray, ...]
    bases: tuple[BSplines, ...]
    table: np.ndarray
    suffixes: tuple[str, ...]
    spans_intercept: bool = False
    cyclic: tuple[bool, ...] = (False,)  # which of `x` have been wrapped into the range of their knots
    scale: np.ndarray | None = None  # a multiplier for each row
    labels: None = None  # as in a Column of numbers

    @property
    def design(self) -> Design:
        """The columns as a design of their own."""
        width = self.table.shape[1]
        piece = Splines(np.arange(width, dtype=np.int32), self.x, self.bases, self.table, None, self.scale)
        return Design((piece,), len(self.x[0]), width, False)

    @property
    def values(self) -> np.ndarray:
        """The columns written out."""
        width = self.table.shape[1]
        return rows.Rows(self.design, plain_basis(width)).predict(np.eye(width)).T

    def take(self, chosen: np.ndarray) -> Spline:
        scale = None if self.scale is None else self.scale[chosen]
        return self._replace(x=tuple(x[chosen] for x in self.x), scale=scale)


def numbered(first: int, count: int) -> tuple[str, ...]:
    """The suffixes of that many columns."""
    return tuple(f"[{number}]" for number in range(first, first + count))


def wrapped(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The values moved by whole periods into the range of the knots."""
    low, high = span_of(x)
    if knots[0] <= low and high <= knots[-1]:
        return x
    return np.where((x < knots[0]) | (x > knots[-1]), knots[0] + (x - knots[0]) % (knots[-1] - knots[0]), x)


def column_sums(spline: Spline, frequencies: np.ndarray | None) -> np.ndarray:
    """The sum of each column over the rows, and last the number of rows."""
    design, sums = spline.design, np.zeros(spline.table.shape[1] + 1)
    for start in range(0, design.n_rows, _SUMMED_AT_ONCE):
        part, counts = design.cut(start, start + _SUMMED_AT_ONCE), cut(frequencies, start, start + _SUMMED_AT_ONCE)
        counts = np.ones(part.n_rows) if counts is None else np.ascontiguousarray(counts, float)
        sums[:-1] += rows.Rows(part, plain_basis(part.n_columns)).accumulate(counts)[0]
        sums[-1] += counts.sum()
    return sums


def _within_bounds(x: np.ndarray, state: Mapping[str, Any], extrapolation: str) -> tuple[np.ndarray, Any] | None:
    """The values and any multipliers that formulaic's `extrapolation` amounts to; None if it refuses these values."""
    lower, upper = float(state["lower_bound"]), float(state["upper_bound"])
    if extrapolation == "extend" or not len(x):
        return x, None
    low, high = span_of(x)
    if lower <= low and high <= upper:
        return x, None
    x = x.astype(float, copy=False)
    inside = ~((x < lower) | (x > upper))
    if extrapolation == "raise":
        return (x, None) if inside.all() else None
    if extrapolation == "na":
        return np.where(inside, x, np.nan), None
    return np.clip(x, lower, upper), inside.astype(float) if extrapolation == "zero" else None


def _bs(x: np.ndarray, state: Mapping[str, Any], settings: Mapping[str, Any]) -> Spline | None:
    degree, first = settings.get("degree", 3), int(not settings.get("include_intercept", False))
    knots = tuple(map(float, state["knots"][degree : len(state["knots"]) - degree]))
    width = len(knots) + degree - 1 - first
    regular = 0 <= degree <= 3 and 0 < width <= max(len(x), _WIDE) and knots[0] < knots[1] and knots[-2] < knots[-1]
    if not regular or (within := _within_bounds(x, state, settings.get("extrapolation", "raise"))) is None:
        return None
    table = np.eye(len(knots) + 2, width, -first)
    return Spline((within[0],), (b_splines(knots, degree),), table, numbered(first, width), not first, scale=within[1])


_cardinal = lru_cache(maxsize=64)(cardinal)


def _cubic(x: np.ndarray, state: Mapping[str, Any], settings: Mapping[str, Any]) -> Spline | None:
    knots, cyclic = tuple(map(float, state["knots"])), state["cyclic"]
    # With one or two spans, formulaic's cyclic basis is not the cyclic spline's, and saved models rest on it.
    if (cyclic and len(knots) < 4) or not (within := _within_bounds(x, state, settings.get("extrapolation", "extend"))):
        return None
    basis, table = b_splines(knots, linear=True), _cardinal(knots, cyclic)
    if state["constraints"] is not None:
        constraints = np.atleast_2d(state["constraints"])
        table = table @ np.linalg.qr(constraints.T, mode="complete").Q[:, len(constraints) :]
    x = wrapped(within[0], basis.knots) if cyclic else within[0]
    return Spline((x,), (basis,), table, numbered(1, table.shape[1]), False, (cyclic,), within[1])


def natural(x: np.ndarray, state: Mapping[str, Any], settings: Mapping[str, Any]) -> Spline:
    """R's ns, which goes on in straight lines past its boundary knots."""
    knots = state["lower_bound"], *state["knots"], state["upper_bound"]
    table = natural_table(knots, bool(settings.get("intercept")))
    return Spline((x,), (b_splines(knots, linear=True),), table, numbered(1, table.shape[1]))


# Each takes the values, the state and the other arguments by name. None leaves the columns, or an error, to formulaic.
IN_PLACE = {"bs": _bs, "ns": natural, "cr": _cubic, "cs": _cubic, "cc": _cubic}
