"""The posterior for a family whose shape is known, with each marginal by the cheapest method that is accurate."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import log, sqrt
from typing import Any, NamedTuple

import numpy as np

from glmfast.bayes.arrays import along, on_threads
from glmfast.bayes.expansion import DIVERGENT, Expansion, expand, second_order, simplified_marginals
from glmfast.bayes.grid import Grid
from glmfast.bayes.importance import ImportanceSample, Sampler
from glmfast.bayes.laplace import laplace_marginal, refuse_long_profiles
from glmfast.bayes.marginal import Marginal, from_points, from_smooth_points
from glmfast.bayes.mode import Mode
from glmfast.bayes.plateau import Plateau, find_plateau

STRATEGIES = AUTO, SIMPLIFIED, LAPLACE, CUBATURE = "auto", "simplified", "laplace", "cubature"

# Up to these values of Expansion.roughness, each method stayed within 0.01 posterior sd in simulated models.
SIMPLIFIED_LIMIT, LAPLACE_LIMIT = 0.02, 0.3
_UNSEEN = SIMPLIFIED_LIMIT / 50  # a part's share times its roughness, under which the mixture cannot show its error
_POLYNOMIAL_LIMIT = 3.0  # up to this roughness, a marginal's quantiles are often a polynomial in the normal's
_SECOND_ORDER_LIMIT = 5.0  # beyond this roughness, the second-order term of log p(y) is no better than nothing
MOST_COEFFICIENTS = 64  # for importance sampling to be tried, away from an edge
_TOLERANCE = 0.02  # posterior standard deviations: the documented accuracy
LEAST_EFFORT = 0.01  # that a part of a mixture gets, however small its share

# Effective sample sizes.
_ESS_PER_COEFFICIENT, _MOST_ESS = 15_000, 120_000  # to aim for: Sobol's advantage fades with each coefficient
# A polynomial through all the quantiles is as exact with these as one quantile is with the aims above.
_LEAST_POLYNOMIAL_ESS, _POLYNOMIAL_ESS_PER_COEFFICIENT = 24_000, 2_400
_TRUSTED_ESS = 10_000  # is within _TOLERANCE
USABLE_ESS = 500  # beats Laplace's approximation where the expansion diverges

_LONG_TAIL = 1.5  # the relative error of an sd times the root of the effective sample size, which is 0.7 for a normal
_FEW_SPARE_ROWS = 30  # beyond the coefficients; with more, a tail that falls as a power falls fast


class Conditional(NamedTuple):
    """The posterior given the family's shape: one part of the mixture that is the whole posterior."""

    mode: Mode
    expansion: Expansion
    plateau: Plateau
    grid: Grid  # as in Mode, but corrected
    marginals: list[Marginal]
    methods: list[str]
    sample: ImportanceSample | None
    doubtful: np.ndarray  # a mask of the marginals that may be off by more than the documented accuracy


def _corrected_grid(mode: Mode, expansion: Expansion) -> Grid:
    """Add the second-order term of Laplace's approximation, which falls as the precision rises."""
    if not expansion.total or expansion.roughness.max() > _SECOND_ORDER_LIMIT:
        return mode.grid
    growth = 1 + np.tanh(log(mode.precision) - mode.grid.t)
    return mode.grid._replace(log_density=mode.grid.log_density + second_order(mode, expansion) * growth)


def _read_off(mode: Mode, sample: ImportanceSample, chosen: list[int], read: Callable[..., Any]) -> dict[int, Any]:
    """Apply `read` to the values and weights of each chosen coefficient."""
    params = list(along(sample.points, mode.target.to_user[chosen]))
    found = on_threads(lambda values: read(values, sample.weights), params, mode.target.threads)
    return dict(zip(chosen, found, strict=True))


