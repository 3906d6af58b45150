"""What a fit found. It holds no rows."""

from typing import NamedTuple

import numpy as np

from glmfast.data.basis import Basis
from glmfast.engine.edge import EdgeRows
from glmfast.engine.records import Figures


class Covariance(NamedTuple):
    """Of the working coefficients of `basis`, in which quadratic forms do not cancel."""

    basis: Basis
    matrix: np.ndarray  # for a large factor a `Compact`, which serves as one; the basis then only picks columns


class Separation(NamedTuple):
    """The part of the model that has no finite estimate."""

    n_rows: int  # fitted exactly, in the limit
    unbounded: np.ndarray  # a mask over the design's columns
    probe: np.ndarray  # user coefficients that give |x @ probe| > 1 only for rows with no finite predictor


class Smoothing(NamedTuple):
    """The penalties that were chosen for a model's smooths, and what they leave of each."""

    ridge: np.ndarray  # its diagonal, over the design's columns
    edf: np.ndarray  # the effective degrees of freedom of each column
    ranks: np.ndarray  # for the test of each smooth that is not a random effect
    metrics: tuple[np.ndarray, ...]  # and X'WX of its columns, which measures the size of its curve
    dispersion: float  # the one that maximises the restricted likelihood


class Absorption(NamedTuple):
    """What is kept of absorbed factors, beside their effects."""

    n_singletons: float  # this and the next count the rows that were dropped
    n_separated: float
    weight_per_level: float  # of the largest factor
    projections: tuple[np.ndarray, ...]  # of the working columns on each factor's effects: columns x levels
    variances: np.ndarray | None  # of a lone factor's effects, given the coefficients, for a dispersion of 1
    corrected: bool = False  # for bias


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
    absorption: Absorption | None = None
    n_equations: int = 0  # the independent equations that the coefficients were made to satisfy
    pinned: tuple[int, ...] = ()  # the columns whose coefficients those equations fix outright
    smoothing: Smoothing | None = None

    @property
    def params(self) -> np.ndarray:
        """User coefficients, with zero for aliased columns."""
        return self.basis.to_user(self.coef)
