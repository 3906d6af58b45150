"""The covariance of a model with one large factor, which is a diagonal plus a matrix of low rank."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmfast.data.design import check_square


@dataclass(frozen=True, eq=False)
class Compact:
    """``diag(own) + loadings.T @ loadings``. Where NumPy needs the whole matrix it is formed, unless too large."""

    own: np.ndarray  # nonzero only for columns of zeros and ones
    loadings: np.ndarray  # few x coefficients

    __array_priority__ = 1.0  # so that ``array @ compact`` comes here

    def __len__(self) -> int:
        return len(self.own)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self)

    def diagonal(self) -> np.ndarray:
        return self.own + np.einsum("kj,kj->j", self.loadings, self.loadings)

    def __mul__(self, factor: float) -> Compact:
        return replace(self, own=self.own * factor, loadings=self.loadings * np.sqrt(factor))

    def __rmatmul__(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.own + rows @ self.loadings.T @ self.loadings

    def __matmul__(self, columns: np.ndarray) -> np.ndarray:
        return self.__rmatmul__(np.asarray(columns).T).T

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        check_square(len(self))
        matrix = self.loadings.T @ self.loadings
        matrix[np.diag_indices(len(self))] += self.own
        return matrix

    def restricted(self, columns: np.ndarray) -> Compact:
        """The covariance of some of the coefficients."""
        return Compact(self.own[columns], np.ascontiguousarray(self.loadings[:, columns]))
