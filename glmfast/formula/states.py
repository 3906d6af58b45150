"""The state of transforms such as scale(), poly() and bs(), in formulaic's format, from rows with frequencies."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import numpy as np

from glmfast.formula.frequencies import Moments, quantile, total
from glmfast.formula.transforms import STATEFUL, check_degree, few_distinct, settings_of

State = dict[str, Any]

# A learner yields what to work out from some rows (the transform's argument, and its positive frequencies or None)
# and how to merge two such results. It is sent the result for all the rows, and at last returns the state.
Request = tuple[Callable[[np.ndarray, np.ndarray | None], Any], Callable[[Any, Any], Any]]
Learner = Generator[Request, Any, State]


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


LEARNERS: dict[str, Callable[..., Learner]] = {
    "center": _center,
    "scale": _scale,
    "standardize": _standardize,
    "poly": _poly,
}


def learn_state(name: str, x: np.ndarray, frequencies: np.ndarray, *args: Any, **options: Any) -> State:
    """The state of a built-in transform, from all the rows at once. The frequencies must be positive."""
    if name not in LEARNERS:
        return _spline(name, x, frequencies, settings_of(name, args, options))
    learner, answer = LEARNERS[name](*args, **options), None
    try:
        while True:
            answer = learner.send(answer)[0](x, frequencies)
    except StopIteration as done:
        return done.value


def _spline(name: str, x: np.ndarray, frequencies: np.ndarray, settings: dict[str, Any]) -> State:
    """Frequencies move the knots of bs. Those of cr and cc go by distinct values, but their centring moves."""
    state: State = {}
    STATEFUL[name](x, **settings, _state=state)
    if name == "bs" and settings.get("df"):
        ends = settings.get("degree", 3) + 1
        shares = np.linspace(0, 1, len(state["knots"]) - 2 * ends + 2)[1:-1]
        if settings.get("extrapolation") != "extend":
            inside = (state["lower_bound"] <= x) & (x <= state["upper_bound"])
            x, frequencies = x[inside], frequencies[inside]
        if len(shares):
            state["knots"][ends:-ends] = quantile(x, frequencies, shares).tolist()
    elif isinstance(settings.get("constraints"), str):
        if settings.get("extrapolation") == "zero":  # formulaic centres first, and zeroes afterwards
            settings = settings | {"extrapolation": "extend"}
        free = STATEFUL[name](x, **settings, _state=state | {"constraints": None})
        state["constraints"] = np.array([[np.average(column, weights=frequencies) for column in free.values()]])
    return state
