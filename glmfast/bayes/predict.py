"""Posterior means, credible intervals and predictive intervals for rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from glmfast.bayes.arrays import BLOCK_VALUES, dense_rows
from glmfast.bayes.cumulants import cornish_fisher
from glmfast.bayes.joint import NORMAL_FOR_MEAN, NORMAL_FOR_OBSERVATION, Joint, normal_rule, pooled
from glmfast.bayes.marginal import weighted_quantiles
from glmfast.bayes.predictive import Nodes, Predictive
from glmfast.data.chunk import Chunk
from glmfast.engine.tasks import means
from glmfast.families.base import Family
from glmfast.fitted.prediction import checked_means, limit_means, predictions

_NORMAL_NODES = 7  # of the Gauss-Hermite rule for the mean
_NEAR_EDGE = 5.0  # standard deviations, within which the edge bends the outer nodes of that rule
_PREDICTIVE_NODES = 9  # of the rule for a new observation, at each of three precisions
_TIGHT, _TIGHT_NODES = 0.2, 3  # a ratio of standard deviations under which so few move a limit by under 1e-4 of one
_PREDICTIVE_POINTS, _USUAL_LEVEL = 1024, 0.025  # points for a skewed row, and the tail that so many resolve
_MOST_MULTIPLE = 4  # of those points for a mixture, and of their root for a further tail
_LEAST_SHARE = 1e-4  # a smaller part of the mixture cannot move a predictive limit
_NEGLIGIBLE = 1e-3  # posterior probability that a row is past a pole, where its mean is infinite


def _batches(mask: np.ndarray, n_points: int) -> Iterator[np.ndarray]:
    positions, size = np.flatnonzero(mask), max(4 * BLOCK_VALUES // n_points, 1)
    return (positions[start : start + size] for start in range(0, len(positions), size))


def _average(family: Family, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average mu over the points at which it is valid. It is infinite where more than a trace lies past a pole."""
    with np.errstate(over="ignore"):
        mu = means(family, eta)
    if not (lost := np.isnan(mu)).any():
        return mu @ weights
    ends = np.where(lost, limit_means(family, eta), 0)
    average = np.where(lost, 0, mu) @ weights / (~lost @ weights)
    return np.where(np.isinf(ends) @ weights > _NEGLIGIBLE, np.copysign(np.inf, average), average)


