"""One sweep of the rows: what is asked of it, and what it gives. src/sums.pxd has the same two records."""

from __future__ import annotations

from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast._native.enums import Total, Want
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.families.base import Family

if TYPE_CHECKING:
    from glmfast._native.shared import SharedRows

_N_TOTALS = int(Total.N_TOTALS)


class Request(NamedTuple):
    """What a sweep is to work out."""

    coef: np.ndarray
    want: int = Want.SCORE_ONLY
    move: np.ndarray | None = None  # the step that led to `coef`, if its movement is to be measured
    scale_share: float = 0.0  # these two give each row's scale of movement
    scale_floor: float = 0.0
    near: float = 0.0  # within this of an edge, negative curvature is left out
    extents: bool = False  # whether to bound each column's largest |x|


class Sums(NamedTuple):
    """The sums of a sweep, as views of the one array that the kernel fills."""

    values: np.ndarray
    n_coef: int

    @property
    def valid(self) -> bool:
        """Whether every row's eta is inside the valid range. If not, the rest are unfinished."""
        return not self.values[Total.INVALID]

    @property
    def deviance(self) -> float:
        return float(self.values[Total.DEVIANCE])

    @property
    def pearson(self) -> float:
        return float(self.values[Total.PEARSON])

    @property
    def eta_min(self) -> float:
        return -float(self.values[Total.MINUS_ETA_MIN])

    @property
    def eta_max(self) -> float:
        return float(self.values[Total.ETA_MAX])

    @property
    def extents(self) -> np.ndarray:
        return self.values[_N_TOTALS : _N_TOTALS + self.n_coef]

    @property
    def score(self) -> np.ndarray:
        return self.values[_N_TOTALS + self.n_coef : _N_TOTALS + 2 * self.n_coef]

    @property
    def information(self) -> np.ndarray:
        return self.values[_N_TOTALS + 2 * self.n_coef :].reshape(self.n_coef, self.n_coef)

    def without_information(self) -> Sums:
        return Sums(self.values[: _N_TOTALS + 2 * self.n_coef], self.n_coef)

    def merge(self, other: Sums) -> Sums:
        """The sums of both sets of rows."""
        return Sums(rows.merge_sums(self.values, other.values, self.n_coef), self.n_coef)


def python_terms(family: Family, chunk: Chunk, eta: np.ndarray) -> np.ndarray:
    """The rows of `Terms`. The family sees present rows alone, and only if all their predictors are valid."""
    present, y, weights, n_rows = chunk.present, chunk.y, chunk.weights, len(eta)
    if present is not None:
        y, eta, weights = y[present], eta[present], None if weights is None else weights[present]
    lower, upper = family.predictor_domain
    if not len(eta) or not lower < eta.min() <= eta.max() < upper:
        return np.zeros((5, n_rows))
    with np.errstate(all="ignore"):  # a trial step may overflow; the loop then shortens it
        terms = family.row_terms(y, weights, eta)
    if present is None:
        return terms
    spread = np.zeros((5, n_rows))
    spread[:, present] = terms
    return spread


def chunk_sums(basis: Basis, family: Family, request: Request, chunk: Chunk) -> Sums:
    """One sweep of a chunk. For a family or link written in Python, its three stages run apart."""
    if chunk.every > 1 and not family.compiled:  # thin it in pieces long enough to be worth a call to Python
        length, whole = rows.BLOCK_ROWS * max(1, 128 // chunk.every), chunk._replace(every=1)
        length = min(length, 1 + chunk.design.n_rows // chunk.every)
        pieces = (whole.cut(start, start + length) for start in range(0, chunk.design.n_rows, length * chunk.every))
        return reduce(Sums.merge, (chunk_sums(basis, family, request, piece) for piece in pieces))
    kernel = rows.Rows(chunk.design, basis, chunk, family.kernel_model)
    if family.compiled:
        return Sums(kernel.sums(request), len(request.coef))
    eta = kernel.predict(request.coef)
    return Sums(kernel.sums_of_terms(request, eta, python_terms(family, chunk, eta)), len(request.coef))


def kernel_of(source: Source, basis: Basis, family: Family) -> rows.Rows | SharedRows | None:
    """What sweeps all the rows without calling Python, if anything can."""
    if source.brief is None or not family.compiled:
        return None
    chunk, n_parts, threads = source.brief
    if n_parts == 1:
        return rows.Rows(chunk.design, basis, chunk, family.kernel_model)
    from glmfast.engine.sharing import shared_rows

    return shared_rows(partial(rows.Rows, chunk.design, basis, chunk, family.kernel_model), n_parts, threads)


def sweep(source: Source, basis: Basis, family: Family, request: Request) -> Sums:
    """The sums over all rows."""
    if kernel := kernel_of(source, basis, family):
        return Sums(kernel.sums(request), len(request.coef))
    return source.reduce(partial(chunk_sums, basis, family, request), Sums.merge)
