"""The outer integral: over a parameter that changes the deviance itself, such as the negative binomial's theta."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np

from glmfast.bayes.conditional import Conditional, conditional
from glmfast.bayes.grid import COSTLY, Grid, Plan, explore
from glmfast.bayes.marginal import Marginal, mixture
from glmfast.bayes.mode import Mode, Target, find_mode
from glmfast.bayes.priors import GammaPrior, Hyperprior, NormalPriors, PowerPrior
from glmfast.data.arguments import Arguments
from glmfast.data.source import Source
from glmfast.data.tally import tally
from glmfast.data.training import Training
from glmfast.engine.driver import estimate
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem
from glmfast.engine.records import Ridge
from glmfast.families import Gaussian
from glmfast.families.base import Family
from glmfast.fitted.fitting import fitting, maximum_likelihood
from glmfast.fitted.record import Fitted

PRECISION = "precision"
_MOST_DRIFT = 0.5  # beyond this, one profile cannot serve every precision
_NO_PEAK = (
    "The posterior is improper: it has no peak in the family's own parameter. Give the intercept a proper prior with "
    "prior_precision, tighten hyperprior, or use the log link."
)
_RUNAWAY = 1e30  # times the estimates
_NEGLIGIBLE = 1e-6  # share of the posterior


def shape_name(family: Family) -> str | None:
    """The open parameter that changes the deviance, if any."""
    return PRECISION if family.free and family.dispersion_in_deviance else family.free


def default_hyperpriors(family: Family) -> dict[str, Hyperprior]:
    """For each of the family's open parameters."""
    priors: dict[str, Hyperprior] = {}
    if not family.fixed_dispersion and (family.free or not family.dispersion_in_deviance):
        priors[PRECISION] = GammaPrior(1.0, 5e-5 if isinstance(family, Gaussian) else 0.01)
    if (name := shape_name(family)) and name != PRECISION:
        priors[name] = PowerPrior(1.0, 1.0) if name == "power" else GammaPrior(0.1, 0.01)
    return priors


def family_at(family: Family, value: float) -> Family:
    """With its `shape_name`, if it has one, fixed at this value."""
    if not family.free:
        return family
    return family.at(1 / value if family.dispersion_in_deviance else value)  # type: ignore[attr-defined]


class Nest(NamedTuple):
    """The whole posterior, as a mixture over the nodes of the outer grid. Often there is only one."""

    parts: list[Conditional]
    weights: np.ndarray
    outer: str | None  # the name of the parameter that differs between the parts
    fixed: list[Marginal]
    hyper: dict[str, Marginal]
    log_marginal_likelihood: float
    valley: float = -inf  # the outer grid's log density at its lower end, less that at its peak

    @property
    def central(self) -> Conditional:
        return self.parts[self.weights.argmax()]


def pilot_fit(training: Training, family: Family) -> Fitted:
    """The maximum-likelihood fit. Where an open shape has no estimate, as in an exact fit, it is held at a guess."""

    def fit(family: Family) -> Fitted:
        with fitting(training, family, Arguments(progress=False)) as options:
            return maximum_likelihood(training, family, options)

    if not family.free:
        return fit(family)
    with suppress(ValueError):  # any fault in the data is raised again below
        if 0 < (pilot := fit(family)).family.parameter < inf:
            return pilot
    return fit(family_at(family, 1.5 if family.free == "power" else 100.0))


def _first_problem(source: Source, pilot: Fitted, priors: NormalPriors, precision: float) -> tuple[Problem, np.ndarray]:
    """The maximum-likelihood fit supplies the basis and the start, unless only the prior makes the peak a sound one."""
    found = pilot.estimate
    if found.failure or found.separation or found.edge or pilot.aliased:
        ridge = Ridge(np.diag(priors.precision / precision), priors.mean)
        found = estimate(source, pilot.family, Options(ridge=ridge))
    return Problem(source, pilot.family, found.basis, tally(source)), found.coef


