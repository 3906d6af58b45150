"""Sandwich covariances: the inverse information on either side of the scatter of the scores."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import numpy as np

from glmfast.base.errors import choose, warn
from glmfast.data.chunk import Chunk
from glmfast.data.design import check_square
from glmfast.data.tally import Fault, fault_in, merge_faults
from glmfast.engine.estimate import Covariance
from glmfast.fitted.abilities import Ability
from glmfast.fitted.absorption import partialled
from glmfast.fitted.covariance import Sandwich
from glmfast.fitted.findings import lost_errors
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import unseen_along, unseen_by
from glmfast.fitted.wald import least_dispersion, robust_tests
from glmfast.inference.clusters import cluster_scores, smoothing_ridge
from glmfast.inference.ids import nests_levels
from glmfast.inference.influence import row_leverage

_FEW_CLUSTERS = 50  # with fewer, the default is CR2
_Scatter = tuple[np.ndarray, float, Fault]  # with the deviance, and the rows of leverage 1


def _row_scatter(fit: Fitted, power: int, chunk: Chunk) -> _Scatter:
    """The sum of score score' / (1 - leverage)^power."""
    (scores, deviance), exact = fit.row_scores(chunk), Fault()
    repeats = chunk.freq_weights  # which the scores hold, though each copy of a row adds its own square
    factors = np.ones(chunk.design.n_rows) if repeats is None else (repeats > 0) / np.where(repeats > 0, repeats, 1)
    if power:
        leverage = row_leverage(fit, chunk, fit.row_terms(chunk)[1])
        exact = fault_in(chunk, leverage == 1, leverage)
        if not exact.n_rows:
            factors /= (1 - leverage) ** power
    return fit.score_scatter(chunk, scores, factors), deviance, exact


def _merge(a: _Scatter, b: _Scatter) -> _Scatter:
    return a[0] + b[0], a[1] + b[1], merge_faults(a[2], b[2])


def _independent_scatter(fit: Fitted, kind: str) -> np.ndarray:
    task = partial(_row_scatter, fit.without_rows(), {"HC2": 1, "HC3": 2}.get(kind, 0))
    scatter, deviance, exact = fit.require_training().source.reduce(task, _merge)
    fit.check_unchanged(deviance)
    if exact.n_rows:
        raise ValueError(
            f"{kind} divides by 1 - leverage, but {exact.describe('the leverage')}, which has a coefficient to "
            "itself. Merge its level with another, or use 'HC1'."
        )
    return scatter


def _sandwich(fit: Fitted, scatter: np.ndarray) -> Covariance:
    basis, bread = fit.estimate.covariance
    matrix = bread @ scatter @ bread
    return Covariance(basis, (matrix + matrix.T) / 2)


def _by_rows(fit: Fitted, kind: str) -> Fitted:
    if kind == "CR2":
        raise ValueError("CR2 is for clustered errors. Pass cluster=, or use 'HC2', which is the same for single rows.")
    scatter = _independent_scatter(fit, kind) * (fit.nobs / fit.df_resid if kind == "HC1" else 1)
    return replace(fit, sandwich=Sandwich(_sandwich(fit, scatter), f"robust ({kind})"))


