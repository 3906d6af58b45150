"""Derivatives and changes of scale for the functions that users write."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from glmfast.base.interval import Interval
from glmfast.links import Link


def to_line(domain: Interval, x: Any) -> Any:
    """Stretch an interval over the real line, by a logit or a log. The real line itself gets an inverse sinh."""
    lower, upper = domain
    if lower == -inf:
        return np.arcsinh(x) if upper == inf else -np.log(upper - x)
    return np.log(x - lower) if upper == inf else np.log((x - lower) / (upper - x))


def from_line(domain: Interval, t: Any) -> tuple[Any, Any]:
    """The inverse of `to_line`, and its derivative."""
    lower, upper = domain
    if lower == -inf and upper == inf:
        return np.sinh(t), np.cosh(t)
    gap = np.exp(t if upper == inf else -t)
    if lower == -inf or upper == inf:
        return (lower + gap if upper == inf else upper - gap), gap
    share = 1 / (1 + gap)
    return lower + (upper - lower) * share, (upper - lower) * share * share * gap


def rounded_inwards(domain: Interval, x: np.ndarray) -> np.ndarray:
    """Move values on or past an end of the domain to just inside it, where the user's logarithms are finite."""
    lower, upper = (
        end + side * max(5e-16 * abs(end), 1e-150) if abs(end) < inf else end
        for end, side in zip(domain, (1, -1), strict=True)
    )
    return x if lower <= x.min() and x.max() <= upper else np.clip(x, lower, upper)


def difference_step(domain: Interval, x: np.ndarray, residuals: np.ndarray | None = None) -> np.ndarray:
    """A step for central differences: small beside the distance to the domain's end, and beside typical residuals."""
    room = np.minimum(x - domain.lower, domain.upper - x) if domain.restricted else 1 + np.abs(x)
    step, some = 5e-5 * room, slice(None, None, 1 + len(x) // 256)
    if residuals is not None:
        sizes = np.abs(residuals[some])
        if np.any(sizes > 1e-9 * np.abs(x[some])):  # else the fit is exact, and its residuals say nothing
            if domain.restricted:
                step = room * np.clip(1e-3 * np.median(sizes / room[some]), 1e-7, 5e-5)
            else:
                step = 2e-4 * (np.median(sizes) or sizes.mean())
    return (x + np.maximum(step, 2.3e-16 * np.abs(x))) - x  # one that adding to x does not round


def per_row(name: str, function: Callable[..., Any], *arrays: Any) -> np.ndarray:
    """Call the user's function, which may not change its arguments and must give a number for each row."""
    views = [np.asarray(array).view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    values, shape = np.asarray(function(*views), float), views[0].shape
    if values.shape not in (shape, ()):
        raise ValueError(f"{name} must return one value per row, of shape {shape}, not {values.shape}.")
    return np.broadcast_to(values, shape)


def terms_in_eta(link: Link, eta: np.ndarray, in_mu: tuple[Any, ...]) -> np.ndarray:
    """The rows of `Terms`, from their counterparts with derivatives in mu."""
    terms, slope = np.empty((5, len(eta))), link.inverse_derivative(eta)
    terms[0], terms[1], score, expected, observed = in_mu
    np.multiply(score, slope, out=terms[2])
    np.multiply(expected * slope, slope, out=terms[3])
    np.subtract(observed * slope * slope, score * link.inverse_second_derivative(eta), out=terms[4])
    return terms
