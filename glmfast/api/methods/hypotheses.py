"""Robust covariances, and tests of terms and of constraints."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self

from glmfast.api.methods.base import FitMethods, Test

if TYPE_CHECKING:
    from glmfast.inference.wald import HypothesisTest


class Hypotheses(FitMethods):
    """The methods of `Fit` that test hypotheses."""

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

    def lr_test(self, other: FitMethods, *, test: Test = None) -> HypothesisTest:
        """The likelihood-ratio or F test between this fit and another of the same rows, one nested in the other.

        The fall in deviance is scaled by the larger model's dispersion. `test` is as for `wald_test`.
        """
        from glmfast.inference.likelihood_ratio import lr_test

        if not isinstance(other, FitMethods):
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
