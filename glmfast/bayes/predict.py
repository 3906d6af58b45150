"""Posterior means, credible intervals and predictive intervals for rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmfast.bayes.cumulants import cornish_fisher
from glmfast.bayes.joint import NORMAL_FOR_MEAN, NORMAL_FOR_OBSERVATION, Joint, dense_rows, normal_rule, pooled
from glmfast.data.chunk import Chunk
from glmfast.engine.tasks import means
from glmfast.families.base import Family
from glmfast.families.calculus import rounded_inwards
from glmfast.fitted.prediction import checked_means, limit_means, predictions

_PREDICTIVE_POINTS = 1024
_BLOCK_VALUES = 262_144
_LARGEST = 1e150
_NEGLIGIBLE = 1e-3  # posterior probability that a row is past a pole, where its mean is infinite


class _Nodes(NamedTuple):
    """Points at which to evaluate some rows, for one family."""

    family: Family
    eta: np.ndarray  # rows x points
    weights: np.ndarray
    precisions: np.ndarray


def _batches(mask: np.ndarray, n_points: int) -> Iterator[np.ndarray]:
    positions, size = np.flatnonzero(mask), max(_BLOCK_VALUES // n_points, 1)
    return (positions[start : start + size] for start in range(0, len(positions), size))


def _average(family: Family, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of the mean, over the points at which it is valid; infinite where more than a trace lies past a pole."""
    with np.errstate(over="ignore"):
        mu = means(family, eta)
    if not (lost := np.isnan(mu)).any():
        return mu @ weights
    ends = np.where(lost, limit_means(family, eta), 0)
    average = np.where(lost, 0, mu) @ weights / (~lost @ weights)
    return np.where(np.isinf(ends) @ weights > _NEGLIGIBLE, np.copysign(np.inf, average), average)


