"""What a fit keeps about its data and its method, beside the estimate."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmfast.data.source import Source
from glmfast.families.base import Family
from glmfast.families.discrete import Binomial, has_fractional_weights


class Record(NamedTuple):
    """What the summary and the tests need to know about the data and the method."""

    response: str = "y"
    n_dropped: int = 0
    robust: str | None = None  # the name of the covariance, if it is not the model's own
    no_inference: str | None = None  # why standard errors and AIC do not hold, as under a lasso
    method: str | None = None  # the penalty or bounds, as the summary names them
    weightings: tuple[str, ...] = ()  # which of "weights", "trials" (from two columns) and "freq_weights" it had
    fractional_trials: bool = False  # whether a binomial fit's weights cannot be numbers of trials
    n_clusters: tuple[int, ...] = ()  # for each way of clustering
    cluster_whitening: np.ndarray | None = None  # under CR2; see `Reference`
    cluster_roots: tuple[np.ndarray, ...] = ()
    cluster_unseen: np.ndarray | None = None  # with too many clusters for CR2; see `Reference`


def described(record: Record, family: Family, source: Source) -> Record:
    """The record with what must be noted while the rows are at hand."""
    sample = source.sample
    if sample.weights is not None:
        tested = isinstance(family, Binomial) and family.fixed_dispersion and not record.no_inference
        record = record._replace(
            weightings=("trials" if sample.origin.counted else "weights",),
            fractional_trials=tested and has_fractional_weights(source),
        )
    if sample.freq_weights is not None:
        record = record._replace(weightings=(*record.weightings, "freq_weights"))
    return record
