"""The priors, from the user's arguments."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf, lgamma, log, pi
from typing import Any, NamedTuple

import numpy as np

from glmfast.base.errors import listing
from glmfast.data.encoder import Encoder
from glmfast.data.inputs import as_numbers
from glmfast.penalties.naming import by_column, is_named

DEFAULT_PRECISION = 0.001  # R-INLA's
_POWER_MARGIN = 0.02  # an estimate of Tweedie's power this near 1 or 2 is a poor start


class NormalPriors(NamedTuple):
    """Independent normal priors on the user's coefficients. A precision of zero is flat, with density 1."""

    mean: np.ndarray
    precision: np.ndarray
    default: np.ndarray  # a mask of those whose precision the user left alone

    @property
    def widened(self) -> np.ndarray:
        """A mask of the defaults that are wider than R-INLA's."""
        return self.default & (self.precision > 0) & (self.precision < DEFAULT_PRECISION)

    @property
    def log_constant(self) -> float:
        return 0.5 * float(np.log(self.precision[self.precision > 0] / (2 * pi)).sum())


class GammaPrior(NamedTuple):
    """A gamma prior for a positive parameter, which is integrated over t = log(value)."""

    shape: float
    rate: float

    def log_density(self, t: np.ndarray) -> np.ndarray:
        return self.shape * (t + log(self.rate)) - self.rate * np.exp(t) - lgamma(self.shape)

    def value(self, t: np.ndarray | float) -> np.ndarray:
        return np.exp(t)

    def slope(self, t: np.ndarray) -> np.ndarray:
        return np.exp(t)

    def position(self, value: float) -> float:
        """Return a t to start from, given an estimate."""
        return log(value)

    def __str__(self) -> str:
        return f"Gamma(shape {self.shape:g}, rate {self.rate:g})"


class PowerPrior(NamedTuple):
    """A beta prior for Tweedie's power less 1, which is integrated over its logit, t."""

    a: float
    b: float

    def log_density(self, t: np.ndarray) -> np.ndarray:
        constant = lgamma(self.a + self.b) - lgamma(self.a) - lgamma(self.b)
        return constant - self.a * np.logaddexp(0, -t) - self.b * np.logaddexp(0, t)

    def value(self, t: np.ndarray | float) -> np.ndarray:
        return 1 + 1 / (1 + np.exp(np.negative(t)))

    def slope(self, t: np.ndarray) -> np.ndarray:
        return 0.25 / np.cosh(t / 2) ** 2

    def position(self, value: float) -> float:
        return log((value - 1) / (2 - value)) if 1 + _POWER_MARGIN < value < 2 - _POWER_MARGIN else 0.0

    def __str__(self) -> str:
        return f"1 + Beta({self.a:g}, {self.b:g})"


Hyperprior = GammaPrior | PowerPrior


def _per_coefficient(encoder: Encoder, given: Any, argument: str) -> np.ndarray:
    """Return one value per coefficient, with NaN where the user gave none."""
    values = np.full(len(encoder.names), np.nan)
    if given is None:
        return values
    where: slice | list[int] = slice(None)
    if is_named(given):
        named = by_column(encoder, given, argument)
        where, given = list(named), list(named.values())
    numbers = np.asarray(as_numbers(given, argument), float)
    if numbers.ndim == 0:
        where = slice(int(encoder.intercept), None)
    elif numbers.shape != values[where].shape:
        raise ValueError(
            f"{argument} must be one number, a dict of numbers by name, or a list for all {len(values)} coefficients "
            f"with any intercept first; not {given!r}."
        )
    if not np.isfinite(numbers).all():
        raise ValueError(f"{argument} must be finite, not {given!r}. To fix a coefficient, put its term in the offset.")
    values[where] = numbers
    return values


def normal_priors(encoder: Encoder, mean: Any, precision: Any) -> NormalPriors:
    """Make the priors that `prior_mean` and `prior_precision` describe."""
    means = _per_coefficient(encoder, mean, "prior_mean")
    precisions = _per_coefficient(encoder, precision, "prior_precision")
    default = np.isnan(precisions)
    precisions[default] = DEFAULT_PRECISION
    if encoder.intercept and default[0]:
        precisions[0] = 0
    means[np.isnan(means)] = 0
    if precision is not None and precisions.min() < 0:
        name = encoder.names[precisions.argmin()]
        raise ValueError(
            f"prior_precision is 1 / variance, or 0 for a flat prior, but {name} has {precisions.min():g}."
        )
    if encoder.intercept and default[0] and means[0]:
        raise ValueError(
            "prior_mean is given for the intercept, whose prior is flat and has no mean. Give it a prior_precision too."
        )
    return NormalPriors(means, precisions, default)


def hyperpriors(defaults: Mapping[str, Hyperprior], given: Any, family_name: str) -> dict[str, Hyperprior]:
    """Make the priors that `hyperprior` describes: a pair for the first parameter, or pairs by name."""
    priors = dict(defaults)
    if given is None:
        return priors
    if not defaults:
        raise ValueError(f"This {family_name} family has no parameter besides the coefficients. Leave hyperprior out.")
    for name, pair in (given if isinstance(given, Mapping) else {next(iter(defaults)): given}).items():
        if name not in defaults:
            raise ValueError(f"hyperprior names {name!r}, but this {family_name} family has only {listing(defaults)}.")
        fields = defaults[name]._fields
        if is_named(pair) and set(pair.keys()) == set(fields):
            pair = [pair[field] for field in fields]
        numbers = np.asarray(as_numbers(pair, "hyperprior"), float)
        if numbers.shape != (2,) or not ((numbers > 0) & (numbers < inf)).all():
            raise ValueError(
                f"hyperprior for {name} must be two positive numbers, ({', '.join(fields)}); not {pair!r}."
            )
        priors[name] = type(defaults[name])(*numbers.tolist())
    return priors
