"""DIC and WAIC, from each row's log-likelihood over the joint posterior."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from glmfast.bayes.arrays import TERMS_VALUES, blocks, dense_rows, unit_deviances
from glmfast.bayes.joint import Joint, WeightedSample, normal_rule
from glmfast.bayes.repeats import Place, Repeats
from glmfast.data.chunk import Chunk
from glmfast.families.base import Family

_NORMAL_ENOUGH = 0.1  # departure of a row's eta from normal
_FEW_ROWS = 500  # cheap enough to take by points in any case
_MOST_WORK, _LEAST_POINTS = 2e7, 512  # the first is rows times points
_NORMAL_NODES = 5  # of the Gauss-Hermite rule in eta, for each of three precisions
_LOPSIDED = 10.0  # E p^2 / (E p)^2, beyond which too few points carry a row's mean likelihood

Batch = tuple[np.ndarray, np.ndarray]  # the weights of some points, and the rows' log-likelihoods at each


class Criteria(NamedTuple):
    """DIC and WAIC, each with its effective number of parameters."""

    dic: float
    p_dic: float
    waic: float
    p_waic: float


class _Responses(NamedTuple):
    """Some rows' responses and prior weights. A log-likelihood is ``saturated - precision * loss``."""

    y: np.ndarray
    weights: np.ndarray

    def saturated(self, family: Family, precisions: np.ndarray) -> np.ndarray:
        # A single weight spares a gamma function for each row.
        weights = self.weights[0] if self.weights.min() == self.weights.max() else self.weights
        values = (family.saturated_loglike(self.y, weights, 1 / precision) for precision in precisions.tolist())
        return np.array([np.broadcast_to(each, self.y.shape) for each in values])

    def losses(self, family: Family, eta: np.ndarray) -> np.ndarray:
        """Return half the deviances. A predictor past the edge, with next to no weight, counts as the batch's mean."""
        if family.predictor_domain.restricted:
            eta = np.where(family.predictor_domain.contains(eta), eta, eta.mean(0))
        return unit_deviances(family, self.y, self.weights, eta) * (self.weights / 2)


def _at_points(
    samples: list[WeightedSample], rows: _Responses, X: np.ndarray, offset: np.ndarray | float
) -> Iterator[Batch]:
    size = max(TERMS_VALUES // len(rows.y), 1)
    for sample in samples:
        used, levels = np.unique(sample.levels, return_inverse=True)
        saturated = rows.saturated(sample.family, sample.precisions[used])
        for start in range(0, len(levels), size):
            part = slice(start, start + size)
            losses = rows.losses(sample.family, sample.params[part] @ X + offset)
            yield sample.weights[part], saturated[levels[part]] - sample.precisions[sample.levels[part], None] * losses


def _at_normal_nodes(
    samples: list[WeightedSample], rows: _Responses, etas: np.ndarray, sd: np.ndarray
) -> Iterator[Batch]:
    nodes, masses = normal_rule(_NORMAL_NODES)
    for sample, eta in zip(samples, etas, strict=True):
        losses, (precisions, shares) = rows.losses(sample.family, eta + np.outer(nodes, sd)), sample.precision_rule()
        for precision, share, saturated in zip(
            precisions, shares, rows.saturated(sample.family, precisions), strict=True
        ):
            yield share * masses, saturated - precision * losses


def _moments(batches: Iterator[Batch], n_rows: int) -> np.ndarray:
    """Return each row's mean and variance of the log-likelihood, its log mean likelihood, and E p^2 / (E p)^2."""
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
    """Estimate the log mean likelihood from a parabola in a normal variable, which is good at a low leverage."""
    curvature = np.clip(2 * (at_mean - mean), 0, np.sqrt(2 * variance))
    return mean + (curvature - np.log1p(curvature) + (variance - curvature**2 / 2) / (1 + curvature)) / 2


class _Outlier(NamedTuple):
    """A row whose mean likelihood rests on the posterior's far tail."""

    variance: float  # of its log-likelihood
    place: Place
    frequency: float
    guess: float  # at the log of that mean


_Sums = tuple[np.ndarray, list[_Outlier]]


def _merge(most: int, first: _Sums, second: _Sums) -> _Sums:
    return first[0] + second[0], nlargest(most, first[1] + second[1])


def _sums(joint: Joint, limit: float, family: Family, precision: float, most: int, chunk: Chunk) -> _Sums:
    """Sum the first three `_moments` and the log-likelihood at the posterior mean, and find the `most` worst rows."""
    found: _Sums = np.zeros(4), []
    for _, block in blocks(chunk, 3 * _NORMAL_NODES):
        eta, sd, skewed = joint.predictor(block, limit)
        for by_points in (False, True):
            if not len(chosen := np.flatnonzero((skewed == by_points) & (block.total_weights > 0))):
                continue
            rows = _Responses(block.y[chosen], np.ones(len(chosen)) if block.weights is None else block.weights[chosen])
            at_mean = (
                rows.saturated(family, np.array([precision])) - precision * rows.losses(family, eta[None, chosen])
            )[0]
            if by_points:
                batches = _at_points(joint.samples, rows, *dense_rows(block, chosen))
            else:
                etas, within = joint.within_parts(block, eta, sd)
                batches = _at_normal_nodes(joint.samples, rows, etas[:, chosen], within[chosen])
            with np.errstate(all="ignore"):  # an improper posterior has no finite criteria
                mean, variance, predictive, lopsidedness = _moments(batches, len(chosen))
                far = np.flatnonzero((lopsidedness > _LOPSIDED) & np.isfinite(variance))
                predictive[far] = _as_a_parabola(mean[far], variance[far], at_mean[far])
            frequencies = np.ones(len(chosen)) if block.freq_weights is None else block.freq_weights[chosen]
            outliers = [
                _Outlier(
                    variance[k],
                    Place(block.origin.label, block.origin.first + chosen[k]),
                    frequencies[k],
                    predictive[k],
                )
                for k in far[np.argsort(-variance[far])[:most]]
            ]
            found = _merge(most, found, (np.array([mean, variance, predictive, at_mean]) @ frequencies, outliers))
    return found


def criteria(model: Repeats, joint: Joint, family: Family, precision: float) -> Criteria:
    """Compute DIC and WAIC. `family` and `precision` are at the posterior means of the hyperparameters."""
    source, most = model.source, model.affordable
    few = joint.leading(max(int(_MOST_WORK / source.n_rows), _LEAST_POINTS))
    limit = _NORMAL_ENOUGH if source.n_rows > _FEW_ROWS else -1.0
    sums, outliers = source.reduce(partial(_sums, few, limit, family, precision, most), partial(_merge, most))
    mean, p_waic, predictive, at_mean = sums.tolist()
    for outlier in outliers:
        with suppress(ValueError):  # where the repeat leaves the posterior with no peak, the guess must do
            predictive += float(outlier.frequency * (model.log_mean_likelihood(outlier.place) - outlier.guess))
    p_dic = 2 * (at_mean - mean)
    return Criteria(p_dic - 2 * mean, p_dic, 2 * (p_waic - predictive), p_waic)
