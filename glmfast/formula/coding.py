"""How an atom turns into columns: the indicators or contrasts of a factor, or the columns of a number."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms import contrasts as formulaic_contrasts

from glmfast.base.errors import listing
from glmfast.formula.columns import Label
from glmfast.formula.levels import match_labels


class ColumnSet(NamedTuple):
    """The columns of one atom. A factor's are indicators, unless it has a `table`."""

    suffixes: tuple[str, ...]  # what follows the atom's text in each column's name
    omitted: int = -1  # the level, or the column of a matrix, that is left out
    table: np.ndarray | None = None  # levels x columns


class Coding(NamedTuple):
    """The columns of an atom, in full and where earlier terms already span their sum."""

    full: ColumnSet
    reduced: ColumnSet | None = None  # None if the columns do not add up to a constant
    levels: tuple[Label, ...] | None = None
    base: int = 0


class FactorOptions(NamedTuple):
    """The arguments of C(), after the column."""

    contrasts: Any = None
    levels: Any = None
    base: Any = None
    spans_intercept: bool = True


NUMBER = Coding(ColumnSet(("",)))


def matrix_coding(suffixes: tuple[str, ...], spans_intercept: bool) -> Coding:
    """The coding of a spline, a polynomial or any other matrix."""
    return Coding(ColumnSet(suffixes), ColumnSet(suffixes[1:], 0) if spans_intercept else None)


def factor_coding(name: str, levels: tuple[Label, ...], options: FactorOptions, all_levels: bool) -> Coding:
    """The coding of a factor. With `all_levels`, it keeps every level unless `options` picks a base or contrasts."""
    if options.levels is not None:
        levels = _in_given_order(name, levels, list(options.levels))
    contrasts, base = _contrasts(name, options)
    full = ColumnSet(tuple(f"[{level}]" for level in levels))
    position = 0
    if contrasts is None or isinstance(contrasts, formulaic_contrasts.TreatmentContrasts):
        if base is not None:
            position = match_labels([base], levels)[0]
            if position < 0:
                raise ValueError(f"The base {base!r} of {name} is not among its levels: {listing(map(repr, levels))}.")
        elif isinstance(contrasts, formulaic_contrasts.SASContrasts):
            position = len(levels) - 1
        reduced = ColumnSet(tuple(f"[T.{level}]" for at, level in enumerate(levels) if at != position), position)
    else:
        reduced = _contrast_columns(name, contrasts, levels)
        if isinstance(contrasts, formulaic_contrasts.CustomContrasts):
            full = reduced
    keeps_all = not options.spans_intercept or (all_levels and contrasts is None and base is None)
    return Coding(full, None if keeps_all else reduced, levels, position)


def _contrasts(name: str, options: FactorOptions) -> tuple[Any, Any]:
    contrasts = options.contrasts
    if contrasts is None:
        return None, options.base
    if options.base is not None:
        raise ValueError(f"{name} has both contrasts and a base; give one of them.")
    if isinstance(contrasts, str | int | float):
        raise ValueError(f"The second argument of {name} is the contrasts. For a base level, write base={contrasts!r}.")
    if callable(contrasts):
        contrasts = contrasts()
    if not isinstance(contrasts, formulaic_contrasts.Contrasts):
        is_vector = not isinstance(contrasts, dict) and np.ndim(contrasts) == 1
        contrasts = formulaic_contrasts.CustomContrasts(np.reshape(contrasts, (-1, 1)) if is_vector else contrasts)
    base = getattr(contrasts, "base", None)
    return contrasts, None if base is formulaic_contrasts.UNSET else base


def _contrast_columns(name: str, contrasts: Any, levels: tuple[Label, ...]) -> ColumnSet:
    if len(levels) < 2:
        return ColumnSet((), 0)
    try:
        frame = contrasts.get_coding_matrix(list(levels), reduced_rank=True)
    except ValueError as error:
        raise ValueError(f"The contrasts of {name} do not suit its {len(levels)} levels in use: {error}") from error
    pattern = contrasts.get_factor_format(list(levels), reduced_rank=True)
    suffixes = tuple(pattern.format(name="", field=field) for field in frame.columns)
    return ColumnSet(suffixes, table=np.ascontiguousarray(frame, dtype=float))


def _in_given_order(name: str, found: tuple[Label, ...], given: list[Any]) -> tuple[Label, ...]:
    positions = match_labels(found, given)
    if unlisted := [repr(level) for level, position in zip(found, positions, strict=True) if position < 0]:
        raise ValueError(f"{name} does not list {listing(unlisted)}. Add them to its levels, or remove those rows.")
    chosen = [given[position] for position in sorted(set(positions))]
    return tuple(level.item() if isinstance(level, np.generic) else level for level in chosen)
