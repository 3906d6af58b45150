"""The record of a posterior. Its summary, plots and predictions are functions of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from glmfast.base.errors import listing, warn
from glmfast.bayes import predict
from glmfast.bayes.criteria import Criteria, criteria
from glmfast.bayes.joint import Joint, joint
from glmfast.bayes.marginal import Marginal
from glmfast.bayes.nested import PRECISION, Nest, family_at, shape_name
from glmfast.bayes.priors import Hyperprior, NormalPriors
from glmfast.bayes.repeats import Repeats
from glmfast.data.encoder import Encoded
from glmfast.data.source import Source
from glmfast.families.base import Family
from glmfast.fitted.prediction import for_each_row
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import check_alpha
from glmfast.inference.bands import new_weights

_FITTED_WORK = 2e8  # rows times points
_LEAST_ALPHA = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class FittedPosterior:
    """What a Bayesian fit found. An attribute that `Posterior` shows too means the same there."""

    family: Family  # with its parameters still open
    pilot: Fitted  # the maximum-likelihood fit, which holds the encoder and the rows
    priors: NormalPriors
    hyperpriors: dict[str, Hyperprior]
    defaults_kept: dict[str, bool]  # for each default hyperprior, False if it was widened
    notes: tuple[str, ...]
    log_marginal_likelihood: float
    methods: tuple[str, ...]
    fixed: list[Marginal]
    hyper: dict[str, Marginal]
    outer: str | None  # as in `Nest`
    nest: Nest | None  # it refers to the rows, and so is left out of a pickle

    def __getstate__(self) -> dict[str, Any]:
        finished = {"joint": self.joint, "criteria": self.criteria}
        return vars(self) | finished | {"pilot": self.pilot.without_rows(), "nest": None}

    @property
    def names(self) -> tuple[str, ...]:
        return self.pilot.names

    @property
    def nobs(self) -> float:
        return self.pilot.nobs

    @property
    def labels(self) -> list[str]:
        """The names of the coefficients, then of the hyperparameters, which give way to a covariate of that name."""
        return [*self.names, *(f"{name} (hyperparameter)" if name in self.names else name for name in self.hyper)]

    def marginal(self, name: str) -> Marginal:
        if name not in (labels := self.labels):
            raise ValueError(f"The posterior has no parameter {name!r}; it has {listing(labels)}.")
        found = [*self.fixed, *self.hyper.values()][labels.index(name)]
        return Marginal(found.x.copy(), found.density.copy(), found.probability.copy(), found.mean, found.sd)

    def rows(self) -> tuple[Source, Nest]:
        """The training rows, once a pass has shown that they are unchanged, and the integral over them."""
        if self.nest is None:
            raise ValueError("This posterior was pickled, which leaves out its training rows. Use predict(new).")
        return self.pilot.checked_rows(), self.nest

    @cached_property
    def joint(self) -> Joint:
        return joint(self.rows()[1])

    @property
    def at_mean(self) -> tuple[Family, float]:
        """The family and the precision, at the posterior means of the hyperparameters."""
        shape = shape_name(self.family)
        family = self.family if shape is None else family_at(self.family, self.hyper[shape].mean)
        return family, self.hyper[PRECISION].mean if PRECISION in self.hyper else 1.0

    @cached_property
    def criteria(self) -> Criteria:
        source, nest = self.rows()
        repeated = Repeats(source.in_fixed_order(), self.family, self.pilot, self.priors, self.hyperpriors, nest)
        return criteria(repeated, self.joint, *self.at_mean)

    def fitted_means(self, source: Source) -> np.ndarray:
        few = self.joint.leading(max(int(_FITTED_WORK / source.n_rows), 256))
        return source.map_rows(partial(predict.posterior_means, few, self.at_mean[0], "response", "nan"))

    def predictions(self, encoded: Encoded, scale: str, invalid: str) -> np.ndarray:
        """The posterior mean of mu, or of the linear predictor, for new rows."""
        return for_each_row(encoded, partial(predict.posterior_means, self.joint, self.at_mean[0], scale, invalid))

    def band(self, encoded: Encoded, kind: str, alpha: float, invalid: str, weights: Any) -> np.ndarray:
        """The five rows of a `Band` for new rows."""
        given = self.joint, self.at_mean[0], tail_levels(alpha), invalid
        if kind == "mean":
            return for_each_row(encoded, partial(predict.mean_band, *given))
        return for_each_row(encoded, partial(predict.observation_band, *given, _new_weights(weights, encoded)))


def tail_levels(alpha: float) -> np.ndarray:
    """The probabilities at the ends of an equal-tailed interval."""
    check_alpha(alpha)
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
