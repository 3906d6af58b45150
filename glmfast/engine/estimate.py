"""What a fit found. It holds no rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmfast.data.basis import Basis
from glmfast.engine.edge import EdgeRows
from glmfast.engine.records import Figures


class Covariance(NamedTuple):
    """Of the working coefficients of `basis`, in which quadratic forms do not cancel."""

    basis: Basis
    matrix: np.ndarray


class Separation(NamedTuple):
    """The part of the model that has no finite estimate."""

    n_rows: int  # fitted exactly, in the limit
    unbounded: np.ndarray  # a mask over the design's columns
    probe: np.ndarray  # user coefficients that give |x @ probe| > 1 only for rows with no finite predictor


class Estimate(NamedTuple):
    basis: Basis  # without the aliased columns
    coef: np.ndarray  # working coefficients
    covariance: Covariance  # for a dispersion of 1; under separation, of the finite part alone
    figures: Figures
    nobs: float
    failure: str | None = None  # why it did not converge
    probe: np.ndarray | None = None  # as in Separation, for rows that need an aliased column
    edge: EdgeRows | None = None
    separation: Separation | None = None
    dependent: tuple[int, ...] = ()  # the kept columns that some dropped column is a combination of
    df_effects: int = 0  # the degrees of freedom of effects by level, which `coef` leaves out
    n_equations: int = 0  # the independent equations that the coefficients were made to satisfy
    pinned: tuple[int, ...] = ()  # the columns whose coefficients those equations fix outright

    @property
    def params(self) -> np.ndarray:
        """User coefficients, with zero for aliased columns."""
        return self.basis.to_user(self.coef)
