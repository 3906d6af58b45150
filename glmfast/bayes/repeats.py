"""A row's posterior mean likelihood as a ratio of marginal likelihoods: ``E p(y_i) = p(y, y_i again) / p(y)``.

For a row that is fitted very badly, that mean rests on a tail of the posterior that no set of its points reaches.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from glmfast.bayes.conditional import AUTO, SIMPLIFIED
from glmfast.bayes.nested import Nest, nest
from glmfast.bayes.priors import Hyperprior, NormalPriors
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.families.base import Family
from glmfast.fitted.record import Fitted

_MOST_WORK = 2e8  # rows times coefficients, over all the refits
_OVERHEAD, _SAMPLING_OVERHEAD = 5e5, 2e7  # of a refit at one node, in the same unit
_LEAST_REFITS = 4  # whatever they cost, since one gross outlier can decide WAIC


class Place(NamedTuple):
    """The label of a row's `Origin`, and its number there."""

    label: str
    row: int


def _with_repeat(place: Place, chunk: Chunk) -> Chunk:
    freq_weights = np.ones(chunk.design.n_rows) if chunk.freq_weights is None else chunk.freq_weights.copy()
    if chunk.origin.label == place.label and 0 <= (row := place.row - chunk.origin.first) < len(freq_weights):
        freq_weights[row] += 1
    return chunk._replace(freq_weights=freq_weights)


@dataclass(frozen=True)
class Repeats:
    """A posterior's data and priors, for fitting again with one more copy of a row."""

    source: Source
    family: Family
    pilot: Fitted
    priors: NormalPriors
    hyperpriors: dict[str, Hyperprior]
    fitted: Nest

    @property
    def _strategy(self) -> str:
        """The strategy for refits. Laplace's errors all but cancel in the ratio, unless they are large."""
        return SIMPLIFIED if self.fitted.central.sample is None else AUTO

    @property
    def affordable(self) -> int:
        """The number of rows that can be refitted in a few seconds."""
        overhead = _OVERHEAD if self._strategy == SIMPLIFIED else _SAMPLING_OVERHEAD
        work = len(self.fitted.parts) * (overhead + self.source.n_rows * len(self.priors.mean))
        return max(int(_MOST_WORK / work), _LEAST_REFITS)

    def _log_evidence(self, source: Source) -> float:
        return nest(
            source, self.family, self.pilot, self.priors, self.hyperpriors, self._strategy
        ).log_marginal_likelihood

    @cached_property
    def _without(self) -> float:
        return self._log_evidence(self.source)

    def log_mean_likelihood(self, place: Place) -> float:
        """Return the log of the posterior mean likelihood of one row."""
        return self._log_evidence(self.source.changed(partial(_with_repeat, place))) - self._without
