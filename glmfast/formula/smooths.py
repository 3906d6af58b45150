"""The atoms s() and te(): their knots, and columns in which their penalties are diagonal.

A margin's first column is the constant, and for a natural spline its second is the straight line. The others are the
eigenvectors of the integrated squared second derivative, over the curve's values at the knots. A tensor has the
products of its margins' columns. Every column but the constant is then centred on the training rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from glmfast.data.design import MAX_COLUMNS
from glmfast.data.splines import MOST_MARGINS, SmoothTerm, b_splines, cardinal, roughness_root
from glmfast.formula.quantiles import Learning, Values, quantiles
from glmfast.formula.splines import Spline, column_sums, numbered, wrapped

_SIGNS = {"increasing": 1, "decreasing": -1, None: 0}
_DEFAULT_K = {"s": 10, "te": 5}
_LEAST_K = {False: 3, True: 4}  # knots, for a natural and a cyclic spline


class Margin(NamedTuple):
    """What was asked of one variable."""

    k: int | None
    cyclic: bool
    knots: np.ndarray | None  # all of them, or only the two ends


def _for_each(name: str, given: Any, count: int) -> list[Any]:
    if not isinstance(given, list | tuple | np.ndarray):
        return [given] * count
    if len(given) != count:
        raise ValueError(f"{name} must be one value, or a list with one for each of its {count} variables")
    return list(given)


def _margin(k: Any, kind: Any, knots: Any) -> Margin:
    if kind not in ("cr", "cc"):
        raise ValueError(f"bs must be 'cr' for a natural cubic spline or 'cc' for a cyclic one, not {kind!r}")
    least = _LEAST_K[kind == "cc"]
    if knots is not None:
        knots = np.unique(np.asarray(knots, float))
        if len(knots) < 2 or not np.isfinite(knots).all() or (len(knots) > 2 and k not in (None, len(knots))):
            raise ValueError("knots must be k distinct, finite numbers, or the two ends alone")
        k = len(knots) if len(knots) > 2 else k
    if k is not None and not (isinstance(k, int | np.integer) and k >= least):
        raise ValueError(f"k, the number of knots, must be a whole number of {least} or more, not {k!r}")
    return Margin(None if k is None else int(k), kind == "cc", knots)


def _margins(name: str, count: int, k: Any = None, bs: Any = "cr", knots: Any = None, **others: Any) -> list[Margin]:
    if others:
        known = "k=, bs=, by=, knots=" + " and shape=" * (name == "s")
        raise ValueError(f"{name}() has no argument {next(iter(others))}; it takes {known}")
    if name == "s" and count != 1:
        raise ValueError("s() takes one variable, and its options by name, as in s(x, k=20). For two, write te(x, z)")
    if not 1 <= count <= MOST_MARGINS:
        raise ValueError(f"te() takes up to {MOST_MARGINS} variables, and its options by name, as in te(x, z, k=6)")
    all_knots = [knots] if name == "s" else _for_each("knots", knots, count)
    margins = list(map(_margin, _for_each("k", k, count), _for_each("bs", bs, count), all_knots))
    if (width := prod(margin.k or 1 for margin in margins)) > MAX_COLUMNS:
        raise ValueError(f"it needs {width:,} columns or more, and a model can have {MAX_COLUMNS:,}. Ask for fewer")
    return margins


def _shares(margin: Margin, default: int, which: str, n_distinct: int) -> np.ndarray:
    least = _LEAST_K[margin.cyclic]
    if n_distinct < least:
        found = "is constant" if n_distinct == 1 else f"has only {n_distinct} distinct values"
        raise ValueError(f"{which} {found}, and a smooth needs {least} values. Use it as a plain term or a factor")
    if margin.k is not None and margin.k > n_distinct:
        raise ValueError(f"{which} has {n_distinct} distinct values, too few for {margin.k} knots. Use k={n_distinct}")
    k = margin.k or min(default, n_distinct)
    return np.arange(k) / (k - 1)


def _knots(margin: Margin, default: int, position: int, which: str) -> Learning[tuple[float, ...]]:
    """Evenly spaced quantiles of the distinct values."""
    knots = margin.knots
    if knots is None:
        knots = yield from quantiles(Values(True, position=position), partial(_shares, margin, default, which))
    elif len(knots) == 2:
        inside = Values(True, knots[0], knots[1], position)
        found = yield from quantiles(inside, partial(_shares, margin, default, which))
        knots = np.concatenate([knots[:1], found[1:-1], knots[1:]])
    if not (np.diff(knots) > 0).all():
        raise ValueError(f"{which} has values that differ only by rounding. Round them, or use a smaller k")
    return tuple(knots.tolist())


def _diagonalised(knots: tuple[float, ...], cyclic: bool) -> tuple[np.ndarray, list[float]]:
    """The B-spline coefficients of a margin's columns, and the penalty on each."""
    table, nullity = cardinal(knots, cyclic), 1 if cyclic else 2
    width = table.shape[1]
    _, sizes, vectors = np.linalg.svd(roughness_root(b_splines(knots), table), full_matrices=False)
    vectors, penalty = vectors[::-1].T.copy(), sizes[::-1] ** 2
    vectors *= np.sign(np.sqrt(np.arange(1, width + 1)) @ vectors)  # whatever sign LAPACK chose
    vectors[:, 0], penalty[:nullity] = width**-0.5, 0
    if not cyclic:
        line = (np.array(knots) - knots[0]) / (knots[-1] - knots[0])
        line -= line.sum() / width
        vectors[:, 1] = line / (line @ line) ** 0.5
    return table @ vectors * width**0.5, penalty.tolist()


