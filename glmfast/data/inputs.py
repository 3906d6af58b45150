"""Turn per-row arguments into arrays that the kernel reads, copying only where it must."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmfast.base.errors import DomainError
from glmfast.data.chunk import Chunk, Origin
from glmfast.data.design import READABLE, Design

_NOWHERE = Origin()


def as_numbers(values: Any, argument: str) -> np.ndarray:
    """An array of a type in READABLE."""
    if type(values) is np.ndarray and values.dtype in READABLE and values.flags.aligned:
        return values
    if hasattr(values, "filled"):  # a masked array, whose hidden values must not be used
        values = values.astype(float).filled(np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{argument} must be rectangular, with the same number of values in each row.") from error
    if array.dtype in READABLE and array.flags.aligned:
        return array
    if array.dtype.kind in "biuf":
        return array.astype(float)
    if array.dtype.kind == "O":
        return _objects_as_numbers(array, argument)
    found = "text" if array.dtype.kind in "UST" else array.dtype
    raise TypeError(f"{argument} must hold real numbers, not {found}. Convert it, or use glmfast.glm for factors.")


def _objects_as_numbers(array: np.ndarray, argument: str) -> np.ndarray:
    numbers = np.empty(array.shape)
    for place, value in np.ndenumerate(array):
        missing = value is None or type(value).__name__ == "NAType"
        if not missing and (isinstance(value, str | bytes) or not hasattr(value, "__float__")):
            raise TypeError(
                f"{argument} must hold real numbers, but {argument}{list(place) if place else ''} is {value!r:.60}. "
                "Convert it, or use glmfast.glm for factors."
            )
        numbers[place] = np.nan if missing else value
    return numbers


def _check_length(array: np.ndarray, n_rows: int, argument: str) -> np.ndarray:
    if array.shape == (n_rows,):
        return array
    if array.shape == (n_rows, 1):
        return array[:, 0]
    raise ValueError(f"{argument} must have one value for each of the {n_rows:,} rows, but its shape is {array.shape}.")


def per_row(values: Any, n_rows: int, argument: str) -> np.ndarray | None:
    """One contiguous float64 per row. A single number stands for every row."""
    if values is None:
        return None
    if isinstance(values, str):
        raise TypeError(f"{argument} must be an array here, not {values!r}. Column names work in glmfast.glm.")
    array = as_numbers(values, argument)
    if array.ndim == 0:
        return np.full(n_rows, array, float)
    return np.ascontiguousarray(_check_length(array, n_rows, argument), float)


def add_exposure(
    offset: np.ndarray | None, exposure: np.ndarray | None, exempt: np.ndarray | None, origin: Origin = _NOWHERE
) -> np.ndarray | None:
    """offset + log(exposure). Rows in the mask `exempt` need no valid exposure."""
    if exposure is None:
        return offset
    with np.errstate(divide="ignore", invalid="ignore"):
        total = np.log(exposure)
    bad = ~np.isfinite(total)
    if bad.any() and (bad := bad if exempt is None else bad & ~exempt).any():
        row = int(bad.argmax())
        raise DomainError(
            f"exposure must be positive and finite, but in row {origin.describe([row])[0]} it is "
            f"{exposure[row]:g}. Drop such rows, or give them a weight of zero."
        )
    with np.errstate(invalid="ignore"):  # in exempt rows
        return total if offset is None else np.add(total, offset, out=total)


def _proportions(counts: np.ndarray, weights: np.ndarray | None, origin: Origin) -> tuple[np.ndarray, np.ndarray]:
    """From two columns of successes and failures. As in R, weights multiply the trials."""
    bad = ~((counts >= 0) & (counts < np.inf)).all(axis=1)
    if weights is not None:
        bad &= weights != 0
    if bad.any():
        row = int(bad.argmax())
        raise DomainError(
            f"The successes and failures in y must be finite and not negative, but row {origin.describe([row])[0]} "
            f"has {counts[row, 0]:g} and {counts[row, 1]:g}. The second column is failures, not trials."
        )
    trials = counts.sum(axis=1, dtype=float)
    with np.errstate(invalid="ignore", divide="ignore"):  # a row with no trials is absent
        return counts[:, 0] / trials, trials if weights is None else np.where(weights == 0, 0.0, trials * weights)


def make_chunk(
    design: Design,
    y: Any,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    positions: np.ndarray | None = None,
    label: str = "",
    skipped: int = 0,
) -> Chunk:
    """Check shapes and convert. `positions` marks the user's rows that were kept, and `label` names their file.

    `skipped` rows come before them there. The values themselves are checked by the engine's first pass.
    """
    n_rows = design.n_rows
    plain = positions is None and not (label or skipped)
    origin = _NOWHERE if plain else Origin(skipped, positions, label, False, skipped)
    response = as_numbers(y, "y")
    if weights is freq_weights is offset is exposure is None and response.shape == (n_rows,):
        return Chunk(design, response, None, None, None, None, origin)
    weights = per_row(weights, n_rows, "weights")
    if response.shape == (n_rows, 2):
        response, weights = _proportions(response, weights, origin)
        origin = origin._replace(counted=True)
    response = _check_length(response, n_rows, "y")
    freq_weights, offset = per_row(freq_weights, n_rows, "freq_weights"), per_row(offset, n_rows, "offset")
    chunk = Chunk(design, response, weights, freq_weights, offset, per_row(exposure, n_rows, "exposure"), origin)
    if exposure is None:
        return chunk
    present = chunk.present
    return chunk._replace(offset=add_exposure(offset, chunk.exposure, None if present is None else ~present, origin))
