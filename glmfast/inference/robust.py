"""Sandwich covariances: the inverse information on either side of the scatter of the scores."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast.data.chunk import Chunk
from glmfast.engine.estimate import Covariance
from glmfast.engine.tally import Fault, fault_in, merge_faults
from glmfast.errors import choose
from glmfast.inference.clusters import cluster_scatter
from glmfast.inference.point import Point, require_wald, weighted
from glmfast.results.estimates import Estimates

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


def sandwich(fit: Estimates, kind: str | None, cluster: Any) -> tuple[Covariance, str]:
    """The covariance, and its name for the summary."""
    if kind is None:
        kind = "HC3" if cluster is None else "HC0"
    choose("kind", kind, ("HC0", "HC1", "HC2", "HC3"))
    require_wald(fit, "robust errors")
    if fit.df_resid <= 0:
        raise ValueError("Robust errors come from residuals, and this fit has none. Use fewer coefficients.")
    if cluster is None:
        scatter, name, count = _independent_scatter(fit, kind), f"robust ({kind})", fit.nobs
    elif kind in ("HC2", "HC3"):
        raise ValueError(f"With cluster, kind must be 'HC0' or 'HC1', not {kind!r}.")
    else:
        scatter, groups = cluster_scatter(fit, cluster)
        name, count = f"clustered by {groups}, {kind}", fit.nobs - 1
    basis, bread = fit._estimate.covariance
    matrix = bread @ scatter @ bread * (count / fit.df_resid if kind == "HC1" else 1)
    return Covariance(basis, (matrix + matrix.T) / 2), name
