"""Analysis of deviance: tests between a model and the models inside it."""

from __future__ import annotations

from collections.abc import Collection
from math import nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from glmfast._native.enums import Status
from glmfast.base.errors import ConvergenceWarning, DomainError, require, warn
from glmfast.data.basis import Basis
from glmfast.data.tally import tally
from glmfast.engine.driver import estimate
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem
from glmfast.engine.records import DEFAULT_TOL, Start, for_deviance
from glmfast.inference.point import least_deviance, require_maximum, require_model_based
from glmfast.inference.wald import HypothesisTest, chosen_test, refer, selecting, tested
from glmfast.results.estimates import Estimates

_LAST_FALL = 1e-6  # of the dispersion; the last step's fall is forecast, which leaves a far smaller error


def deviance_tolerance(fit: Estimates) -> float:
    """The `tol` that settles a deviance. On many rows it is looser than the one that settles coefficients."""
    misfit = min(abs(least_deviance(fit)), fit.pearson_chi2)
    if not (misfit > 0 and fit.dispersion > 0):
        return DEFAULT_TOL
    return min(max(sqrt(_LAST_FALL * fit.dispersion / misfit), DEFAULT_TOL), 1e-5)


class Reduced(NamedTuple):
    deviance: float
    rank: int


class Submodels:
    """Fits of some of a model's columns, each started from the last fit's quadratic approximation."""

    def __init__(self, fit: Estimates) -> None:
        self.fit, self.source = fit, fit._own_rows()
        self.tally, self.tol = tally(self.source), deviance_tolerance(fit)
        own = fit._estimate
        # Inside a sound model of full rank, every model is finite and of full rank too.
        self.sound = not (fit.separated or fit.on_boundary or fit.aliased or own.basis.replaced is not None)
        self.information = np.linalg.inv(own.covariance.matrix) if self.sound else None
        self.last = own.basis.columns, own.coef

    def without(self, dropped: Collection[int], label: str, chained: bool = False) -> Reduced:
        """With `chained`, the next fit, which must lie inside this one, starts from it."""
        columns = np.delete(np.arange(len(self.fit.names), dtype=np.int32), list(dropped))
        if self.sound and len(columns) and (reduced := self._from_nearby(columns, chained)):
            return reduced
        start = None if self.fit.separated else self.fit._params
        try:
            refit = estimate(self.source, self.fit.family, Options(columns=columns, start=start, warm=True))
        except DomainError:  # no coefficients give every row a valid mean
            return Reduced(nan, len(columns))
        if refit.failure:
            warn(f"The model without {label} did not converge, so its deviance is NaN.", ConvergenceWarning)
        return Reduced(nan if refit.failure else refit.figures.deviance, len(refit.coef))

    def _from_nearby(self, columns: np.ndarray, chained: bool) -> Reduced | None:
        assert self.information is not None
        whole, (before, coef) = self.fit._estimate.basis, self.last
        basis = Basis(whole.n_columns, columns, None if whole.shift is None else whole.shift[columns])
        curvature = self.information[np.ix_(columns, columns)]
        start = np.linalg.solve(curvature, self.information[np.ix_(columns, before)] @ coef)
        problem = Problem(self.source, self.fit.family, basis, self.tally)
        outcome = problem.solve([Start(start, curvature, age=0)], for_deviance(self.tol, max_iter=25))
        if outcome.status != Status.CONVERGED:
            return None
        if chained:
            self.last = columns, outcome.coef
        return Reduced(outcome.figures.deviance, len(columns))


def _scaled(fit: Estimates, rise: float) -> float:
    return float(np.maximum(rise, 0) / fit.dispersion) if fit.dispersion > 0 else nan


def _reported(fit: Estimates, reduced: Reduced) -> float:
    return reduced.deviance + (fit.deviance - least_deviance(fit))


def _table(lines: dict[str, tuple[Any, ...]], columns: list[str]) -> Any:
    pandas = require("pandas", "formula")
    return pandas.DataFrame(list(lines.values()), pandas.Index(list(lines), name="term"), columns)


def anova(fit: Estimates, test: str | None) -> Any:
    test = chosen_test(fit, test)
    require_maximum(fit, "analysis of deviance")
    require_model_based(fit, "anova()")
    submodels, larger = Submodels(fit), Reduced(least_deviance(fit), len(fit._estimate.coef))
    lines = {}
    dropped: list[int] = []
    for term, columns in reversed(list(fit._encoder.terms.items())):
        dropped += columns
        smaller = submodels.without(dropped, f"{term} and the terms after it", chained=True)
        df = larger.rank - smaller.rank
        fall = float(np.maximum(smaller.deviance - larger.deviance, 0)) if df else 0.0
        result = refer(fit, _scaled(fit, fall), df, test)
        lines[term] = df, fall, fit.nobs - larger.rank, _reported(fit, larger), result.statistic, result.pvalue
        larger = smaller
    return _table(dict(reversed(lines.items())), ["df", "deviance", "residual_df", "residual_deviance", test, "pvalue"])


def _robust_test(fit: Estimates, columns: tuple[int, ...], df: int, test: str) -> HypothesisTest:
    estimated = [column for column in columns if not fit._dropped[column]]
    if not df or df != len(estimated) or np.isnan(fit._bse[estimated]).any():
        return refer(fit, nan, df, test)
    return tested(fit, selecting(fit, estimated), test)


def drop1(fit: Estimates, test: str | None) -> Any:
    test = chosen_test(fit, test)
    require_maximum(fit, "analysis of deviance")
    submodels, terms, lines = Submodels(fit), fit._encoder.terms, {}
    for term in [term for term in terms if not fit._encoder.containing(term)]:
        reduced = submodels.without(terms[term], term)
        df = len(fit._estimate.coef) - reduced.rank
        rise = reduced.deviance - least_deviance(fit)
        result = _robust_test(fit, terms[term], df, test) if fit._robust else refer(fit, _scaled(fit, rise), df, test)
        lines[term] = df, _reported(fit, reduced), result.statistic, result.pvalue
    return _table(lines, ["df", "deviance", test, "pvalue"])
