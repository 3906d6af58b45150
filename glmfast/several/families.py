"""The families whose rows have several linear predictors."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from glmfast.base.interval import UNIT
from glmfast.data.arguments import Arguments
from glmfast.data.spelling import tidy
from glmfast.families import Gamma, Gaussian, InverseGaussian, LogNormal, NegativeBinomial, Poisson
from glmfast.families.base import Family, as_family
from glmfast.families.definition import Support
from glmfast.families.discrete import COUNTS
from glmfast.links import Link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from glmfast.data.source import Source
    from glmfast.families.laws.base import Law

Level = str | int | float | bool


class SeveralFamily(Family):
    """A family that is fitted by maximum likelihood in all its parameters, each of which has a linear predictor."""

    several = True
    fixed_dispersion = True  # any dispersion is among the coefficients, so nothing scales their covariance

    def __init_subclass__(cls) -> None:
        """The likelihoods are compiled, so there is no `loglike` whose arguments could be checked."""

    @property
    def no_distribution(self) -> str | None:
        return "A row's distribution has several parameters. Use the fit's predict(), simulate() or residuals()."

    @property
    def allows_firth(self) -> bool:
        return False

    def log_density(self, y: ArrayLike, mu: ArrayLike, *, dispersion: ArrayLike = 1.0, weights: ArrayLike = 1.0) -> Any:
        if self.no_distribution:
            raise ValueError(f"{self.name} has no density for a given mean. {self.no_distribution}")
        return super().log_density(y, mu, dispersion=dispersion, weights=weights)

    def vetted(self, source: Source) -> Self:
        """Every way of fitting one predictor asks for this first."""
        raise ValueError(f"{self.label} has several linear predictors, so it takes glmfast.glm, fit or fit_path.")

    def deviance(self, y: ArrayLike, mu: ArrayLike, weights: ArrayLike | None = None, **_: Any) -> float:
        """Refused, since the means do not decide it."""
        raise ValueError(f"The deviance of {self.label} needs all its linear predictors. Use fit.validate(rows).")

    def total_loglike(self, source: Source, deviance: float, dispersion: float) -> float:
        return -deviance / 2

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and (self.link, self.arguments) == (other.link, other.arguments)

    def __hash__(self) -> int:
        return hash(type(self))


class Categorical(SeveralFamily):
    """A response that is one of several categories."""

    mean_domain, default_link = UNIT, "logit"

    def __init__(self, link: str | Link | None = None, levels: Sequence[Level] | None = None) -> None:
        super().__init__(link)
        if isinstance(levels, str) or not (levels is None or hasattr(levels, "__len__")):
            raise TypeError(f"levels must be a list of the response's values, not {levels!r}.")
        self.levels = None if levels is None else tuple(map(tidy, np.fromiter(levels, object).tolist()))
        if self.levels is not None and len(set(self.levels)) < max(len(self.levels), 2):
            raise ValueError(f"levels must hold two values or more, all different; not {levels!r}.")

    @property
    def arguments(self) -> dict[str, Any]:
        return {} if self.levels is None else {"levels": self.levels}

    @property
    def label(self) -> str:
        return self.name

    def with_levels(self, levels: tuple[Level, ...]) -> Self:
        """The family of a fit that found these levels."""
        other = copy.copy(self)
        other.levels = levels
        return other


class Multinomial(Categorical):
    """Unordered categories. Each but the first has coefficients for its log odds against the first.

    Parameters
    ----------
    levels : sequence, optional
        The values of the response, the base first. The default is their declared order, or else the sorted one.
    link : "logit", optional
    """

    def __init__(self, *, levels: Sequence[Level] | None = None, link: str | Link | None = None) -> None:
        super().__init__(link, levels)
        if self.link.code is None or self.link.name != "logit":
            raise ValueError(f"Multinomial has the logit link alone, not {self.link.name}. Ordinal takes others.")


class Ordinal(Categorical):
    """Ordered categories: ``P(y <= k) = F(threshold_k - eta)``, where F is the inverse link. There is no intercept.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog", "loglog", "cauchit"}, optional
    levels : sequence, optional
        The values of the response, lowest first. Numbers and a declared categorical column need none.
    """

    def __init__(self, link: str | Link | None = None, *, levels: Sequence[Level] | None = None) -> None:
        super().__init__(link, levels)
        if self.link.code is None or self.predictor_domain.restricted:
            raise ValueError(
                f"Ordinal needs the link 'logit', 'probit', 'cloglog', 'loglog' or 'cauchit', not {self.link.name}."
            )


class Beta(SeveralFamily):
    """Proportions strictly between 0 and 1. The default link is the logit.

    Row i has the shapes ``mu_i * precision`` and ``(1 - mu_i) * precision``, where the precision is its weight over
    the dispersion.

    Parameters
    ----------
    link : str or Link, optional
    """

    mean_domain, default_link = UNIT, "logit"
    support = Support(
        0.0,
        1.0,
        False,
        "0 < y < 1",
        "For exact zeros use Hurdle(Beta()); for exact ones, the same on 1 - y. For both, use QuasiBinomial(), or "
        "move y inwards as (y * (n - 1) + 0.5) / n.",
    )

    @property
    def no_distribution(self) -> None:
        return None

    def variance(self, mu: ArrayLike) -> Any:
        mu = np.asarray(mu, float)
        return mu * (1 - mu)

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        from glmfast.several.laws import BetaLaw

        return BetaLaw(mu / dispersion, (1 - mu) / dispersion)

    def _log_density(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        from scipy.stats import beta

        return np.asarray(beta.logpdf(y, mu / dispersion, (1 - mu) / dispersion))


COUNTED = (Poisson, NegativeBinomial)
POSITIVE = (Gamma, InverseGaussian, LogNormal, Beta)


def has_dispersion(family: Family) -> bool:
    """Whether a family that the kernel has a density for leaves its dispersion, or its theta, to be estimated."""
    if isinstance(family, NegativeBinomial | LogNormal):
        return bool(family.free)
    return isinstance(family, Beta) or not family.fixed_dispersion


class Compound(SeveralFamily):
    """A family of one predictor, with more predictors around it."""

    takes: tuple[type[Family], ...]
    refusal: str

    def __init__(self, family: Family) -> None:
        family = as_family(family).reopened()
        if not isinstance(family, self.takes) or family.no_likelihood:
            raise ValueError(self.refusal.format(family.name))
        self.family, self.mean_domain = family, family.mean_domain
        super().__init__(family.link)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"family": self.family}

    @property
    def label(self) -> str:
        return f"{self.name} {self.family.label}"

    def __repr__(self) -> str:
        return f"{self.name}({self.family!r})"


class Dispersed(Compound):
    """The family of a fit whose dispersion has a predictor, as ``dispersion=`` asks for."""

    takes = (Gaussian, NegativeBinomial, Gamma, InverseGaussian, LogNormal)
    refusal = (
        "dispersion= is for the Gaussian, Gamma, InverseGaussian, LogNormal, NegativeBinomial and Beta families, not "
        "{}. Leave it out, or for counts use NegativeBinomial()."
    )

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.support = family.support

    @property
    def label(self) -> str:
        return self.family.label


class ZeroInflated(Compound):
    """Counts with excess zeros: a row is a structural zero with some chance, and otherwise a count from `family`.

    The argument ``zero=`` of `glmfast.glm` models the logit of that chance.

    Parameters
    ----------
    family : Poisson or NegativeBinomial
    """

    takes, support = COUNTED, COUNTS
    refusal = (
        "ZeroInflated takes Poisson() or NegativeBinomial(), not {}. For a family that has no zeros of its own, such "
        "as Gamma, use Hurdle."
    )


class Hurdle(Compound):
    """A row is zero with some chance, and otherwise a positive response from `family`.

    The argument ``zero=`` of `glmfast.glm` models the logit of that chance. A count family is truncated at zero, and
    the coefficients are those of the count before truncation.

    Parameters
    ----------
    family : Poisson, NegativeBinomial, Gamma, InverseGaussian, LogNormal or Beta
    """

    takes = (*COUNTED, *POSITIVE)
    aliasing_note = " Past a hurdle only the positive responses count, so a level with none of them is dropped too."
    refusal = "Hurdle takes Poisson, NegativeBinomial, Gamma, InverseGaussian, LogNormal or Beta, not {}."

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.support = COUNTS._replace(advice="")
        if isinstance(family, Beta):
            self.support = Support(0.0, np.nextafter(1.0, 0.0), True, "0 <= y < 1", Beta.support.advice)


def density_of(family: Family) -> Family:
    """The family whose link the first predictor has."""
    return family.family if isinstance(family, Compound) else family


def with_parts(
    family: Family, arguments: Arguments, zero: Any = None, dispersion: Any = None
) -> tuple[Family, Arguments]:
    """The family and the arguments of a fit that may have been given ``zero=`` and ``dispersion=``."""
    if zero is dispersion is None and not as_family(family).several:
        return family, arguments
    parts = {"zero": zero, "dispersion": dispersion}
    family, given = as_family(family), {name: part for name, part in parts.items() if part is not None}
    if "zero" in given and not isinstance(family, ZeroInflated | Hurdle):
        raise ValueError(f"zero= is for ZeroInflated(family) and Hurdle(family), not {family.name}. Wrap it in one.")
    if "dispersion" in given:
        family = family if family.several else Dispersed(family)
        if not has_dispersion(density := density_of(family)):
            raise ValueError(
                f"dispersion= needs a dispersion or a theta that is left to be estimated, and {density!r} has none. "
                "Leave it out, or for counts use NegativeBinomial()."
            )
    ordered = isinstance(family, Ordinal)
    intercept = True if ordered else arguments.intercept
    categories = isinstance(family, Categorical)
    return family, arguments._replace(parts=given, categories=categories, ordered=ordered, intercept=intercept)
