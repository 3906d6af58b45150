"""Intervals for new rows: for their means, and for their responses."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np

from glmfast.base.errors import choose, require, warn
from glmfast.base.threads import reduce_in_order
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.encoder import Encoded, Encoder
from glmfast.data.inputs import per_row
from glmfast.engine.estimate import Covariance
from glmfast.engine.tasks import means
from glmfast.families.base import Family
from glmfast.fitted.abilities import Ability
from glmfast.fitted.absorption import lone_factor_variance
from glmfast.fitted.covariance import predictor_variance, working_rows
from glmfast.fitted.figures import checked_dispersion
from glmfast.fitted.labels import by_row
from glmfast.fitted.prediction import checked_means, for_each_row, inestimable, limit_means, linear_predictor
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import NO_VARIANCE, Reference, critical_value
from glmfast.fitted.wald import covariance_of, least_covariance, reference_of, warn_of_least_df

_MOST_SHOWN = 10  # rows of a band, in its repr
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

    def to_frame(self) -> Any:
        """A pandas DataFrame with a column for each attribute."""
        return require("pandas", "formula").DataFrame(self._asdict())

    def __repr__(self) -> str:
        figures = np.column_stack(self)
        n_rows, ends = len(figures), _MOST_SHOWN // 2
        labels = getattr(self.mean, "index", range(n_rows))
        shown = range(n_rows) if n_rows <= _MOST_SHOWN else [*range(ends), *range(n_rows - ends, n_rows)]
        cells = [["", *self._fields], *([str(labels[k]), *map("{:.6g}".format, figures[k])] for k in shown)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in cells]
        if n_rows > _MOST_SHOWN:
            lines.insert(ends + 1, f"... {n_rows - _MOST_SHOWN:,} more rows")
        return "\n".join(lines)


def check_band_request(family: Family, kind: str, invalid: str, **of_observations: object) -> None:
    """Refuse arguments of `predict_interval` that are unknown or have no bearing, or a kind that the family lacks."""
    choose("kind", kind, ("mean", "observation"))
    choose("invalid", invalid, ("raise", "nan"))
    for name, value in of_observations.items():
        if kind == "mean" and value is not None:
            raise ValueError(f"{name} has no bearing on the mean. Leave it out, or pass kind='observation'.")
    if kind == "observation" and (reason := family.no_distribution):
        raise ValueError(f"{family.name} has no intervals for an observation. {reason} Use kind='mean'.")


def labelled_band(encoder: Encoder, encoded: Encoded, figures: np.ndarray) -> Band:
    """A band from its five rows of figures, labelled as the new rows were."""
    return Band(*(by_row(encoder, row, encoded.index) for row in figures))


def _row_df(reference: Reference, basis: Basis, chunk: Chunk) -> np.ndarray | float:
    """The degrees of freedom of each row's linear predictor."""
    if not reference.varies:
        return reference.df
    kernel, n_rows = working_rows(basis, chunk), chunk.design.n_rows
    blocks = np.array_split(np.arange(n_rows, dtype=np.int64), n_rows * len(basis.columns) // _DENSE_AT_ONCE + 1)
    return np.concatenate([reference.each(kernel.take(block)) for block in blocks])


class _MeanBand(NamedTuple):
    """A task for new rows."""

    family: Family
    params: np.ndarray
    covariance: Covariance
    variance: Callable[[Chunk], np.ndarray]  # of each row's linear predictor
    least_variance: Covariance | None  # under a sandwich
    reference: Reference  # of the tests
    as_asked: Reference | None  # of the interval, if that names its own method
    finiteness: np.ndarray | None  # under separation, the test for rows that have no finite predictor
    alpha: float
    invalid: str

    def figures(self, chunk: Chunk) -> np.ndarray:
        """The rows of a `Band`, half the interval's width in eta, and 1 where a sandwich shows no variance."""
        family, basis = self.family, self.covariance.basis
        eta = linear_predictor(self.params, chunk)
        mean, variance = checked_means(family, eta, chunk, self.invalid), self.variance(chunk)
        df, unseen = _row_df(self.reference, basis, chunk), np.zeros(len(eta), bool)
        if self.least_variance is not None:
            unseen = (variance < predictor_variance(self.least_variance, chunk)) | (np.isnan(df) & ~np.isnan(variance))
            variance[unseen] = np.nan
        eta_se = np.sqrt(variance)
        if self.finiteness is not None:
            eta_se[inestimable(self.finiteness, chunk)] = np.nan
        critical = critical_value(self.alpha, df if self.as_asked is None else _row_df(self.as_asked, basis, chunk))
        half = np.where(np.isnan(mean), np.nan, eta_se) * critical
        ends = limit_means(family, eta - half), limit_means(family, eta + half)
        return np.array([mean, *ends[:: 1 if family.valid.increasing else -1], eta, eta_se, half, unseen])


def _band_and_width(
    fit: Fitted, encoded: Encoded, alpha: float, method: str | None, invalid: str
) -> tuple[np.ndarray, np.ndarray]:
    as_asked = None if method is None else reference_of(fit, method)
    fit.require(Ability.WALD, "intervals")
    fit.require(Ability.BANDS, "intervals")
    if method != "z":
        warn_of_least_df(fit)
    separation = fit.estimate.separation
    finiteness = separation.probe if separation else None
    covariance, least = covariance_of(fit), least_covariance(fit)

    def variance(chunk: Chunk) -> np.ndarray:
        if fit.estimate.absorption:
            return fit.dispersion * lone_factor_variance(fit.estimate, chunk)
        if encoded.effect_variance is not None:
            return np.maximum(predictor_variance(covariance, chunk) + encoded.effect_variance[chunk.positions], 0)
        return predictor_variance(covariance, chunk)

    task = _MeanBand(
        fit.family, fit.params, covariance, variance, least, reference_of(fit), as_asked, finiteness, alpha, invalid
    )
    figures = for_each_row(encoded, task.figures)
    if least is not None and (unseen := figures[6] == 1).any():
        which = f"{unseen.sum():,} of these rows (the first is row {unseen.argmax()})"
        warn(f"There is no interval for {which}: {NO_VARIANCE}.")
    return figures[:5], figures[5]


def mean_band(fit: Fitted, encoded: Encoded, alpha: float, method: str | None, invalid: str) -> np.ndarray:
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
    fit: Fitted, encoded: Encoded, alpha: float, method: str | None, invalid: str, weights: Any, given: float | None
) -> np.ndarray:
    """The five rows of a `Band` for a new response of these prior weights, under the dispersion `given` if any."""
    family = fit.family
    encoded.labels.check({"weights": weights})
    band, half = _band_and_width(fit, encoded, alpha, method, invalid)
    if not (dispersion := checked_dispersion(fit, given)) > 0:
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
        at: slice | np.ndarray = slice(start, start + _ROWS_AT_ONCE)
        if (unknown := np.isnan(mean[at] + eta_se[at] + weights[at])).any():
            band[1:3, at], at = np.nan, start + np.flatnonzero(~unknown)
        if not unknown.all():
            band[1:3, at] = _observation_limits(family, eta[at], eta_se[at], dispersion, weights[at], critical)
        return 0

    reduce_in_order(fill, range(0, len(eta), _ROWS_AT_ONCE), max, fit.threads)
    return band
