"""Sums of a likelihood's terms over the rows of a source."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import exp
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    from glmfast.data.chunk import Chunk
    from glmfast.data.source import Source

PerRow = np.ndarray | float  # a value for each row, or one for them all
RowFunction = Callable[[np.ndarray, PerRow], PerRow]  # of y and the weights, which are 1.0 where the fit has none

_FLOAT32_ROUNDING = 2e-7  # relative, with room for one product
_DISPERSION_ACCURACY = 1e-8  # relative; the likelihood is flat to rounding within it
_AWAY_FROM_ZERO = 10.0  # Brent's tolerance is relative, so his variable is shifted by this


class Saturated(Protocol):
    """Each row's log-likelihood at its best mean."""

    def __call__(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow: ...


def present_rows(chunk: Chunk) -> tuple[np.ndarray, PerRow, np.ndarray | None]:
    """The responses, weights (or 1.0) and frequencies (or None) of the rows of positive weight."""
    rows = slice(None) if chunk.present is None else chunk.present
    weights = 1.0 if chunk.weights is None else chunk.weights[rows]
    return chunk.y[rows], weights, None if chunk.freq_weights is None else chunk.freq_weights[rows]


def repeated_sum(values: PerRow, freq_weights: np.ndarray | None, n_rows: int) -> float:
    """The sum over the rows, each counted as often as its frequency weight says."""
    if freq_weights is None:
        return float(np.sum(values) if np.ndim(values) else values * n_rows)
    return float((freq_weights * values).sum())


def _chunk_sum(function: RowFunction, chunk: Chunk) -> float:
    y, weights, freq_weights = present_rows(chunk)
    return repeated_sum(function(y, weights), freq_weights, len(y)) if len(y) else 0.0


def row_sum(source: Source, function: RowFunction) -> float:
    """The sum of a function over the present rows, with their frequencies."""
    return source.responses().reduce(partial(_chunk_sum, function))


def is_fractional(values: PerRow) -> np.ndarray:
    """Which values are not whole numbers, beyond the rounding of a float32. NaN is not among them."""
    with np.errstate(invalid="ignore"):
        return np.abs(values - np.rint(values)) > _FLOAT32_ROUNDING * np.abs(values)


def search_dispersion(loglike: Callable[[float], float], guess: float, step: float = 0.1) -> float:
    """The dispersion at which `loglike` peaks. The search begins at `guess`, with this step in the logarithm."""
    from scipy.optimize import minimize_scalar

    def dispersion(t: float) -> float:
        return guess * exp(t - _AWAY_FROM_ZERO)

    bracket = _AWAY_FROM_ZERO - step, _AWAY_FROM_ZERO
    return dispersion(minimize_scalar(lambda t: -loglike(dispersion(t)), bracket=bracket, tol=_DISPERSION_ACCURACY).x)