def _by_clusters(fit: Fitted, kind: str | None, cluster: Any) -> Fitted:
    if kind in ("HC2", "HC3"):
        raise ValueError(f"With cluster, kind must be 'CR2', 'HC0' or 'HC1', not {kind!r}.")
    bread, unseen = fit.estimate.covariance.matrix, []
    if not len(bread):  # every coefficient is separated, so there is nothing to adjust
        kind = "HC0"
    found = cluster_scores(fit, cluster, _FEW_CLUSTERS if kind is None else inf if kind == "CR2" else 0)
    scatter = found.scatter * ((fit.nobs - 1) / fit.df_resid if kind == "HC1" else 1)
    groups = (f"{name or 'id'} ({count:,} clusters)" for name, count in zip(found.names, found.counts, strict=True))
    if kind is None and found.unadjusted and np.isfinite(bread).all():  # by name, HC0 and HC1 give the textbook numbers
        known = fit.dispersion * smoothing_ridge(fit)
        unseen = unseen_by([(own + known, count) for own, count in found.unadjusted], bread, least_dispersion(fit))
    if cr2 := found.cr2:
        covariance = cr2.whitening @ cr2.whitening.T
        unseen += [unseen_along(cr2.whitening @ way.own.T, covariance) for way in cr2.ways if len(way.own)]
    label = f"clustered by {' and '.join(groups)}, {'CR2' if cr2 else kind or 'HC0'}"
    sandwich = Sandwich(_sandwich(fit, scatter), label, found.counts, cr2, tuple(unseen), found.codes)
    return replace(fit, sandwich=sandwich)


def _with_absorbed(fit: Fitted, kind: str | None, cluster: Any) -> Fitted:
    """The sandwich of the columns less their projections on the effects.

    CR2 on those columns leaves out the effects' leverage, which is right only if each level lies within one cluster.
    """
    if cluster is None:
        kind = kind or ("HC3" if fit.has(Ability.LEVERAGE) else "HC1")
        if kind in ("HC2", "HC3") and not fit.has(Ability.LEVERAGE):
            raise ValueError(f"{kind} needs leverages, which a fit with several absorbed factors lacks. Use 'HC1'.")
        sandwich = _by_rows(partialled(fit), kind).sandwich
    else:
        if kind in (None, "CR2") and not nests_levels(fit, cluster):
            if kind:
                raise ValueError(
                    "CR2 needs each level of the absorbed factors to lie within one cluster, of rows in memory. Use "
                    "'HC0', or write the other factors as terms, with C()."
                )
            kind = "HC0"
        sandwich = _by_clusters(partialled(fit), kind, cluster).sandwich
    assert sandwich is not None
    return replace(fit, sandwich=sandwich._replace(covariance=sandwich.covariance._replace(basis=fit.estimate.basis)))


def _with_smoothing_bias(fit: Fitted) -> Fitted:
    """A sandwich has only the scatter of a penalised estimate. The model's own covariance allows for its bias too."""
    if fit.estimate.smoothing is None or fit.sandwich is None:
        return fit
    basis, matrix = fit.sandwich.covariance
    pull = basis.to_user(fit.estimate.covariance.matrix) * np.sqrt(fit.dispersion * fit.estimate.smoothing.ridge)
    return replace(fit, sandwich=fit.sandwich._replace(covariance=Covariance(basis, matrix + pull @ pull.T)))


def robust(fit: Fitted, kind: str | None, cluster: Any) -> Fitted:
    """As `Fit.robust`."""
    if kind is not None:
        choose("kind", kind, ("HC0", "HC1", "HC2", "HC3", "CR2"))
    fit.require(Ability.WALD, "robust errors")
    fit.require(Ability.INDEPENDENT_ROWS, "robust errors")
    check_square(len(fit.params))
    if fit.family.several and (kind := kind or "HC0") not in ("HC0", "HC1"):
        raise ValueError(f"{kind} rests on leverage, which is for one linear predictor. Use 'HC0' or 'HC1'.")
    if fit.df_resid <= 0:
        raise ValueError("Robust errors come from residuals, and this fit has none. Use fewer coefficients.")
    if fit.estimate.absorption:
        result = _with_absorbed(fit, kind, cluster)
    else:
        result = _by_rows(fit, kind or "HC3") if cluster is None else _by_clusters(fit, kind, cluster)
    result = _with_smoothing_bias(result)
    assert result.sandwich is not None
    sandwich = result.sandwich._replace(asked=(kind, cluster), tests=robust_tests(result, result.sandwich))
    if text := lost_errors(result := replace(result, sandwich=sandwich)):
        warn(text)
    return result
