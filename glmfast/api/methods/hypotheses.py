"""Robust covariances, and tests of terms and of constraints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from glmfast.api.methods.base import FitMethods, Test
from glmfast.base.errors import require

if TYPE_CHECKING:
    from glmfast.inference.wald import HypothesisTest, WaldTest


class Hypotheses(FitMethods):
    """The methods of `Fit` that test hypotheses."""

    def robust(self, kind: Literal["HC0", "HC1", "HC2", "HC3", "CR2"] | None = None, *, cluster: Any = None) -> Self:
        """The same fit with a sandwich covariance, which holds even if the variance function is wrong.

        Parameters
        ----------
        kind : {"HC0", "HC1", "HC2", "HC3", "CR2"}, optional
            HC1 multiplies HC0 by ``n / (n - p)``; HC2 and HC3 divide each squared score by ``1 - leverage`` and by its
            square. The default is HC3; with `cluster`, it is CR2 under 50 clusters, and HC0 from there up.
        cluster : array_like or str, or two or three of them, optional
            Ids of any type, or the name of their column; more give more ways. CR2 corrects each cluster for its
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

    def wald_test(
        self,
        hypothesis: Any = None,
        value: Any = 0.0,
        *,
        variable: str | None = None,
        test: Test = None,
        alpha: float = 0.05,
    ) -> WaldTest:
        """Test that some coefficients, or linear combinations of them, equal `value`.

        Parameters
        ----------
        hypothesis : str, dict, a list of those, or array_like
            The name of a term, a coefficient or else a variable; equations such as ``"x1 = 2 * x2, x3 = 1"``; a dict of
            multipliers by coefficient; or a matrix with a row for each constraint. A list is tested jointly.
        value : float or array_like
        variable : str, optional
            Instead of `hypothesis`, all the terms that read this variable, even if one of them bears its name.
        test : {"chi2", "F"}, optional
            The default is F where the dispersion is estimated or the errors are clustered.
        alpha : float
            One less the coverage of the intervals.

        Returns
        -------
        WaldTest
            With `statistic`, `df`, `df_resid` and `pvalue`, and each constraint's
            `estimate`, `se`, `lower` and `upper`.
        """
        from glmfast.inference.wald import wald_test

        return wald_test(self.record, hypothesis, value, variable, test, alpha)

    def lr_test(self, other: FitMethods, *, test: Test = None) -> HypothesisTest:
        """The likelihood-ratio or F test between this fit and another of the same rows, one nested in the other.

        The fall in deviance is scaled by the larger model's dispersion. `test` is as for `wald_test`.
        """
        from glmfast.inference.likelihood_ratio import lr_test

        if not isinstance(other, FitMethods):
            raise TypeError(f"other must be a fit, not {type(other).__name__}.")
        if self.record.random or other.record.random:
            from glmfast.mixed import hypotheses

            return hypotheses.lr_test(self.record, other.record, test)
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

        if self.record.random:
            from glmfast.mixed import hypotheses

            return hypotheses.anova(self.record, test)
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

        if self.record.random:
            from glmfast.mixed import hypotheses

            return hypotheses.drop1(self.record, test)
        return drop1(self.record, test)

    def add1(self, terms: str | Sequence[str], *, test: Test = None) -> Any:
        """Refit with each candidate term added in turn, and test it as `drop1` would in that larger model.

        Parameters
        ----------
        terms : str or sequence of str
            Such as ``"region + age:sex"``, or a list of terms.
        test : {"chi2", "F"}, optional
            As for `wald_test`.

        Returns
        -------
        pandas.DataFrame
            By term: `df`, `deviance` (of the model with it), the statistic (`chi2` or `F`) and `pvalue`.
        """
        require("formulaic", "formula")
        from glmfast.inference.updating import add1

        if self.record.random:
            from glmfast.mixed import hypotheses

            return hypotheses.add1(self.record, terms, test)
        return add1(self.record, terms, test)

    def update(self, change: str) -> Self:
        """Refit the same rows with terms added or removed, as in ``fit.update("- a + b")``.

        The family, weights, offset, penalty, bounds and any `robust` covariance carry over. Rows that the fit dropped
        stay out, and a new variable that is missing in any of the others is refused.
        """
        require("formulaic", "formula")
        from glmfast.inference.updating import update

        return type(self)(update(self.record, change))
