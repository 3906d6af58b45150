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
LARGE_FACTOR = 2000  # levels, from which a factor is eliminated and takes no part in that matrix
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


def large_factor(design: Design) -> Indicators | None:
    """The plain factor that has most of the columns, if it is large."""
    if design.n_columns < LARGE_FACTOR:
        return None
    plain = [piece for piece in design.pieces if isinstance(piece, Indicators) and piece.values is None]
    sizes = [np.count_nonzero(piece.columns >= 0) for piece in plain]
    n_others = design.n_columns - max(sizes, default=0)
    # The other columns are copied out in full, which must cost less than the matrix that it saves.
    if max(sizes, default=0) < max(LARGE_FACTOR, 4 * n_others) or design.n_rows * n_others > 5 * design.n_columns**2:
        return None
    return plain[int(np.argmax(sizes))]


def check_square(n_columns: int) -> None:
    """Refuse what needs a matrix over all of too many coefficients."""
    if n_columns > MAX_COLUMNS + 1:
        raise ValueError(
            f"That needs a full matrix over all {n_columns:,} coefficients, and a model can have {MAX_COLUMNS:,} for "
            "that. Past it, one factor in memory can be fitted by maximum likelihood or under a ridge, with bse, "
            "Wald tests and predictions. For the rest, absorb the factor, as in 'y ~ x | id'."
        )


def cut(values: np.ndarray | None, start: int, stop: int) -> np.ndarray | None:
    """Slice a per-row array that may be absent."""
    return None if values is None else values[start:stop]
