"""Limits on coefficients, and on linear combinations of them."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from glmfast.data.encoder import Encoder
from glmfast.data.inputs import as_numbers
from glmfast.engine.records import Constraints
from glmfast.penalties.naming import by_column, columns_named, is_named, number_for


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


def _ends(lower: Any, upper: Any, labels: Sequence[str]) -> Iterator[tuple[float, float]]:
    """A lower and an upper limit for each label."""
    try:
        ends = [
            [default if end is None else float(end) for end in np.broadcast_to(np.array(given, object), len(labels))]
            for given, default in ((lower, -inf), (upper, inf))
        ]
    except (TypeError, ValueError):
        raise ValueError(
            f"Each limit in bounds must be None, a number or {len(labels)} numbers; not {lower!r} and {upper!r}."
        ) from None
    for label, low, high in zip(labels, *ends, strict=True):
        if not (low <= high and low < inf and high > -inf):
            raise ValueError(f"bounds needs lower <= upper, but {label} has {low} and {high}. Use None for no limit.")
        yield low, high


def _in_order(end: Any, columns: Sequence[int], encoder: Encoder) -> Any:
    """A limit that is given by name, as a list for these columns."""
    if not is_named(end):
        return end
    named = by_column(encoder, end, "bounds")
    if others := sorted(named.keys() - set(columns)):
        name = encoder.names[others[0]]
        raise ValueError(
            f"This pair in bounds does not cover {name}. Give it its own, as {{{name!r}: (lower, upper)}}."
        )
    return [named.get(column) for column in columns]


def _on_columns(columns: Sequence[int], span: Any, encoder: Encoder) -> Iterator[Limit]:
    if isinstance(span, str) or not hasattr(span, "__len__") or len(span) != 2:
        raise ValueError(f"bounds needs (lower, upper) pairs, with None for no limit; not {span!r}.")
    lower, upper = (_in_order(end, columns, encoder) for end in span)
    for column, (low, high) in zip(columns, _ends(lower, upper, [encoder.names[j] for j in columns]), strict=True):
        if low > -inf or high < inf:
            yield np.eye(1, len(encoder.names), column)[0], low, high


def _multipliers(combination: Any, encoder: Encoder) -> np.ndarray:
    """A row for each inequality."""
    if not is_named(combination):
        return np.array(as_numbers(combination, "An Inequality"), float, ndmin=2)
    if hasattr(combination, "columns"):  # a data frame
        return np.vstack([_multipliers(row, encoder) for _, row in combination.iterrows()])
    row = np.zeros((1, len(encoder.names)))
    for name, multiplier in combination.items():
        row[0, list(columns_named(encoder, name, "An Inequality"))] += number_for(name, multiplier, "An Inequality")
    return row


def _inequalities(given: Inequality, encoder: Encoder) -> Iterator[Limit]:
    n_columns, rows = len(encoder.names), _multipliers(given.combination, encoder)
    if rows.shape[1:] != (n_columns,) or not np.isfinite(rows).all() or not rows.any(axis=1).all():
        raise ValueError(f"An Inequality needs {n_columns} finite multipliers, any intercept first, and not all zero.")
    if given.lower is None and given.upper is None:
        raise ValueError("An Inequality needs a lower or an upper limit.")
    labels = [f"row {k} of an Inequality" for k in range(len(rows))]
    for row, ends in zip(rows, _ends(given.lower, given.upper, labels), strict=True):
        yield row, *ends


def _limits(bounds: Any, encoder: Encoder) -> Iterator[Limit]:
    if isinstance(bounds, Inequality):
        yield from _inequalities(bounds, encoder)
    elif isinstance(bounds, Mapping):
        for name, span in bounds.items():
            yield from _on_columns(columns_named(encoder, name, "bounds"), span, encoder)
    elif isinstance(bounds, tuple | list) and all(isinstance(part, Inequality | Mapping) for part in bounds):
        for part in bounds:
            yield from _limits(part, encoder)
    elif isinstance(bounds, tuple):
        yield from _on_columns(np.flatnonzero(~encoder.constants).tolist(), bounds, encoder)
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
