"""The result of a fit: its figures, and a method for each thing that can be built on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from math import inf, nan
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from glmfast._native.enums import RowFigure
from glmfast.api.facade import Facade, Shown
from glmfast.api.model import Model
from glmfast.base.errors import choose, listing, require
from glmfast.base.seeds import Seed
from glmfast.fitted import figures, wald
from glmfast.fitted.labels import by_coefficient, frozen
from glmfast.fitted.prediction import Invalid
from glmfast.fitted.record import DataChanged, Fitted
from glmfast.fitted.reference import critical_value, two_sided, wald_ratios

if TYPE_CHECKING:
    from glmfast.fitted.summary import Summary
    from glmfast.inference.bands import Band
    from glmfast.inference.wald import HypothesisTest
    from glmfast.many.resampling import Bootstrap

Test = Literal["chi2", "F"] | None
Wald = Literal["z", "t"] | None
Method = Literal["z", "t", "profile"] | None


class Fit(Model):
    """A fitted generalized linear model, from `glmfast.fit` or `glmfast.glm`.

    It is immutable. It refers to the training data and keeps no copy, so what it works out from them later raises an
    error if they have changed. A pickled or saved fit keeps its summary's figures and leaves the rows behind.
    """

    record: Fitted

    converged = Shown[bool]("Whether the deviance reached its minimum, or under separation its limit.")
    n_iter = Shown[int]("The number of steps taken on all the rows.")
    on_boundary = Shown[bool]("Whether the maximum is on the edge of the valid range.")
    separated = Shown[bool]("Whether some coefficients have no finite estimate.")
    aliased = Shown[tuple[str, ...]]("The names of the columns dropped as combinations of earlier ones.")
    nobs = Shown[float]("The number of rows of positive weight, counted with their frequencies.")
    df_resid = Shown[float]("`nobs` less the number of coefficients that are not aliased.")
    pearson_chi2 = Shown[float]("The sum of ``weights * (y - mu)**2 / V(mu)``.")
    dispersion = Shown[float]("1 where the family fixes it, else `pearson_chi2` over `df_resid`.")

    def __init__(self, record: Fitted) -> None:
        Facade.__init__(self, record)

    def __reduce__(self) -> tuple[type[Self], tuple[Fitted]]:
        with suppress(DataChanged):  # the model is still worth keeping; the figures that it lacks will say so
            figures.fill_totals(self.record)
        return type(self), (self.record.without_rows(),)

    # Coefficients

    @property
    def params(self) -> Any:
        """The coefficients, the intercept first. An aliased column has NaN."""
        return by_coefficient(self.record.encoder, frozen(self.record.reported))

    @cached_property
    def _errors(self) -> np.ndarray:
        return frozen(wald.standard_errors(self.record))

    @property
    def bse(self) -> Any:
        """Standard errors, from the expected information. They are NaN where Wald tests do not hold."""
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

    # Goodness of fit

    @property
    def fittedvalues(self) -> Any:
        """The mean of each training row. A row of weight zero gets NaN if it has no valid mean."""
        return figures.of_each_row(self.record, RowFigure.MEAN)

    @property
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
    def distribution_dispersion(self) -> float:
        """The dispersion that fits the response's distribution: the likeliest one, times ``nobs / df_resid``.

        Draws, quantile residuals and intervals for an observation use it. `dispersion` matches the variance alone,
        and a few large responses can inflate it. The two are the same for a Gaussian fit, and with no likelihood.
        """
        return figures.distribution_dispersion(self.record)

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

    def summary(self) -> Summary:
        """The coefficients with their tests, the deviances, the AIC, and notes on anything amiss."""
        from glmfast.fitted.summary import summarise

        return summarise(self.record)

    # Intervals

    def conf_int(self, alpha: float = 0.05, method: Method = None, *, names: Any = None) -> Any:
        """Confidence intervals for the coefficients.

        Parameters
        ----------
        alpha : float
            One less the coverage.
        method : {"z", "t", "profile"}, optional
            The default follows `pvalues`: t on `df_tests` where the dispersion is estimated or the errors are
            clustered, else z. A profile limit is where the deviance, with the other coefficients refitted, has risen by
            `dispersion` times the chi-squared(1) quantile. It keeps every mean valid, holds on the edge of the valid
            range, and is infinite on the side where the data are separated.
        names : str or sequence of str, optional
            Only these coefficients, which saves time on profiles.

        Returns
        -------
        ndarray or pandas.DataFrame
            The lower and upper limit of each coefficient.
        """
        if method is not None:
            choose("method", method, ("z", "t", "profile"))
        columns = self._positions(names)
        if method == "profile":
            from glmfast.inference.profile import profile_limits

            limits = profile_limits(self.record, critical_value(alpha, inf), columns)
        else:
            limits = wald.wald_limits(self.record, alpha, method)
        table = by_coefficient(self.record.encoder, limits, ["lower", "upper"])
        return table if names is None else table.take(columns, axis=0)

    def _positions(self, names: Any) -> list[int]:
        if names is None:
            return list(range(len(self.names)))
        places = {name: place for place, name in enumerate(self.names)}
        try:
            return [places[name] for name in ([names] if isinstance(names, str) else names)]
        except KeyError as error:
            raise ValueError(f"The model has no coefficient {error}; it has {listing(places)}.") from None

    def predict_interval(
        self,
        new: Any,
        kind: Literal["mean", "observation"] = "mean",
        *,
        alpha: float = 0.05,
        method: Wald = None,
        invalid: Invalid = "raise",
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        dispersion: float | None = None,
        **options: Any,
    ) -> Band:
        """Predictions with intervals, for the mean or for a new observation.

        The interval for the mean is built on the link scale. Where it crosses the edge of the valid range, it ends at
        the edge of the mean's range: infinity, for the inverse link. That for an observation adds the family's own
        scatter to the uncertainty in the mean. It is exact for a linear model, and for counts it errs on the wide side.

        Parameters
        ----------
        new, invalid, offset, exposure, **options
            As for `predict`.
        kind : {"mean", "observation"}
        alpha : float
            One less the coverage.
        method : {"z", "t"}, optional
            As for `conf_int`.
        weights : array_like or float, default 1
            The prior weights of the new observations: for a proportion, its trials.
        dispersion : float, optional
            Of the new observations. The default is `distribution_dispersion`.

        Returns
        -------
        Band
            With `mean`, `lower`, `upper`, `eta` and `eta_se`.
        """
        from glmfast.inference.bands import check_band_request, labelled_band, mean_band, observation_band

        check_band_request(self.family, kind, invalid, weights=weights, dispersion=dispersion)
        encoded = self.record.encode(new, offset, exposure, options)
        given = self.record, encoded, alpha, method, invalid
        band = mean_band(*given) if kind == "mean" else observation_band(*given, weights, dispersion)
        return labelled_band(self.record.encoder, encoded, band)

    # Diagnostics

    def residuals(self, kind: str = "deviance", *, seed: Seed = 0, dispersion: float | None = None) -> Any:
        """A residual for each training row. With frequency weights, it is that of one copy of the row.

        Parameters
        ----------
        kind : str
            "response" is ``y - mu``, and "working" that on the link scale. The squares of "pearson" and "deviance"
            sum to `pearson_chi2` and `deviance`. "standardised" and "standardised_pearson" divide those two by
            ``sqrt(dispersion * (1 - leverage))``. "quantile" is the normal score of y in its fitted distribution,
            which is standard normal under a right model even for counts.
        seed : int, numpy.random.Generator or None
            Places each quantile residual at random within a jump of the distribution.
        dispersion : float, optional
            For quantile residuals. The default is `distribution_dispersion`.

        Returns
        -------
        ndarray or pandas.Series
        """
        from glmfast.inference.residuals import residuals

        return residuals(self.record, kind, seed, dispersion)

    def leverage(self) -> Any:
        """The diagonal of the hat matrix, under the working weights. It sums to the number of coefficients."""
        from glmfast.inference.residuals import influence

        return influence(self.record, "leverage")

    def cooks_distance(self) -> Any:
        """Each row's influence: ``pearson**2 * h / (dispersion * p * (1 - h)**2)``, with leverage h; NaN at h = 1."""
        from glmfast.inference.residuals import influence

        return influence(self.record, "cooks_distance")

    # Covariances and tests

    def robust(self, kind: Literal["HC0", "HC1", "HC2", "HC3", "CR2"] | None = None, *, cluster: Any = None) -> Self:
        """The same fit with a sandwich covariance, which holds even if the variance function is wrong.

        Parameters
        ----------
        kind : {"HC0", "HC1", "HC2", "HC3", "CR2"}, optional
            HC1 multiplies HC0 by ``n / (n - p)``; HC2 and HC3 divide each squared score by ``1 - leverage`` and by its
            square. The default is HC3; with `cluster`, it is CR2 under 50 clusters, and HC0 from there up.
        cluster : array_like or str, or a pair of them, optional
            Ids of any type, or the name of their column; a pair clusters two ways. CR2 corrects each cluster for its
            leverage, and its tests have Satterthwaite's degrees of freedom. HC0 multiplies the covariance of G clusters
            by ``G / (G - 1)``, and HC1 by ``(n - 1) / (n - p)`` too; their tests are t on ``G - 1``.

        Returns
        -------
        Fit
            Its standard errors, tests, intervals, margins and summary use that covariance. A standard error is NaN,
            with a warning, where the residuals cannot show it, as for an effect that rests on one cluster.
        """
        from glmfast.inference.robust import robust

        return type(self)(robust(self.record, kind, cluster))

    def wald_test(self, hypothesis: Any, value: Any = 0.0, *, test: Test = None) -> HypothesisTest:
        """Test that some coefficients, or linear combinations of them, equal `value`.

        Parameters
        ----------
        hypothesis : str, dict, a list of those, or array_like
            The name of a term or a coefficient; equations such as ``"x1 = 2 * x2, x3 = 1"``; a dict of multipliers by
            coefficient; or a matrix with a row for each constraint. A list is tested jointly.
        value : float or array_like
        test : {"chi2", "F"}, optional
            The default is F where the dispersion is estimated or the errors are clustered.

        Returns
        -------
        HypothesisTest
            With `statistic`, `df`, `df_resid` and `pvalue`.
        """
        from glmfast.inference.wald import wald_test

        return wald_test(self.record, hypothesis, value, test)

    def lr_test(self, other: Fit, *, test: Test = None) -> HypothesisTest:
        """The likelihood-ratio or F test between this fit and another of the same rows, one nested in the other.

        The fall in deviance is scaled by the larger model's dispersion. `test` is as for `wald_test`.
        """
        from glmfast.inference.likelihood_ratio import lr_test

        if not isinstance(other, Fit):
            raise TypeError(f"other must be a fit, not {type(other).__name__}.")
        return lr_test(self.record, other.record, test)

    def anova(self, *, test: Test = None) -> Any:
        """The sequential analysis of deviance: each term added in turn. `test` is as for `wald_test`.

        Returns
        -------
        pandas.DataFrame
            By term: `df`, `deviance` (the fall on adding it), `residual_df`, `residual_deviance`, the statistic
            (`chi2` or `F`) and `pvalue`.
        """
        from glmfast.inference.deviance import anova

        return anova(self.record, test)

    def drop1(self, *, test: Test = None) -> Any:
        """Refit without each term that no interaction contains. `test` is as for `wald_test`.

        Returns
        -------
        pandas.DataFrame
            By term: `df`, `deviance` (of the model without it), the statistic (`chi2` or `F`) and `pvalue`. After
            `robust`, the statistic is Wald's, from that covariance.
        """
        from glmfast.inference.deviance import drop1

        return drop1(self.record, test)

    # Effects

    def margins(self, names: Any = None, *, alpha: float = 0.05, method: Wald = None) -> Any:
        """Average marginal effects on the mean response, for each original variable.

        A variable acts through every transform, interaction and offset that reads it. The average is over the training
        rows, with their weights and exposures. A number has a "slope", or the effect of "+1" if the formula cuts it
        into classes; a factor has a contrast of each level with its base.

        Parameters
        ----------
        names : str or sequence of str, optional
            Only these variables.
        alpha, method
            As for `conf_int`.

        Returns
        -------
        pandas.DataFrame
            By variable: `contrast`, `effect`, `se` (by the delta method), `lower`, `upper` and `pvalue`.
        """
        require("formulaic", "formula")
        from glmfast.inference.margins import margins

        return margins(self.record, names, alpha, method)

    def relativities(self, alpha: float = 0.05, method: Method = None, *, at: Mapping[str, Any] | None = None) -> Any:
        """Exponentiated effects: ratios of means under the log link, and of odds under the logit.

        A spline or a polynomial is shown as its curve, against a base value at which the intercept is then given.

        Parameters
        ----------
        alpha, method
            As for `conf_int`.
        at : dict, optional
            For the variable of a spline or a polynomial, the values to show, of which the first is the base. One number
            sets the base alone. The default is round values over its range, with the best determined as the base.

        Returns
        -------
        pandas.DataFrame
            By term and level, base levels included: `relativity`, `lower`, `upper`, `base`, and the `exposure` in that
            level (or its weight, if the model has no exposure). A saved or pickled fit has no `exposure` column.
        """
        from glmfast.inference.relativities import check_link, relativities

        check_link(self.record)
        return relativities(self.record, np.asarray(self.conf_int(alpha, method)), alpha, method, at or {})

    # Resampling

    def simulate(self, n: int | None = None, *, seed: Seed = None, dispersion: float | None = None) -> Any:
        """Draw new responses for the training rows, at the fitted means.

        Parameters
        ----------
        n : int, optional
            How many sets to draw, one to a column. By default one, as a vector.
        seed : int or numpy.random.Generator, optional
        dispersion : float, optional
            The default is `distribution_dispersion`, or the one that a log-normal or inverse gamma fit estimated.

        Returns
        -------
        ndarray, pandas.Series or pandas.DataFrame
            A row of weight zero gets NaN.
        """
        from glmfast.inference.simulation import simulate

        return simulate(self.record, n, seed, dispersion)

    def bootstrap(
        self, n: int = 1000, *, seed: Seed = 0, threads: int | None = None, progress: bool | None = None
    ) -> Bootstrap:
        """Refit the model to resamples of its rows, or after ``robust(cluster=...)`` of its clusters.

        Parameters
        ----------
        n : int
            The number of resamples.
        seed : int, numpy.random.Generator or None
            It decides the draws, whatever the number of threads.
        threads, progress
            As for `glmfast.fit`.

        Returns
        -------
        Bootstrap
            With `draws`, `bse`, `cov_params()`, percentile `conf_int()`, and the refits' flags in `fits`.
        """
        from glmfast.many.resampling import bootstrap

        return bootstrap(self.record, n, seed, threads, progress)

    # Plots

    def plot(self, *, ax: Any = None, seed: Seed = 0) -> Any:
        """Draw observed against expected, residuals against expected, a Q-Q plot of quantile residuals, and leverage.

        Parameters
        ----------
        ax : four matplotlib Axes, optional
        seed
            As for `residuals`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from glmfast.plots.diagnostics import diagnostic_figure

        return diagnostic_figure(self.record, ax, seed)

    def plot_effect(
        self,
        name: str,
        by: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        span: tuple[float, float] | None = None,
        others: Fit | Sequence[Fit] | Mapping[str, Fit] = (),
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """Draw the data and the fitted mean against one variable, with bands, and shade where there is no valid mean.

        Parameters
        ----------
        name : str
            The variable along the axis.
        by : str, optional
            A curve for each level of this variable; for a number with many values, for each of its quartiles.
        at : dict, optional
            Values for the other variables. The default is the median, or the commonest level.
        span : (float, float), optional
            The range of `name`. The default is a little wider than the data.
        others : Fit, or a sequence or dict of them, optional
            More fits to draw, in other line styles. The keys of a dict label them.
        alpha : float
            One less the coverage of the bands.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        require("formulaic", "formula")
        from glmfast.plots.effect import effect_plot

        return effect_plot(self.record, name, by, at or {}, span, _labelled_records(others), alpha, ax)


def _labelled_records(others: Fit | Sequence[Fit] | Mapping[str, Fit]) -> list[tuple[Fitted, str | None]]:
    labels = list(map(str, others)) if isinstance(others, Mapping) else None
    fits = [others] if isinstance(others, Fit) else list(others.values()) if isinstance(others, Mapping) else others
    if not isinstance(fits, list | tuple) or not all(isinstance(each, Fit) for each in fits):
        raise TypeError("others must be a fit, or a list or dict of fits.")
    return [(each.record, labels[k] if labels else None) for k, each in enumerate(fits)]
