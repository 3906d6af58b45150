"""The joint posterior as weighted points, for draws, predictions and information criteria. It holds no rows."""

from __future__ import annotations

from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from glmfast._native import rows
from glmfast.bayes.arrays import TINY
from glmfast.bayes.conditional import (
    LEAST_EFFORT,
    MOST_COEFFICIENTS,
    SIMPLIFIED,
    SIMPLIFIED_LIMIT,
    USABLE_ESS,
    Conditional,
)
from glmfast.bayes.cumulants import Cumulants, cumulants
from glmfast.bayes.expansion import DIVERGENT
from glmfast.bayes.importance import Sampler
from glmfast.bayes.integrand import EXACT_ROWS, Integrand
from glmfast.bayes.marginal import Marginal
from glmfast.bayes.nested import PRECISION, Nest
from glmfast.bayes.proposal import power_of_two, sobol_points
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.engine import tasks
from glmfast.engine.estimate import Covariance
from glmfast.families.base import Family
from glmfast.fitted.covariance import predictor_variance

# The departure of eta from normal that moves a limit by about 0.01 sd: of the mean, and of a new observation.
NORMAL_FOR_MEAN, NORMAL_FOR_OBSERVATION = 0.03, 0.15
_ESS, _MOST_ESS = 12_000, 15_600  # the effective sample size to aim for, and to keep of a larger sample
_LEAST_POINTS = 32  # of each part of the mixture, when only some are used
_MOST_ROUGHNESS = 1e4  # stands in for an infinite one


@cache
def normal_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Gauss-Hermite nodes and weights for a standard normal."""
    nodes, masses = hermegauss(count)
    return nodes, masses / masses.sum()


class WeightedSample(NamedTuple):
    """The points of one part of the mixture. Any leading run of them stands for the whole, less exactly."""

    family: Family
    share: float
    params: np.ndarray  # the user's coefficients, in rows
    weights: np.ndarray  # with a sum of `share`
    levels: np.ndarray  # each point's position in `precisions`
    precisions: np.ndarray
    masses: np.ndarray  # the probability of each precision

    def leading(self, n_points: int) -> WeightedSample:
        """Keep this part's share of `n_points`."""
        count = max(ceil(n_points * self.share), _LEAST_POINTS)
        weights = self.weights[:count] * (self.share / self.weights[:count].sum())
        return self._replace(params=self.params[:count], weights=weights, levels=self.levels[:count])

    def precision_rule(self) -> tuple[np.ndarray, np.ndarray]:
        """Return three precisions and their weights: the Gauss-Hermite rule for a narrow posterior."""
        if len(self.precisions) == 1:
            return self.precisions, np.array([self.share])
        t = np.log(self.precisions)
        mean = self.masses @ t
        nodes, masses = normal_rule(3)
        return np.exp(mean + np.sqrt(self.masses @ (t - mean) ** 2) * nodes), self.share * masses


def pooled(samples: list[WeightedSample]) -> tuple[np.ndarray, np.ndarray]:
    """Join the points of all the parts, and their weights."""
    return np.concatenate([sample.params for sample in samples]), np.concatenate([sample.weights for sample in samples])


