"""The methods of a fit that are about its random effects."""

from __future__ import annotations

from typing import Any

from glmfast.api.methods.base import FitMethods


class RandomEffects(FitMethods):
    """The part of `Fit` that shows variances, and the uncertainty of effects."""

    @property
    def variances(self) -> dict[str, Any]:
        """Each factor's covariance matrix of random effects, as a DataFrame in the units of the linear predictor."""
        if not self.record.random:
            from glmfast.fitted.smooths import random_tables

            return random_tables(self.record)[0]
        from glmfast.mixed.results import variances

        return variances(self.record)

    @property
    def effect_errors(self) -> dict[str, Any]:
        """The conditional standard deviations of random `effects`, in the same layout, with the parameters as known."""
        from glmfast.mixed.results import effect_errors

        return effect_errors(self.record)

    def variance_intervals(self, alpha: float = 0.05) -> Any:
        """Profile-likelihood intervals for the standard deviations and correlations of the random effects.

        Parameters
        ----------
        alpha : float
            One less the coverage.

        Returns
        -------
        pandas.DataFrame
            By factor and parameter: `estimate`, `lower` and `upper`. Square a standard deviation's for the variance.
        """
        from glmfast.mixed.profile import variance_intervals

        return variance_intervals(self.record, alpha)

    def plot_caterpillar(self, name: str | None = None, *, alpha: float = 0.05, ax: Any = None) -> Any:
        """Draw a factor's random effects in order of the first, with intervals from their conditional errors.

        Parameters
        ----------
        name : str, optional
            The factor. The default is the first.
        alpha : float
            One less the coverage.
        ax : matplotlib Axes, one for each of a level's effects, optional

        Returns
        -------
        matplotlib.figure.Figure
        """
        from glmfast.mixed.plots import caterpillar

        return caterpillar(self.record, name, alpha, ax)
