"""The result of a Bayesian fit."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from glmfast.api.facade import Facade, Shown
from glmfast.base.errors import require
from glmfast.data.encoder import Encoder
from glmfast.families.base import Family
from glmfast.fitted.labels import by_coefficient, by_row
from glmfast.fitted.prediction import Invalid, Scale, check_request, encode_new

if TYPE_CHECKING:
    from glmfast.bayes.marginal import Marginal
    from glmfast.bayes.posterior import FittedPosterior
    from glmfast.fitted.summary import Summary
    from glmfast.inference.bands import Band


def _frame(values: np.ndarray, index: Sequence[str] | None, columns: Sequence[str]) -> Any:
    return require("pandas", "formula").DataFrame(values, None if index is None else list(index), list(columns))


def _summary_frame(marginals: Sequence[Marginal], names: Sequence[str]) -> Any:
    from glmfast.bayes.marginal import COLUMNS, summarise

    return _frame(summarise(list(marginals)), names, COLUMNS)


class Posterior(Facade["FittedPosterior"]):
    """The posterior that `bayes_fit` and `bayes_glm` give. It is immutable, and pickles without its training rows."""

    record: FittedPosterior

    family = Shown[Family]("The family, with the parameters that were integrated over still open.")
    names = Shown[tuple[str, ...]]("The name of each coefficient.")
    nobs = Shown[float]("The number of rows of positive weight, counted with their frequencies.")
    methods = Shown[tuple[str, ...]]("The strategy that gave each coefficient's marginal.")
    notes = Shown[tuple[str, ...]]("Anything that is amiss.")
    log_marginal_likelihood = Shown[float](
        "log p(y), with every constant of the likelihood and of the proper priors.\n\n"
        "A flat prior has density 1, so compare only models whose flat priors are on the same coefficients."
    )

    def __repr__(self) -> str:
        return f"<Posterior: {self.family!r}, {len(self.names)} coefficients>"

    @property
    def _encoder(self) -> Encoder:
        return self.record.pilot.encoder

    # Marginals

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        """The names of the family's parameters that were integrated over."""
        return tuple(self.record.hyper)

    @property
    def summary_fixed(self) -> Any:
        """A pandas DataFrame of each coefficient's mean, sd, 0.025quant, 0.5quant, 0.975quant and mode."""
        return _summary_frame(self.record.fixed, self.names)

    @property
    def summary_hyperpar(self) -> Any:
        """As `summary_fixed`, for any "precision", "theta" and "power". Each mode is on its own scale."""
        return _summary_frame(list(self.record.hyper.values()), self.hyperparameters)

    @property
    def mean(self) -> Any:
        """The posterior mean of each coefficient, the intercept first."""
        return by_coefficient(self._encoder, np.array([marginal.mean for marginal in self.record.fixed]))

    @property
    def sd(self) -> Any:
        """The posterior standard deviation of each coefficient."""
        return by_coefficient(self._encoder, np.array([marginal.sd for marginal in self.record.fixed]))

    def credible_interval(self, alpha: float = 0.05) -> Any:
        """Each coefficient's equal-tailed interval of probability ``1 - alpha``."""
        from glmfast.bayes.posterior import tail_levels

        levels = tail_levels(alpha)
        return by_coefficient(
            self._encoder, np.array([m.quantile(levels) for m in self.record.fixed]), ("lower", "upper")
        )

    def marginal(self, name: str) -> Marginal:
        """The posterior of one coefficient or hyperparameter, with its `pdf`, `cdf` and `quantile`."""
        return self.record.marginal(name)

    # The joint posterior

    @property
    def dic(self) -> float:
        """The deviance information criterion: the posterior mean of -2 log-likelihood, plus `p_dic`."""
        return self.record.criteria.dic

    @property
    def p_dic(self) -> float:
        """The effective number of parameters: the posterior mean of -2 log-likelihood, less its value at the means."""
        return self.record.criteria.p_dic

    @property
    def waic(self) -> float:
        """Watanabe's criterion, on the scale of AIC: ``2 p_waic - 2 sum(log E p(y_i))``."""
        return self.record.criteria.waic

    @property
    def p_waic(self) -> float:
        """The sum over the rows of the posterior variance of the log-likelihood."""
        return self.record.criteria.p_waic

    def sample(self, size: int = 1000, *, seed: Any = None) -> Any:
        """Independent draws from the joint posterior. Under each, every training row has a valid mean.

        Parameters
        ----------
        size : int
        seed : optional
            Anything that `numpy.random.default_rng` takes.

        Returns
        -------
        ndarray, or pandas.DataFrame for a model of a table
            A row for each draw: the coefficients, then the `hyperparameters`.
        """
        from glmfast.bayes.joint import draw

        if not isinstance(size, Integral) or size < 0:
            raise ValueError(f"size must be a whole number of draws, such as 1000; not {size!r}.")
        draws = draw(self.record.joint, self.record.outer, self.record.hyper, int(size), seed)
        return _frame(draws, None, self.record.labels) if self._encoder.labelled else draws

    # Rows

    def predict(
        self,
        new: Any,
        *,
        scale: Scale = "response",
        invalid: Invalid = "raise",
        offset: Any = None,
        exposure: Any = None,
        **options: Any,
    ) -> Any:
        """The posterior mean of mu, or of the linear predictor, for each new row.

        The arguments are those of `Model.predict`. A row is invalid if the posterior mean of its predictor is.
        """
        check_request(scale, invalid)
        encoded = encode_new(self.family, self._encoder, new, offset, exposure, options)
        return by_row(self._encoder, self.record.predictions(encoded, scale, invalid), encoded.index)

    def predict_interval(
        self,
        new: Any,
        kind: Literal["mean", "observation"] = "mean",
        *,
        alpha: float = 0.05,
        invalid: Invalid = "raise",
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        **options: Any,
    ) -> Band:
        """Posterior means of mu, with equal-tailed credible intervals or predictive intervals.

        Parameters
        ----------
        new, invalid, offset, exposure, **options
            As for `predict`.
        kind : {"mean", "observation"}
            An interval for the mean that crosses the edge of the valid range ends at the edge of the mean's range.
            One for an observation is given that the row's mean is valid.
        alpha : float
            One less the probability.
        weights : array_like or float, default 1
            The prior weights of the new observations: for a proportion, its trials.

        Returns
        -------
        Band
            With `mean`, `lower` and `upper`, and the posterior mean and sd of the predictor as `eta` and `eta_se`.
        """
        from glmfast.inference.bands import check_band_request, labelled_band

        check_band_request(self.family, kind, invalid, weights=weights)
        encoded = encode_new(self.family, self._encoder, new, offset, exposure, options)
        return labelled_band(self._encoder, encoded, self.record.band(encoded, kind, alpha, invalid, weights))

    @property
    def fittedvalues(self) -> Any:
        """The posterior mean of mu for each training row."""
        means = self.record.fitted_means(self.record.rows()[0])
        return by_row(self._encoder, means, self.record.pilot.require_training().index)

    # Display

    def summary(self) -> Summary:
        """The priors, marginals and criteria. Print it, show it in a notebook, or convert it."""
        from glmfast.bayes.summary import posterior_summary

        return posterior_summary(self.record)

    def plot_marginals(self, names: str | Sequence[str] | None = None, *, ax: Any = None) -> Any:
        """Draw posterior densities, each with its 95% interval shaded and its prior dashed.

        Parameters
        ----------
        names : str or sequence of str, optional
            Coefficients and hyperparameters. The default is all of them.
        ax : matplotlib Axes, or one for each name, optional

        Returns
        -------
        matplotlib.figure.Figure
        """
        from glmfast.bayes.plots import marginals_figure

        return marginals_figure(
            self.record, self.record.labels if names is None else [names] if isinstance(names, str) else names, ax
        )

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the responses, and the scaled Pearson residuals, against the posterior means of mu.

        Parameters
        ----------
        ax : two matplotlib Axes, optional

        Returns
        -------
        matplotlib.figure.Figure
        """
        from glmfast.bayes.plots import residuals_figure

        return residuals_figure(self.record, ax)
