"""DIC and WAIC, from each row's log-likelihood over the joint posterior."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from glmfast.bayes.expansion import blocks
from glmfast.bayes.integrand import unit_deviances
from glmfast.bayes.joint import Cloud, Joint, dense_rows, normal_rule
from glmfast.bayes.repeats import Place, Repeats
from glmfast.data.chunk import Chunk
from glmfast.families.base import Family

_NORMAL_ENOUGH = 0.1  # departure of a row's eta from normal
_FEW_ROWS = 500  # cheap enough to take by points in any case
_MOST_WORK, _LEAST_POINTS = 2e7, 512  # the first is rows times points
_BLOCK_VALUES = 16_384
_LOPSIDED = 10.0  # E p^2 / (E p)^2, beyond which too few points carry a row's mean likelihood

Batch = tuple[np.ndarray, np.ndarray]  # the weights of some points, and the rows' log-likelihoods at each


class Criteria(NamedTuple):
    dic: float
    p_dic: float
    waic: float
    p_waic: float


class _Rows(NamedTuple):
    y: np.ndarray
    weights: np.ndarray

    def saturated(self, family: Family, precisions: np.ndarray) -> np.ndarray:
        # A single weight spares a gamma function for each row.
        weights = self.weights[0] if self.weights.min() == self.weights.max() else self.weights
        values = (family.saturated_loglike(self.y, weights, 1 / precision) for precision in precisions.tolist())
        return np.array([np.broadcast_to(each, self.y.shape) for each in values])

    def losses(self, family: Family, eta: np.ndarray) -> np.ndarray:
        """Half the deviances. A predictor past the edge, which has next to no weight, counts as the batch's mean."""
        if family.predictor_domain.restricted:
            eta = np.where(family.predictor_domain.contains(eta), eta, eta.mean(0))
        return unit_deviances(family, self.y, self.weights, eta) * (self.weights / 2)


