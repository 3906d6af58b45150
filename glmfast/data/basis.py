"""The coordinates in which the sweep works."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from glmfast._native import solver
from glmfast.data.design import check_square


def _dot(values: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """On a large product BLAS wakes its own threads, which then spin and take the cores from ours."""
    return values.dot(vector) if values.size < 5000 else np.einsum("...j,j", values, vector)


class Basis(NamedTuple):
    """Some of a design's columns, rearranged so that X'WX is well conditioned.

    Each column has its `shift` subtracted. Then each column in `replaced` gives way to its row of `combinations`:
    itself plus multiples of earlier columns, or of later ones that are not replaced. The span is the same, so only the
    meaning of the coefficients changes. *Working* coefficients multiply these columns; *user* coefficients multiply
    all the design's own.
    """

    n_columns: int  # of the design
    columns: np.ndarray  # int32, ascending
    shift: np.ndarray | None = None  # only where columns[0] is the intercept
    replaced: np.ndarray | None = None  # int32 positions in `columns`, ascending
    combinations: np.ndarray | None = None

    def to_centred(self, coef: np.ndarray) -> np.ndarray:
        """Coefficients (along the last axis) on the shifted columns, before any is replaced."""
        centred = coef.copy()
        if self.replaced is not None:
            centred[..., self.replaced] = 0
            centred += coef[..., self.replaced] @ self.combinations
        return centred

    def to_user(self, coef: np.ndarray) -> np.ndarray:
        """User coefficients (along the last axis), with zeros for columns left out."""
        own = coef if self.replaced is None else self.to_centred(coef)
        if self.shift is not None and own.ndim == 1:  # several times as quick, which a small fit notices
            return self._spread(solver.uncentre(own, self.shift))
        own = own.copy()
        if self.shift is not None:
            own[..., 0] -= _dot(own, self.shift)
        return self._spread(own)

    def _spread(self, own: np.ndarray) -> np.ndarray:
        if len(self.columns) == self.n_columns:
            return own
        user = np.zeros((*own.shape[:-1], self.n_columns))
        user[..., self.columns] = own
        return user

    def from_user(self, params: np.ndarray) -> np.ndarray:
        """Working coefficients (along the last axis); those of columns left out are ignored."""
        coef = np.take(params, self.columns, axis=-1)
        if self.shift is not None:
            coef[..., 0] += _dot(coef, self.shift)
        if self.replaced is not None and self.combinations is not None:
            for j, combination in zip(self.replaced[::-1], self.combinations[::-1], strict=True):
                own = coef[..., j].copy()
                coef -= own[..., None] * combination
                coef[..., j] = own
        return coef

    def matrix(self) -> np.ndarray:
        """B, with user coefficients = B @ working coefficients. A user constraint row a becomes a @ B."""
        check_square(len(self.columns))
        return self.to_user(np.eye(len(self.columns))).T

    def covariance_to_user(self, covariance: np.ndarray) -> np.ndarray:
        """Of a symmetric matrix."""
        if self.shift is None or self.replaced is not None or len(self.columns) < self.n_columns:
            user = self.to_user(self.to_user(covariance).T)
            return (user + user.T) / 2
        user = covariance.copy()  # only the intercept's row and column change
        user[0] = user[:, 0] = solver.uncentre(covariance[0] - _dot(covariance, self.shift), self.shift)
        return user

    def standard_errors(self, covariance: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """The roots of the diagonal of ``scale * covariance_to_user(covariance)``; NaN where that is negative."""
        if self.replaced is not None:
            return solver.standard_errors(self.covariance_to_user(covariance), None, scale)
        return self._spread(solver.standard_errors(covariance, self.shift, scale))


@lru_cache(maxsize=64)
def plain_basis(n_columns: int) -> Basis:
    """All columns as they are."""
    columns = np.arange(n_columns, dtype=np.int32)
    columns.flags.writeable = False
    return Basis(n_columns, columns)
