"""DIC and WAIC, from each row's log-likelihood over the joint posterior."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from glmfast.bayes.arrays import TERMS_VALUES, blocks, dense_rows, unit_deviances
from glmfast.bayes.joint import Joint, normal_rule
from glmfast.bayes.repeats import Place, Repeats
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.families.base import Family
from glmfast.families.totals import Saturated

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


class _Likelihood(NamedTuple):
    """A row's log-likelihood, ``saturated - precision * loss``. Only the whole source tells counts from rates."""

    family: Family
    saturated_rows: Saturated

    @classmethod
    def of(cls, family: Family, source: Source) -> _Likelihood:
        return cls(family, family.saturated_rows(source))

    def saturated(self, y: np.ndarray, weights: np.ndarray, precisions: np.ndarray) -> np.ndarray:
        """Return a row of the saturated log-likelihoods for each precision."""
        given = weights[0] if weights.min() == weights.max() else weights  # one weight needs one gamma function
        values = (self.saturated_rows(y, given, 1 / precision) for precision in precisions.tolist())
        return np.array([np.broadcast_to(each, y.shape) for each in values])

    def losses(self, y: np.ndarray, weights: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Return half the deviances. A predictor past the edge, with next to no weight, counts as the batch's mean."""
        if (domain := self.family.predictor_domain).restricted:
            eta = np.where(domain.contains(eta), eta, eta.mean(0))
        return unit_deviances(self.family, y, weights, eta) * (weights / 2)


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


def _responses(block: Chunk, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return block.y[chosen], np.ones(len(chosen)) if block.weights is None else block.weights[chosen]


@dataclass(frozen=True)
class _Pass:
    """Sums the first three `_moments` and the log-likelihood at the posterior mean, and finds the worst rows."""

    joint: Joint
    likelihoods: list[_Likelihood]  # for each of the joint's samples
    at_mean: _Likelihood
    precision: float  # its posterior mean
    limit: float  # the departure from normal beyond which a row is taken at the points
    n_outliers: int

    def __call__(self, chunk: Chunk) -> _Sums:
        found: _Sums = np.zeros(4), []
        for _, block in blocks(chunk, 3 * _NORMAL_NODES):
            eta, sd, skewed = self.joint.predictor(block, self.limit)
            for mask, batches in (~skewed, partial(self._at_normal_nodes, eta, sd)), (skewed, self._at_points):
                if len(chosen := np.flatnonzero(mask & (block.total_weights > 0))):
                    found = _merge(self.n_outliers, found, self._sums(block, chosen, eta, batches(block, chosen)))
        return found

    def _at_points(self, block: Chunk, chosen: np.ndarray) -> Iterator[Batch]:
        rows, (X, offset) = _responses(block, chosen), dense_rows(block, chosen)
        size = max(TERMS_VALUES // len(chosen), 1)
        for sample, likelihood in zip(self.joint.samples, self.likelihoods, strict=True):
            used, levels = np.unique(sample.levels, return_inverse=True)
            saturated, precisions = likelihood.saturated(*rows, sample.precisions[used]), sample.precisions[used]
            for start in range(0, len(levels), size):
                part = slice(start, start + size)
                losses = likelihood.losses(*rows, sample.params[part] @ X + offset)
                yield sample.weights[part], saturated[levels[part]] - precisions[levels[part], None] * losses

    def _at_normal_nodes(self, eta: np.ndarray, sd: np.ndarray, block: Chunk, chosen: np.ndarray) -> Iterator[Batch]:
        rows, (nodes, masses) = _responses(block, chosen), normal_rule(_NORMAL_NODES)
        centres, within = self.joint.within_parts(block, eta, sd)
        for sample, likelihood, centre in zip(self.joint.samples, self.likelihoods, centres, strict=True):
            losses = likelihood.losses(*rows, centre[chosen] + np.outer(nodes, within[chosen]))
            precisions, shares = sample.precision_rule()
            saturated = likelihood.saturated(*rows, precisions)
            for k, share in enumerate(shares):
                yield share * masses, saturated[k] - precisions[k] * losses

    def _sums(self, block: Chunk, chosen: np.ndarray, eta: np.ndarray, batches: Iterator[Batch]) -> _Sums:
        rows, origin = _responses(block, chosen), block.origin
        saturated = self.at_mean.saturated(*rows, np.array([self.precision]))[0]
        at_mean = saturated - self.precision * self.at_mean.losses(*rows, eta[None, chosen])[0]
        with np.errstate(all="ignore"):  # an improper posterior has no finite criteria
            mean, variance, predictive, lopsidedness = _moments(batches, len(chosen))
            far = np.flatnonzero((lopsidedness > _LOPSIDED) & np.isfinite(variance))
            predictive[far] = _as_a_parabola(mean[far], variance[far], at_mean[far])
        frequencies = np.ones(len(chosen)) if block.freq_weights is None else block.freq_weights[chosen]
        outliers = [
            _Outlier(variance[k], Place(origin.label, origin.first + chosen[k]), frequencies[k], predictive[k])
            for k in far[np.argsort(-variance[far])[: self.n_outliers]]
        ]
        return np.array([mean, variance, predictive, at_mean]) @ frequencies, outliers


def criteria(model: Repeats, joint: Joint, family: Family, precision: float) -> Criteria:
    """Compute DIC and WAIC. `family` and `precision` are at the posterior means of the hyperparameters."""
    source, most = model.source, model.affordable
    few = joint.leading(max(int(_MOST_WORK / source.n_rows), _LEAST_POINTS))
    limit = _NORMAL_ENOUGH if source.n_rows > _FEW_ROWS else -1.0
    likelihoods = [_Likelihood.of(sample.family, source) for sample in joint.samples]
    task = _Pass(few, likelihoods, _Likelihood.of(family, source), precision, limit, most)
    sums, outliers = source.reduce(task, partial(_merge, most))
    mean, p_waic, predictive, at_mean = sums.tolist()
    for outlier in outliers:
        with suppress(ValueError):  # where the repeat leaves the posterior with no peak, the guess must do
            predictive += float(outlier.frequency * (model.log_mean_likelihood(outlier.place) - outlier.guess))
    p_dic = 2 * (at_mean - mean)
    return Criteria(p_dic - 2 * mean, p_dic, 2 * (p_waic - predictive), p_waic)
