"""Sums of a likelihood's terms over the rows of a source."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import exp
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from glmfast.data.chunk import Chunk
    from glmfast.data.source import Source

RowFunction = Callable[[np.ndarray, Any], Any]  # of y and the weights, which are 1.0 where the fit has none
RowSum = Callable[[RowFunction], float]  # `row_sum` on some source


def present_rows(chunk: Chunk) -> tuple[np.ndarray, Any, Any]:
    """The responses, weights (or 1.0) and frequencies (or None) of the rows of positive weight."""
    weights, repeats = chunk.weights, chunk.freq_weights
    if (rows := chunk.present) is None:
        return chunk.y, 1.0 if weights is None else weights, repeats
    return chunk.y[rows], 1.0 if weights is None else weights[rows], None if repeats is None else repeats[rows]


def repeated_sum(values: Any, repeats: np.ndarray | None, n_rows: int) -> float:
    """Of one value for each row, or one for all."""
    if repeats is None:
        return float(np.add.reduce(values) if np.ndim(values) else values * n_rows)
    return float((values * repeats).sum())


def _chunk_sum(function: RowFunction, chunk: Chunk) -> float:
    y, weights, repeats = present_rows(chunk)
    return repeated_sum(function(y, weights), repeats, len(y)) if len(y) else 0.0


def row_sum(source: Source, function: RowFunction) -> float:
    """Over the present rows, with their frequencies."""
    return source.responses().reduce(partial(_chunk_sum, function))


def is_fractional(values: np.ndarray) -> np.ndarray:
    """Which values are not whole numbers, beyond the rounding of a float32. NaN is not among them."""
    with np.errstate(invalid="ignore"):
        return np.abs(values - np.rint(values)) > 2e-7 * np.abs(values)


def search_dispersion(
    saturated: Callable[[float], float], deviance: float, nobs: float, guess: float = 0.0, step: float = 0.1
) -> float:
    """The dispersion that maximises the likelihood, given the saturated log-likelihood as a function of it.

    The search begins with a `step` from `guess`, the log of its ratio to the mean deviance.
    """
    from scipy.optimize import minimize_scalar

    def dispersion(t: float) -> float:
        return deviance / nobs * exp(guess + t - 10)  # Brent's tolerance is relative, so keep t away from zero

    def loss(t: float) -> float:
        return deviance / (2 * dispersion(t)) - saturated(dispersion(t))

    return dispersion(minimize_scalar(loss, bracket=(10 - step, 10.0), tol=1e-8).x)
