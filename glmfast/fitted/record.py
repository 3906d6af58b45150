"""The record of a fit. Its figures, inference, plots and saved files are all functions of it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import nan
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from glmfast._native import rows
from glmfast._native.enums import RowFigure
from glmfast.data.chunk import Chunk, weighted
from glmfast.data.source import Source
from glmfast.data.training import Training
from glmfast.engine import driver, null, tasks
from glmfast.engine.estimate import Estimate
from glmfast.engine.options import Options
from glmfast.families.base import Terms
from glmfast.fitted.abilities import FROM_DEVIANCES, Ability, Method
from glmfast.fitted.covariance import Sandwich
from glmfast.fitted.fingerprint import Fingerprints, checksum
from glmfast.fitted.labels import by_row
from glmfast.fitted.prediction import Predictor
from glmfast.fitted.random import RandomPart

RowTask = Callable[[Chunk], tuple[np.ndarray, float]]  # gives figures of a chunk's rows, and its deviance
Weighting = Literal["weights", "trials", "freq_weights"]  # trials come from a response of two columns

# A deviance over both of these, the first in units of the residuals' variance, has no digits left for a difference.
_SWAMPING_RATIO, _SWAMPING_DEVIANCE = 1e13, 1e6


class DataChanged(ValueError):
    """The rows that a fit refers to are no longer those that it was fitted to."""

    def __str__(self) -> str:
        return (
            "The data have changed since the fit, which refers to them and keeps no copy. Fit again, or fit a copy of "
            "data that you mean to change."
        )


class Description(NamedTuple):
    """What is known of the training data once their rows are gone."""

    response: str = "y"
    n_dropped: int = 0  # for missing values
    weightings: tuple[Weighting, ...] = ()
    fractional_trials: bool = False  # whether a binomial fit's weights cannot be numbers of trials


@dataclass(eq=False, repr=False)
class Totals:
    """The figures that take another pass over the rows. `fitted.figures` fills each in when it is first needed."""

    at_a_pole: bool | None = None
    null_deviance: float | None = None
    llf: float | None = None
    distribution_dispersion: float | None = None
    fingerprints: Fingerprints | None = None


def degrees_of_freedom(estimate: Estimate) -> float:
    """How many degrees of freedom an estimate's linear predictor uses. All others are worked out from this."""
    own = len(estimate.coef) if estimate.smoothing is None else float(estimate.smoothing.edf.sum())
    return own + estimate.df_effects - estimate.n_equations


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(Predictor):
    """What a fit found, how, and from which rows. A property that `Fit` shows too means the same there."""

    estimate: Estimate
    method: Method
    data: Description
    training: Training | None = None  # None once the fit is saved or pickled
    checksum: float = 0.0  # of the training rows' weights and exposures
    sandwich: Sandwich | None = None
    totals: Totals = field(default_factory=Totals)  # a cache, shared with the records that are made from this one
    random: RandomPart | None = None

    # What became of the fit

    @property
    def converged(self) -> bool:
        return self.estimate.failure is None

    @property
    def n_iter(self) -> int:
        return self.estimate.figures.n_iter

    @property
    def on_boundary(self) -> bool:
        return self.estimate.edge is not None

    @property
    def separated(self) -> bool:
        return self.estimate.separation is not None

    @property
    def estimability(self) -> np.ndarray | None:
        return self.estimate.probe

    @property
    def complete(self) -> bool:
        """Whether no column is aliased."""
        return len(self.estimate.basis.columns) == len(self.params)

    @property
    def dropped(self) -> np.ndarray:
        """A mask of the aliased columns."""
        dropped = np.ones(len(self.params), bool)
        dropped[self.estimate.basis.columns] = False
        return dropped

    @property
    def runaways(self) -> np.ndarray:
        """A mask of the coefficients whose running off spoils the intervals of the means that rest on them."""
        separation = self.estimate.separation
        return np.zeros(len(self.params), bool) if separation is None else separation.unbounded

    def columns_reading(self, variable: str) -> tuple[int, ...]:
        """The coefficients of all the terms that read a variable."""
        return self.encoder.columns_reading(variable)

    @property
    def aliased(self) -> tuple[str, ...]:
        return tuple(name for name, gone in zip(self.names, self.dropped, strict=True) if gone)

    @property
    def reported(self) -> np.ndarray:
        """The coefficients as users see them, with NaN for an aliased column."""
        return self.params if self.complete else np.where(self.dropped, nan, self.params)

    # Degrees of freedom and scatter

    @property
    def nobs(self) -> float:
        nobs = self.estimate.nobs
        return int(nobs) if nobs == int(nobs) else nobs

    @property
    def df_model(self) -> float:
        """The degrees of freedom of the linear predictor, the intercept included."""
        return degrees_of_freedom(self.estimate)

    @property
    def df_finite(self) -> float:
        """Those of them that have a finite estimate, which is what the leverages sum to."""
        return self.df_model - (len(self.estimate.coef) - len(self.estimate.covariance.basis.columns))

    @property
    def df_resid(self) -> float:
        return self.nobs - self.df_model

    @property
    def least_deviance(self) -> float:
        """The deviance as the loop knows it, without any infinite constant: the one to take differences from."""
        return self.estimate.figures.deviance

    @property
    def pearson_chi2(self) -> float:
        return self.estimate.figures.pearson

    @property
    def dispersion(self) -> float:
        if self.family.fixed_dispersion:
            return 1.0
        if self.random:
            return self.random.dispersion
        return self.pearson_chi2 / df_resid if (df_resid := self.df_resid) > 0 else nan

    @property
    def notes(self) -> list[tuple[type[Warning], str]]:
        """What is amiss that only its own kind of fit can tell, each with its class of warning."""
        return []

    # What it can give

    def why_not(self, ability: Ability) -> str | None:
        """Why the fit lacks an ability, through its method or through how it turned out; None if it has it."""
        if reason := self.method.lacks.get(ability):
            return reason
        if ability is Ability.WALD and self.on_boundary:
            refits = "conf_int(method='profile'), drop1() or a bootstrap, or " * (not self.estimate.smoothing)
            return (
                "Its maximum is on the edge of the valid range, where the estimates are not normal. Use "
                f"{refits}a link with no edge."
            )
        if ability is Ability.DISPERSION and not self.dispersion > 0:
            return (
                "It is exact, so there is nothing to estimate the dispersion from. Use fewer coefficients or more rows."
            )
        absorption, robust = self.estimate.absorption, ability is Ability.BANDS and self.sandwich
        if absorption and ability in (Ability.LEVERAGE, Ability.BANDS) and (absorption.variances is None or robust):
            return (
                "That needs the covariance of the absorbed effects, which is known only for one factor, and not "
                "after robust(). Keep the largest factor after the '|', and write the others as terms, with C()."
            )
        if ability not in FROM_DEVIANCES:
            return None
        if not self.converged:
            return f"It did not converge: {self.estimate.failure}."
        if self.least_deviance > max(_SWAMPING_RATIO * self.pearson_chi2 / self.nobs, _SWAMPING_DEVIANCE):
            return (
                f"Its deviance is {self.least_deviance:.3g}, and rounding hides any change in that, as happens when a "
                "response is all but zero. Correct such rows, or use wald_test()."
            )
        if self.sandwich and ability is not Ability.REFITS:
            return (
                f"That rests on the likelihood, and cannot use this fit's covariance ({self.sandwich.label}). Use "
                "wald_test(), drop1() or conf_int() here, or call it on the fit that robust() came from."
            )
        return None

    def has(self, ability: Ability) -> bool:
        """Whether `require` would pass."""
        return self.why_not(ability) is None

    def require(self, ability: Ability, what: str) -> None:
        """Refuse to give `what`, with the reason, if the fit lacks the ability that it rests on."""
        if reason := self.why_not(ability):
            raise ValueError(f"This fit has no {what}. {reason}")

    # The training rows

    def row_figures(self, first: int, stop: int, chunk: Chunk) -> tuple[np.ndarray, float]:
        """A range of the `RowFigure`s of some training rows, and their deviance, which shows if they have changed.

        Every figure of a training row starts from the linear predictor that is formed here.
        """
        return tasks.figures(self.estimate.basis, self.family, self.estimate.coef, first, stop, chunk)

    def row_figure(self, figure: RowFigure, chunk: Chunk) -> tuple[np.ndarray, float]:
        """One of the `row_figures`, with the deviance."""
        values, deviance = self.row_figures(figure, figure + 1, chunk)
        return values[0], deviance

    def row_terms(self, chunk: Chunk) -> tuple[np.ndarray, Terms, float]:
        """The linear predictor of some training rows, their terms per unit of weight, and their deviance."""
        values, deviance = self.row_figures(RowFigure.ETA, RowFigure.N_ROW_FIGURES, chunk)
        return values[0], Terms(*values[1:]), deviance

    def row_scores(self, chunk: Chunk) -> tuple[np.ndarray, float]:
        """Each row's score in eta, along the last axis and with its weights, and the rows' deviance."""
        _, terms, deviance = self.row_terms(chunk)
        return weighted(weighted(terms.score, chunk.weights), chunk.freq_weights), deviance

    def score_sums(self, chunk: Chunk, scores: np.ndarray, codes: np.ndarray, n_groups: int) -> np.ndarray:
        """From `row_scores`, the score in the covariance's coefficients of each group of rows."""
        return rows.Rows(chunk.design, self.estimate.covariance.basis).group_sums(scores, codes, n_groups)

    def score_scatter(self, chunk: Chunk, scores: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The sum of the outer products of the rows' scores in those coefficients, each times its factor."""
        return rows.Rows(chunk.design, self.estimate.covariance.basis).accumulate(None, factors * scores**2)[1]

    def refit(self, source: Source, columns: np.ndarray) -> Estimate:
        """The estimate with only some of the columns."""
        start = None if self.separated else self.params
        return driver.estimate(source, self.family, Options(columns=columns, start=start, warm=True))

    def null_deviance_of(self, source: Source) -> float:
        """The deviance with no covariates."""
        return null.null_deviance(source, self.family, self.encoder.absorbs)

    def without_rows(self) -> Self:
        sandwich = self.sandwich and self.sandwich._replace(codes=(), asked=())
        return replace(self, training=None, checksum=0.0, sandwich=sandwich)

    def require_training(self) -> Training:
        """The training data, unchecked."""
        if self.training is None:
            raise ValueError(
                "This fit was saved or pickled, which leaves out its training rows. Fit again, or use predict(new)."
            )
        return self.training

    @property
    def threads(self) -> int | None:
        """The limit that the fit was given, which later work keeps to."""
        return None if self.training is None else self.training.threads

    def check_unchanged(self, deviance: float) -> None:
        """Raise unless a later pass over the rows gave the fit's deviance, and the checksum is as it was."""
        figures = self.estimate.figures
        if not abs(deviance - figures.deviance) <= 10 * figures.noise + 1e-12 * abs(figures.deviance):
            raise DataChanged
        if checksum(self.require_training().source) != self.checksum:
            raise DataChanged

    def checked_rows(self) -> Source:
        """The training rows, once a pass has shown that they are unchanged."""
        source = self.require_training().source
        self.check_unchanged(source.reduce(partial(_deviance, self.without_rows())))
        return source

    def map_rows(self, task: RowTask) -> Any:
        """A figure for each training row, labelled as the rows were.

        Rows in memory show in the same pass that they are unchanged. Others may be worked on later, elsewhere.
        """
        training, deviances = self.require_training(), list[float]()
        source = self.checked_rows() if training.source.lazy else training.source
        values = source.map_rows(partial(_noting_deviance, task, deviances))
        if not source.lazy:
            self.check_unchanged(sum(deviances))
        return by_row(self.encoder, values, training.index)


def _deviance(fit: Fitted, chunk: Chunk) -> float:
    return fit.row_figures(0, 0, chunk)[1]


def _noting_deviance(task: RowTask, deviances: list[float], chunk: Chunk) -> np.ndarray:
    values, deviance = task(chunk)
    deviances.append(deviance)
    return values
