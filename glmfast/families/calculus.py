"""Derivatives and changes of scale for the functions that users write."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

import numpy as np

from glmfast.base.interval import Interval
from glmfast.families.totals import PerRow
from glmfast.links import Link

_EPSILON = 2.3e-16  # just over the relative gap between floats
_LEAST_GAP = 1e-150  # from an end at zero; its square does not underflow
# Difference steps, as shares of the room to the domain's end. They balance truncation against rounding.
_USUAL_STEP, _LEAST_STEP = 5e-5, 1e-7
_EXACT_FIT = 1e-9  # residuals this small beside the means say nothing of the likelihood's width
_SOME_ROWS = 256  # about how many give the typical residual


def to_line(domain: Interval, x: PerRow) -> np.ndarray:
    """Stretch an interval over the real line, by a logit or a log. The real line itself gets an inverse sinh."""
    lower, upper = domain
    if lower == -inf:
        return np.arcsinh(x) if upper == inf else -np.log(upper - x)
    return np.log(x - lower) if upper == inf else np.log((x - lower) / (upper - x))


def from_line(domain: Interval, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
        end + side * max(2 * _EPSILON * abs(end), _LEAST_GAP) if abs(end) < inf else end
        for end, side in zip(domain, (1, -1), strict=True)
    )
    return np.clip(x, lower, upper)


def difference_step(domain: Interval, x: np.ndarray, residuals: np.ndarray | None = None) -> np.ndarray:
    """A step for central differences: small beside the distance to the domain's end, and beside typical residuals."""
    room = np.minimum(x - domain.lower, domain.upper - x) if domain.restricted else 1 + np.abs(x)
    step, some = _USUAL_STEP * room, slice(None, None, 1 + len(x) // _SOME_ROWS)
    if residuals is not None:
        sizes = np.abs(residuals[some])
        if np.any(sizes > _EXACT_FIT * np.abs(x[some])):
            if domain.restricted:
                step = room * np.clip(1e-3 * np.median(sizes / room[some]), _LEAST_STEP, _USUAL_STEP)
            else:
                step = 2e-4 * (np.median(sizes) or sizes.mean())
    return (x + np.maximum(step, _EPSILON * np.abs(x))) - x  # one that adding to x does not round


def checked_call(name: str, function: Callable[..., object], *arrays: PerRow) -> np.ndarray:
    """Call the user's function, which may not change its arguments and must give a number for each row."""
    views = [np.asarray(array).view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    values, shape = np.asarray(function(*views), float), views[0].shape
    if values.shape not in (shape, ()):
        raise ValueError(f"{name} must return one value per row, of shape {shape}, not {values.shape}.")
    return np.broadcast_to(values, shape)


def terms_in_eta(link: Link, eta: np.ndarray, in_mu: tuple[np.ndarray, ...]) -> np.ndarray:
    """The rows of `Terms`, from their counterparts with derivatives in mu."""
    terms, slope = np.empty((5, len(eta))), link.inverse_derivative(eta)
    terms[0], terms[1], score, expected, observed = in_mu
    np.multiply(score, slope, out=terms[2])
    np.multiply(expected * slope, slope, out=terms[3])
    np.subtract(observed * slope * slope, score * link.inverse_second_derivative(eta), out=terms[4])
    return terms
