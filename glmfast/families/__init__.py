"""Distributions of the response, each paired with a link."""

from glmfast.families.base import Family
from glmfast.families.continuous import Exponential, Gamma, Gaussian, InverseGaussian
from glmfast.families.discrete import Binomial, NegativeBinomial, Poisson
from glmfast.families.positive import InverseGamma, LogNormal, Weibull
from glmfast.families.quasi import Quasi, QuasiBinomial, QuasiPoisson
from glmfast.families.tweedie import Tweedie

__all__ = [
    "Binomial",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGamma",
    "InverseGaussian",
    "LogNormal",
    "NegativeBinomial",
    "Poisson",
    "Quasi",
    "QuasiBinomial",
    "QuasiPoisson",
    "Tweedie",
    "Weibull",
]
