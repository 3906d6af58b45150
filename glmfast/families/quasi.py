"""Families defined by a mean and a variance alone."""

from __future__ import annotations

from glmfast.families.discrete import Binomial, Poisson


class _NoDistribution:
    fixed_dispersion = False

    @property
    def no_likelihood(self) -> str | None:
        return (
            "A quasi family gives a mean and a variance but no distribution, so there is no likelihood. "
            "Compare nested fits with an F test, or fit a full family."
        )


class QuasiPoisson(_NoDistribution, Poisson):
    """The Poisson fit, with the dispersion estimated. The default link is the log.

    Parameters
    ----------
    link : str or Link, optional
    """


class QuasiBinomial(_NoDistribution, Binomial):
    """The binomial fit, with the dispersion estimated. The default link is the logit.

    Parameters
    ----------
    link : str or Link, optional
    """