def _near_edge(family: Family, eta: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return (
        family.valid.distance(eta) < _NEAR_EDGE * sd if family.predictor_domain.restricted else np.zeros(len(eta), bool)
    )


def _predictor(joint: Joint, family: Family, chunk: Chunk, limit: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean and sd of each row's eta, and a mask of the rows that are skewed or near the edge."""
    eta, sd, skewed = joint.predictor(chunk, limit)
    return eta, sd, skewed | _near_edge(family, eta, sd)


def mean_band(joint: Joint, family: Family, levels: np.ndarray, invalid: str, chunk: Chunk) -> np.ndarray:
    """Return rows for the posterior mean of mu, its quantiles at `levels`, and the mean and sd of eta."""
    from scipy.special import ndtri

    eta, sd, skewed = _predictor(joint, family, chunk, NORMAL_FOR_MEAN)
    known, unexposed = ~np.isnan(checked_means(family, eta, chunk, invalid)), np.isneginf(eta)
    levels = levels if family.valid.increasing else 1 - levels
    mean, limits = np.full(len(eta), np.nan), np.where(known, eta + np.outer(ndtri(levels), sd), np.nan)
    mean[known & unexposed], known = 0, known & ~unexposed
    nodes, masses = normal_rule(_NORMAL_NODES)
    for chosen in _batches(known & ~skewed, len(nodes)):
        mean[chosen] = _average(family, eta[chosen, None] + sd[chosen, None] * nodes, masses)
    if joint.cumulants is not None:
        for chosen in _batches(known & skewed & ~_near_edge(family, eta, sd), len(joint.cumulants.fourth)):
            skewness, kurtosis, mild = joint.cumulants.of_rows(dense_rows(chunk, chosen)[0])
            chosen, standard = chosen[mild], cornish_fisher(np.r_[nodes, ndtri(levels)], skewness[mild], kurtosis[mild])
            values, ends = np.hsplit(eta[chosen, None] + sd[chosen, None] * standard, [len(nodes)])
            mean[chosen], limits[:, chosen], skewed[chosen] = _average(family, values, masses), ends.T, False
    if (known & skewed).any():
        params, weights = pooled(joint.samples)
        for chosen in _batches(known & skewed, len(weights)):
            values = _predictors(params, chunk, chosen)
            mean[chosen] = _average(family, values, weights)
            if len(levels):
                limits[:, chosen] = np.transpose([weighted_quantiles(row, weights, levels) for row in values])
    return np.vstack([mean, limit_means(family, limits), eta, sd])


def posterior_means(joint: Joint, family: Family, scale: str, invalid: str, chunk: Chunk) -> np.ndarray:
    """Return each row's posterior mean of mu, or of eta on the link scale."""
    if scale == "link":
        return predictions(family, joint.mean, scale, invalid, chunk)
    return mean_band(joint, family, np.empty(0), invalid, chunk)[0]


def _predictors(params: np.ndarray, chunk: Chunk, chosen: np.ndarray) -> np.ndarray:
    X, offset = dense_rows(chunk, chosen)
    return X.T @ params.T + np.reshape(offset, (-1, 1))


def _is_tight(joint: Joint, eta: np.ndarray, sd: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Mark the rows whose mean is known far better than their response, on the scale of both it and eta."""
    tight = sd * joint.samples[0].family.valid.unit < _TIGHT
    for sample in joint.samples:
        if (family := sample.family).kind is None:  # a likelihood written in Python need not give its variance
            return np.zeros(len(eta), bool)
        with np.errstate(all="ignore"):
            inside = np.where(family.predictor_domain.contains(eta), eta, family.valid.inside)
            shift, precision = family.link.inverse_derivative(inside) * sd, sample.precision_rule()[0].max()
            tight &= shift**2 * precision * np.maximum(weights, 1) < _TIGHT**2 * family.variance(means(family, inside))
    return tight


def _normal_nodes(joint: Joint, count: int, etas: np.ndarray, sd: np.ndarray, chosen: np.ndarray) -> Iterator[Nodes]:
    nodes, masses = normal_rule(count)
    for sample, eta in zip(joint.samples, etas, strict=True):
        precisions, shares = sample.precision_rule()
        values = eta[chosen, None] + sd[chosen, None] * np.tile(nodes, len(shares))
        yield Nodes(sample.family, values, np.outer(shares, masses).ravel(), precisions.repeat(len(nodes)))


def _n_predictive_points(joint: Joint, level: float) -> int:
    """Take more points for a mixture, whose short runs are less even than one long run, and for a far tail."""
    parts, tail = np.clip([len(joint.samples), _USUAL_LEVEL / level], 1, _MOST_MULTIPLE)
    return int(_PREDICTIVE_POINTS * parts * tail**2)


def _point_nodes(joint: Joint, n_points: int, chunk: Chunk, chosen: np.ndarray) -> Iterator[Nodes]:
    for sample in (sample for sample in joint.leading(n_points).samples if sample.share > _LEAST_SHARE):
        eta = _predictors(sample.params, chunk, chosen)
        yield Nodes(sample.family, eta, sample.weights, sample.precisions[sample.levels])


def observation_band(
    joint: Joint, family: Family, levels: np.ndarray, invalid: str, weights: np.ndarray, chunk: Chunk
) -> np.ndarray:
    """Return the rows of `mean_band`, with the quantiles of a new response. `weights` is for the whole source."""
    band = mean_band(joint, family, levels[:0], invalid, chunk)
    eta, sd, skewed = _predictor(joint, family, chunk, NORMAL_FOR_OBSERVATION)
    weights = weights[chunk.positions]
    known, limits = ~np.isnan(band[0] + weights), np.full((len(levels), len(eta)), np.nan)
    limits[:, known & np.isneginf(eta)], known = 0, known & np.isfinite(eta)  # a row with no exposure has no events
    n_skewed = _n_predictive_points(joint, levels[0])
    tight, within = _is_tight(joint, eta, sd, weights), joint.within_parts(chunk, eta, sd)
    groups: list[tuple[np.ndarray, int, Callable[[np.ndarray], Iterator[Nodes]]]] = [
        (mask & ~skewed, 3 * count * len(joint.samples), partial(_normal_nodes, joint, count, *within))
        for mask, count in ((tight, _TIGHT_NODES), (~tight, _PREDICTIVE_NODES))
    ]
    groups.append((skewed, n_skewed, partial(_point_nodes, joint, n_skewed, chunk)))
    for mask, n_points, nodes in groups:
        for chosen in _batches(known & mask, n_points):
            predictive = Predictive(nodes(chosen), weights[chosen])
            for row, level in zip(limits, levels.tolist(), strict=True):
                row[chosen] = predictive.quantile(level)
    return np.vstack([band[0], limits, eta, sd])