def smooth_value(x: Sequence[np.ndarray], state: Mapping[str, Any]) -> Spline:
    """The columns of a smooth at these values of its variables."""
    bases, cyclic = tuple(b_splines(knots, linear=True) for knots in state["knots"]), state["cyclic"]
    x = tuple(wrapped(x[k], basis.knots) if cyclic[k] else x[k] for k, basis in enumerate(bases))
    return Spline(x, bases, state["table"], numbered(0, state["table"].shape[1]), True, cyclic)


def _sums(state: Mapping[str, Any], x: Sequence[np.ndarray], frequencies: np.ndarray | None) -> np.ndarray:
    return column_sums(smooth_value(x, state), frequencies)


def learn_smooth(name: str, count: int, /, **options: Any) -> Learning[dict[str, Any]]:
    """The state of s() or te() with `count` variables."""
    shape = options.pop("shape", None) if name == "s" else None
    margins, knots = _margins(name, count, **options), []
    if shape not in tuple(_SIGNS) or (shape and margins[0].cyclic):
        raise ValueError(f"shape must be 'increasing' or 'decreasing', on a curve that is not cyclic; got {shape!r}")
    for position, margin in enumerate(margins):
        which = "its variable" if count == 1 else f"its {('first', 'second', 'third')[position]} variable"
        knots.append((yield from _knots(margin, _DEFAULT_K[name], position, which)))
    cyclic = tuple(margin.cyclic for margin in margins)
    tables, penalties = zip(*map(_diagonalised, knots, cyclic), strict=True)
    table = reduce(np.kron, tables)
    state = {"knots": tuple(knots), "cyclic": cyclic, "sign": _SIGNS[shape], "table": table}
    sums = yield partial(_sums, state), np.add
    centred = table - sums[:-1] / sums[-1]  # the B-splines add up to one
    centred[:, 0] = 1
    return state | {"table": centred, "penalties": np.array(list(product(*penalties))).T.copy()}


def is_sound(state: Mapping[str, Any], count: int) -> bool:
    """Whether the parts of a saved state fit together, for a smooth of `count` variables."""
    knots, cyclic = state["knots"], state["cyclic"]
    if not len(knots) == len(cyclic) == count or not all(len(own) > 2 and (np.diff(own) > 0).all() for own in knots):
        return False
    width = prod(len(own) - wraps for own, wraps in zip(knots, cyclic, strict=True))
    return (state["table"].shape, state["penalties"].shape) == (
        (prod(len(own) + 2 for own in knots), width),
        (count, width),
    )


def smooth_terms(names: Sequence[str], columns: np.ndarray, state: Mapping[str, Any]) -> Iterator[SmoothTerm]:
    """One term for each name, and each column of `columns`."""
    first, rising = state["table"].shape[1] - len(columns), None
    if state["sign"]:
        # A curve rises if its B-spline coefficients do. In a natural spline the end steps follow their neighbours.
        rising = state["sign"] * np.diff(state["table"][1:-1, first:], axis=0)
    for name, own in zip(names, columns.T, strict=True):
        yield SmoothTerm(name, own, state["penalties"][:, first:], rising)
