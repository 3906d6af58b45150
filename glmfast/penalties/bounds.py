"""Limits on coefficients, and on linear combinations of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import inf
from typing import Any, NamedTuple

import numpy as np

from glmfast.data.encoder import Encoder
from glmfast.engine.options import Constraints
from glmfast.penalties.kinds import columns_named


class Inequality(NamedTuple):
    """``lower <= sum(multiplier * coefficient) <= upper``, for ``bounds=``. Equal limits make an equation.

    Parameters
    ----------
    combination : dict or array_like
        Multipliers by coefficient name, or one for every coefficient, the intercept first. A matrix gives one
        inequality per row.
    lower, upper : float or array_like, optional

    Examples
    --------
    >>> from glmfast import Gaussian, fit
    >>> ordered = Inequality({"x2": 1, "x1": -1}, lower=0)
    >>> fit([[1, 0], [0, 1]], [3, 1], Gaussian(), intercept=False, bounds=ordered).params.round(6)
    array([2., 2.])
    """

    combination: Any
    lower: Any = None
    upper: Any = None


Limit = tuple[np.ndarray, float, float]  # a row of multipliers, and its lower and upper limit


def _ends(lower: Any, upper: Any, count: int) -> Iterator[tuple[float, float]]:
    try:
        ends = [
            [default if end is None else float(end) for end in np.broadcast_to(np.array(given, object), count)]
            for given, default in ((lower, -inf), (upper, inf))
        ]
    except (TypeError, ValueError):
        raise ValueError(
            f"Each limit in bounds must be None, a number or {count} numbers; not {lower!r} and {upper!r}."
        ) from None
    for low, high in zip(*ends, strict=True):
        if not (low <= high and low < inf and high > -inf):
            raise ValueError(f"bounds needs lower <= upper, not {low} and {high}.")
        yield low, high


def _on_columns(columns: Any, span: Any, n_columns: int) -> Iterator[Limit]:
    if not hasattr(span, "__len__") or len(span) != 2:
        raise ValueError(f"bounds needs (lower, upper) pairs, with None for no limit; not {span!r}.")
    for column, (low, high) in zip(columns, _ends(span[0], span[1], len(columns)), strict=True):
        if low > -inf or high < inf:
            yield np.eye(1, n_columns, column)[0], low, high


def _inequalities(given: Inequality, encoder: Encoder) -> Iterator[Limit]:
    n_columns = len(encoder.names)
    if isinstance(given.combination, Mapping):
        rows = np.zeros((1, n_columns))
        for name, multiplier in given.combination.items():
            rows[0, list(columns_named(encoder, name, "An Inequality"))] += multiplier
    else:
        rows = np.array(given.combination, float, ndmin=2)
    if rows.shape[1:] != (n_columns,) or not np.isfinite(rows).all() or not rows.any(axis=1).all():
        raise ValueError(f"An Inequality needs {n_columns} finite multipliers, any intercept first, and not all zero.")
    if given.lower is None and given.upper is None:
        raise ValueError("An Inequality needs a lower or an upper limit.")
    for row, ends in zip(rows, _ends(given.lower, given.upper, len(rows)), strict=True):
        yield row, *ends


def _limits(bounds: Any, encoder: Encoder) -> Iterator[Limit]:
    n_columns = len(encoder.names)
    if isinstance(bounds, Inequality):
        yield from _inequalities(bounds, encoder)
    elif isinstance(bounds, Mapping):
        for name, span in bounds.items():
            yield from _on_columns(columns_named(encoder, name, "bounds"), span, n_columns)
    elif isinstance(bounds, tuple | list) and all(isinstance(part, Inequality | Mapping) for part in bounds):
        for part in bounds:
            yield from _limits(part, encoder)
    elif isinstance(bounds, tuple):
        yield from _on_columns(range(int(encoder.intercept), n_columns), bounds, n_columns)
    else:
        raise TypeError(
            "bounds must be a dict of name: (lower, upper), a tuple (lower, upper) for all coefficients but the "
            f"intercept, an Inequality, or a list of dicts and Inequalities; not {bounds!r:.80}."
        )


def parse_bounds(bounds: Any, encoder: Encoder) -> Constraints | None:
    """As constraints on the user's coefficients."""
    limits = [] if bounds is None else list(_limits(bounds, encoder))
    equal = [(row, low) for row, low, high in limits if low == high]
    unequal = [
        (sign * row, sign * end) for row, low, high in limits if low < high for sign, end in ((1, low), (-1, high))
    ]
    found = equal + [(row, end) for row, end in unequal if end > -inf]
    if not found:
        return None
    rows, ends = map(np.array, zip(*found, strict=True))
    return Constraints(rows, ends, np.zeros(len(ends)), len(equal))


def binding(constraints: Constraints, params: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Which constraints hold with equality, to within rounding on the scale of `errors`."""
    sizes = np.abs(constraints.rows) @ (np.abs(params) * 1e-12 + errors * 1e-9)
    return constraints.rows @ params - constraints.limits <= sizes


def onto_bounds(constraints: Constraints, params: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Put a coefficient that rests on its own bound exactly there, since rounding leaves it a hair to either side."""
    params = params.copy()
    for row, limit in zip(constraints.rows[held], constraints.limits[held], strict=True):
        if len(columns := np.flatnonzero(row)) == 1:
            params[columns] = limit / row[columns] + 0.0
    return params