def _importance_sample(
    mode: Mode, expansion: Expansion, ceiling: float, forced: bool, effort: float, seed: int
) -> tuple[ImportanceSample | None, dict[int, Marginal]]:
    """Return a sample, unless Laplace's approximation is the better choice, and the marginals made to check it."""
    roughest, n_coef = expansion.roughness.max(), len(mode.coef)
    forced |= expansion.near_edge
    if not forced and (roughest <= LAPLACE_LIMIT or n_coef > MOST_COEFFICIENTS):
        return None, {}
    few_rows = mode.target.problem.tally.nobs - n_coef <= _FEW_SPARE_ROWS

    def long_tailed(sample: ImportanceSample) -> bool:
        return few_rows and sample.sd_errors.max() * sqrt(sample.ess) > _LONG_TAIL

    sampler = Sampler(mode, expansion, ceiling, seed)
    size = sampler.size_for(effort * min(_ESS_PER_COEFFICIENT * max(n_coef, 2), _MOST_ESS))
    aim = effort * max(_POLYNOMIAL_ESS_PER_COEFFICIENT * n_coef, _LEAST_POLYNOMIAL_ESS)
    fewer = sampler.size_for(aim)
    if 2 * fewer < size and roughest < _POLYNOMIAL_LIMIT and not expansion.near_edge:
        found = sampler.sample(fewer)
        sound = found and found.ess > aim / 2 and not long_tailed(found)
        smoothed = partial(from_smooth_points, tolerance=_TOLERANCE / sqrt(effort))
        if found and sound and all((marginals := _read_off(mode, found, list(range(n_coef)), smoothed)).values()):
            return found, marginals
    found = sampler.sample(size)
    if found is None or not (forced or found.ess > effort * (USABLE_ESS if roughest > DIVERGENT else _TRUSTED_ESS)):
        return None, {}
    further = sampler.sample(size, longer_tails=True) if long_tailed(found) else None
    return further if further and further.ess > found.ess / 2 else found, {}


def conditional(mode: Mode, strategy: str, share: float = 1.0, seed: int = 0) -> Conditional:
    """Find the marginals around a mode. Its `share` of the whole posterior sets how much effort it deserves."""
    expansion, effort = expand(mode), max(share, LEAST_EFFORT)
    plateau, roughness = find_plateau(mode, expansion.sd), expansion.roughness
    doubtful = (roughness > (SIMPLIFIED_LIMIT if strategy == SIMPLIFIED else LAPLACE_LIMIT)) | expansion.near_edge
    if strategy == AUTO and not expansion.near_edge and share * roughness.max() < _UNSEEN:
        strategy = SIMPLIFIED
    sample = None
    smoothed: dict[int, Marginal] = {}
    if strategy in (AUTO, CUBATURE):
        sample, smoothed = _importance_sample(mode, expansion, plateau.ceiling, strategy == CUBATURE, effort, seed)
    methods = np.full(len(roughness), LAPLACE if strategy == CUBATURE and sample is None else strategy, object)
    if strategy == AUTO:
        methods[:] = np.where(doubtful | (roughness > SIMPLIFIED_LIMIT), LAPLACE, SIMPLIFIED)
    if sample is not None:
        trusted = sample.ess > effort * _TRUSTED_ESS
        methods[doubtful | ((methods == LAPLACE) & (trusted and sample.complete))] = CUBATURE
        doubtful = (methods == CUBATURE) & ((sample.sd_errors > _TOLERANCE / sqrt(effort)) | (not trusted))
    if strategy == AUTO and LAPLACE in methods:
        refuse_long_profiles(mode, int((methods == LAPLACE).sum()))
    grid = _corrected_grid(mode, expansion) if sample is None else sample.grid
    found: dict[int, Marginal] = {}
    if sample is not None:
        chosen = np.flatnonzero(methods == CUBATURE).tolist()
        found = {j: smoothed[j] for j in chosen} if smoothed else _read_off(mode, sample, chosen, from_points)
    for j in np.flatnonzero(methods == LAPLACE).tolist():
        if marginal := laplace_marginal(mode, expansion, grid, j, plateau.ceiling):
            found[j] = marginal
    if rest := [j for j in range(len(methods)) if j not in found]:
        methods[rest] = SIMPLIFIED
        found.update(zip(rest, simplified_marginals(mode, expansion, grid.weights, rest), strict=True))
    marginals = [found[j] for j in range(len(methods))]
    return Conditional(mode, expansion, plateau, grid, marginals, methods.tolist(), sample, doubtful)
