"""The result of a fit: its figures, and a method for each thing that can be built on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import inf
from typing import TYPE_CHECKING, Any, Literal, Self

from glmfast.base.errors import choose, listing, require
from glmfast.results.estimates import Estimates
from glmfast.results.labels import by_coefficient, by_row
from glmfast.results.reference import critical_value

if TYPE_CHECKING:
    from glmfast.inference.wald import HypothesisTest
    from glmfast.many import Bootstrap
    from glmfast.results.bands import Band
    from glmfast.results.summary import Summary

Test = Literal["chi2", "F"] | None
Wald = Literal["z", "t"] | None
Method = Literal["z", "t", "profile"] | None


class Fit(Estimates):
    """A fitted generalized linear model, from `glmfast.fit` or `glmfast.glm`.

    It is immutable. It refers to the training data and keeps no copy, so what it works out from them later raises an
    error if they have changed. A pickled or saved fit keeps its summary's figures and leaves the rows behind.
    """

    def summary(self) -> Summary:
        """The coefficients with their tests, the deviances, the AIC, and notes on anything amiss."""
        from glmfast.results.summary import Summary

        return Summary(self)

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

            limits = profile_limits(self, critical_value(alpha, inf), columns)
        else:
            limits = self._wald_limits(alpha, method)
        table = by_coefficient(self._encoder, limits, ["lower", "upper"])
        return table if names is None else table.take(columns, axis=0)

    def _positions(self, names: Any) -> list[int]:
        if names is None:
            return list(range(len(self._params)))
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
        invalid: Literal["raise", "nan"] = "raise",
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
        from glmfast.results.bands import Band, mean_band, observation_band

        choose("kind", kind, ("mean", "observation"))
        choose("invalid", invalid, ("raise", "nan"))
        for name, value in {"weights": weights, "dispersion": dispersion}.items():
            if kind == "mean" and value is not None:
                raise ValueError(f"{name} has no bearing on the mean. Leave it out, or pass kind='observation'.")
        given = self, self._encode(new, offset, exposure, options), alpha, method, invalid
        band = mean_band(*given) if kind == "mean" else observation_band(*given, weights, dispersion)
        return Band(*(by_row(self._encoder, row, given[1].index) for row in band))

    # Diagnostics

    def residuals(self, kind: str = "deviance", *, seed: Any = 0, dispersion: float | None = None) -> Any:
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

        return residuals(self, kind, seed, dispersion)

    def leverage(self) -> Any:
        """The diagonal of the hat matrix, under the working weights. It sums to the number of coefficients."""
        from glmfast.inference.residuals import influence

        return influence(self, "leverage")

    def cooks_distance(self) -> Any:
        """Each row's influence: ``pearson**2 * h / (dispersion * p * (1 - h)**2)``, with leverage h; NaN at h = 1."""
        from glmfast.inference.residuals import influence

        return influence(self, "cooks_distance")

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

        return robust(self, kind, cluster)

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

        return wald_test(self, hypothesis, value, test)

    def lr_test(self, other: Fit, *, test: Test = None) -> HypothesisTest:
        """The likelihood-ratio or F test between this fit and another of the same rows, one nested in the other.

        The fall in deviance is scaled by the larger model's dispersion. `test` is as for `wald_test`.
        """
        from glmfast.inference.nested import lr_test

        return lr_test(self, other, test)

    def anova(self, *, test: Test = None) -> Any:
        """The sequential analysis of deviance: each term added in turn. `test` is as for `wald_test`.

        Returns
        -------
        pandas.DataFrame
            By term: `df`, `deviance` (the fall on adding it), `residual_df`, `residual_deviance`, the statistic
            (`chi2` or `F`) and `pvalue`.
        """
        from glmfast.inference.deviance import anova

        return anova(self, test)

    def drop1(self, *, test: Test = None) -> Any:
        """Refit without each term that no interaction contains. `test` is as for `wald_test`.

        Returns
        -------
        pandas.DataFrame
            By term: `df`, `deviance` (of the model without it), the statistic (`chi2` or `F`) and `pvalue`. After
            `robust`, the statistic is Wald's, from that covariance.
        """
        from glmfast.inference.deviance import drop1

        return drop1(self, test)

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

        return margins(self, names, alpha, method)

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

        check_link(self)
        return relativities(self, self.conf_int(alpha, method), alpha, method, at or {})

    # Resampling

    def simulate(self, n: int | None = None, *, seed: Any = None, dispersion: float | None = None) -> Any:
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
        from glmfast.results.simulation import simulate

        return simulate(self, n, seed, dispersion)

    def bootstrap(
        self, n: int = 1000, *, seed: Any = 0, threads: int | None = None, progress: bool | None = None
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
        from glmfast.many import bootstrap

        return bootstrap(self, n, seed=seed, threads=threads, progress=progress)

    # Plots

    def plot(self, *, ax: Any = None, seed: Any = 0) -> Any:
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

        return diagnostic_figure(self, ax, seed)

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

        return effect_plot(self, name, by, at or {}, span, others, alpha, ax)
