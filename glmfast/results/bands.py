"""Intervals for the mean of new rows."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Numeric, Sparse
from glmfast.data.encoder import Encoded
from glmfast.engine import tasks
from glmfast.engine.estimate import Covariance
from glmfast.families.base import Family
from glmfast.results.estimates import Estimates, breaks
from glmfast.results.model import checked_means, for_each_row, means


class Band(NamedTuple):
    """A prediction and its interval for each row.

    Attributes
    ----------
    mean, lower, upper
        On the scale of the response.
    eta, eta_se
        The linear predictor and its standard error.
    """

    mean: Any
    lower: Any
    upper: Any
    eta: Any
    eta_se: Any


def _centrable(basis: Basis, chunk: Chunk) -> Chunk:
    """Sparse rows are made dense, a chunk at a time, for a model whose columns were centred."""
    design = chunk.design
    if basis.shift is None or not basis.shift.any() or not any(isinstance(piece, Sparse) for piece in design.pieces):
        return chunk
    columns = plain_basis(design.n_columns)
    values = rows.Rows(design, columns).take(np.arange(design.n_rows, dtype=np.int64))
    piece = Numeric(columns.columns[design.intercept :], values[:, design.intercept :])
    return chunk._replace(design=design._replace(pieces=(piece,)))


def predictor_variance(covariance: Covariance, chunk: Chunk) -> np.ndarray:
    """x' covariance x for each row."""
    forms = rows.Rows(_centrable(covariance.basis, chunk).design, covariance.basis).quadratic(covariance.matrix)
    return np.maximum(forms, 0, out=forms)  # rounding can take a zero below zero


def limit_means(family: Family, eta: np.ndarray) -> np.ndarray:
    """The mean at each eta, or the end of the mean's range where eta is past an edge."""
    valid, mu = family.valid, means(family, eta)
    at_lower, at_upper = valid.means[:: 1 if valid.increasing else -1]
    mu[eta <= valid.predictors.lower], mu[eta >= valid.predictors.upper] = at_lower, at_upper
    return mu


def _band(
    family: Family,
    params: np.ndarray,
    covariance: Covariance,
    probe: np.ndarray | None,
    critical: float,
    invalid: str,
    chunk: Chunk,
) -> np.ndarray:
    eta = tasks.predictor(plain_basis(len(params)), params, chunk)
    mean, eta_se = checked_means(family, eta, chunk, invalid), np.sqrt(predictor_variance(covariance, chunk))
    if probe is not None:
        eta_se[breaks(probe, chunk)] = np.nan
    half = np.where(np.isnan(mean), np.nan, eta_se) * (critical if family.valid.increasing else -critical)
    return np.array([mean, limit_means(family, eta - half), limit_means(family, eta + half), eta, eta_se])


def mean_band(fit: Estimates, encoded: Encoded, critical: float, invalid: str) -> np.ndarray:
    """The five rows of a `Band`, with eta +- critical * eta_se mapped through the link."""
    if fit.on_boundary:
        raise ValueError(
            "The maximum is on the edge of the valid range, where Wald intervals do not hold. Use predict() for the "
            "means, and a bootstrap or a link with no edge for their intervals."
        )
    if reason := fit._record.no_inference:
        raise ValueError(f"This fit has no intervals. {reason}")
    separation = fit._estimate.separation
    probe = separation.probe if separation else None
    return for_each_row(encoded, partial(_band, fit.family, fit._params, fit._covariance, probe, critical, invalid))
