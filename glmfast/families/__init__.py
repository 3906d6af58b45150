"""Distributions of the response, each paired with a link."""

from glmfast.families.base import Family
from glmfast.families.continuous import Exponential, Gamma, Gaussian, InverseGaussian
from glmfast.families.discrete import Binomial, NegativeBinomial, Poisson
from glmfast.families.quasi import QuasiBinomial, QuasiPoisson
from glmfast.families.tweedie import Tweedie

__all__ = [
    "Binomial",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "NegativeBinomial",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "Tweedie",
]