def _transported(part: Conditional, n_points: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Slide points from Laplace's normal along each coefficient's regression line until its marginal is right."""
    mode, expansion = part.mode, part.expansion
    normal, uniform = sobol_points(len(mode.coef), n_points, seed)
    levels = np.searchsorted(part.grid.weights.cumsum()[:-1], uniform)
    curvature, _, move = mode.local.response(np.exp(part.grid.t))
    points = mode.coef + (move[levels] + normal / np.sqrt(curvature[levels])) @ mode.local.axes.T
    ranks, to_user = (np.arange(n_points) + 0.5) / n_points, mode.target.to_user
    if expansion.roughness.max() < DIVERGENT:
        points -= expansion.tilt @ mode.axes @ mode.axes.T / 2
    for j in 2 * [j for j in np.argsort(-expansion.roughness) if part.methods[j] != SIMPLIFIED]:
        values = points @ to_user[j]
        order = values.argsort()
        values[order] = part.marginals[j].quantile(ranks) - values[order]
        points += np.outer(values / expansion.sd[j], expansion.directions[j])
    if mode.target.problem.family.predictor_domain.restricted:
        valid = np.isfinite(Integrand(mode, np.inf).deviances(points))
        points, levels = points[valid], levels[valid]
    return points, np.full(len(points), 1 / max(len(points), 1)), levels


def _weighted_sample(part: Conditional, share: float, seed: int) -> WeightedSample:
    mode, expansion, found = part.mode, part.expansion, part.sample
    problem, ess = mode.target.problem, _ESS * max(share, LEAST_EFFORT)
    skewed = expansion.roughness.max() > (0 if problem.tally.n_present <= EXACT_ROWS else SIMPLIFIED_LIMIT)
    if found is None and (expansion.near_edge or (skewed and len(mode.coef) <= MOST_COEFFICIENTS)):
        sampler = Sampler(mode, expansion, part.plateau.ceiling, seed)
        found = sampler.sample(sampler.size_for(ess))
        if found is not None and found.ess < USABLE_ESS * share and not expansion.near_edge:
            found = None
    points, weights, levels = (
        (found.points, found.weights, found.levels) if found else _transported(part, power_of_two(ess), seed)
    )
    if not len(points):
        raise ValueError(
            "The joint posterior could not be traced inside the valid range. Tighten the priors with prior_precision, "
            "or use a link with no edge."
        )
    params = points @ mode.target.to_user.T
    sample = WeightedSample(
        problem.family, share, params, weights * share, levels, np.exp(part.grid.t), part.grid.weights
    )
    return sample.leading(ceil(_MOST_ESS * len(points) * (weights @ weights)))


class Joint(NamedTuple):
    """A weighted sample for each part of the posterior, with the moments that spare most rows from using them."""

    samples: list[WeightedSample]
    mean: np.ndarray  # of the user's coefficients
    covariance: Covariance
    drifts: np.ndarray  # each part's own mean, less `mean`
    # About the skewness of any linear predictor, and how much each of a few coefficients adds to that of a predictor
    # which moves with it. `loadings` gives the covariance with each of those few, standardised.
    least_departure: float
    departures: np.ndarray
    loadings: np.ndarray
    cumulants: Cumulants | None

    def leading(self, n_points: int) -> Joint:
        """Keep about this many points in all."""
        return self._replace(samples=[sample.leading(n_points) for sample in self.samples])

    def predictor(self, chunk: Chunk, limit: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean and sd of each row's eta, and a mask of where it departs from normal by over `limit`."""
        basis = plain_basis(len(self.mean))
        eta, sd = tasks.predictor(basis, self.mean, chunk), np.sqrt(predictor_variance(self.covariance, chunk))
        departure = np.full(len(eta), self.least_departure)
        if self.least_departure <= limit:
            kernel = rows.Rows(chunk.design, basis)
            for own, loading in zip(self.departures, self.loadings, strict=True):
                departure = np.maximum(departure, own * np.abs(kernel.predict(loading) / (sd + TINY)) ** 3)
        return eta, sd, departure > limit

    def within_parts(self, chunk: Chunk, eta: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the mean and sd of eta into a row of means for each part of the mixture, and the sd about them."""
        if len(self.samples) == 1:
            return eta[None], sd
        moves = rows.Rows(chunk.design, plain_basis(len(self.mean))).predict(self.drifts)
        between = np.array([sample.share for sample in self.samples]) @ moves**2
        return eta + moves, np.sqrt(np.maximum(sd**2 - between, 0))


def joint(nest: Nest) -> Joint:
    """Sample by importance where that is affordable, and otherwise from a normal transported to the marginals."""
    samples = [
        _weighted_sample(part, share, k) for k, (part, share) in enumerate(zip(nest.parts, nest.weights, strict=True))
    ]
    part = nest.central
    problem = part.mode.target.problem
    params, weights = pooled(samples)
    mean = weights @ params
    away = problem.basis.from_user(params - mean)
    covariance = away.T * weights @ away
    departures = np.sqrt(np.minimum(part.expansion.roughness, _MOST_ROUGHNESS))
    least = np.inf if part.expansion.near_edge else departures.min()
    if PRECISION in nest.hyper:  # the tails of Student's t
        least += 2 * (nest.hyper[PRECISION].sd / nest.hyper[PRECISION].mean) ** 2
    few = np.flatnonzero(departures > max(2 * least, NORMAL_FOR_MEAN))
    loadings = problem.basis.covariance_to_user(covariance)[few]
    loadings /= np.sqrt(loadings[np.arange(len(few)), few, None])
    drifts = np.array([sample.weights @ sample.params / sample.share for sample in samples]) - mean
    skewed = not part.expansion.near_edge and (least > NORMAL_FOR_MEAN or len(few) > 0)
    shape = cumulants(problem.basis, away, weights) if skewed else None
    spread = Covariance(problem.basis, covariance)
    return Joint(samples, mean, spread, drifts, float(least), departures[few], loadings, shape)


def _within(masses: np.ndarray, chosen: np.ndarray, marginal: Marginal, generator: np.random.Generator) -> np.ndarray:
    """Spread draws of a grid's nodes over the slices of the marginal that they stand for."""
    return marginal.quantile(np.clip(masses.cumsum()[chosen] - masses[chosen] * generator.random(len(chosen)), 0, 1))


def draw(joint: Joint, outer: str | None, hyper: dict[str, Marginal], size: int, seed: object) -> np.ndarray:
    """Draw rows that hold the coefficients, then the hyperparameters."""
    generator, n_coef = np.random.default_rng(seed), len(joint.mean)  # type: ignore[arg-type]
    shares = np.array([sample.share for sample in joint.samples])
    parts = generator.choice(len(shares), size, p=shares)
    draws, precisions = np.empty((size, n_coef + len(hyper))), np.empty(size)
    for k, sample in enumerate(joint.samples):
        mine = parts == k
        chosen = generator.choice(len(sample.weights), mine.sum(), p=sample.weights / sample.weights.sum())
        draws[mine, :n_coef], precisions[mine] = sample.params[chosen], sample.precisions[sample.levels[chosen]]
    for column, (name, marginal) in enumerate(hyper.items(), n_coef):
        if name == outer:
            draws[:, column] = _within(shares, parts, marginal, generator)
        else:
            nodes = np.concatenate([sample.precisions for sample in joint.samples])
            masses = np.concatenate([sample.masses * sample.share for sample in joint.samples])
            order = nodes.argsort()
            draws[:, column] = _within(masses[order], np.searchsorted(nodes[order], precisions), marginal, generator)
    return draws
