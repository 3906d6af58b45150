"""Families for counts and proportions."""

from __future__ import annotations

from math import expm1, inf, log1p
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from glmfast._native.enums import FamilyKind
from glmfast.base.interval import POSITIVE, UNIT
from glmfast.data.source import Source, add_fields
from glmfast.families import parameters
from glmfast.families.compiled import LONGEST_SHAPE_STEP, CompiledFamily, ShapedFamily, ShapeTerms
from glmfast.families.definition import Support
from glmfast.families.special import gamma_peak, gamma_peak_curvature, gamma_peak_slope, per_distinct_count
from glmfast.families.totals import PerRow, Saturated, is_fractional, present_rows
from glmfast.links import Link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from glmfast.data.chunk import Chunk
    from glmfast.families.laws.base import Law

_ROUNDED_COUNT = 0.1  # how far a rate that was printed to a few digits, times its exposure, may be from its count
_POISSON_THETA = 1e17  # times the mean; beyond it no digit of a negative binomial differs from the Poisson's
_NEAR_POISSON = 0.01  # a log of the variance over the mean from which one step may go right to the Poisson
COUNTS = Support(0.0, inf, True, "y >= 0", "For a response of either sign, try Gaussian(link='log').")
PROPORTIONS = Support(
    0.0,
    1.0,
    True,
    "0 <= y <= 1",
    "Give counts as two columns, successes and failures, or as proportions with the trials as weights.",
)


def _n_fractional_weights(chunk: Chunk) -> int:
    if chunk.weights is None or not np.count_nonzero(np.rint(chunk.weights) != chunk.weights):  # the quick, usual case
        return 0
    return int(np.count_nonzero(is_fractional(present_rows(chunk)[1])))


def has_fractional_weights(source: Source) -> bool:
    """Whether some present row's weight is not a whole number."""
    return bool(
        _n_fractional_weights(source.whole) if source.whole else source.responses().reduce(_n_fractional_weights)
    )


class _Fractions(NamedTuple):
    """Among the positive responses with a weight other than 1, how many have something that is not a whole number."""

    responses: int
    weights: int
    products: int
    rough_products: int  # further from one than a rounded rate would leave them

    @classmethod
    def of(cls, y: np.ndarray, weights: PerRow) -> _Fractions:
        telling, products = (y > 0) & (weights != 1), y * weights
        with np.errstate(invalid="ignore"):
            rough = np.abs(products - np.rint(products)) > _ROUNDED_COUNT
        masks = *map(is_fractional, (y, weights, products)), rough
        return cls(*(int(np.count_nonzero(telling & mask)) for mask in masks))

    @property
    def rates(self) -> bool:
        """Whether the responses cannot be counts, or fractional weights turn them all into counts."""
        return bool(self.responses or (self.weights and not self.products))

    @property
    def over_exposures(self) -> bool:
        """Whether they are rates, and not just uneven amounts that whole weights repeat."""
        return self.rates and bool(self.weights or not self.rough_products)


def _chunk_fractions(chunk: Chunk) -> tuple[int, ...]:
    return _Fractions.of(*present_rows(chunk)[:2])


def _fractions(source: Source) -> _Fractions:
    if source.sample.weights is None:
        return _Fractions(0, 0, 0, 0)
    return _Fractions(*source.responses().reduce(_chunk_fractions, add_fields))


