"""Analysis of deviance: tests between a model and the models inside it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from math import nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from glmfast._native.enums import Status
from glmfast.base.errors import ConvergenceWarning, DomainError, require, warn
from glmfast.data.basis import Basis
from glmfast.data.tally import tally
from glmfast.engine.problem import Problem
from glmfast.engine.records import DEFAULT_TOL, Start, for_deviance
from glmfast.fitted.abilities import Ability
from glmfast.fitted.figures import deviance
from glmfast.fitted.record import Fitted, degrees_of_freedom
from glmfast.fitted.wald import standard_errors
from glmfast.inference.wald import HypothesisTest, chosen_test, refer, selecting, tested

_LAST_FALL = 1e-6  # of the dispersion; the last step's fall is forecast, which leaves a far smaller error


def deviance_tolerance(fit: Fitted) -> float:
    """The `tol` that settles a deviance. On many rows it is looser than the one that settles coefficients."""
    misfit = min(abs(fit.least_deviance), fit.pearson_chi2)
    if not (misfit > 0 and fit.dispersion > 0):
        return DEFAULT_TOL
    return min(max(sqrt(_LAST_FALL * fit.dispersion / misfit), DEFAULT_TOL), 1e-5)


class Reduced(NamedTuple):
    deviance: float
    df_model: float


class Submodels:
    """Fits of some of a model's columns, each started from the last fit's quadratic approximation."""

    def __init__(self, fit: Fitted) -> None:
        self.fit, self.source = fit, fit.checked_rows()
        self.tally, self.tol = tally(self.source), deviance_tolerance(fit)
        own = fit.estimate
        # Inside a sound model of full rank, every model is finite and of full rank too.
        self.sound = not (fit.separated or fit.on_boundary or fit.aliased or own.basis.replaced is not None)
        self.sound &= not fit.family.several
        self.information = np.linalg.inv(own.covariance.matrix) if self.sound else None
        self.last = own.basis.columns, own.coef

    def without(self, dropped: Collection[int], label: str, chained: bool = False) -> Reduced:
        """With `chained`, the next fit, which must lie inside this one, starts from it."""
        columns = np.delete(np.arange(len(self.fit.names), dtype=np.int32), list(dropped))
        if self.sound and len(columns) and (reduced := self._from_nearby(columns, chained)):
            return reduced
        try:
            refit = self.fit.refit(self.source, columns)
        except DomainError:  # no coefficients give every row a valid mean
            return Reduced(nan, len(columns))
        if refit.failure:
            warn(f"The model without {label} did not converge, so its deviance is NaN.", ConvergenceWarning)
        return Reduced(nan if refit.failure else refit.figures.deviance, degrees_of_freedom(refit))

    def _from_nearby(self, columns: np.ndarray, chained: bool) -> Reduced | None:
        assert self.information is not None
        whole, (before, coef) = self.fit.estimate.basis, self.last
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


def _scaled(fit: Fitted, rise: float) -> float:
    return float(np.maximum(rise, 0) / fit.dispersion) if fit.dispersion > 0 else nan


def _reported(fit: Fitted, reduced: Reduced) -> float:
    return reduced.deviance + (deviance(fit) - fit.least_deviance)


def _table(lines: Mapping[str, tuple[float, ...]], columns: list[str]) -> Any:
    pandas = require("pandas", "formula")
    return pandas.DataFrame(list(lines.values()), pandas.Index(list(lines), name="term"), columns)


def anova(fit: Fitted, test: str | None) -> Any:
    test = chosen_test(fit, test)
    fit.require(Ability.LIKELIHOOD_RATIO, "analysis of deviance")
    submodels, larger = Submodels(fit), Reduced(fit.least_deviance, fit.df_model)
    lines = {}
    dropped: list[int] = []
    for term, columns in reversed(list(fit.encoder.terms.items())):
        dropped += columns
        smaller = submodels.without(dropped, f"{term} and the terms after it", chained=True)
        df = larger.df_model - smaller.df_model
        fall = float(np.maximum(smaller.deviance - larger.deviance, 0)) if df else 0.0
        result = refer(fit, _scaled(fit, fall), df, test)
        lines[term] = df, fall, fit.nobs - larger.df_model, _reported(fit, larger), result.statistic, result.pvalue
        larger = smaller
    return _table(dict(reversed(lines.items())), ["df", "deviance", "residual_df", "residual_deviance", test, "pvalue"])


def robust_test(fit: Fitted, columns: tuple[int, ...], df: float, test: str) -> HypothesisTest:
    estimated = [column for column in columns if not fit.dropped[column]]
    if not df or df != len(estimated) or np.isnan(standard_errors(fit)[estimated]).any():
        return refer(fit, nan, df, test)
    return tested(fit, selecting(fit, estimated), test)


def drop1(fit: Fitted, test: str | None) -> Any:
    test = chosen_test(fit, test)
    fit.require(Ability.REFITS, "analysis of deviance")
    submodels, terms, lines = Submodels(fit), fit.encoder.terms, {}
    for term in [term for term in terms if not fit.encoder.containing(term)]:
        reduced = submodels.without(terms[term], term)
        df = fit.df_model - reduced.df_model
        rise = reduced.deviance - fit.least_deviance
        result = robust_test(fit, terms[term], df, test) if fit.sandwich else refer(fit, _scaled(fit, rise), df, test)
        lines[term] = df, _reported(fit, reduced), result.statistic, result.pvalue
    return _table(lines, ["df", "deviance", test, "pvalue"])
