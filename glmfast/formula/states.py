"""The state of transforms such as scale(), poly() and bs(), in formulaic's format, by passes over the rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from glmfast.formula.frequencies import Moments, total
from glmfast.formula.natural import learn_natural
from glmfast.formula.quantiles import Learning, Values, quantiles, span
from glmfast.formula.smooths import learn_smooth
from glmfast.formula.splines import IN_PLACE, column_sums
from glmfast.formula.transforms import SMOOTHS, STATEFUL, check_degree, few_distinct, settings_of

State = dict[str, Any]
Learner = Learning[State]

_NO_BOUNDS = {"lower_bound": -np.inf, "upper_bound": np.inf}


def _scale(center: Any = True, scale: Any = True, ddof: float = 1) -> Learner:
    x = yield Moments.of, Moments.merge
    centre = x.mean if center is True else None if center is False else np.array(center)
    if scale is True:
        return {"ddof": ddof, "center": centre, "scale": np.sqrt(x.variance(ddof, 0 if centre is None else centre))}
    return {"ddof": ddof, "center": centre, "scale": None if scale is False else np.array(scale)}


def _center() -> Learner:
    return _scale(scale=False)


def _standardize(center: Any = True, rescale: Any = True, ddof: float = 0) -> Learner:
    return _scale(center, rescale, ddof)


def _distinct(limit: int, x: np.ndarray, _: np.ndarray | None) -> np.ndarray:
    return few_distinct(limit, x)


def _polynomial_sums(
    alpha: dict[int, float], norms: dict[int, float], x: np.ndarray, frequencies: np.ndarray | None
) -> np.ndarray:
    """The sums of P^2 and x P^2, for the next monic orthogonal polynomial."""
    earlier, values = np.zeros_like(x), np.ones_like(x)
    for k in alpha:
        earlier, values = values, (x - alpha[k]) * values - (norms[k] / norms[k - 1] if k else 0) * earlier
    np.square(values, out=values)
    return np.array([total(values, frequencies), total(x * values, frequencies)])


def _poly(degree: int = 1, raw: bool = False) -> Learner:
    """Stieltjes's procedure, with a pass for each degree."""
    if raw:
        return {}
    distinct = yield partial(_distinct, degree + 1), partial(few_distinct, degree + 1)
    check_degree(degree, len(distinct))
    alpha: dict[int, float] = {}
    norms: dict[int, float] = {}
    for k in range(degree + 1):
        norms[k], moment = yield partial(_polynomial_sums, dict(alpha), dict(norms)), np.add
        if k < degree:
            alpha[k] = moment / norms[k]
    return {"alpha": alpha, "norms2": norms}


def _cut(*settings: Any, **options: Any) -> Learner:
    """Equal bands need the range, and breaks that are given need nothing."""
    x = yield Moments.of, Moments.merge
    state: State = {}
    STATEFUL["cut"](np.array([x.low, x.high]), *settings, **options, _state=state)
    return state


def _free_sums(name: str, state: State, settings: State, x: np.ndarray, frequencies: np.ndarray | None) -> np.ndarray:
    """The sums of a spline's columns before any constraint, and last the number of rows."""
    if settings.get("extrapolation") == "zero":  # formulaic centres first, and zeroes afterwards
        settings = settings | {"extrapolation": "extend"}
    state = state | {"constraints": None}
    if spline := IN_PLACE[name](x, state, settings):
        return column_sums(spline, frequencies)
    columns = [*STATEFUL[name](x.astype(float), **settings, _state=state).values(), np.ones(len(x))]
    return total(np.transpose(columns), frequencies)


def _spline(name: str, /, *args: Any, **options: Any) -> Learner:
    """formulaic checks the arguments and lays out the state, on the ends of the range. The rows then place the knots.

    Those of bs are quantiles of the rows. Those of cr and cc go by distinct values.
    """
    settings, state = settings_of(name, args, options), State()
    ends = yield from span()
    lower, upper = (end if settings.get(key) is None else settings[key] for key, end in _NO_BOUNDS.items())
    inside = np.clip(ends, lower, upper)
    STATEFUL[name](np.append(ends, inside), **settings, _state=state)
    knots, n_ends = state["knots"], settings.get("degree", 3) + 1 if name == "bs" else 1
    if settings.get("df") and len(knots) > 2 * n_ends:
        bounds = state["lower_bound"], state["upper_bound"]
        unbounded = (ends == inside).all() or (name == "bs" and settings.get("extrapolation") == "extend")
        shares = np.linspace(0, 1, len(knots) - 2 * n_ends + 2)[1:-1]
        found = yield from quantiles(Values(name != "bs", *() if unbounded else bounds), lambda _: shares)
        knots[n_ends:-n_ends] = found.tolist()
        if name != "bs" and len(set(knots)) < len(knots):
            raise ValueError(f"it has too few distinct values between its bounds for {len(knots)} knots")
    if isinstance(settings.get("constraints"), str):
        sums = yield partial(_free_sums, name, state, settings), np.add
        state["constraints"] = sums[None, :-1] / sums[-1]
    return state


# Each takes a transform's settings; that of a smooth, first the number of its variables.
LEARNERS: dict[str, Callable[..., Learner]] = {
    "center": _center,
    "scale": _scale,
    "standardize": _standardize,
    "poly": _poly,
    "cut": _cut,
    "ns": learn_natural,
    **{name: partial(_spline, name) for name in ("bs", "cr", "cs", "cc")},
    **{name: partial(learn_smooth, name) for name in SMOOTHS},
}
