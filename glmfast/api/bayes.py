"""Posteriors from arrays and from formulas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from glmfast.api.inputs import prepare_arrays, prepare_table
from glmfast.api.names import family_of
from glmfast.api.posterior import Posterior
from glmfast.data.arguments import Arguments
from glmfast.families.base import Family

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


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
    strategy: str = "auto",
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
    from glmfast.bayes.fitting import fit_posterior

    arguments = Arguments(weights, freq_weights, offset, exposure, threads, intercept=intercept, names=names)
    training = prepare_arrays(X, y, arguments)
    return Posterior(fit_posterior(training, family_of(family), prior_mean, prior_precision, hyperprior, strategy))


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
    strategy: str = "auto",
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
    from glmfast.bayes.fitting import fit_posterior

    training = prepare_table(
        formula, data, Arguments(weights, freq_weights, offset, exposure, threads, context=context)
    )
    return Posterior(fit_posterior(training, family_of(family), prior_mean, prior_precision, hyperprior, strategy))
