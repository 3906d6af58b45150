"""A fit as the tasks over its rows need it, and the refusals that they share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.engine import tasks
from glmfast.engine.estimate import Covariance
from glmfast.families.base import Family, Terms
from glmfast.results.bands import predictor_variance
from glmfast.results.estimates import Estimates


class Point(NamedTuple):
    """The fitted coefficients, with no rows, so that it can travel to where they are."""

    family: Family
    basis: Basis
    coef: np.ndarray
    covariance: Covariance  # the model's own, for a dispersion of 1
    dispersion: float

    @classmethod
    def of(cls, fit: Estimates) -> Point:
        estimate = fit._estimate
        return cls(fit.family, estimate.basis, estimate.coef, estimate.covariance, fit.dispersion)

    def terms(self, chunk: Chunk) -> tuple[np.ndarray, Terms, float]:
        """eta, the terms of each row per unit of weight, and the deviance, which shows if the data have changed."""
        return tasks.row_terms(self.basis, self.family, self.coef, chunk)

    def leverage(self, chunk: Chunk, terms: Terms) -> np.ndarray:
        """Of one copy of each row; exactly 1 for a row that has a coefficient to itself."""
        leverage = predictor_variance(self.covariance, chunk)
        leverage *= weighted(terms.expected, chunk.weights)
        if (present := chunk.present) is not None:
            leverage[~present] = 0
        # The information is from just before the last step, so such a row shows itself by its residual too.
        near = np.flatnonzero(leverage > 1 - 1e-3)
        exact = weighted(terms.pearson, chunk.weights)[near] <= 1e-12 * self.dispersion if len(near) else False
        leverage[near[exact | (leverage[near] > 1 - 1e-10)]] = 1
        return leverage


def weighted(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return values if weights is None else values * weights


def largest_values(source: Source, basis: Basis) -> np.ndarray:
    """The largest |x| of each column."""
    return tasks.extents(source, basis)


def least_deviance(fit: Estimates) -> float:
    """The deviance as the loop knows it, without any infinite constant: the one to take differences from."""
    return fit._estimate.figures.deviance


def require_unpenalised(fit: Estimates, what: str) -> None:
    if reason := fit._record.no_inference:
        raise ValueError(f"This fit has no {what}. {reason}")


def require_wald(fit: Estimates, what: str) -> None:
    require_unpenalised(fit, what)
    if fit.on_boundary:
        raise ValueError(
            f"This fit has no {what}: its maximum is on the edge of the valid range, where the estimates are not "
            "normal. Use conf_int(method='profile') or drop1(), or a link with no edge."
        )


def require_maximum(fit: Estimates, what: str, methods: tuple[str, ...] = ()) -> None:
    """For what rests on differences from the least deviance. It also holds for these other methods of fitting."""
    require_unpenalised(fit, what)
    if (method := fit._record.method) and method not in methods:
        raise ValueError(f"This fit has no {what}, since its method ({method}) would not carry over. Use wald_test().")
    if not fit.converged:
        raise ValueError(f"This fit has no {what}, since it did not converge: {fit._estimate.failure}.")
    if least_deviance(fit) > max(1e13 * fit.pearson_chi2 / fit.nobs, 1e6):
        raise ValueError(
            f"This fit has no {what}: rounding hides any change in its deviance of {fit.deviance:.3g}, as happens when "
            "a response is all but zero. Correct such rows, or use wald_test()."
        )


def require_model_based(fit: Estimates, what: str) -> None:
    if fit._record.robust:
        raise ValueError(
            f"{what} rests on the likelihood, and cannot use this fit's covariance ({fit._record.robust}). Use "
            "wald_test(), drop1() or conf_int() here, or call it on the fit that robust() came from."
        )


def require_dispersion(fit: Estimates, what: str) -> None:
    if not fit.dispersion > 0:
        raise ValueError(
            f"This fit has no {what}: it is exact, so there is nothing to estimate the dispersion from. "
            "Use fewer coefficients or more rows."
        )
