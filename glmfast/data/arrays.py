"""Designs from dense and sparse matrices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from glmfast.base.errors import DomainError, listing
from glmfast.base.interval import REAL, Interval
from glmfast.data.alignment import check_order
from glmfast.data.basis import plain_basis
from glmfast.data.design import MAX_COLUMNS, Design, Numeric, Piece, Sparse
from glmfast.data.encoder import Encoded, Encoder
from glmfast.data.inputs import add_exposure, as_numbers, per_row

INTERCEPT = "Intercept"


def _sparse_piece(matrix: Any, columns: np.ndarray) -> Sparse:
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    values = np.ascontiguousarray(as_numbers(rows.data, "X"), float)
    return Sparse(
        columns, np.ascontiguousarray(rows.indptr, np.int64), np.ascontiguousarray(rows.indices, np.int32), values
    )


def matrix_design(X: Any, intercept: bool, argument: str = "X") -> Design:
    """Read an array or a SciPy sparse matrix in place. One dimension is one column."""
    sparse = hasattr(X, "tocsr")
    matrix = X if sparse else as_numbers(X, argument)
    if matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1) if sparse else matrix[:, None]
    if matrix.ndim != 2:
        raise ValueError(f"{argument} must have rows and columns, but its shape is {matrix.shape}.")
    n_rows, n_columns = matrix.shape[0], matrix.shape[1] + intercept
    if n_columns > MAX_COLUMNS + 1 or (n_columns > MAX_COLUMNS and not intercept):
        raise ValueError(
            f"{argument} has {matrix.shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Check that rows are observations, or drop columns."
        )
    columns = plain_basis(n_columns).columns[intercept:]
    piece: Piece = _sparse_piece(matrix, columns) if sparse else Numeric(columns, matrix)
    return Design((piece,), n_rows, n_columns, intercept)


def dense_design(columns: np.ndarray) -> Design:
    """The design whose columns are the rows of this matrix."""
    n_columns, n_rows = columns.shape
    return Design((Numeric(plain_basis(n_columns).columns, columns.T),) * (n_columns > 0), n_rows, n_columns, False)


def row_offset(n_rows: int, offset: Any, exposure: Any) -> np.ndarray | None:
    """The offset of rows to predict, where NaN stands for a missing value."""
    exposure = per_row(exposure, n_rows, "exposure")
    exempt = None if exposure is None else np.isnan(exposure) | (exposure == 0)
    return add_exposure(per_row(offset, n_rows, "offset"), exposure, exempt)


def check_names(names: Sequence[str], n_columns: int, intercept: bool) -> tuple[str, ...]:
    """The names of the columns of X, to which the user may have added the intercept's."""
    checked = (names,) if isinstance(names, str) else tuple(map(str, names))
    if intercept and len(checked) == n_columns + 1 and checked[0] == INTERCEPT:
        checked = checked[1:]
    if len(checked) != n_columns:
        raise ValueError(f"names has {len(checked)} entries for {n_columns} columns; the intercept needs none.")
    if len({*checked, *[INTERCEPT] * intercept}) < n_columns + intercept:
        repeated = next(name for k, name in enumerate(checked) if name in (*checked[:k], *[INTERCEPT] * intercept))
        raise ValueError(f"names must differ from one another and from {INTERCEPT!r}, but {repeated!r} repeats.")
    return checked