def _outer(
    mode_at: Callable[[float, Mode | None], Mode], prior: Hyperprior, strategy: str, plan: Plan, guess: tuple[Any, ...]
) -> tuple[list[Conditional], np.ndarray, Grid]:
    """Lay out the grid by Laplace's approximation, then refine each node that matters."""
    modes: dict[float, Mode] = {}

    def log_density(nodes: np.ndarray) -> np.ndarray:
        for t in nodes.tolist():
            nearest = min(modes, key=lambda known: abs(known - t), default=None)
            modes[t] = mode_at(float(prior.value(t)), None if nearest is None else modes[nearest])
        return prior.log_density(nodes) + [modes[t].grid.log_integral for t in nodes.tolist()]

    with np.errstate(all="ignore"):  # where there is no peak, the search overflows and then says so
        grid = explore(log_density, guess[0], guess[1], plan, guess[2])
    shares = grid.weights
    kept = np.flatnonzero(shares > _NEGLIGIBLE)
    parts = [conditional(modes[grid.t[k]], strategy, shares[k], k) for k in kept.tolist()]
    gains = [part.grid.log_integral - part.mode.grid.log_integral for part in parts]
    grid = grid._replace(log_density=grid.log_density + np.interp(grid.t, grid.t[kept], gains))
    return parts, grid.weights[kept] / grid.weights[kept].sum(), grid


def nest(
    source: Source, family: Family, pilot: Fitted, priors: NormalPriors, hyper: dict[str, Hyperprior], strategy: str
) -> Nest:
    """Integrate over the coefficients and the family's open parameters, starting from the `pilot` fit."""
    inner: Any = hyper.get(PRECISION) or (1 / family.parameter if family.dispersion_in_deviance else 1.0)
    precision = inner
    if PRECISION in hyper:
        precision = (max(pilot.df_resid, 0) + 2 * inner.shape) / (max(pilot.least_deviance, 0) + 2 * inner.rate)
    problem, start = _first_problem(source, pilot, priors, precision)
    outer, width = shape_name(family), sqrt(2 / (pilot.nobs + 2))
    threads = None if pilot.training is None else pilot.training.threads
    if outer is None:
        mode = find_mode(Target(problem, priors, inner, threads), start, precision)
        if PRECISION not in hyper or mode.drift < _MOST_DRIFT:
            part = conditional(mode, strategy)
            marginals = {name: part.grid.marginal(prior) for name, prior in hyper.items()}
            return Nest([part], np.ones(1), None, part.marginals, marginals, part.grid.log_integral)
        bulk = mode.grid.t[mode.grid.weights > _NEGLIGIBLE]
        outer, start, guess = PRECISION, mode.coef, (*mode.grid.peak(), (bulk[0], bulk[-1]))
    else:
        value = 1 / pilot.family.parameter if outer == PRECISION else pilot.family.parameter
        guess = hyper[outer].position(value), width, (inf, -inf)

    def mode_at(value: float, near: Mode | None) -> Mode:
        own = Problem(source, family_at(family, value), problem.basis, problem.tally)
        target = Target(own, priors, value if outer == PRECISION else inner, threads)
        mode = find_mode(target, *((start, precision) if near is None else (near.coef, near.precision)))
        if not np.abs(mode.coef).max() < _RUNAWAY * (1 + np.abs(start).max()):
            raise ValueError(_NO_PEAK)
        return mode

    # Where the mean grows with the dispersion, as the log-normal's does, a flat prior on it outweighs any data.
    plan = COSTLY._replace(may_rise_again=family.dispersion_in_deviance and not family.valid.unit)
    if isinstance(hyper[outer], GammaPrior):  # theta's density levels off towards the Poisson, far above its peak
        plan = plan._replace(upper_moment=2)
    parts, weights, grid = _outer(mode_at, hyper[outer], strategy, plan, guess)
    marginals = {
        name: grid.marginal(prior) if name == outer else mixture([part.grid.marginal(prior) for part in parts], weights)
        for name, prior in hyper.items()
    }
    fixed = [mixture(column, weights) for column in zip(*(part.marginals for part in parts), strict=True)]
    valley = float(grid.log_density[0] - grid.log_density.max()) if plan.may_rise_again else -inf
    return Nest(parts, weights, outer, fixed, marginals, grid.log_integral, valley)
