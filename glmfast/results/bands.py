"""Intervals for new rows: for their means, and for their responses."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.base.errors import warn
from glmfast.base.threads import reduce_in_order
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Numeric, Sparse
from glmfast.data.encoder import Encoded
from glmfast.data.inputs import per_row
from glmfast.engine import tasks
from glmfast.engine.estimate import Covariance
from glmfast.engine.tasks import means
from glmfast.families.base import Family
from glmfast.results.estimates import Estimates, breaks
from glmfast.results.model import checked_means, for_each_row
from glmfast.results.reference import NO_VARIANCE, Reference, critical_value
from glmfast.results.simulation import threads_of

_ROWS_AT_ONCE = 16_384
_DENSE_AT_ONCE = 1 << 20  # numbers
_SLIGHT = 0.02  # a ratio of standard errors below which the first guess at the worst mix is as good as any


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


def _row_df(reference: Reference, basis: Basis, chunk: Chunk) -> np.ndarray | float:
    """The degrees of freedom of each row's linear predictor."""
    if not reference.varies:
        return reference.df
    kernel, n_rows = rows.Rows(_centrable(basis, chunk).design, basis), chunk.design.n_rows
    blocks = np.array_split(np.arange(n_rows, dtype=np.int64), n_rows * len(basis.columns) // _DENSE_AT_ONCE + 1)
    return np.concatenate([reference.each(kernel.take(block)) for block in blocks])


class _MeanBand(NamedTuple):
    """A task for new rows."""

    family: Family
    params: np.ndarray
    covariance: Covariance
    least_variance: Covariance | None  # under a sandwich
    reference: Reference  # of the tests
    as_asked: Reference | None  # of the interval, if that names its own method
    probe: np.ndarray | None
    alpha: float
    invalid: str

    def figures(self, chunk: Chunk) -> np.ndarray:
        """The rows of a `Band`, half the interval's width in eta, and 1 where a sandwich shows no variance."""
        family, basis = self.family, self.covariance.basis
        eta = tasks.predictor(plain_basis(len(self.params)), self.params, chunk)
        mean, variance = checked_means(family, eta, chunk, self.invalid), predictor_variance(self.covariance, chunk)
        df, unseen = _row_df(self.reference, basis, chunk), np.zeros(len(eta), bool)
        if self.least_variance is not None:
            unseen = (variance < predictor_variance(self.least_variance, chunk)) | (np.isnan(df) & ~np.isnan(variance))
            variance[unseen] = np.nan
        eta_se = np.sqrt(variance)
        if self.probe is not None:
            eta_se[breaks(self.probe, chunk)] = np.nan
        critical = critical_value(self.alpha, df if self.as_asked is None else _row_df(self.as_asked, basis, chunk))
        half = np.where(np.isnan(mean), np.nan, eta_se) * critical
        ends = limit_means(family, eta - half), limit_means(family, eta + half)
        return np.array([mean, *ends[:: 1 if family.valid.increasing else -1], eta, eta_se, half, unseen])


def _band_and_width(
    fit: Estimates, encoded: Encoded, alpha: float, method: str | None, invalid: str
) -> tuple[np.ndarray, np.ndarray]:
    as_asked = None if method is None else fit._reference(method)
    if fit.on_boundary:
        raise ValueError(
            "The maximum is on the edge of the valid range, where Wald intervals do not hold. Use predict() for the "
            "means, and a bootstrap or a link with no edge for their intervals."
        )
    if reason := fit._record.no_inference:
        raise ValueError(f"This fit has no intervals. {reason}")
    separation = fit._estimate.separation
    probe = separation.probe if separation else None
    covariance = fit._covariance
    least = covariance._replace(matrix=fit._least_variance) if fit._robust else None
    task = _MeanBand(fit.family, fit._params, covariance, least, fit._reference(), as_asked, probe, alpha, invalid)
    figures = for_each_row(encoded, task.figures)
    if least is not None and (unseen := figures[6] == 1).any():
        which = f"{unseen.sum():,} of these rows (the first is row {unseen.argmax()})"
        warn(f"There is no interval for {which}: {NO_VARIANCE}.")
    return figures[:5], figures[5]


def mean_band(fit: Estimates, encoded: Encoded, alpha: float, method: str | None, invalid: str) -> np.ndarray:
    """The five rows of a `Band`, with the interval for eta mapped through the link."""
    return _band_and_width(fit, encoded, alpha, method, invalid)[0]


def _extreme_response(family: Family, eta: np.ndarray, score: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """The quantile at a normal `score`, around the mean at eta."""
    mu = limit_means(family, eta)
    inside = family.mean_domain.contains(mu)  # at its ends the response is the mean
    if inside.any():
        at = slice(None) if inside.all() else inside
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            mu[at] = family.law_at(mu[at], dispersion[at]).at_score(score[at])
    return mu


def _observation_limits(
    family: Family, eta: np.ndarray, eta_se: np.ndarray, dispersion: float, weights: np.ndarray, critical: float
) -> np.ndarray:
    """The extreme responses on a circle of radius `critical` in two normal scores: of the estimate, and of the noise.

    This is the first-order reliability method. It is exact where the errors add, as in a linear model, and it becomes
    the family's own quantile as eta_se vanishes, and the interval for the mean as the noise does.
    """
    n_rows, own = len(eta), dispersion / weights
    information = family.row_terms(means(family, eta), weights, eta)[3]
    ratio = eta_se * np.sqrt(information / own)  # of the two errors, on the link scale
    # That is the tangent of the angle at which errors that add are extreme. Try one to each side in case they do not.
    if len(wide := np.flatnonzero(ratio > _SLIGHT)):
        eta, eta_se, own = (np.concatenate([each, each[wide], each[wide]]) for each in (eta, eta_se, own))
        ratio = np.concatenate([ratio, ratio[wide] / 2, 2 * ratio[wide]])
    ratio = np.minimum(ratio, 1e100)
    score = np.array([[-critical], [critical]]) / np.sqrt(1 + ratio * ratio)
    moved = eta + score * (ratio * eta_se if family.valid.increasing else -ratio * eta_se)
    found = _extreme_response(family, moved.ravel(), score.ravel(), np.concatenate([own, own])).reshape(2, -1)
    for row, extreme in zip(found, (np.minimum, np.maximum), strict=True):
        row[wide] = extreme(row[wide], extreme(*row[n_rows:].reshape(2, -1)))
    return found[:, :n_rows]


def _ignores_weights(family: Family) -> bool:
    """Whether a weight only multiplies the log-likelihood, as the Weibull's does, and leaves the scatter alone."""
    if not family.fixed_dispersion:
        return False
    law = family.law_at(means(family, np.full(2, family.valid.inside)), np.array([1, 1 / 7]))
    if law.spacing is not None:
        return False
    with np.errstate(all="ignore"):
        light, heavy = law.cdf(law.at_score(np.ones(2))[[0, 0]])
    return bool(light == heavy)


def new_weights(given: Any, n_rows: int) -> np.ndarray:
    """The prior weights of new observations, from a `weights` argument."""
    weights: Any = per_row(1.0 if given is None else given, n_rows, "weights")
    if given is not None and (bad := (weights <= 0) | (weights == np.inf)).any():
        raise ValueError(f"weights must be positive and finite, but in row {bad.argmax()} it is {weights[bad][0]:g}.")
    return weights


def observation_band(
    fit: Estimates, encoded: Encoded, alpha: float, method: str | None, invalid: str, weights: Any, given: float | None
) -> np.ndarray:
    """The five rows of a `Band` for a new response of these prior weights, under the dispersion `given` if any."""
    family = fit.family
    if reason := family.no_distribution:
        raise ValueError(f"{family.name} has no intervals for an observation. {reason} Use kind='mean'.")
    encoded.labels.check({"weights": weights})
    band, half = _band_and_width(fit, encoded, alpha, method, invalid)
    if not (dispersion := fit._checked_dispersion(given)) > 0:
        raise ValueError("The fit is exact, so it says nothing of a new observation's scatter. Use more rows.")
    # The noise rests on all the rows, and a clustered mean on far fewer degrees of freedom, which widen its error.
    normal = method == "z" or (method is None and family.fixed_dispersion)
    critical = critical_value(alpha, inf if normal else float(fit.df_resid))
    mean, eta, eta_se = band[0], band[3], half / critical
    ignored = weights is not None and _ignores_weights(family)
    weights = new_weights(weights, len(eta))
    if ignored:
        weights = np.where(np.isnan(weights), np.nan, 1.0)

    def fill(start: int) -> int:
        at: Any = slice(start, start + _ROWS_AT_ONCE)
        if (unknown := np.isnan(mean[at] + eta_se[at] + weights[at])).any():
            band[1:3, at], at = np.nan, start + np.flatnonzero(~unknown)
        if not unknown.all():
            band[1:3, at] = _observation_limits(family, eta[at], eta_se[at], dispersion, weights[at], critical)
        return 0

    reduce_in_order(fill, range(0, len(eta), _ROWS_AT_ONCE), max, threads_of(fit))
    return band
