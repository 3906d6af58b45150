"""What a family asks of formulas that are written in Python."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from glmfast.data.source import Source
from glmfast.families.definition import Definition
from glmfast.families.totals import PerRow


class Form(NamedTuple):
    """What trying out a log-likelihood shows."""

    peaks_at_y: bool
    exponential: bool  # the score is (y - mu) / V(mu)


class WrittenFormulas(ABC):
    """The counterpart in Python of a family's branch of the kernel."""

    def __init__(self, family: Definition) -> None:
        self.family = family

    @abstractmethod
    def row_terms(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """The five rows of `Terms`."""

    @abstractmethod
    def vet(self, source: Source, y: np.ndarray, mu: np.ndarray) -> Form | None:
        """Raise if the formulas are unsound at these responses and means. Return the likelihood's form, if any."""

    def loglike(self, y: np.ndarray, mu: np.ndarray, dispersion: PerRow) -> np.ndarray:
        """Each row's log-likelihood, at its own dispersion: the family's over the row's weight."""
        raise NotImplementedError(f"{self.family.name} has no likelihood.")

    def saturated_loglike(self, y: np.ndarray, dispersion: PerRow) -> np.ndarray:
        """Each row's log-likelihood at its best mean."""
        raise NotImplementedError(f"{self.family.name} has no likelihood.")
