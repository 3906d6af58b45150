"""From encoded rows and priors to the record of a posterior."""

from __future__ import annotations

from typing import Any

from glmfast.base.errors import choose, warn
from glmfast.bayes.conditional import STRATEGIES
from glmfast.bayes.findings import findings, refuse_improper
from glmfast.bayes.nested import PRECISION, default_hyperpriors, nest, pilot_fit
from glmfast.bayes.posterior import FittedPosterior
from glmfast.bayes.priors import GammaPrior, hyperpriors, normal_priors
from glmfast.bayes.widening import widened_precision_prior, widened_priors
from glmfast.data.training import Training
from glmfast.families.base import Family, as_family


def fit_posterior(
    training: Training, family: Family, mean: Any, precision: Any, hyperprior: Any, strategy: str
) -> FittedPosterior:
    """Integrate, and warn of anything amiss. The arguments are those of `bayes_fit`."""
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
    return FittedPosterior(
        family=family,
        pilot=pilot,
        priors=priors,
        hyperpriors=hyper,
        defaults_kept=kept,
        notes=tuple(text for _, text in notes),
        log_marginal_likelihood=found.log_marginal_likelihood,
        methods=tuple(found.central.methods),
        fixed=found.fixed,
        hyper=found.hyper,
        outer=found.outer,
        nest=found,
    )
