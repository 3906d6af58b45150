"""Posteriors of generalized linear models by nested Laplace approximation."""

from glmfast.bayes.api import bayes_fit, bayes_glm
from glmfast.bayes.findings import ImproperPosteriorWarning, PriorWarning
from glmfast.bayes.marginal import Marginal
from glmfast.bayes.posterior import Posterior

__all__ = ["ImproperPosteriorWarning", "Marginal", "Posterior", "PriorWarning", "bayes_fit", "bayes_glm"]
