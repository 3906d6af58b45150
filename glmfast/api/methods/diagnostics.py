"""Figures for each training row, and draws and refits from those rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from glmfast.api.facade import for_one_predictor
from glmfast.api.methods.base import FitMethods
from glmfast.base.seeds import Seed

if TYPE_CHECKING:
    from glmfast.many.resampling import Bootstrap


class Diagnostics(FitMethods):
    """The methods of `Fit` that examine or resample its rows."""

    @for_one_predictor
    def residuals(self, kind: str | None = None, *, seed: Seed = 0, dispersion: float | None = None) -> Any:
        """A residual for each training row. With frequency weights, it is that of one copy of the row.

        Parameters
        ----------
        kind : str, optional
            The default is "deviance", or with several linear predictors "quantile".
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

        return residuals(self.record, "deviance" if kind is None else kind, seed, dispersion)

    @for_one_predictor
    def leverage(self) -> Any:
        """The diagonal of the hat matrix, under the working weights. It sums to the number of coefficients."""
        from glmfast.inference.residuals import influence

        return influence(self.record, "leverage")

    @for_one_predictor
    def cooks_distance(self) -> Any:
        """Each row's influence: ``pearson**2 * h / (dispersion * p * (1 - h)**2)``, with leverage h; NaN at h = 1."""
        from glmfast.inference.residuals import influence

        return influence(self.record, "cooks_distance")

    @for_one_predictor
    def simulate(
        self,
        n: int | None = None,
        *,
        seed: Seed = None,
        dispersion: float | None = None,
        effects: Literal["new", "known"] | None = None,
    ) -> Any:
        """Draw new responses for the training rows, at the fitted means.

        Parameters
        ----------
        n : int, optional
            How many sets to draw, one to a column. By default one, as a vector.
        seed : int or numpy.random.Generator, optional
        dispersion : float, optional
            The default is `distribution_dispersion`, or the one that a log-normal or inverse gamma fit estimated.
        effects : {"new", "known"}, optional
            For random effects: by default each set has new ones, and with "known" all have the fitted ones.

        Returns
        -------
        ndarray, pandas.Series or pandas.DataFrame
            A row of weight zero gets NaN.
        """
        from glmfast.inference.simulation import simulate

        if effects is None and not self.record.random:
            return simulate(self.record, n, seed, dispersion)
        from glmfast.mixed.prediction import means_for

        return simulate(self.record, n, seed, dispersion, means_for(self.record, effects))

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
