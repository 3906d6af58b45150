"""A model with several predictors, joined to the one loop."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from glmfast._native.enums import Curvature, Total, Want
from glmfast.base.interval import REAL
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.cost import sweep_cost
from glmfast.data.source import Source
from glmfast.data.tally import Tally
from glmfast.engine.problem import Problem
from glmfast.engine.records import Constraints, Traits
from glmfast.engine.sums import Request, Sums
from glmfast.families import Gaussian
from glmfast.several.encoder import Part, Role
from glmfast.several.families import COUNTED, Categorical, Hurdle, Multinomial, SeveralFamily, density_of
from glmfast.several.kernel import Stack

# All that the driver asks of a problem's family is the range and the scale of eta. The kernel checks the range of the
# mean's predictor itself, and measures every predictor as if it were a logarithm.
_UNBOUNDED = Gaussian(link="log")
# The loop takes its rounding from the size of the objective, but minus twice a log density can be anything, zero
# included. So each row adds this, which no density in units short of 1e20 can cancel.
_PADDING = 100.0
_ROW_COST = 12.0  # nanoseconds for a row's likelihood
_LEAST_CURVATURE = 1e-8  # of a matrix with a unit diagonal, once its negative eigenvalues have been turned


def _curving_down(information: np.ndarray) -> np.ndarray:
    """With each eigenvalue made positive, so that a step leads away from a saddle (Dauphin and others, 2014)."""
    sizes = np.sqrt(np.abs(information.diagonal()))
    scale = np.outer(sizes := np.where(sizes > 0, sizes, 1.0), sizes)
    with np.errstate(all="ignore"):
        if not np.isfinite(scaled := information / scale).all():
            return information
    values, vectors = np.linalg.eigh(scaled)
    if values[0] > -_LEAST_CURVATURE:
        return information
    return np.asarray(vectors * np.maximum(np.abs(values), _LEAST_CURVATURE) @ vectors.T * scale)


def _as_part(part: Part, positive_only: bool, chunk: Chunk) -> Chunk:
    own = chunk._replace(design=part.design_in(chunk.design))
    return own.without(chunk.y == 0) if positive_only else own


def rows_of(part: Part, family: SeveralFamily, source: Source, every_row: bool = False) -> Source:
    """The rows with a part's design alone. Past a hurdle only the positive ones, unless `every_row` is wanted."""
    positive_only = isinstance(family, Hurdle) and part.role is not Role.ZERO and not every_row
    if part.role in (Role.MEAN, Role.CATEGORY) and not positive_only:
        return source
    return source.changed(partial(_as_part, part, positive_only))


class SeveralProblem(Problem):
    """The working coefficients of all the parts, as one vector with a dense information."""

    one_predictor = False
    usual_start: np.ndarray

    def __init__(
        self,
        source: Source,
        model: SeveralFamily,
        stack: Stack,
        tally: Tally,
        report: Callable[[float], None] | None = None,
    ) -> None:
        super().__init__(source, _UNBOUNDED, stack.joined(), tally, report)
        self.model, self.stack, self.usual_start = model, stack, np.zeros(self.n_coef)
        replicates = isinstance(density_of(model), (*COUNTED, Categorical))
        self.size = tally.weight if replicates else tally.nobs  # the number of observations that the likelihood has

    def on(self, source: Source) -> Self:
        other = copy.copy(self)
        vars(other).pop("loop", None)
        other.source, other.report = source, self.report if source is self.source else None
        return other

    def with_basis(self, basis: Basis) -> Self:
        assert basis is self.basis, "each part has a basis of its own"
        return self.on(self.source)

    @property
    def intercept(self) -> bool:
        return False

    @property
    def separable(self) -> bool:
        """`limits` looks for coefficients that run off, in place of the driver's search among the rows."""
        return False

    @property
    def curvature(self) -> Curvature:
        return Curvature.CANONICAL if isinstance(self.model, Multinomial) else Curvature.GENERAL

    @property
    def padding(self) -> float:
        """What the objective has over minus twice the log-likelihood."""
        return _PADDING * self.size

    def sweep(self, request: Request) -> Sums:
        """Where the loop asks for the expected information, it gets the observed, made positive definite."""
        sums = self.source.reduce(partial(self.stack.sums, request), Sums.merge)
        if self.report is not None:
            self.report(sums.deviance)
        sums.values[Total.PEARSON] *= self.size / self.tally.weight
        sums.values[Total.DEVIANCE] += _PADDING * sums.pearson
        if request.want in (Want.EXPECTED, Want.CONVEX) and sums.valid and self.curvature == Curvature.GENERAL:
            sums.information[:] = _curving_down(sums.information)
        return sums

    def extents(self, source: Source) -> np.ndarray:
        return self.on(source).sweep(Request(self.usual_start, extents=True)).extents

    @property
    def row_information(self) -> float:
        return 0.1 * self.size / self.tally.n_present  # about what one category, or one chance of a zero, has

    @property
    def traits(self) -> Traits:
        count, each = self.stack.likelihood.n_predictors, sweep_cost(self.source.sample.design)
        pairs = count * (count + 1) / 2 if isinstance(self.model, Multinomial) else count
        cost = 1 + pairs * (each.information - each.score) / (each.score + _ROW_COST)
        cost = 1.0 if self.cheap or self.source.lazy else cost
        return Traits(REAL, REAL, 1.0, self.stack.likelihood.model.valid.share, 0.0, self.curvature, cost, 1)

    def kernel(self) -> None:
        return None

    def find_edge(self, coef: np.ndarray, trial: np.ndarray, known: Constraints | None) -> None:
        return None
