"""The result of a Bayesian fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from glmfast.base.errors import choose, listing, require, warn
from glmfast.bayes import predict
from glmfast.bayes.criteria import Criteria, criteria
from glmfast.bayes.joint import Joint, draw, joint
from glmfast.bayes.marginal import COLUMNS, Marginal, summarise
from glmfast.bayes.nested import PRECISION, Nest, family_at, shape_name
from glmfast.bayes.priors import Hyperprior, NormalPriors
from glmfast.bayes.repeats import Repeats
from glmfast.data.encoder import Encoded, Encoder
from glmfast.data.source import Source
from glmfast.families.base import Family
from glmfast.results.bands import Band, new_weights
from glmfast.results.estimates import Estimates, Record
from glmfast.results.labels import by_coefficient, by_row
from glmfast.results.model import check_exposure_link, for_each_row

if TYPE_CHECKING:
    from glmfast.bayes.summary import PosteriorSummary

_FITTED_WORK = 2e8  # rows times points
_LEAST_ALPHA = 1e-3


def _frame(values: np.ndarray, index: Sequence[str] | None, columns: Sequence[str]) -> Any:
    return require("pandas", "formula").DataFrame(values, None if index is None else list(index), list(columns))


class Posterior:
    """The posterior that `bayes_fit` and `bayes_glm` give. It is immutable, and pickles without its training rows.

    Attributes
    ----------
    family : Family
    log_marginal_likelihood : float
        log p(y), with every constant of the likelihood and of the proper priors. A flat prior has density 1, so
        compare only models whose flat priors are on the same coefficients.
    methods : tuple of str
        The strategy that gave each coefficient's marginal.
    nobs : float
    notes : tuple of str
        Anything that is amiss.
    """

    family: Family
    log_marginal_likelihood: float
    methods: tuple[str, ...]
    nobs: float
    notes: tuple[str, ...]
    _encoder: Encoder
    _record: Record
    _priors: NormalPriors
    _hyperpriors: dict[str, Hyperprior]
    _defaults_kept: Mapping[str, bool] = MappingProxyType({})  # for each default hyperprior, False if it was widened
    _fixed: list[Marginal]
    _hyper: dict[str, Marginal]
    _outer: str | None
    _with_rows: tuple[Estimates, Nest] | None

    def __init__(
        self,
        family: Family,
        pilot: Estimates,
        priors: NormalPriors,
        hyperpriors: dict[str, Hyperprior],
        nest: Nest,
        notes: tuple[str, ...],
        defaults_kept: dict[str, bool],
    ) -> None:
        self.__dict__.update(
            family=family,
            log_marginal_likelihood=nest.log_marginal_likelihood,
            methods=tuple(nest.central.methods),
            nobs=pilot.nobs,
            notes=notes,
            _encoder=pilot._encoder,
            _record=pilot._record,
            _priors=priors,
            _hyperpriors=hyperpriors,
            _defaults_kept=defaults_kept,
            _fixed=nest.fixed,
            _hyper=nest.hyper,
            _outer=nest.outer,
            _with_rows=(pilot, nest),
        )

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Posterior is immutable; make a new one.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __repr__(self) -> str:
        return f"<Posterior: {self.family!r}, {len(self._fixed)} coefficients>"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_joint": self._joint, "_criteria": self._criteria, "_with_rows": None}

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    # Marginals

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self._encoder.names

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        """The names of the family's parameters that were integrated over."""
        return tuple(self._hyper)

    @property
    def summary_fixed(self) -> Any:
        """A pandas DataFrame of each coefficient's mean, sd, 0.025quant, 0.5quant, 0.975quant and mode."""
        return _frame(summarise(self._fixed), self.names, COLUMNS)

    @property
    def summary_hyperpar(self) -> Any:
        """The same for "precision", "theta" and "power", where the family has them. Each mode is on its own scale."""
        return _frame(summarise(list(self._hyper.values())), self.hyperparameters, COLUMNS)

    @property
    def mean(self) -> Any:
        """The posterior mean of each coefficient, the intercept first."""
        return by_coefficient(self._encoder, np.array([marginal.mean for marginal in self._fixed]))

    @property
    def sd(self) -> Any:
        """The posterior standard deviation of each coefficient."""
        return by_coefficient(self._encoder, np.array([marginal.sd for marginal in self._fixed]))

    def credible_interval(self, alpha: float = 0.05) -> Any:
        """Each coefficient's equal-tailed interval of probability ``1 - alpha``."""
        levels = _levels(alpha)
        return by_coefficient(self._encoder, np.array([m.quantile(levels) for m in self._fixed]), ("lower", "upper"))

    @property
    def _labels(self) -> list[str]:
        """Of the coefficients and then the hyperparameters, which give way to a covariate of the same name."""
        return [*self.names, *(f"{name} (hyperparameter)" if name in self.names else name for name in self._hyper)]

    def marginal(self, name: str) -> Marginal:
        """The posterior of one coefficient or hyperparameter, with its `pdf`, `cdf` and `quantile`."""
        if name not in (labels := self._labels):
            raise ValueError(f"The posterior has no parameter {name!r}; it has {listing(labels)}.")
        found = [*self._fixed, *self._hyper.values()][labels.index(name)]
        return Marginal(found.x.copy(), found.density.copy(), found.probability.copy(), found.mean, found.sd)

    # The joint posterior

    def _rows(self) -> tuple[Source, Estimates, Nest]:
        """The training rows, once a pass has shown that they are unchanged."""
        if self._with_rows is None:
            raise ValueError("This posterior was pickled, which leaves out its training rows. Use predict(new).")
        return self._with_rows[0]._own_rows(), *self._with_rows

    @cached_property
    def _joint(self) -> Joint:
        return joint(self._rows()[2])

    @property
    def _at_mean(self) -> tuple[Family, float]:
        """The family and the precision, at the posterior means of the hyperparameters."""
        shape = shape_name(self.family)
        family = self.family if shape is None else family_at(self.family, self._hyper[shape].mean)
        return family, self._hyper[PRECISION].mean if PRECISION in self._hyper else 1.0

    @cached_property
    def _criteria(self) -> Criteria:
        source, pilot, nest = self._rows()
        repeated = Repeats(source.in_fixed_order(), self.family, pilot, self._priors, self._hyperpriors, nest)
        return criteria(repeated, self._joint, *self._at_mean)

    @property
    def dic(self) -> float:
        """The deviance information criterion: the posterior mean of -2 log-likelihood, plus `p_dic`."""
        return self._criteria.dic

    @property
    def p_dic(self) -> float:
        """That mean, less -2 log-likelihood at the posterior means: an effective number of parameters."""
        return self._criteria.p_dic

    @property
    def waic(self) -> float:
        """Watanabe's criterion, on the scale of AIC: ``2 p_waic - 2 sum(log E p(y_i))``."""
        return self._criteria.waic

    @property
    def p_waic(self) -> float:
        """The sum over the rows of the posterior variance of the log-likelihood."""
        return self._criteria.p_waic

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
        if not isinstance(size, Integral) or size < 0:
            raise ValueError(f"size must be a whole number of draws, such as 1000; not {size!r}.")
        draws = draw(self._joint, self._outer, self._hyper, int(size), seed)
        return _frame(draws, None, self._labels) if self._encoder.labelled else draws

    # Rows

    def _encode(self, new: Any, offset: Any, exposure: Any, invalid: str, options: Mapping[str, Any]) -> Encoded:
        choose("invalid", invalid, ("raise", "nan"))
        if exposure is not None:
            check_exposure_link(self.family)
        return self._encoder.encode(new, offset, exposure, **options)

    def predict(
        self,
        new: Any,
        *,
        scale: Literal["response", "link"] = "response",
        invalid: Literal["raise", "nan"] = "raise",
        offset: Any = None,
        exposure: Any = None,
        **options: Any,
    ) -> Any:
        """The posterior mean of mu, or of the linear predictor, for each new row.

        The arguments are those of `Model.predict`. A row is invalid if the posterior mean of its predictor is.
        """
        choose("scale", scale, ("response", "link"))
        encoded = self._encode(new, offset, exposure, invalid, options)
        task = partial(predict.posterior_means, self._joint, self._at_mean[0], scale, invalid)
        return by_row(self._encoder, for_each_row(encoded, task), encoded.index)

    def predict_interval(
        self,
        new: Any,
        kind: Literal["mean", "observation"] = "mean",
        *,
        alpha: float = 0.05,
        invalid: Literal["raise", "nan"] = "raise",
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
        choose("kind", kind, ("mean", "observation"))
        encoded = self._encode(new, offset, exposure, invalid, options)
        given = self._joint, self._at_mean[0], _levels(alpha), invalid
        if kind == "mean" and weights is not None:
            raise ValueError("weights has no bearing on the mean. Leave it out, or pass kind='observation'.")
        if kind == "mean":
            band = for_each_row(encoded, partial(predict.mean_band, *given))
        elif reason := self.family.no_distribution:
            raise ValueError(f"{self.family.name} has no intervals for an observation. {reason} Use kind='mean'.")
        else:
            band = for_each_row(encoded, partial(predict.observation_band, *given, _new_weights(weights, encoded)))
        return Band(*(by_row(self._encoder, row, encoded.index) for row in band))

    def _fitted(self, source: Source) -> np.ndarray:
        few = self._joint.leading(max(int(_FITTED_WORK / source.n_rows), 256))
        return source.map_rows(partial(predict.posterior_means, few, self._at_mean[0], "response", "nan"))

    @property
    def fittedvalues(self) -> Any:
        """The posterior mean of mu for each training row."""
        source, pilot, _ = self._rows()
        return by_row(self._encoder, self._fitted(source), pilot._training.index)

    # Display

    def summary(self) -> PosteriorSummary:
        """The priors, marginals and criteria. Print it, show it in a notebook, or convert it."""
        from glmfast.bayes.summary import PosteriorSummary

        return PosteriorSummary(self)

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
            self, self._labels if names is None else [names] if isinstance(names, str) else names, ax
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

        return residuals_figure(self, ax)


def _levels(alpha: float) -> np.ndarray:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be between 0 and 1, such as 0.05 for a 95% interval; not {alpha}.")
    if alpha < _LEAST_ALPHA:
        warn(
            f"The posterior's tails are not resolved below alpha = {_LEAST_ALPHA:g}, so these limits may be too narrow."
        )
    return np.array([alpha / 2, 1 - alpha / 2])


def _new_weights(given: Any, encoded: Encoded) -> np.ndarray:
    """For the rows of the design, which leaves out those with missing values."""
    n_rows = encoded.design.n_rows if encoded.present is None else len(encoded.present)
    encoded.labels.check({"weights": given})
    weights = new_weights(given, n_rows)
    return weights if encoded.present is None else weights[encoded.present]
