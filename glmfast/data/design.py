"""A design matrix as pieces that the kernel reads in place.

Every piece names the design columns that it fills, so pieces may interleave. With an intercept, column 0 is the
constant and no piece fills it. A code past the last level, or a negative one, makes that row's predictor NaN.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmfast.data.groups import Groups
from glmfast.data.splines import BSplines

MAX_COLUMNS = 20_000  # the information matrix of that many takes 3.2 GB
READABLE = frozenset(map(np.dtype, ("float64", "float32", "int64", "int32", "uint8", "bool")))


class Numeric(NamedTuple):
    """Columns of numbers."""

    columns: np.ndarray  # int32: the design column of each column of `values`
    values: np.ndarray  # rows x columns, of a type in READABLE, with any strides

    @property
    def dense(self) -> bool:
        return True

    def cut(self, start: int, stop: int) -> Numeric:
        return Numeric(self.columns, self.values[start:stop])


class Indicators(NamedTuple):
    """One column per level of a factor, holding 1 (or `values`) in that level's rows."""

    columns: np.ndarray  # int32: the design column of each level, or -1 for a level that has none
    codes: np.ndarray  # contiguous integers of 1, 2 or 4 bytes
    values: np.ndarray | None = None  # contiguous float64

    @property
    def dense(self) -> bool:
        return False

    def cut(self, start: int, stop: int) -> Indicators:
        return Indicators(self.columns, self.codes[start:stop], cut(self.values, start, stop))


class Contrasts(NamedTuple):
    """Columns that hold ``table[code]`` (times `values`), for codings other than indicators."""

    columns: np.ndarray  # int32: the design column of each column of `table`
    codes: np.ndarray
    table: np.ndarray  # levels x columns, C-contiguous float64
    values: np.ndarray | None = None

    @property
    def dense(self) -> bool:
        return True

    def cut(self, start: int, stop: int) -> Contrasts:
        return Contrasts(self.columns, self.codes[start:stop], self.table, cut(self.values, start, stop))


class Sparse(NamedTuple):
    """Compressed sparse rows, with no column repeated in a row."""

    columns: np.ndarray  # int32: the design column of each sparse column
    row_starts: np.ndarray  # contiguous int64, one more than the rows
    indices: np.ndarray  # contiguous int32
    values: np.ndarray  # contiguous float64

    @property
    def dense(self) -> bool:
        return False

    def cut(self, start: int, stop: int) -> Sparse:
        return self._replace(row_starts=self.row_starts[start : stop + 1])


class Splines(NamedTuple):
    """Columns that hold the products of some variables' B-splines (times `values`), combined by `table`.

    With `codes`, each level has such columns of its own, which are zero in the other levels' rows.
    """

    columns: np.ndarray  # int32, flat: for each level, the design column of each column of `table`, or -1
    x: tuple[np.ndarray, ...]  # of types in READABLE
    bases: tuple[BSplines, ...]
    table: np.ndarray  # products (the last variable's varying fastest) x columns, C-contiguous float64
    codes: np.ndarray | None = None
    values: np.ndarray | None = None

    @property
    def dense(self) -> bool:
        return False

    def cut(self, start: int, stop: int) -> Splines:
        codes, values = cut(self.codes, start, stop), cut(self.values, start, stop)
        return Splines(self.columns, tuple(x[start:stop] for x in self.x), self.bases, self.table, codes, values)


Piece = Numeric | Indicators | Contrasts | Sparse | Splines


class Design(NamedTuple):
    """The model matrix of some rows."""

    pieces: tuple[Piece, ...]
    n_rows: int
    n_columns: int  # the intercept included
    intercept: bool
    groups: tuple[Groups, ...] = ()  # factors whose effects have no columns
    parts: tuple[Design, ...] = ()  # those of the rows' other linear predictors

    def cut(self, start: int, stop: int) -> Design:
        """Rows `start` to `stop`, with nothing copied."""
        pieces = tuple(piece.cut(start, stop) for piece in self.pieces)
        groups = tuple(each.cut(start, stop) for each in self.groups)
        parts = tuple(each.cut(start, stop) for each in self.parts)
        return Design(pieces, min(stop, self.n_rows) - start, self.n_columns, self.intercept, groups, parts)


def cut(values: np.ndarray | None, start: int, stop: int) -> np.ndarray | None:
    """Slice a per-row array that may be absent."""
    return None if values is None else values[start:stop]
