"""Intervals for new rows: for their means, and for their responses."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Numeric, Sparse
from glmfast.data.encoder import Encoded
from glmfast.data.inputs import per_row
from glmfast.data.threads import reduce_in_order
from glmfast.engine import tasks
from glmfast.engine.estimate import Covariance
from glmfast.engine.tasks import means
from glmfast.families.base import Family
from glmfast.families.distribution import Averaged
from glmfast.results.estimates import Estimates, breaks
from glmfast.results.model import checked_means, for_each_row
from glmfast.results.simulation import threads_of

_ROWS_AT_ONCE = 16_384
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


def _extreme_response(family: Family, eta: np.ndarray, score: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """The quantile at a normal `score`, around the mean at eta."""
    mu = limit_means(family, eta)
    inside = family.mean_domain.contains(mu)  # at its ends the response is the mean
    if inside.any():
        at = slice(None) if inside.all() else inside
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            mu[at] = family._law(mu[at], dispersion[at]).at_score(score[at])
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
    law = family._law(means(family, np.full(2, family.valid.inside)), np.array([1, 1 / 7]))
    if isinstance(law, Averaged):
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


def observation_band(fit: Estimates, encoded: Encoded, critical: float, invalid: str, weights: Any) -> np.ndarray:
    """The five rows of a `Band` for a new response of these prior weights."""
    family = fit.family
    if reason := family.no_distribution:
        raise ValueError(f"{family.name} has no intervals for an observation. {reason} Use kind='mean'.")
    band = mean_band(fit, encoded, critical, invalid)
    if not fit.dispersion > 0:
        raise ValueError("The fit is exact, so it says nothing of a new observation's scatter. Use more rows.")
    ignored, (mean, _, _, eta, eta_se) = weights is not None and _ignores_weights(family), band
    weights = new_weights(weights, len(eta))
    if ignored:
        weights = np.where(np.isnan(weights), np.nan, 1.0)

    def fill(start: int) -> int:
        at: Any = slice(start, start + _ROWS_AT_ONCE)
        if (unknown := np.isnan(mean[at] + eta_se[at] + weights[at])).any():
            band[1:3, at], at = np.nan, start + np.flatnonzero(~unknown)
        if not unknown.all():
            band[1:3, at] = _observation_limits(family, eta[at], eta_se[at], fit.dispersion, weights[at], critical)
        return 0

    reduce_in_order(fill, range(0, len(eta), _ROWS_AT_ONCE), max, threads_of(fit))
    return band
