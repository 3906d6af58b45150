"""Where the linear predictor goes as the original variables move, through whatever transforms they enter by."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import inf, prod
from typing import Any

import numpy as np

from glmfast.base.errors import DomainError, listing
from glmfast.base.interval import Interval
from glmfast.data.arrays import span_of
from glmfast.data.chunk import Chunk
from glmfast.fitted.prediction import linear_predictor
from glmfast.formula.columns import Column
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.libraries import read_column
from glmfast.formula.tables import TableRows, no_such_column

Setting = dict[str, Any]
Extreme = tuple[float, Setting]

_STEPS = 2001  # of a search across a variable's span
_MOST_POINTS = 2_000_000  # of a grid over variables that share terms
_DECADES = np.logspace(-30, 30, 60 * 20 + 1)  # how far a search goes from zero, and from the training range


class _Surface:
    """The linear predictor at points given in the original variables; NaN where a transform has no value."""

    def __init__(self, encoder: FormulaEncoder, coef: np.ndarray, given: Mapping[str, Any], shifts: Setting) -> None:
        self.encoder, self.coef = encoder, coef
        self.shifts = {key: value for key, value in shifts.items() if value is not None}
        arguments = encoder.recipe.arguments
        self.sources = {key: arguments[key] for key in shifts if key in arguments and key not in self.shifts}
        known = [*encoder.variables, *filter(None, self.sources.values())]
        for name in given:
            if name not in known:
                raise no_such_column(name, known, "The model has no variable")
        for key, source in self.sources.items():
            if source not in given:
                neutral = "offset=0" if key == "offset" else "exposure=1"
                raise ValueError(f"The model was fitted with an {key}, so it needs one here too, such as {neutral}.")

    def __call__(self, point: Setting, varying: Mapping[str, np.ndarray]) -> np.ndarray:
        """The predictor at `point`, with some variables `varying`. At an infinite value it is the limit."""
        numbers = {name: value for name, value in {**point, **varying}.items() if np.asarray(value).dtype.kind == "f"}
        endless = {name: value for name, value in numbers.items() if np.isinf(value).any()}
        if not endless:
            return self._at(point, varying)

        def with_infinity_as(end: float) -> np.ndarray:
            finite = {name: np.nan_to_num(np.ravel(x), posinf=end, neginf=-end) for name, x in endless.items()}
            return self._at(point, {**varying, **finite})

        near, far = with_infinity_as(1e40), with_infinity_as(1e60)
        with np.errstate(invalid="ignore"):
            return np.where(
                np.isclose(near, far, rtol=1e-9, atol=1e-12 * np.abs(self.coef).max()), far, (far - near) * inf
            )

    def _at(self, point: Setting, varying: Mapping[str, np.ndarray]) -> np.ndarray:
        n_rows = max(map(len, varying.values()), default=1)

        def filled(name: str, value: Any) -> Column:
            column = read_column(varying.get(name, [value]), name)
            if column.missing is not None:
                raise ValueError(f"{name} needs a value, not {value!r}.")
            return column._replace(values=column.values.repeat(n_rows // len(column.values)))

        columns = {name: filled(name, value) for name, value in point.items()}
        arguments = {key: filled(f"The {key}", value) for key, value in self.shifts.items()}
        arguments |= {key: columns[str(source)] for key, source in self.sources.items()}
        with np.errstate(all="ignore"):
            encoded = self.encoder.encode_rows(TableRows(columns, n_rows, arguments), lenient=True)
        return linear_predictor(self.coef, Chunk(encoded.design, None, offset=encoded.offset))


def valid_interval(
    encoder: FormulaEncoder, coef: np.ndarray, domain: Interval, name: str, at: Mapping[str, Any], shifts: Setting
) -> Interval:
    """The stretch of `name` that has valid predictions. Of several, the one that covers most of the training range."""
    if name not in encoder.variables:
        raise no_such_column(name, encoder.variables, "The model has no variable")
    if name in at:
        raise ValueError(f"at must not fix {name!r}, the covariate that varies.")
    variable, point = encoder.variables[name], {**at, name: 0.0}
    predictor = _Surface(encoder, coef, point, shifts)
    if variable.low is None or variable.high is None:
        raise ValueError(f"{name} is a {variable.kind}, which has no interval. Try predictor_range(bounds=...).")
    if lacking := [other for other in encoder.variables if other not in point]:
        raise ValueError(f"at must give every other covariate too, but lacks {listing(lacking)}.")

    def is_valid(values: np.ndarray) -> np.ndarray:
        eta = predictor(point, {name: values})
        # Far out, a valid predictor may overflow.
        return domain.contains(eta) | (np.isinf(eta) & (values != 0) & np.isin(eta, domain))

    grid = _search_grid(variable.low, variable.high)
    changes = np.flatnonzero(np.diff(is_valid(grid), prepend=False, append=False))
    if not len(changes):
        raise DomainError(f"No value of {name} is valid: none gives {domain.describe('eta')}.")
    first, last = grid[changes[::2]], grid[changes[1::2] - 1]
    best = int(np.argmax(np.minimum(last, variable.high) - np.maximum(first, variable.low)))
    start, stop = changes[2 * best : 2 * best + 2]
    return Interval(
        -inf if start == 0 else _edge(is_valid, grid[start], grid[start - 1]),
        inf if stop == len(grid) else _edge(is_valid, grid[stop - 1], grid[stop]),
    )


def _search_grid(low: float, high: float) -> np.ndarray:
    width = (high - low) or 1.0
    near = np.linspace(low - width, high + width, 3 * _STEPS)
    beyond = width * _DECADES[_DECADES > 1e-6]
    return np.unique(np.concatenate([near, low - beyond, high + beyond, -_DECADES, _DECADES, [0.0, low, high]]))


def _edge(is_valid: Callable[[np.ndarray], np.ndarray], inside: float, outside: float) -> float:
    """The first invalid number on the way from `inside` to `outside`.

    Validity is a yes or no, and may end where a transform has no value, so a root finder would have no sign to follow.
    """
    for _ in range(8):  # each round gains eight bits
        steps = np.linspace(inside, outside, 257)
        first = max(int(is_valid(steps).argmin()), 1)
        inside, outside = steps[first - 1], steps[first]
    return float(outside) if abs(outside) > 1e-15 * _DECADES[0] else 0.0


def box_extremes(
    encoder: FormulaEncoder, coef: np.ndarray, bounds: Mapping[str, Any], shifts: Setting
) -> tuple[Extreme, Extreme]:
    """The least and greatest predictor over a box. A factor that `bounds` leaves out takes each of its levels.

    The predictor is a sum over groups of variables that share no term, so each group is searched apart. It is linear
    in a number that enters untransformed, whose two ends are therefore enough.
    """
    predictor = _Surface(encoder, coef, bounds, shifts)
    variables, recipe = encoder.variables, encoder.recipe
    if lacking := [name for name, variable in variables.items() if name not in bounds and not variable.levels]:
        raise ValueError(f"bounds must give every covariate that is not a factor, but lacks {listing(lacking)}.")
    computed = [atom for atom in recipe.parsed.predictors if not atom.is_name]
    curved = {*recipe.variables_of(computed), predictor.sources.get("exposure")}
    choices: dict[str, np.ndarray] = {}
    spans: dict[str, tuple[float, float]] = {}
    start: Setting = {}
    for name in {**variables, **bounds}:
        variable = variables.get(name)
        if variable is not None and variable.kind != "number":
            choices[name] = np.array(bounds.get(name, variable.levels), object, ndmin=1)
            if not len(choices[name]):
                raise ValueError(f"bounds[{name!r}] must be a level or a list of levels, not empty.")
            start[name] = choices[name][0]
            continue
        low, high = span_of(name, bounds[name])
        middle = 1.0 if variable is None else (variable.low + variable.high) / 2  # type: ignore[operator]
        start[name], choices[name] = min(max(middle, low), high), np.unique([low, high])
        if variable is not None and name in curved and low < high:
            spans[name] = low, high
    points = [dict(start), dict(start)]
    for group in _groups(encoder, list(choices)):
        for point, best in zip(points, _search(predictor, start, group, choices, spans), strict=True):
            point |= best
    least, greatest = (float(predictor(point, {})[0]) for point in points)
    return (least, points[0]), (greatest, points[1])


def _groups(encoder: FormulaEncoder, names: list[str]) -> list[list[str]]:
    recipe = encoder.recipe
    group_of = {name: {name} for name in names}
    for together in (*encoder.term_variables.values(), *(recipe.inputs[atom.text] for atom in recipe.parsed.offsets)):
        merged = set().union(*(group_of[name] for name in together))
        group_of.update(dict.fromkeys(merged, merged))
    return [sorted(group) for group in {id(group): group for group in group_of.values()}.values()]


def _search(
    predictor: _Surface,
    start: Setting,
    group: list[str],
    choices: dict[str, np.ndarray],
    spans: dict[str, tuple[float, float]],
) -> list[Setting]:
    """The points that give the least and the greatest predictor as the variables of one group move."""
    curved = [name for name in group if name in spans]
    n_corners = prod(len(choices[name]) for name in group if name not in spans)
    if n_corners * 3 ** len(curved) > _MOST_POINTS:
        raise ValueError(f"The box has too many corners in {listing(group)}, which interact. Fix some at one value.")
    steps = int(np.clip((_MOST_POINTS / 10 / n_corners) ** (1 / max(len(curved), 1)), 3, _STEPS))
    axes = [_across(predictor, name, *spans[name], steps) if name in spans else choices[name] for name in group]
    places = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    grid = {name: axis[place] for name, axis, place in zip(group, axes, places, strict=True)}
    eta = predictor(start, grid)
    if np.isnan(eta).any():
        where = {name: grid[name][np.isnan(eta).argmax()] for name in group}
        shown = listing(f"{name} = {value}" for name, value in (start | where).items())
        raise DomainError(f"The model has no value at {shown}. Narrow the bounds to where its terms are defined.")
    found = []
    for sign in (1, -1):
        row = int((sign * eta).argmin())
        point = {name: grid[name][row : row + 1].tolist()[0] for name in group}
        cells = {name: (axes[k], places[k, row]) for k, name in enumerate(group) if name in spans}
        brackets = {
            name: (axis[max(at - 1, 0)], axis[min(at + 1, len(axis) - 1)]) for name, (axis, at) in cells.items()
        }
        found.append(_polished(predictor, start, point, brackets, sign) if np.isfinite(eta[row]) else point)
    return found


def _across(predictor: _Surface, name: str, low: float, high: float, steps: int) -> np.ndarray:
    if high - low < inf:
        return np.unique(np.append(np.linspace(low, high, steps), np.clip(0.0, low, high)))  # a pole is often at 0
    variable: Any = predictor.encoder.variables[name]
    grid = _search_grid(variable.low, variable.high)
    return np.unique(np.clip([low, high, *grid[:: len(grid) // steps]], low, high))


def _polished(
    predictor: _Surface, start: Setting, point: Setting, brackets: dict[str, tuple[float, float]], sign: int
) -> Setting:
    """Close in on an extreme that lies between grid points, one variable at a time."""
    for _ in range(1 if len(brackets) == 1 else 8):
        for name, (low, high) in brackets.items():
            for _ in range(4 if high - low < inf else 0):
                values = np.unique(np.append(np.linspace(low, high, 201), point[name]))
                best = int(np.nanargmin(sign * predictor(start | point, {name: values})))
                point[name] = float(values[best])
                low, high = values[max(best - 1, 0)], values[min(best + 1, len(values) - 1)]
    return point
