"""Continuous distributions, one for each row. They call `scipy.special`, as `scipy.stats` costs more than they do."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from math import inf, pi, sqrt

import numpy as np
import scipy  # loads scipy.special on first use, which draws do not need
from numpy.polynomial import Chebyshev

from glmfast.base.roots import rising_roots
from glmfast.families.laws.base import Law
from glmfast.families.laws.gamma_tail import gamma_tail
from glmfast.families.special import gamma_peak

_MANY_ROWS = 1000  # enough to repay building a series for their quantiles
_NEGLIGIBLE = 1e-14  # a term of that series, which is on the log scale
_FURTHEST_SCORE = 37.5  # beyond this normal score the tails underflow
_UPPER_SCORE = 2.0  # above it, the upper tail has more digits than the lower
_CUBICALLY_CLOSE = 3e-5  # the error that Halley's method leaves is about the cube of this
_CLOSE = 1e-7  # the error that Newton's method leaves is about the square of this


def skewed_score(score: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """About the standardised quantile at a normal score, by Wilson and Hilferty's cube."""
    shifted = score - skewness / 6
    bend = shifted * skewness / 6
    return shifted * (1 + bend * (1 + bend / 3))


@dataclass
class NormalLaw(Law):
    mean: np.ndarray
    sd: np.ndarray

    def tail(self, y: np.ndarray, upper: bool) -> np.ndarray:
        return scipy.special.ndtr((self.mean - y if upper else y - self.mean) / self.sd)

    def at_score(self, score: np.ndarray) -> np.ndarray:
        return self.mean + self.sd * score

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return self.at_score(generator.standard_normal(len(self.mean)))


class LogNormalLaw(NormalLaw):
    """`mean` and `sd` are those of log(y)."""

    def tail(self, y: np.ndarray, upper: bool) -> np.ndarray:
        return super().tail(np.log(np.maximum(y, 0)), upper)

    def at_score(self, score: np.ndarray) -> np.ndarray:
        return np.exp(super().at_score(score))


@dataclass
class WeibullLaw(Law):
    shape: float
    scale: np.ndarray

    def tail(self, y: np.ndarray, upper: bool) -> np.ndarray:
        hazard = (np.maximum(y, 0) / self.scale) ** self.shape
        return np.exp(-hazard) if upper else -np.expm1(-hazard)

    def at_score(self, score: np.ndarray) -> np.ndarray:
        return self.scale * np.abs(scipy.special.log_ndtr(-score)) ** (1 / self.shape)

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return self.scale * generator.standard_exponential(len(self.scale)) ** (1 / self.shape)


def _exact_gamma_quantiles(shape: np.ndarray, score: np.ndarray) -> np.ndarray:
    special, upper, found = scipy.special, score > 0, np.empty(len(score))
    shape, tail = np.broadcast_to(shape, score.shape), special.ndtr(-np.abs(score))
    found[upper] = special.gammainccinv(shape[upper], tail[upper])
    found[~upper] = special.gammaincinv(shape[~upper], tail[~upper])
    return found


def _refined_gamma_quantiles(shape: np.ndarray, score: np.ndarray) -> np.ndarray:
    """For scores of one sign: Halley's method on log(x), from Wilson and Hilferty's cube. SciPy takes what is left."""
    upper, peak = bool(score[0] > 0), gamma_peak(shape)
    wanted, x = scipy.special.ndtr(-np.abs(score)), shape + np.sqrt(shape) * skewed_score(score, 2 / np.sqrt(shape))
    x = np.maximum(x, 1e-3 * shape)
    for _ in range(3):
        density = np.exp(peak + shape * np.log(x / shape) - (x - shape))  # of log(x)
        step = (wanted - gamma_tail(shape, x, upper)) / (-density if upper else density)
        x *= np.exp(step / (1 + step * (shape - x) / 2))
    rest = ~((np.abs(step) * (1 + np.abs(shape - x) + np.sqrt(shape)) < _CUBICALLY_CLOSE) & (x > 0))
    x[rest] = _exact_gamma_quantiles(shape[rest], score[rest])
    return x