class _CountsOrRates(CompiledFamily):
    """A weighted response is a count whose log-likelihood the weight multiplies, or a rate: a count over its weight.

    The two have the same deviance, and differ in the saturated likelihood. It takes all the rows to tell them apart.
    """

    def _saturated_rates(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        """`saturated_loglike`, for the counts ``weights * y``."""
        raise NotImplementedError

    def _log_density(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        density, weights = super()._log_density(y, mu, dispersion), 1 / dispersion
        if (weights != 1).any() and _Fractions.of(y, weights).rates:
            y = np.where(np.isfinite(density), y, 0.0)
            density += self._saturated_rates(y, weights, 1.0) - self.saturated_loglike(y, weights, 1.0)
        return density

    def saturated_rows(self, source: Source) -> Saturated:
        return self._saturated_rates if _fractions(source).rates else self.saturated_loglike


class Binomial(CompiledFamily):
    """Successes out of trials: ``V(mu) = mu (1 - mu)``. The default link is the logit.

    The response is 0/1, booleans, proportions with the trials as `weights`, or two columns of successes and failures.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, default_link, canonical_links = FamilyKind.BINOMIAL, "logit", ("logit",)
    mean_domain, support, fixed_dispersion = UNIT, PROPORTIONS, True

    def variance(self, mu: ArrayLike) -> Any:
        mu = np.asarray(mu, float)
        return mu * (1 - mu)

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        from glmfast.families.laws.counts import Averaged, BinomialCounts

        trials = np.maximum(np.rint(1 / dispersion), 1)
        return Averaged(BinomialCounts(trials, mu), trials)

    def _log_density(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        certain = np.where(y == mu, 0.0, -inf)  # where the mean has rounded to 0 or 1
        return np.where(mu * (1 - mu) == 0, certain, super()._log_density(y, mu, dispersion))

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        loglike = np.zeros(len(y))
        mixed = np.flatnonzero((y > 0) & (y < 1))  # the other rows are certain at mu = y
        if not len(mixed):
            return loglike
        y, trials = y[mixed], np.broadcast_to(weights, y.shape)[mixed]
        successes, failures = trials * y, trials * (1 - y)
        peaks = gamma_peak(successes) + gamma_peak(failures) - gamma_peak(trials)
        loglike[mixed] = peaks - np.log(successes * (1 - y))
        return loglike


def _poisson_peak(count: np.ndarray) -> np.ndarray:
    """The log probability of a count at its own mean."""
    return gamma_peak(count + 1) + 1 - np.log1p(count) - count * np.log1p(1 / np.maximum(count, 1e-300))


def _poisson_peaks(counts: np.ndarray) -> np.ndarray:
    return per_distinct_count(_poisson_peak, counts)


class Poisson(_CountsOrRates):
    """Counts: ``V(mu) = mu``. The default link is the log.

    Rates with their exposures as `weights` have the likelihood of the counts ``weights * y``. Where y itself holds
    counts, a weight multiplies its row's log-likelihood, as in R. `cdf`, `quantile` and `sample` always take a weighted
    row to be a rate.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, default_link, canonical_links = FamilyKind.POISSON, "log", ("log",)
    mean_domain, support, fixed_dispersion = POSITIVE, COUNTS, True
    variance_power = 1

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        from glmfast.families.laws.counts import Averaged, PoissonCounts

        weights = 1 / dispersion
        return Averaged(PoissonCounts(mu * weights), weights)

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        return weights * _poisson_peaks(y)

    def _saturated_rates(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        return _poisson_peaks(y * weights)


class NegativeBinomial(_CountsOrRates, ShapedFamily):
    """Overdispersed counts: ``V(mu) = mu + mu**2 / theta``. The default link is the log.

    Weights act as they do for `Poisson`. They divide the whole variance, which an exposure does not, so theta is not
    estimated from rates: give their counts, with `exposure`.

    Parameters
    ----------
    theta : float, optional
        The shape, which is 1 / alpha in statsmodels; infinity gives the Poisson. By default the fit estimates it by
        maximum likelihood, and reports it as ``fit.family.theta``.
    link : str or Link, optional
    """

    default_link, parameter_name = "log", "theta"
    first_guess, declare = 1.0, staticmethod(parameters.theta)
    mean_domain, support, fixed_dispersion = POSITIVE, COUNTS, True

    def __init__(self, theta: float | None = None, link: str | Link | None = None) -> None:
        if theta is not None:
            if not self._number("theta", theta) > 0:
                raise ValueError(f"theta must be positive, not {theta}. Leave it out, and the fit will estimate it.")
            self._set(theta)
        super().__init__(link)

    @property
    def kind(self) -> FamilyKind:
        return FamilyKind.POISSON if self._value == inf else FamilyKind.NEGATIVE_BINOMIAL

    @property
    def theta(self) -> float | None:
        """The shape, or None until a fit has estimated it."""
        return self._value

    @property
    def theta_se(self) -> float | None:
        """The standard error of an estimated `theta`, from its observed information at the fitted means."""
        return self.estimated.se if self.estimated else None

    def variance(self, mu: ArrayLike) -> Any:
        mu = np.asarray(mu, float)
        return mu + mu * mu / self.parameter

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        from glmfast.families.laws.counts import Averaged, NegativeBinomialCounts

        if (theta := self.parameter) > _POISSON_THETA * mu.max():
            return Poisson().distribution(mu, dispersion)
        return Averaged(NegativeBinomialCounts(theta / dispersion, mu / theta), 1 / dispersion)

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        theta = self.parameter

        def at(count: np.ndarray) -> np.ndarray:
            return _poisson_peaks(count) + (0 if theta == inf else gamma_peak(theta) - gamma_peak(count + theta))

        return weights * per_distinct_count(at, y)

    def _saturated_rates(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        counts, shape = y * weights, self.parameter * weights
        return _poisson_peaks(counts) + (0 if self.parameter == inf else gamma_peak(shape) - gamma_peak(counts + shape))

    def vetted(self, source: Source) -> Self:
        if self.free and _fractions(source).over_exposures:
            raise ValueError(
                "NegativeBinomial() estimates theta from counts, but y holds rates, with weights. Give the counts as y "
                "and the weights as exposure=, or fix theta."
            )
        return super().vetted(source)

    def shape_terms(self, y: np.ndarray, mu: np.ndarray, weights: PerRow) -> ShapeTerms:
        theta = self.parameter

        def of_count(count: np.ndarray) -> np.ndarray:
            slope, curvature = gamma_peak_slope(count + theta), gamma_peak_curvature(count + theta)
            return np.array(
                [gamma_peak_slope(theta) - slope, gamma_peak_curvature(theta) - curvature, 1 / (count + theta)]
            )

        slope, curvature, reciprocal = per_distinct_count(of_count, y)
        excess, scale = (y - mu) / (mu + theta), weights * theta
        score = (np.log1p(excess) - excess + slope) * scale
        return score, (curvature - excess * excess * reciprocal) * (scale * theta) - score

    def shape_step(self, score: float, information: float, mean: float) -> float:
        """The likelihood is nearly a parabola in the log of the variance over the mean, right up to the Poisson."""
        excess = mean / self.parameter
        inflation, share = log1p(excess), excess / (1 + excess)
        curvature = information - score * (1 - share)
        change = -score * share / curvature if curvature > 0 else -np.sign(score) * min(1.0, 3 * inflation)
        deepest = min(LONGEST_SHAPE_STEP, 0.95 * inflation) if inflation > _NEAR_POISSON else inflation
        change = float(np.clip(change, -deepest, LONGEST_SHAPE_STEP))
        growth = expm1(change) / share  # of 1 / theta
        return inf if growth < -1 + 1e-9 else -log1p(growth)
