"""The result of a fit: its figures. What can be built on them is in `api.methods`, by subject."""

from __future__ import annotations

from contextlib import suppress
from math import nan
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from glmfast._native.enums import RowFigure
from glmfast.api.facade import Shown, for_one_predictor
from glmfast.api.methods.deployment import Deployment
from glmfast.api.methods.diagnostics import Diagnostics
from glmfast.api.methods.effects import Effects
from glmfast.api.methods.hypotheses import Hypotheses
from glmfast.api.methods.plots import Plots
from glmfast.api.methods.random import RandomEffects
from glmfast.api.spellings import ATTRIBUTES
from glmfast.base.caching import cached
from glmfast.fitted import figures, wald
from glmfast.fitted.abilities import Ability
from glmfast.fitted.labels import by_coefficient, frozen
from glmfast.fitted.record import DataChanged, Fitted
from glmfast.fitted.reference import two_sided, wald_ratios

if TYPE_CHECKING:
    from glmfast.fitted.summary import Summary


class Fit(Effects, Hypotheses, Diagnostics, Deployment, Plots, RandomEffects):
    """A fitted generalized linear model, from `glmfast.fit` or `glmfast.glm`.

    It is immutable. It refers to the training data and keeps no copy, so what it works out from them later raises an
    error if they have changed. A pickled or saved fit keeps its summary's figures and leaves the rows behind.
    """

    converged = Shown[bool]("Whether the deviance reached its minimum, or under separation its limit.")
    n_iter = Shown[int]("The number of steps taken on all the rows.")
    on_boundary = Shown[bool]("Whether the maximum is on the edge of the valid range.")
    separated = Shown[bool]("Whether some coefficients have no finite estimate.")
    aliased = Shown[tuple[str, ...]]("The names of the columns dropped as combinations of earlier ones.")
    nobs = Shown[float]("The number of rows of positive weight, counted with their frequencies.")
    df_resid = Shown[float]("`nobs` less the number of coefficients that are not aliased.")

    def __reduce__(self) -> tuple[type[Self], tuple[Fitted]]:
        with suppress(DataChanged):  # the model is still worth keeping; the figures that it lacks will say so
            figures.fill_totals(self.record)
        from glmfast.fitted.absorption import without_projections

        return type(self), (without_projections(self.record.without_rows()),)

    if not TYPE_CHECKING:  # or a type checker would take any name for an attribute

        def __getattr__(self, name: str) -> Any:
            if name in ATTRIBUTES:
                raise AttributeError(f"A Fit has no {name!r}, which is statsmodels' name. Use {ATTRIBUTES[name]}.")
            return object.__getattribute__(self, name)

    def _repr_html_(self) -> str:
        return self.summary().to_html()

    @property
    def formula(self) -> str | None:
        """The formula as it was written, or None for a fit of a matrix."""
        return self.record.encoder.formula

    # Coefficients

    @property
    def params(self) -> Any:
        """The coefficients, the intercept first. An aliased column has NaN."""
        return by_coefficient(self.record.encoder, frozen(self.record.reported))

    @cached
    def _errors(self) -> np.ndarray:
        return frozen(wald.standard_errors(self.record))

    @property
    def bse(self) -> Any:
        """Standard errors: those of the model, or after `robust` the sandwich's. NaN where Wald tests do not hold."""
        return by_coefficient(self.record.encoder, self._errors)

    @property
    def tvalues(self) -> Any:
        """Each coefficient over its standard error."""
        return by_coefficient(self.record.encoder, wald_ratios(self.record.reported, self._errors))

    @property
    def df_tests(self) -> Any:
        """The degrees of freedom of each coefficient's t test and interval. They are infinite for a z test."""
        df = np.where(np.isnan(self._errors), nan, wald.coefficient_df(self.record))
        return by_coefficient(self.record.encoder, df)

    @property
    def pvalues(self) -> Any:
        """Two-sided Wald tests: t where the dispersion is estimated or the errors are clustered, else z."""
        ratios = wald_ratios(self.record.reported, self._errors)
        return by_coefficient(self.record.encoder, two_sided(ratios, wald.coefficient_df(self.record)))

    def cov_params(self) -> Any:
        """The covariance matrix of the coefficients, with NaN where `bse` has it."""
        return by_coefficient(self.record.encoder, wald.cov_params(self.record))

    @property
    def effects(self) -> dict[str, Any]:
        """By factor, the effect of each level: a Series if absorbed, and a DataFrame of conditional modes if random."""
        if not (self.record.encoder.groupings or self.record.encoder.smooths):
            return {}
        from glmfast.effects.record import labelled_effects
        from glmfast.fitted.smooths import random_tables

        return labelled_effects(self.record.encoder.groupings) | random_tables(self.record)[1]

    @property
    def smooths(self) -> Any:
        """A DataFrame by smooth term: its effective degrees of freedom `edf`, and a test that it is zero.

        The `statistic` is chi-squared, or F where the dispersion is estimated. Its `pvalue` is approximate.
        """
        from glmfast.fitted.smooths import smooth_table

        return smooth_table(self.record)

    @property
    def edf(self) -> float:
        """The effective degrees of freedom of the linear predictor: a penalised coefficient counts for less than 1."""
        self.record.require(Ability.DEGREES_OF_FREEDOM, "edf")
        return float(self.record.df_model)

    def bias_corrected(self) -> Self:
        """A binomial fit with one or two absorbed factors, less the leading term of its bias in short panels.

        The correction is analytic, and takes the regressors to be strictly exogenous: none may be a lagged response.
        The effects are fitted again for the new coefficients, and the covariance stays as it is.
        """
        from glmfast.absorbed.bias import bias_corrected

        return type(self)(bias_corrected(self.record))

    # Goodness of fit

    @property
    @for_one_predictor
    def fittedvalues(self) -> Any:
        """The mean of each training row. A row of weight zero gets NaN if it has no valid mean."""
        return figures.of_each_row(self.record, RowFigure.MEAN)

    @property
    @for_one_predictor
    def linear_predictor(self) -> Any:
        """The linear predictor of each training row, with its offset."""
        return figures.of_each_row(self.record, RowFigure.ETA)

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood lost against a perfect fit, at a dispersion of 1."""
        return figures.deviance(self.record)

    @property
    def null_deviance(self) -> float:
        """The deviance with the intercept alone (nothing, if the model has none), and the same weights and offset.

        It is NaN where that model gives no valid mean.
        """
        return figures.null_deviance(self.record)

    @property
    @for_one_predictor
    def pearson_chi2(self) -> float:
        """The sum of ``weights * (y - mu)**2 / V(mu)``."""
        return self.record.pearson_chi2

    @property
    @for_one_predictor
    def dispersion(self) -> float:
        """1 where the family fixes it, else `pearson_chi2` over `df_resid`."""
        return self.record.dispersion

    @property
    @for_one_predictor
    def distribution_dispersion(self) -> float:
        """The dispersion that fits the response's distribution: the likeliest one, times ``nobs / df_resid``.

        Draws, quantile residuals and intervals for an observation use it. `dispersion` matches the variance alone,
        and a few large responses can inflate it. The two are the same for a Gaussian fit, and with no likelihood.
        """
        return figures.distribution_dispersion(self.record)

    @for_one_predictor
    def loglike(self, dispersion: float | None = None) -> float:
        """The log-likelihood at the fitted means.

        Parameters
        ----------
        dispersion : float, optional
            The default is the one that maximises it, which gives `llf`.
        """
        return self.llf if dispersion is None else figures.loglike(self.record, dispersion)

    @property
    def llf(self) -> float:
        """The maximised log-likelihood, over the dispersion too, with all its constants."""
        return figures.llf(self.record)

    @property
    def aic(self) -> float:
        """``-2 llf + 2 k``, where k counts the coefficients and any estimated dispersion or shape."""
        return figures.aic(self.record)

    @property
    def bic(self) -> float:
        """``-2 llf + k log(nobs)``."""
        return figures.bic(self.record)

    @for_one_predictor
    def summary(self) -> Summary:
        """The coefficients with their tests, the deviances, the AIC, and notes on anything amiss."""
        from glmfast.fitted.summary import summarise

        return summarise(self.record)