class ArrayEncoder(Encoder):
    """Each column of a matrix is a covariate, with one coefficient.

    Parameters
    ----------
    n_columns : int
        The columns of X, without the intercept.
    intercept : bool
    names : sequence of str, optional
        The default is x1, x2, ...
    required : tuple of str
        Which of "offset" and "exposure" new rows must come with.
    """

    def __init__(
        self, n_columns: int, intercept: bool, names: Sequence[str] | None = None, required: tuple[str, ...] = ()
    ) -> None:
        self.n_columns, self.intercept, self.required = n_columns, intercept, required
        self.given_names = None if names is None else check_names(names, n_columns, intercept)

    @cached_property
    def covariates(self) -> tuple[str, ...]:
        return self.given_names or tuple(f"x{k + 1}" for k in range(self.n_columns))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (INTERCEPT,) * self.intercept + self.covariates

    @property
    def terms(self) -> Mapping[str, tuple[int, ...]]:
        return {name: (k + self.intercept,) for k, name in enumerate(self.covariates)}

    @property
    def arguments(self) -> Mapping[str, str | None]:
        return dict.fromkeys(self.required)

    def encode(self, new: Any, offset: Any = None, exposure: Any = None) -> Encoded:
        self._check_required(offset, exposure)
        named = {name: new.get(name) for name in self.covariates} if isinstance(new, Mapping) else {"new": new}
        labels = check_order(named).check({"offset": offset, "exposure": exposure})
        if type(new) is not np.ndarray and (isinstance(new, Mapping) or (self.given_names and hasattr(new, "columns"))):
            new = self._by_name(new)
        if not hasattr(new, "tocsr"):
            new = as_numbers(new, "new")
            if new.ndim < 2:
                new = new.reshape((-1, 1) if self.n_columns == 1 else (1, -1))
        design = matrix_design(new, self.intercept, "new")
        if design.n_columns != self.n_columns + self.intercept:
            raise ValueError(
                f"new has {design.n_columns - self.intercept} columns, but the model has {self.n_columns} "
                f"({listing(self.covariates)}). Leave the intercept out."
            )
        return Encoded(design, row_offset(design.n_rows, offset, exposure), labels=labels)

    def _check_required(self, offset: Any, exposure: Any) -> None:
        for argument in self.required:
            if (offset if argument == "offset" else exposure) is None:
                neutral = "offset=0" if argument == "offset" else "exposure=1"
                raise ValueError(
                    f"The model was fitted with an {argument}, so it needs {argument}= for these rows too. "
                    f"To leave it out, pass {neutral}."
                )

    def _by_name(self, table: Any) -> np.ndarray:
        available = list(table if isinstance(table, Mapping) else getattr(table, "column_names", table.columns))
        if missing := [name for name in self.covariates if name not in available]:
            raise ValueError(f"new lacks {listing(missing)}. Add the columns, or pass an array in the model's order.")
        return np.column_stack(np.broadcast_arrays(*(as_numbers(table[name], name) for name in self.covariates)))

    def _slopes(
        self, coef: np.ndarray, given: Mapping[str, Any], argument: str, offset: float | None, exposure: float | None
    ) -> tuple[float, dict[str, float]]:
        """The constant part of eta, and each covariate's slope; `given` must cover all that matter."""
        self._check_required(offset, exposure)
        slopes = dict(zip(self.covariates, coef[self.intercept :].tolist(), strict=True))
        if unknown := [name for name in given if name not in slopes]:
            raise ValueError(f"The model has no covariate {unknown[0]!r}; it has {listing(slopes)}.")
        if missing := [name for name, slope in slopes.items() if slope and name not in given]:
            raise ValueError(f"{argument} must give every other covariate too, but lacks {listing(missing)}.")
        shift = row_offset(1, offset, exposure)
        return float(coef[0] if self.intercept else 0) + (0.0 if shift is None else float(shift[0])), slopes

    def box_extremes(
        self, coef: np.ndarray, bounds: Mapping[str, Any], offset: float | None, exposure: float | None
    ) -> tuple[tuple[float, dict[str, Any]], tuple[float, dict[str, Any]]]:
        """The least and the greatest linear predictor over a box, each with the corner that gives it."""
        constant, slopes = self._slopes(coef, bounds, "bounds", offset, exposure)
        ends = {name: span_of(name, span) for name, span in bounds.items()}

        def corner(side: bool) -> tuple[float, dict[str, Any]]:
            point = {name: span[(slopes[name] >= 0) == side] for name, span in ends.items()}
            return constant + sum(slopes[name] * value for name, value in point.items() if slopes[name]), point

        return corner(False), corner(True)

    def valid_interval(
        self,
        coef: np.ndarray,
        domain: Interval,
        name: str,
        at: Mapping[str, Any],
        offset: float | None,
        exposure: float | None,
    ) -> Interval:
        """The values of covariate `name` that keep the linear predictor in `domain`, with the others `at`."""
        if name in at:
            raise ValueError(f"at must not fix {name!r}, the covariate that varies.")
        constant, slopes = self._slopes(coef, {**at, name: 0.0}, "at", offset, exposure)
        constant += sum(slopes[other] * float(value) for other, value in at.items())
        if not abs(constant) < inf:
            raise ValueError(f"at must hold finite numbers, not {dict(at)}.")
        if slopes[name]:
            return Interval(*sorted((end - constant) / slopes[name] for end in domain))
        if domain.contains(constant):
            return REAL
        raise DomainError(
            f"No value of {name} is valid: eta stays at {constant:g}, and needs {domain.describe('eta')}."
        )


def span_of(name: str, span: Any) -> tuple[float, float]:
    """The (lower, upper) of one entry of ``bounds``; a single number is both."""
    ends = np.asarray(span, float)
    if ends.shape not in ((), (2,)) or not ends.flat[0] <= ends.flat[-1]:
        raise ValueError(f"bounds[{name!r}] must be a number or (lower, upper) in order, not {span!r}.")
    return float(ends.flat[0]), float(ends.flat[-1])
