"""Some rows of a data set, with all that a pass over them needs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmfast.data.design import Design, cut


class Origin(NamedTuple):
    """Where a chunk's rows stand in the user's data."""

    first: int = 0  # among the rows kept
    kept: np.ndarray | None = None  # a mask over the user's rows, if some were dropped
    label: str = ""  # the file or partition, if any
    counted: bool = False  # whether the response came as two columns, successes and failures
    skipped: int = 0  # the rows of earlier batches, which `first` counts and `kept` does not cover

    def describe(self, rows: np.ndarray | list[int]) -> list[int | str]:
        """The user's number for each of these rows of the chunk, with the label if there is one."""
        numbers = self.first + np.asarray(rows, np.intp)
        if self.kept is not None:
            numbers = self.skipped + np.flatnonzero(self.kept)[numbers - self.skipped]
        return [f"{number} of {self.label}" if self.label else number for number in numbers.tolist()]


class Chunk(NamedTuple):
    """A design with its per-row values, which are contiguous float64 but for the response."""

    design: Design
    response: np.ndarray | None  # of a type in design.READABLE; None for rows to predict
    weights: np.ndarray | None = None
    freq_weights: np.ndarray | None = None
    offset: np.ndarray | None = None  # with log(exposure) added in
    exposure: np.ndarray | None = None
    origin: Origin = Origin()
    every: int = 1  # a thinned chunk: sweeps, tallies and reaches visit one block in this many

    @property
    def y(self) -> np.ndarray:
        """The response as contiguous float64. An absent row may hold anything, NaN included."""
        return np.ascontiguousarray(self.response, float)

    @property
    def total_weights(self) -> np.ndarray:
        """Prior times frequency weights. A row is absent where this is zero."""
        if self.weights is None or self.freq_weights is None:
            given = self.freq_weights if self.weights is None else self.weights
            return np.ones(self.design.n_rows) if given is None else given
        return self.weights * self.freq_weights

    @property
    def present(self) -> np.ndarray | None:
        """A mask of the rows of positive weight, or None if that is all of them."""
        if self.weights is None and self.freq_weights is None:
            return None
        mask = self.total_weights != 0
        return None if mask.all() else mask

    @property
    def positions(self) -> slice:
        """Where a chunk of rows in memory stands among them all."""
        return slice(self.origin.first, self.origin.first + self.design.n_rows)

    def without(self, rows: np.ndarray) -> Chunk:
        """The same chunk with the rows of this mask absent."""
        return self._replace(freq_weights=np.where(rows, 0.0, 1.0 if self.freq_weights is None else self.freq_weights))

    def cut(self, start: int, stop: int) -> Chunk:
        """Rows `start` to `stop`, with nothing copied."""
        origin = Origin(self.origin.first + start, *self.origin[1:])
        response, weights, freq_weights, offset, exposure = (cut(values, start, stop) for values in self[1:6])
        return Chunk(
            self.design.cut(start, stop), response, weights, freq_weights, offset, exposure, origin, self.every
        )


def weighted(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The values times weights that may be absent."""
    return values if weights is None else values * weights
