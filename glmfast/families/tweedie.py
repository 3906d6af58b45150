"""The Tweedie family."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import exp, inf, log
from typing import TYPE_CHECKING, Any

import numpy as np

from glmfast._native import elementwise
from glmfast._native.enums import FamilyKind, LinkKind
from glmfast.base.interval import POSITIVE
from glmfast.families import parameters
from glmfast.families.compiled import ShapedFamily, ShapeSums
from glmfast.families.continuous import AMOUNTS, Gamma, InverseGaussian
from glmfast.families.discrete import COUNTS
from glmfast.families.totals import PerRow, present_rows, repeated_sum
from glmfast.families.tweedie_density import Lattice, likeliest, log_peak
from glmfast.links import Link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from glmfast.data.chunk import Chunk
    from glmfast.data.source import Source
    from glmfast.families.laws.base import Law

_SPECIAL_POWERS: dict[float | None, FamilyKind] = {
    1: FamilyKind.POISSON,
    2: FamilyKind.GAMMA,
    3: FamilyKind.INVERSE_GAUSSIAN,
}
_DIFFERENCE = 2e-3  # in log(power - 1), for the likelihood's derivatives
_LONGEST_GUESS = 0.3  # in the same, of a step taken on those differences


def _positive_rows(y: np.ndarray, weights: PerRow) -> tuple[np.ndarray, np.ndarray, PerRow]:
    """The positions of the positive rows, and the logs of their responses and weights. A zero is certain at mu = 0."""
    rows = np.flatnonzero(y > 0)
    return rows, np.log(y[rows]), np.log(np.take(weights, rows) if np.ndim(weights) else weights)


@dataclass(frozen=True)
class _Responses:
    """All that the likelihood needs of some rows at each of a few powers, but for their deviance."""

    lattices: list[Lattice]
    log_y: float

    @classmethod
    def of(cls, powers: list[float], y: np.ndarray, weights: PerRow, repeats: np.ndarray | None) -> _Responses:
        rows, log_y, log_weights = _positive_rows(y, weights)
        repeats = None if repeats is None else repeats[rows]
        lattices = [Lattice.of(power, (power - 2) * log_y - log_weights, repeats) for power in powers]
        return cls(lattices, repeated_sum(log_y, repeats, len(rows)))

    def __add__(self, other: _Responses) -> _Responses:
        return _Responses(list(map(Lattice.joined, self.lattices, other.lattices)), self.log_y + other.log_y)

    def likeliest(self, k: int, power: float, deviance: float, nobs: float) -> tuple[float, float]:
        """The highest log-likelihood at the k-th power, and the dispersion that gives it."""
        if not (n_nodes := len(self.lattices[k].weights)) or deviance <= 0:
            return inf if n_nodes else 0.0, deviance / nobs
        height, dispersion = likeliest(power, self.lattices[k], deviance, nobs)
        return height - self.log_y, dispersion


def _responses(power: float, chunk: Chunk) -> _Responses:
    return _Responses.of([power], *present_rows(chunk))


class Tweedie(ShapedFamily):
    """``V(mu) = mu**power``. The default link is the log.

    Parameters
    ----------
    power : float, optional
        Between 1 and 2 the response is positive or exactly zero, as insurance losses are. From 2 up it is positive.
        By default the fit estimates it by profile likelihood, and reports it as ``fit.family.power``.
    link : str or Link, optional
    """

    default_link, parameter_name = "log", "power"
    mean_domain, support = POSITIVE, COUNTS
    first_guess, declare, profiled_error = 1.5, staticmethod(parameters.power), True

    def __init__(self, power: float | None = None, link: str | Link | None = None) -> None:
        if power is not None:
            if not 1 <= self._number("power", power) < inf:
                raise ValueError(f"power must be at least 1, not {power}. For power 0, use Gaussian().")
            self._set(power)
        super().__init__(link)

    def _set(self, value: float | None) -> None:
        super()._set(value)
        self.support = COUNTS if value is None or value < 2 else AMOUNTS

    @property
    def kind(self) -> FamilyKind:
        return _SPECIAL_POWERS.get(self._value, FamilyKind.TWEEDIE)

    @property
    def power(self) -> float | None:
        """The exponent of the variance function, or None until a fit has estimated it."""
        return self._value

    @property
    def power_se(self) -> float | None:
        """The standard error of an estimated `power`, from the curvature of its profile likelihood."""
        return self.estimated.se if self.estimated else None

    @property
    def no_likelihood(self) -> str | None:
        if self._value == 1:
            return "At power 1 only multiples of the dispersion have any probability. Use Poisson(), or a higher power."
        return None

    def variance(self, mu: ArrayLike) -> Any:
        return np.asarray(mu, float) ** self.parameter

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        from glmfast.families.laws.tweedie import TweedieLaw

        if self.kind == FamilyKind.TWEEDIE:
            return TweedieLaw(self.parameter, mu, dispersion)
        return (Gamma() if self.kind == FamilyKind.GAMMA else InverseGaussian()).distribution(mu, dispersion)

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        loglike, (rows, log_y, log_weights) = np.zeros(len(y)), _positive_rows(y, weights)
        loglike[rows] = log_peak(self.parameter, (self.parameter - 2) * log_y + (log(dispersion) - log_weights)) - log_y
        return loglike

    def _likeliest(self, source: Source, deviance: float, nobs: float) -> tuple[float, float]:
        responses = source.responses().reduce(partial(_responses, self.parameter))
        return responses.likeliest(0, self.parameter, deviance, nobs)

    def best_dispersion(self, source: Source, deviance: float, nobs: float) -> float:
        return self._likeliest(source, deviance, nobs)[1]

    def max_loglike(self, source: Source, deviance: float, nobs: float) -> float:
        return self._likeliest(source, deviance, nobs)[0]

    @property
    def _neighbours(self) -> list[float]:
        return [1 + (self.parameter - 1) * exp(side * _DIFFERENCE) for side in (-1, 0, 1)]

    def shape_sums(self, y: np.ndarray, mu: np.ndarray, weights: PerRow, repeats: np.ndarray | None) -> ShapeSums:
        """The deviances and the responses at three powers, to be differenced."""
        codes = [(_SPECIAL_POWERS.get(power, FamilyKind.TWEEDIE), power) for power in self._neighbours]
        terms = (elementwise.row_terms((LinkKind.IDENTITY, 0.0), code, y, None, mu) for code in codes)
        deviances = np.array([repeated_sum(each[0] * weights, repeats, len(y)) for each in terms])
        return deviances, _Responses.of(self._neighbours, y, weights, repeats)

    def shape_derivatives(self, sums: ShapeSums, nobs: float) -> tuple[float, float]:
        deviances, responses = sums
        below, here, above = (
            responses.likeliest(k, power, deviances[k], nobs)[0] for k, power in enumerate(self._neighbours)
        )
        return (above - below) / (2 * _DIFFERENCE), (2 * here - below - above) / _DIFFERENCE**2

    def shape_step(self, score: float, information: float, mean: float) -> float:
        return score / max(information, abs(score) / _LONGEST_GUESS, 1e-300)
