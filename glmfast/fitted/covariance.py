"""The ways to read a covariance: standard errors, the variances of rows and of contrasts, and the whole matrix.

A *contrast* is a row of multipliers of the covariance's working coefficients.
"""

from typing import Any, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Numeric, Sparse, Splines
from glmfast.engine.compact import Compact
from glmfast.engine.estimate import Covariance
from glmfast.fitted.cr2 import ClusterFreedom, KeptFreedom


class Sandwich(NamedTuple):
    """A robust covariance, which takes the place of the model's own."""

    covariance: Covariance
    label: str  # for the summary
    n_clusters: tuple[int, ...] = ()  # for each way of clustering
    cr2: ClusterFreedom | KeptFreedom | None = None  # this and the next are as in `Reference`
    unseen: tuple[np.ndarray, ...] = ()
    codes: tuple[np.ndarray, ...] = ()  # each row's cluster, for each way; they go when the rows go
    asked: tuple[Any, ...] = ()  # the arguments of `Fit.robust`, which go likewise
    tests: tuple[np.ndarray, np.ndarray] | None = None  # each coefficient's standard error and df, once known

    @property
    def kept_cr2(self) -> KeptFreedom | None:
        """What may be stored of `cr2`."""
        return self.cr2 and self.cr2.kept(as_contrasts(self.covariance))

    def __reduce__(self) -> tuple[Any, ...]:
        return Sandwich, (self.covariance, self.label, self.n_clusters, self.kept_cr2, self.unseen)


def scaled(covariance: Covariance, factor: float) -> Covariance:
    """The covariance times a number."""
    return covariance if factor == 1 else Covariance(covariance.basis, covariance.matrix * factor)


def coefficient_errors(covariance: Covariance, factor: float = 1.0) -> np.ndarray:
    """The standard errors of the user's coefficients, under the covariance times `factor`."""
    if isinstance(covariance.matrix, Compact):
        return covariance.basis.to_user(np.sqrt(factor * covariance.matrix.diagonal()))
    return covariance.basis.standard_errors(covariance.matrix, factor)


def full_matrix(covariance: Covariance) -> np.ndarray:
    """The covariance of the user's coefficients, as a new array."""
    return covariance.basis.covariance_to_user(np.asarray(covariance.matrix))


def as_contrasts(covariance: Covariance, multipliers: np.ndarray | None = None) -> np.ndarray:
    """The contrasts for rows of multipliers of the user's coefficients; by default, for each of those alone."""
    if isinstance(covariance.matrix, Compact) and multipliers is not None:
        return multipliers[..., covariance.basis.columns]
    each = covariance.basis.matrix()
    return each if multipliers is None else multipliers @ each


def contrast_variances(covariance: Covariance, contrasts: np.ndarray) -> np.ndarray:
    """The variance of each contrast, whose multipliers lie along the last axis."""
    return (contrasts @ covariance.matrix * contrasts).sum(axis=-1)


def working_rows(basis: Basis, chunk: Chunk) -> rows.Rows:
    """A chunk's rows in this basis. Sparse ones and splines are made dense for a model that centred their columns."""
    design = chunk.design
    in_place = [piece.columns for piece in design.pieces if isinstance(piece, Sparse | Splines)]
    if (
        in_place
        and basis.shift is not None
        and np.isin(basis.columns[basis.shift != 0], np.concatenate(in_place)).any()
    ):
        plain = plain_basis(design.n_columns)
        values = rows.Rows(design, plain).take(np.arange(design.n_rows, dtype=np.int64))
        design = design._replace(pieces=(Numeric(plain.columns[design.intercept :], values[:, design.intercept :]),))
    return rows.Rows(design, basis)


def predictor_variance(covariance: Covariance, chunk: Chunk) -> np.ndarray:
    """The variance of each row's linear predictor."""
    if isinstance(compact := covariance.matrix, Compact):
        parts = rows.Rows(chunk.design, covariance.basis).predict(np.vstack([compact.own, compact.loadings]))
        return parts[0] + np.einsum("ki,ki->i", parts[1:], parts[1:])
    forms = working_rows(covariance.basis, chunk).quadratic(covariance.matrix)
    return np.maximum(forms, 0, out=forms)  # rounding can take a zero below zero
