"""What can be asked of a fit, and how a method of fitting says what it cannot give."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum, auto
from typing import NamedTuple


class Ability(IntEnum):
    """Something that results rest on. `Fitted.why_not` says why a fit lacks it, and `Fitted.require` refuses."""

    DEGREES_OF_FREEDOM = auto()  # a count of the parameters: AIC and leverage
    DISPERSION = auto()  # a positive estimate of it
    WALD = auto()  # normal estimates: standard errors, and the tests and intervals built on them
    REFITS = auto()  # deviances that compare with those of smaller models, fitted by maximum likelihood
    LIKELIHOOD_RATIO = auto()  # and a known distribution for their differences
    PROFILE = auto()
    BOOTSTRAP = auto()
    LEVERAGE = auto()  # the model's own variance of each row's linear predictor
    BANDS = auto()  # the same under the covariance that tests use
    INDEPENDENT_ROWS = auto()  # given the coefficients, as a sandwich needs


# These rest on differences from the least deviance, so the fit must have reached it.
FROM_DEVIANCES = frozenset({Ability.REFITS, Ability.LIKELIHOOD_RATIO, Ability.PROFILE})


class Method(NamedTuple):
    """How the coefficients were found. The default is plain maximum likelihood."""

    label: str | None = None  # for the summary
    lacks: Mapping[Ability, str] = {}  # each with its reason, in whole sentences
    firth: bool = False  # whether the objective has Firth's penalty, which a profile must keep
    observed_information: bool = False  # whether the covariance is from that, and not from the expected

    @classmethod
    def without_inference(cls, label: str | None, reason: str) -> Method:
        """A method that shrinks coefficients or holds them in place, to which none of the usual theory applies."""
        return cls(label, {ability: reason for ability in Ability if ability is not Ability.DISPERSION})

    def keeping(self, *abilities: Ability) -> Method:
        """The same method, but with these abilities."""
        return self._replace(lacks={key: reason for key, reason in self.lacks.items() if key not in abilities})