def _at_points(clouds: list[Cloud], rows: _Rows, X: np.ndarray, offset: np.ndarray | float) -> Iterator[Batch]:
    size = max(_BLOCK_VALUES // len(rows.y), 1)
    for cloud in clouds:
        used, levels = np.unique(cloud.levels, return_inverse=True)
        saturated = rows.saturated(cloud.family, cloud.precisions[used])
        for start in range(0, len(levels), size):
            part = slice(start, start + size)
            losses = rows.losses(cloud.family, cloud.params[part] @ X + offset)
            yield cloud.weights[part], saturated[levels[part]] - cloud.precisions[cloud.levels[part], None] * losses


def _at_normal_nodes(clouds: list[Cloud], rows: _Rows, etas: np.ndarray, sd: np.ndarray) -> Iterator[Batch]:
    nodes, masses = normal_rule(5)
    for cloud, eta in zip(clouds, etas, strict=True):
        losses, (precisions, shares) = rows.losses(cloud.family, eta + np.outer(nodes, sd)), cloud.precision_rule()
        for precision, share, saturated in zip(
            precisions, shares, rows.saturated(cloud.family, precisions), strict=True
        ):
            yield share * masses, saturated - precision * losses


def _moments(batches: Iterator[Batch], n_rows: int) -> np.ndarray:
    """Each row's mean and variance of the log-likelihood, the log of its mean likelihood, and E p^2 / (E p)^2."""
    first, second, likelihood, squared = np.zeros((4, n_rows))
    top = np.full(n_rows, -np.inf)  # all four are measured from the highest value so far
    total = 0.0
    for weights, values in batches:
        top, before = np.maximum(top, values.max(0)), top
        if total:
            fall = before - top
            second += fall * (2 * first + total * fall)
            first += total * fall
            likelihood *= (factor := np.exp(fall))
            squared *= factor * factor
        values -= top
        first += weights @ values
        second += weights @ (values * values)
        likelihood += weights @ np.exp(values, out=values)
        squared += weights @ np.square(values, out=values)
        total += weights.sum()
    return np.array([top + first, second - first * first, top + np.log(likelihood), squared / likelihood / likelihood])


def _as_a_parabola(mean: np.ndarray, variance: np.ndarray, at_mean: np.ndarray) -> np.ndarray:
    """The log mean likelihood, if the log-likelihood is a parabola in a normal variable: good at a low leverage."""
    bend = np.clip(2 * (at_mean - mean), 0, np.sqrt(2 * variance))
    return mean + (bend - np.log1p(bend) + (variance - bend**2 / 2) / (1 + bend)) / 2


class _Outlier(NamedTuple):
    """A row whose mean likelihood rests on the posterior's far tail."""

    variance: float  # of its log-likelihood
    place: Place
    repeats: float
    guess: float  # at the log of that mean


_Sums = tuple[np.ndarray, list[_Outlier]]


def _merge(most: int, first: _Sums, second: _Sums) -> _Sums:
    return first[0] + second[0], nlargest(most, first[1] + second[1])


def _sums(
    joint: Joint, few: list[Cloud], limit: float, family: Family, precision: float, most: int, chunk: Chunk
) -> _Sums:
    """The first three sums of `_moments` and the log-likelihood at the posterior mean; and the `most` worst rows."""
    found: _Sums = np.zeros(4), []
    for _, block in blocks(chunk, 16):
        eta, sd, skewed = joint.predictor(block, limit)
        for by_points in (False, True):
            if not len(chosen := np.flatnonzero((skewed == by_points) & (block.total_weights > 0))):
                continue
            rows = _Rows(block.y[chosen], np.ones(len(chosen)) if block.weights is None else block.weights[chosen])
            at_mean = (
                rows.saturated(family, np.array([precision])) - precision * rows.losses(family, eta[None, chosen])
            )[0]
            if by_points:
                batches = _at_points(few, rows, *dense_rows(block, chosen))
            else:
                etas, within = joint.within_clouds(block, eta, sd)
                batches = _at_normal_nodes(joint.clouds, rows, etas[:, chosen], within[chosen])
            with np.errstate(all="ignore"):  # an improper posterior has no finite criteria
                mean, variance, predictive, lopsidedness = _moments(batches, len(chosen))
                far = np.flatnonzero((lopsidedness > _LOPSIDED) & np.isfinite(variance))
                predictive[far] = _as_a_parabola(mean[far], variance[far], at_mean[far])
            repeats = np.ones(len(chosen)) if block.freq_weights is None else block.freq_weights[chosen]
            outliers = [
                _Outlier(
                    variance[k], Place(block.origin.label, block.origin.first + chosen[k]), repeats[k], predictive[k]
                )
                for k in far[np.argsort(-variance[far])[:most]]
            ]
            found = _merge(most, found, (np.array([mean, variance, predictive, at_mean]) @ repeats, outliers))
    return found


def criteria(model: Repeats, joint: Joint, family: Family, precision: float) -> Criteria:
    """`family` and `precision` are at the posterior means of the hyperparameters."""
    source, most = model.source, model.affordable
    few = [cloud.leading(max(int(_MOST_WORK / source.n_rows), _LEAST_POINTS)) for cloud in joint.clouds]
    limit = _NORMAL_ENOUGH if source.n_rows > _FEW_ROWS else -1.0
    sums, outliers = source.reduce(partial(_sums, joint, few, limit, family, precision, most), partial(_merge, most))
    mean, p_waic, predictive, at_mean = sums.tolist()
    for outlier in outliers:
        with suppress(ValueError):  # where the repeat leaves the posterior with no peak, the guess must do
            predictive += float(outlier.repeats * (model.log_mean_likelihood(outlier.place) - outlier.guess))
    p_dic = 2 * (at_mean - mean)
    return Criteria(p_dic - 2 * mean, p_dic, 2 * (p_waic - predictive), p_waic)