def _quantiles(eta: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    orders = eta.argsort(axis=1)
    found = [
        np.interp(levels, (mass := weights[order]).cumsum() - mass / 2, row[order])
        for row, order in zip(eta, orders, strict=True)
    ]
    return np.array(found).T


def _near_edge(family: Family, eta: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return family.valid.distance(eta) < 5 * sd if family.predictor_domain.restricted else np.zeros(len(eta), bool)


def _predictor(joint: Joint, family: Family, chunk: Chunk, limit: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `Joint.predictor`. A row near the edge is not normal either."""
    eta, sd, skewed = joint.predictor(chunk, limit)
    return eta, sd, skewed | _near_edge(family, eta, sd)


def mean_band(joint: Joint, family: Family, levels: np.ndarray, invalid: str, chunk: Chunk) -> np.ndarray:
    """Rows for the posterior mean of mu, its quantiles at `levels`, and the mean and sd of eta."""
    from scipy.special import ndtri

    eta, sd, skewed = _predictor(joint, family, chunk, NORMAL_FOR_MEAN)
    known = ~np.isnan(checked_means(family, eta, chunk, invalid))
    levels = levels if family.valid.increasing else 1 - levels
    mean, limits = np.full(len(eta), np.nan), np.where(known, eta + np.outer(ndtri(levels), sd), np.nan)
    nodes, masses = normal_rule(7)
    for chosen in _batches(known & ~skewed, len(nodes)):
        mean[chosen] = _average(family, eta[chosen, None] + sd[chosen, None] * nodes, masses)
    if joint.cumulants is not None:
        for chosen in _batches(known & skewed & ~_near_edge(family, eta, sd), len(joint.cumulants.fourth)):
            skewness, kurtosis, mild = joint.cumulants.of_rows(dense_rows(chunk, chosen)[0])
            chosen, standard = chosen[mild], cornish_fisher(np.r_[nodes, ndtri(levels)], skewness[mild], kurtosis[mild])
            values, ends = np.hsplit(eta[chosen, None] + sd[chosen, None] * standard, [len(nodes)])
            mean[chosen], limits[:, chosen], skewed[chosen] = _average(family, values, masses), ends.T, False
    if (known & skewed).any():
        params, weights = pooled(joint.clouds)
        for chosen in _batches(known & skewed, len(weights)):
            values = _predictors(params, chunk, chosen)
            mean[chosen] = _average(family, values, weights)
            if len(levels):
                limits[:, chosen] = _quantiles(values, weights, levels)
    return np.vstack([mean, limit_means(family, limits), eta, sd])


def posterior_means(joint: Joint, family: Family, scale: str, invalid: str, chunk: Chunk) -> np.ndarray:
    """Of mu, or on the link scale."""
    if scale == "link":
        return predictions(family, joint.mean, scale, invalid, chunk)
    return mean_band(joint, family, np.empty(0), invalid, chunk)[0]


def _predictors(params: np.ndarray, chunk: Chunk, chosen: np.ndarray) -> np.ndarray:
    X, offset = dense_rows(chunk, chosen)
    return X.T @ params.T + np.reshape(offset, (-1, 1))


def _normal_nodes(joint: Joint, etas: np.ndarray, sd: np.ndarray, chosen: np.ndarray) -> Iterator[_Nodes]:
    nodes, masses = normal_rule(9)
    for cloud, eta in zip(joint.clouds, etas, strict=True):
        precisions, shares = cloud.precision_rule()
        values = eta[chosen, None] + sd[chosen, None] * np.tile(nodes, len(shares))
        yield _Nodes(cloud.family, values, np.outer(shares, masses).ravel(), precisions.repeat(len(nodes)))


def _n_predictive_points(joint: Joint, level: float) -> int:
    """Short runs from many clouds are less even than one long run, and a far tail holds few of the points."""
    return int(_PREDICTIVE_POINTS * min(len(joint.clouds), 4) * np.clip(0.025 / level, 1, 4) ** 2)


def _point_nodes(joint: Joint, n_points: int, chunk: Chunk, chosen: np.ndarray) -> Iterator[_Nodes]:
    for cloud in (cloud.leading(n_points) for cloud in joint.clouds if cloud.share > 1e-4):
        eta = _predictors(cloud.params, chunk, chosen)
        yield _Nodes(cloud.family, eta, cloud.weights, cloud.precisions[cloud.levels])


class _Predictive:
    """The distribution of a new response in each of some rows, given that the row has a valid mean."""

    def __init__(self, nodes: Iterator[_Nodes], weights: np.ndarray) -> None:
        self.nodes, self.weights = list(nodes), weights[:, None]
        with np.errstate(over="ignore"):
            found = [np.minimum(means(each.family, each.eta), _LARGEST) for each in self.nodes]
        # Far out in a wide posterior a mean can round to the end of its range, which the family would refuse.
        self.means = [rounded_inwards(self.nodes[0].family.mean_domain, mu) for mu in found]
        self.total: Any = sum(~np.isnan(mu) @ each.weights for mu, each in zip(self.means, self.nodes, strict=True))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        total = np.zeros(len(y))
        for each, mu in zip(self.nodes, self.means, strict=True):
            values = each.family.cdf(y[:, None], mu, dispersion=1 / each.precisions, weights=self.weights)
            total += np.nan_to_num(values) @ each.weights
        return total / self.total

    def unit(self) -> np.ndarray | None:
        """The gap between the possible responses of each row, if they are counts."""
        family, n_rows = self.nodes[0].family, len(self.weights)
        law = family.law_at(means(family, np.full(n_rows, family.valid.inside)), 1 / self.weights[:, 0])
        return law.spacing

    def bracket(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """A mixture's quantile lies among those of its parts, of which the extreme ones are enough."""
        mu = np.hstack(self.means)
        ends = np.column_stack([np.fmin.reduce(mu, axis=1), np.fmax.reduce(mu, axis=1)] * 3)
        found = []
        for each in (self.nodes[k] for k in {0, len(self.nodes) // 2, len(self.nodes) - 1}):
            dispersion = 1 / np.quantile(each.precisions, [0, 0, 0.5, 0.5, 1, 1])
            found.append(each.family.quantile(level, ends, dispersion=dispersion, weights=self.weights))
        return np.hstack(found).min(axis=1), np.minimum(np.hstack(found).max(axis=1), _LARGEST)


def _invert(cdf: Callable[[np.ndarray], np.ndarray], level: float, low: Any, high: Any, unit: Any) -> np.ndarray:
    """The least y with ``cdf(y) >= level``, by bisection. A count is a whole multiple of `unit`; else that is None."""
    below, above, lowest = cdf(low) - level, cdf(high) - level, low
    at_once = below >= 0
    for _ in range(200):
        # Ends that are orders of magnitude apart close in faster on the log scale.
        floor = np.maximum(low, 1e-12 * high if unit is None else unit)
        middle = np.where(
            (low >= 0) & (high > 8 * floor), np.sqrt(np.abs(floor)) * np.sqrt(np.abs(high)), (low + high) / 2
        )
        if unit is not None:
            middle = np.rint(middle / unit) * unit
        done = above - below < 0.02 * min(level, 1 - level) if unit is None else high - low < 1.5 * unit
        if (done := done | at_once | ~((low < middle) & (middle < high))).all():
            break
        excess = cdf(middle) - level
        falls, rises = ~done & (excess >= 0), ~done & (excess < 0)
        high, above = np.where(falls, middle, high), np.where(falls, excess, above)
        low, below = np.where(rises, middle, low), np.where(rises, excess, below)
    if unit is None:
        high = high - (high - low) * np.clip(above / np.maximum(above - below, 1e-300), 0, 1)
    return np.where(at_once, lowest, high)


def observation_band(
    joint: Joint, family: Family, levels: np.ndarray, invalid: str, weights: np.ndarray, chunk: Chunk
) -> np.ndarray:
    """As `mean_band`, with the quantiles of a new response. `weights` is for all the chunk's source."""
    band = mean_band(joint, family, levels[:0], invalid, chunk)
    eta, sd, skewed = _predictor(joint, family, chunk, NORMAL_FOR_OBSERVATION)
    weights = weights[chunk.positions]
    known, limits = ~np.isnan(band[0] + weights), np.full((len(levels), len(eta)), np.nan)
    n_skewed = _n_predictive_points(joint, levels[0])
    groups: list[tuple[np.ndarray, int, Callable[[np.ndarray], Iterator[_Nodes]]]] = [
        (~skewed, 27 * len(joint.clouds), partial(_normal_nodes, joint, *joint.within_clouds(chunk, eta, sd))),
        (skewed, n_skewed, partial(_point_nodes, joint, n_skewed, chunk)),
    ]
    for mask, n_points, nodes in groups:
        for chosen in _batches(known & mask, n_points):
            predictive = _Predictive(nodes(chosen), weights[chosen])
            unit = predictive.unit()
            for row, level in zip(limits, levels.tolist(), strict=True):
                row[chosen] = _invert(predictive.cdf, level, *predictive.bracket(level), unit)
    return np.vstack([band[0], limits, eta, sd])
