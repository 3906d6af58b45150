"""Posteriors from arrays and from formulas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from glmfast.base.errors import choose, warn
from glmfast.bayes.conditional import AUTO, STRATEGIES
from glmfast.bayes.findings import findings, refuse_improper
from glmfast.bayes.nested import PRECISION, default_hyperpriors, nest, pilot_fit
from glmfast.bayes.posterior import Posterior
from glmfast.bayes.priors import GammaPrior, hyperpriors, normal_priors
from glmfast.bayes.widening import widened_precision_prior, widened_priors
from glmfast.data.training import Training
from glmfast.families.base import Family, as_family
from glmfast.fitting import prepare_arrays


def bayes_fit(
    X: Any,
    y: ArrayLike,
    family: Family,
    *,
    intercept: bool = True,
    names: Sequence[str] | None = None,
    weights: ArrayLike | None = None,
    freq_weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    prior_mean: Any = None,
    prior_precision: Any = None,
    hyperprior: Any = None,
    strategy: str = AUTO,
    threads: int | None = None,
) -> Posterior:
    """The posterior of a generalized linear model of a matrix, with no sampler.

    Row i has mean ``mu_i`` and variance ``V(mu_i) / (weights_i * precision)``. Under a link with a restricted range,
    the prior is cut off wherever a row would have no valid mean.

    Parameters
    ----------
    X, y, intercept, names, weights, freq_weights, offset, exposure, threads
        As for `fit`.
    family : Family
        Any that has a likelihood. The parameters that it leaves open are integrated over.
    prior_mean, prior_precision : float, dict or array_like, optional
        Of the coefficients' independent normal priors. One number applies to all but the intercept; a dict names
        coefficients or terms; a list covers all, the intercept first. A precision is 1 / variance, and 0 gives a flat
        prior. The defaults are a flat intercept, and a mean of 0 and a precision of 0.001 for the rest. Where
        that is not vague for the data's units it is widened, and the summary says so.
    hyperprior : (float, float) or dict, optional
        The shape and rate of a gamma prior on the precision or on theta. The default is (1, 0.01), but (1, 5e-5) for
        the Gaussian family and (0.1, 0.01) for theta. A dict names "precision", "theta" or "power"; the pair for
        Tweedie's power is that of a beta prior on ``power - 1``, by default (1, 1). The default rate for the precision
        is lowered where it would swamp a small deviance.
    strategy : {"auto", "simplified", "laplace", "cubature"}
        How to find each coefficient's marginal. The default measures how far it is from normal, and takes the
        cheapest of the other three that is accurate there.

    Returns
    -------
    Posterior

    Raises
    ------
    ValueError
        If the family has no likelihood, or flat priors leave the posterior without a peak.

    Warns
    -----
    PriorWarning, ImproperPosteriorWarning, SeparationWarning, AliasedWarning, ConvergenceWarning

    Examples
    --------
    >>> from glmfast import Poisson
    >>> bayes_fit([0, 0, 1, 1], [10, 30, 60, 100], Poisson()).mean.round(2)
    array([2.98, 1.4 ])
    """
    per_row = {"weights": weights, "freq_weights": freq_weights, "offset": offset, "exposure": exposure}
    training = prepare_arrays(X, y, intercept, names, per_row, threads)
    return _posterior(training, family, prior_mean, prior_precision, hyperprior, strategy)


def bayes_glm(
    formula: str,
    data: Any,
    family: Family,
    *,
    weights: ArrayLike | str | None = None,
    freq_weights: ArrayLike | str | None = None,
    offset: ArrayLike | str | None = None,
    exposure: ArrayLike | str | None = None,
    prior_mean: Any = None,
    prior_precision: Any = None,
    hyperprior: Any = None,
    strategy: str = AUTO,
    threads: int | None = None,
    context: Mapping[str, Any] | None = None,
) -> Posterior:
    """The posterior of a generalized linear model of a table, with no sampler.

    Parameters
    ----------
    formula, data, weights, freq_weights, offset, exposure, threads, context
        As for `glm`.
    family, prior_mean, prior_precision, hyperprior, strategy
        As for `bayes_fit`.

    Returns
    -------
    Posterior
        Its results are pandas objects, labelled with formulaic's column names.

    Examples
    --------
    >>> from glmfast import Poisson
    >>> table = {"count": [10, 30, 60, 100], "site": ["north", "north", "south", "south"]}
    >>> bayes_glm("count ~ site", table, Poisson()).summary_fixed["sd"].round(2).to_dict()
    {'Intercept': 0.16, 'site[T.south]': 0.18}
    """
    from glmfast.formula.api import prepare

    per_row: dict[str, Any] = {"weights": weights, "freq_weights": freq_weights, "offset": offset, "exposure": exposure}
    training = prepare(formula, data, threads=threads, context=context, **per_row)
    return _posterior(training, family, prior_mean, prior_precision, hyperprior, strategy)


def _posterior(
    training: Training, family: Family, mean: Any, precision: Any, hyperprior: Any, strategy: str
) -> Posterior:
    family = as_family(family)
    if reason := family.no_likelihood:
        raise ValueError(f"A posterior needs a likelihood, and {family.name} has none. {reason}")
    choose("strategy", strategy, STRATEGIES)
    if family.dispersion_in_deviance:  # as in `fit`, the family of an earlier fit does not fix its dispersion
        family = family.reopened()
    family = family.vetted(training.source)
    priors = normal_priors(training.encoder, mean, precision)
    defaults = default_hyperpriors(family)
    hyper = hyperpriors(defaults, hyperprior, family.name)
    chosen = {name for name in hyper if hyper[name] is not defaults[name]}
    pilot = pilot_fit(training, family)
    refuse_improper(training.source, pilot, priors)
    priors = widened_priors(training.source, pilot, priors)
    default = None if PRECISION in chosen else defaults.get(PRECISION)
    if isinstance(default, GammaPrior):
        hyper[PRECISION] = widened_precision_prior(pilot, default)
    found = nest(training.source, family, pilot, priors, hyper, strategy)
    notes = findings(pilot, priors, hyper[PRECISION] if default else None, found, strategy)
    for category, text in notes:
        if category is not None:
            warn(text, category)
    kept = {name: hyper[name] == prior for name, prior in defaults.items() if name not in chosen}
    return Posterior(family, pilot, priors, hyper, found, tuple(text for _, text in notes), kept)
