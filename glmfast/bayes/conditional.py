"""The posterior for a family whose shape is known, with each marginal by the cheapest method that is accurate."""

from __future__ import annotations

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from glmfast.bayes.cubature import Cubature, integrate
from glmfast.bayes.expansion import Expansion, expand, second_order, simplified_marginals
from glmfast.bayes.grid import Grid
from glmfast.bayes.marginal import Marginal, from_points
from glmfast.bayes.mode import Mode
from glmfast.bayes.plateau import Plateau, find_plateau
from glmfast.bayes.profile import laplace_marginal, refuse_long_profiles

STRATEGIES = AUTO, SIMPLIFIED, LAPLACE, CUBATURE = "auto", "simplified", "laplace", "cubature"

# Up to these values of Expansion.roughness, each method stayed within 0.01 posterior sd in simulated models.
SIMPLIFIED_LIMIT, LAPLACE_LIMIT = 0.02, 0.3
_SECOND_ORDER_LIMIT = 5.0
MOST_COEFFICIENTS = 64  # for cubature to be worth trying, away from an edge
# Equally weighted points: to aim for per coefficient, as Sobol's advantage fades with each; to be within about 0.02 sd;
# and to beat Laplace's approximation where the roughness is over 1.
_WORTH, _TRUSTED, USABLE = 15_000, 10_000, 500
_LONG_TAIL = 1.5  # the error of an sd times the root of the points' worth, which is 0.7 for a normal
_FEW_SPARE_ROWS = 30  # beyond the coefficients; with more, a tail that falls as a power falls fast


class Conditional(NamedTuple):
    mode: Mode
    expansion: Expansion
    plateau: Plateau
    grid: Grid  # as in Mode, but corrected
    marginals: list[Marginal]
    methods: list[str]
    cubature: Cubature | None
    doubtful: np.ndarray  # a mask of the marginals that needed cubature and could not have it


def _corrected_grid(mode: Mode, expansion: Expansion) -> Grid:
    """The second-order term falls as the precision rises. Where it is large, it is no better than nothing."""
    if not expansion.total or expansion.roughness.max() > _SECOND_ORDER_LIMIT:
        return mode.grid
    growth = 1 + np.tanh(log(mode.precision) - mode.grid.t)
    return mode.grid._replace(log_density=mode.grid.log_density + second_order(mode, expansion) * growth)


def _cubature(
    mode: Mode, expansion: Expansion, ceiling: float, forced: bool, effort: float, seed: int
) -> Cubature | None:
    """None where Laplace's approximation is the better choice."""
    roughest, n_coef = expansion.roughness.max(), len(mode.coef)
    forced |= expansion.near_edge
    if not forced and (roughest <= LAPLACE_LIMIT or n_coef > MOST_COEFFICIENTS):
        return None
    aim = mode, expansion.near_edge, ceiling, effort * _WORTH * min(max(n_coef, 2), 8), seed
    found = integrate(*aim)
    if found is None or not (forced or found.worth > effort * (USABLE if roughest > 1 else _TRUSTED)):
        return None
    few_rows = mode.target.problem.tally.nobs - n_coef <= _FEW_SPARE_ROWS
    long_tail = few_rows and found.sd_errors.max() * sqrt(found.worth) > _LONG_TAIL
    further = integrate(*aim, far=True) if long_tail else None
    return further if further and further.worth > found.worth / 2 else found


def conditional(mode: Mode, strategy: str, share: float = 1.0, seed: int = 0) -> Conditional:
    """`share` is this mode's part of the whole posterior, which sets how much effort it deserves."""
    expansion, effort, cubature = expand(mode), max(share, 0.01), None
    plateau, roughness = find_plateau(mode, expansion.sd), expansion.roughness
    doubtful = (roughness > (SIMPLIFIED_LIMIT if strategy == SIMPLIFIED else LAPLACE_LIMIT)) | expansion.near_edge
    if strategy in (AUTO, CUBATURE):
        cubature = _cubature(mode, expansion, plateau.ceiling, strategy == CUBATURE, effort, seed)
    methods = np.full(len(roughness), LAPLACE if strategy == CUBATURE and cubature is None else strategy, object)
    if strategy == AUTO:
        methods[:] = np.where(doubtful | (roughness > SIMPLIFIED_LIMIT), LAPLACE, SIMPLIFIED)
    if cubature is not None:
        trusted = cubature.worth > effort * _TRUSTED
        methods[doubtful | ((methods == LAPLACE) & (trusted and cubature.complete))] = CUBATURE
        doubtful = (methods == CUBATURE) & ((cubature.sd_errors > 0.02 / sqrt(effort)) | (not trusted))
    if strategy == AUTO and LAPLACE in methods:
        refuse_long_profiles(mode, int((methods == LAPLACE).sum()))
    grid = _corrected_grid(mode, expansion) if cubature is None else cubature.grid
    found: dict[int, Marginal] = {}
    for j, method in enumerate(methods):
        if method == CUBATURE and cubature is not None:
            found[j] = from_points(cubature.points @ mode.target.to_user[j], cubature.weights)
        elif method == LAPLACE and (marginal := laplace_marginal(mode, expansion, grid, j, plateau.ceiling)):
            found[j] = marginal
    if rest := [j for j in range(len(methods)) if j not in found]:
        methods[rest] = SIMPLIFIED
        found.update(zip(rest, simplified_marginals(mode, expansion, grid.weights, rest), strict=True))
    marginals = [found[j] for j in range(len(methods))]
    return Conditional(mode, expansion, plateau, grid, marginals, methods.tolist(), cubature, doubtful)