def _gamma_quantiles(shape: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Rows of one shape lie on one curve, and a series for it is several times as quick as SciPy."""
    if len(score) > _MANY_ROWS and shape.min() == shape.max() and np.abs(score).max() < inf:
        ends = score.min() - 0.01, score.max() + 0.01
        for degree in (20, 48):
            series = Chebyshev.interpolate(lambda at: np.log(_exact_gamma_quantiles(shape[0], at)), degree, ends)
            if np.abs(series.coef[-4:]).max() < _NEGLIGIBLE:
                return np.exp(series.trim(_NEGLIGIBLE)(score))
    return (_refined_gamma_quantiles if len(score) > _MANY_ROWS else _exact_gamma_quantiles)(shape, score)


@dataclass
class GammaLaw(Law):
    shape: np.ndarray
    scale: np.ndarray

    def tail(self, y: np.ndarray, upper: bool) -> np.ndarray:
        return gamma_tail(self.shape, np.maximum(y, 0) / self.scale, upper)

    def at_score(self, score: np.ndarray) -> np.ndarray:
        standard = np.empty(len(score))
        for rows in (score > 0, score <= 0):  # an interval's two ends each lie in a narrow range
            standard[rows] = _gamma_quantiles(self.shape[rows], score[rows])
        return self.scale * standard

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return self.scale * generator.standard_gamma(self.shape)


@dataclass
class ReciprocalLaw(Law):
    """Of one over a positive variable."""

    of: Law

    def tail(self, y: np.ndarray, upper: bool) -> np.ndarray:
        return self.of.tail(np.where(y > 0, 1 / y, inf), not upper)

    def at_score(self, score: np.ndarray) -> np.ndarray:
        return 1 / self.of.at_score(-score)

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return 1 / self.of.draw(generator)


@dataclass
class PowerVarianceLaw(Law):
    """Of variance ``dispersion * mu**power``. The work is done on y / mu, which has mean 1 and variance `xi`."""

    power: float
    mu: np.ndarray
    dispersion: np.ndarray

    @property
    def xi(self) -> np.ndarray:
        return self.dispersion * self.mu ** (self.power - 2)

    @abstractmethod
    def ratio_tail(self, ratio: np.ndarray, xi: np.ndarray, upper: bool) -> np.ndarray:
        """`tail`, for y / mu."""

    @abstractmethod
    def log_ratio_density(self, t: np.ndarray, xi: np.ndarray) -> np.ndarray:
        """The log of the density of t = log(y / mu)."""

    def tail(self, y: np.ndarray, upper: bool) -> np.ndarray:
        return self.ratio_tail(y / self.mu, self.xi, upper)

    def at_score(self, score: np.ndarray) -> np.ndarray:
        xi, ratio = self.xi, np.where(score > 0, inf, 0.0)
        least = scipy.special.ndtri(self.ratio_tail(np.zeros(len(xi)), xi, False))  # that of an exact zero
        rows = np.flatnonzero((score > least) & (np.abs(score) < _FURTHEST_SCORE))
        ratio[rows] = np.exp(self._log_ratio_at(score[rows], xi[rows]))
        return np.where(score > least, ratio, 0.0) * self.mu

    def _scores(self, t: np.ndarray, xi: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """The normal score of each t, from the upper tail in the rows of that mask."""
        scores = np.empty(len(t))
        for side in (False, True):
            if (rows := upper == side).any():
                scores[rows] = scipy.special.ndtri(self.ratio_tail(np.exp(t[rows]), xi[rows], side))
        return np.where(upper, -scores, scores)

    def _log_ratio_at(self, score: np.ndarray, xi: np.ndarray) -> np.ndarray:
        """The quantile of log(y / mu), found on the normal scale, where the distribution function is nearly a line."""

        def excess(t: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = self._scores(t, xi[rows], score[rows] > _UPPER_SCORE)
            return found - score[rows], np.exp(found * found / 2 + self.log_ratio_density(t, xi[rows])) * sqrt(2 * pi)

        log_sd, sd = np.sqrt(np.log1p(xi)), np.sqrt(xi)
        guess = 1 + sd * skewed_score(score, self.power * sd)  # a log-normal's does better if the skew is great
        start = np.where((guess > 0.2) & (self.power * sd < 2), np.log(guess), log_sd * (score - log_sd / 2))
        return rising_roots(excess, start, log_sd, tolerance=_CLOSE, value_tolerance=_CLOSE)


class InverseGaussianLaw(PowerVarianceLaw):
    """For a power of 3."""

    def ratio_tail(self, ratio: np.ndarray, xi: np.ndarray, upper: bool) -> np.ndarray:
        root, sd = np.sqrt(np.maximum(ratio, 0)), np.sqrt(xi)
        score, mirrored = (root - 1 / root) / sd, (root + 1 / root) / sd
        # exp(2 / xi) * ndtr(-mirrored), whose factors overflow and underflow.
        extra = np.exp(-score * score / 2) * scipy.special.erfcx(mirrored / sqrt(2)) / 2
        tail = scipy.special.ndtr(-score) - extra if upper else scipy.special.ndtr(score) + extra
        return np.minimum(np.maximum(tail, 0), 1)

    def log_ratio_density(self, t: np.ndarray, xi: np.ndarray) -> np.ndarray:
        return -(t + np.log(2 * pi * xi)) / 2 - 2 * np.sinh(t / 2) ** 2 / xi

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return generator.wald(self.mu, 1 / self.dispersion)
