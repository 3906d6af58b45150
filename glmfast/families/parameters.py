"""What a family tells the outer optimiser of a parameter that it leaves open."""

from math import ceil, exp, inf, log, nan
from typing import NamedTuple

import numpy as np


class Estimated(NamedTuple):
    """What a fit found out about a family's own parameter. All of it is plain data, for saving."""

    value: float
    se: float
    note: str = ""  # what the user must be told, if the estimate is at the end of its range
    # How far the user's coefficients move with one standard error of the parameter, where the two are not orthogonal.
    drift: tuple[float, ...] = ()


class FirstFit(NamedTuple):
    """The fit at the family's first guess, which sets the scale of the search."""

    nobs: float
    mean_weight: float
    y_mean: float
    y_min: float
    y_max: float
    deviance: float
    exact: bool  # every row is fitted to rounding


class End(NamedTuple):
    """One end of a parameter's range, and what it means if the likelihood rises all the way to it."""

    value: float
    result: Estimated | None = None  # to be reported in its place
    failure: str | None = None


class Parameter(NamedTuple):
    """A parameter to be estimated. It is searched for as ``t = log(value - origin)``."""

    lower: End
    upper: End
    scan: tuple[float, ...]  # ascending values, close enough that each peak of the likelihood has one on its slopes
    origin: float = 0.0
    accuracy: float = 1e-11  # in t: the most that the likelihood's derivatives allow

    def position(self, value: float) -> float:
        return log(value - self.origin)

    def value(self, t: float) -> float:
        return self.origin + exp(t)


def _spaced(first: float, last: float, step: float) -> np.ndarray:
    return np.geomspace(first, last, 1 + ceil(log(last / first) / step))


def theta(first: FirstFit) -> Parameter | Estimated:
    """The negative binomial's shape. Rows with small and with large counts can each give it a peak of their own."""
    note = (
        "The data are not overdispersed: the likelihood is highest at an infinite theta, so this is the Poisson "
        "fit. Use Poisson(), or QuasiPoisson() for a variance below the mean."
    )
    poisson = Estimated(inf, nan, note)
    if first.y_max == 0:
        return poisson
    upper = max(1e7 * max(1.0, first.y_mean), 1e4 * first.y_max)
    lower = End(1e-8, failure="the likelihood keeps rising as theta falls to zero")
    return Parameter(lower, End(upper, poisson), (*_spaced(0.05, 30 * max(1.0, first.y_max), 1.2), upper))


def dispersion(first: FirstFit) -> Parameter | Estimated:
    """A dispersion that the best mean depends on."""
    if first.exact:
        return Estimated(0.0, nan)
    start = first.deviance / first.nobs
    failure = "the likelihood keeps rising with the dispersion, as the tail of y is too heavy to have a mean"
    return Parameter(End(start * exp(-20)), End(max(start, first.mean_weight) * exp(10), None, failure), (start,))


def power(first: FirstFit) -> Parameter | Estimated:
    """The Tweedie power. Near 1 the density has a bump for each count, and so the likelihood has many peaks."""
    if first.exact or first.y_max == 0:
        raise ValueError("The model fits every row exactly, which leaves nothing to estimate the power from.")
    limits = 1.01, 6.0 if first.y_min > 0 else 1.99
    note = (
        f"The likelihood is highest at the end of the range searched for the power, {limits[0]:g} to "
        f"{limits[1]:g}. Fix it with Tweedie(power=...), or try another family."
    )
    lower, upper = (End(limit, Estimated(limit, nan, note)) for limit in limits)
    # High powers are slow to fit and can have no maximum, so they are reached only by climbing.
    return Parameter(lower, upper, tuple(1 + _spaced(limits[0] - 1, 0.85, 0.35)), origin=1.0, accuracy=2e-6)
