"""Sandwich covariances: the inverse information on either side of the scatter of the scores."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import Any, TypeVar

import numpy as np

from glmfast._native import rows
from glmfast.base.errors import choose, warn
from glmfast.data.chunk import Chunk
from glmfast.data.tally import Fault, fault_in, merge_faults
from glmfast.engine.estimate import Covariance
from glmfast.inference.clusters import cluster_scores
from glmfast.inference.point import Point, require_wald, weighted
from glmfast.results.estimates import Estimates
from glmfast.results.findings import lost_errors
from glmfast.results.reference import unseen_by

_FEW_CLUSTERS = 50  # with fewer, the default is CR2
_Fit = TypeVar("_Fit", bound=Estimates)
_Scatter = tuple[np.ndarray, float, Fault]  # with the deviance, and the rows of leverage 1


def _row_scatter(point: Point, power: int, chunk: Chunk) -> _Scatter:
    """The sum of score score' / (1 - leverage)^power."""
    _, terms, deviance = point.terms(chunk)
    squares, exact = weighted(weighted(terms.score, chunk.weights) ** 2, chunk.freq_weights), Fault()
    if power:
        leverage = point.leverage(chunk, terms)
        exact = fault_in(chunk, leverage == 1, leverage)
        if not exact.n_rows:
            squares /= (1 - leverage) ** power
    return rows.Rows(chunk.design, point.covariance.basis).accumulate(None, squares)[1], deviance, exact


def _merge(a: _Scatter, b: _Scatter) -> _Scatter:
    return a[0] + b[0], a[1] + b[1], merge_faults(a[2], b[2])


def _independent_scatter(fit: Estimates, kind: str) -> np.ndarray:
    task = partial(_row_scatter, Point.of(fit), {"HC2": 1, "HC3": 2}.get(kind, 0))
    scatter, deviance, exact = fit._training.source.reduce(task, _merge)
    fit._check_deviance(deviance)
    if exact.n_rows:
        raise ValueError(
            f"{kind} divides by 1 - leverage, but {exact.describe('the leverage')}, which has a coefficient to "
            "itself. Merge its level with another, or use 'HC1'."
        )
    return scatter


def _sandwich(fit: Estimates, scatter: np.ndarray) -> Covariance:
    basis, bread = fit._estimate.covariance
    matrix = bread @ scatter @ bread
    return Covariance(basis, (matrix + matrix.T) / 2)


def _by_rows(fit: _Fit, kind: str) -> _Fit:
    if kind == "CR2":
        raise ValueError("CR2 is for clustered errors. Pass cluster=, or use 'HC2', which is the same for single rows.")
    scatter = _independent_scatter(fit, kind) * (fit.nobs / fit.df_resid if kind == "HC1" else 1)
    record = fit._record._replace(
        robust=f"robust ({kind})", n_clusters=(), cluster_whitening=None, cluster_roots=(), cluster_unseen=None
    )
    return fit._with_covariance(_sandwich(fit, scatter), record)


def _by_clusters(fit: _Fit, kind: str | None, cluster: Any) -> _Fit:
    if kind in ("HC2", "HC3"):
        raise ValueError(f"With cluster, kind must be 'CR2', 'HC0' or 'HC1', not {kind!r}.")
    bread, unseen = fit._estimate.covariance.matrix, None
    if not len(bread):  # every coefficient is separated, so there is nothing to adjust
        kind = "HC0"
    found = cluster_scores(fit, cluster, _FEW_CLUSTERS if kind is None else inf if kind == "CR2" else 0)
    scatter = found.scatter * ((fit.nobs - 1) / fit.df_resid if kind == "HC1" else 1)
    groups = (f"{name or 'id'} ({count:,} clusters)" for name, count in zip(found.names, found.counts, strict=True))
    if kind is None and found.unadjusted and np.isfinite(bread).all():  # by name, HC0 and HC1 give the textbook numbers
        unseen = unseen_by(found.unadjusted, bread, fit._least_dispersion)
    record = fit._record._replace(
        robust=f"clustered by {' and '.join(groups)}, {'CR2' if found.roots else kind or 'HC0'}",
        n_clusters=found.counts,
        cluster_whitening=found.whitening,
        cluster_roots=found.roots,
        cluster_unseen=unseen,
    )
    return fit._with_covariance(_sandwich(fit, scatter), record, found.codes)


def robust(fit: _Fit, kind: str | None, cluster: Any) -> _Fit:
    """As `Fit.robust`."""
    if kind is not None:
        choose("kind", kind, ("HC0", "HC1", "HC2", "HC3", "CR2"))
    require_wald(fit, "robust errors")
    if fit.df_resid <= 0:
        raise ValueError("Robust errors come from residuals, and this fit has none. Use fewer coefficients.")
    result = _by_rows(fit, kind or "HC3") if cluster is None else _by_clusters(fit, kind, cluster)
    if text := lost_errors(result):
        warn(text)
    return result
