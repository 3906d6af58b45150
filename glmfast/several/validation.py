"""Held-out rows under a model with several predictors. Their deviance is minus twice their log-likelihood."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import nan
from typing import Any

import numpy as np

from glmfast.base.errors import DomainError, listing
from glmfast.data.arrays import ArrayEncoder
from glmfast.data.chunk import Chunk
from glmfast.data.memory import MemorySource
from glmfast.data.source import Source
from glmfast.fitted.record import Fitted
from glmfast.several.encoder import StackedEncoder
from glmfast.several.families import COUNTED, Categorical, SeveralFamily, density_of
from glmfast.several.prediction import target_of
from glmfast.several.record import SeveralFitted, constant_deviance
from glmfast.several.responses import as_level, checked_amounts, labels_to_codes, weights_by_value
from glmfast.several.views import OneResponse
from glmfast.validation.scoring import HeldOut, Scored, Scorer, held_out


def _codes(fit: OneResponse, y: np.ndarray) -> np.ndarray:
    """Of the fit's categories."""
    (values, places), levels = np.unique(y, return_inverse=True), fit.whole.levels
    found = [as_level(value) if fit.labels is None else fit.labels[int(value)] for value in values.tolist()]
    if strangers := [level for level in found if level not in levels]:
        raise DomainError(f"y has the value {strangers[0]!r}, but the fit knows only {listing(levels)}.")
    return np.array([levels.index(level) for level in found], np.uint8)[places]


def _spread(values: np.ndarray, kept: np.ndarray, encoded: np.ndarray | None) -> np.ndarray:
    """From the rows that are scored to those that are encoded, with zeros for the rest."""
    full = np.zeros(len(kept), values.dtype)
    full[kept] = values
    return full if encoded is None else full[encoded]


@dataclass(frozen=True)
class _Scorer(Scorer):
    fit: OneResponse

    def scored(self, data: Any) -> Scored | None:
        if (scored := super().scored(data)) is None:
            return None
        fit, chunk = self.fit.whole, scored.chunk
        if fit.levels:
            chunk = chunk._replace(response=(codes := _codes(self.fit, chunk.y)))
            scored = scored._replace(chunk=chunk._replace(response=codes == self.fit.code))
        else:
            checked_amounts(MemorySource(chunk, 1), fit.family, to_fit=False)
        offsets = (self.arguments.get(key) for key in ("offset", "exposure"))
        encoded, ones = fit.encoder.encode(data, *offsets, **self.options), np.ones(len(scored.mu))
        given = (ones if each is None else each for each in (chunk.response, chunk.weights, chunk.freq_weights))
        y, weights, repeats = (_spread(values, scored.kept, encoded.present) for values in given)
        deviance = fit.row_scores(Chunk(encoded.design, y, weights, repeats, encoded.offset))[1]
        return scored._replace(deviance=deviance, for_null=chunk)


def _null_deviance(family: SeveralFamily, source: Source) -> float:
    """NaN for a density, whose logarithm has no natural zero from which a share could be measured."""
    if isinstance(family, Categorical) and source.sample.offset is None:
        counts = np.array(list(source.reduce(weights_by_value).values()))
        return float(-2 * counts @ np.log(counts / counts.sum()))
    if not isinstance(density_of(family), COUNTED):
        return nan
    return constant_deviance(source, family, StackedEncoder(ArrayEncoder(0, True), family))


def judged(
    fit: Fitted, test: Any, y: Any, given: Mapping[str, Any], options: dict[str, Any]
) -> tuple[str, HeldOut, partial[float]]:
    """What `Validation` takes: the name of what is totalled, the rows, and the function for their null deviance.

    The totals of a response of categories are those of the one named by ``part=``, by default the last.
    """
    assert isinstance(fit, SeveralFitted)
    category = options.pop("part", fit.levels[-1] if fit.levels else None)
    if not fit.levels and category is not None:
        raise ValueError("part chooses the category to total, and this response has none. Leave it out.")
    view = OneResponse.of(fit, target_of(fit.family, fit.encoder, category, "response").place)
    if fit.levels and y is not None:
        y, labels, _ = labels_to_codes(y)
        view = replace(view, labels=labels)
    name = fit.data.response + (f" == {category!r}" if fit.levels else "")
    return name, held_out(view, test, y, given, options, _Scorer), partial(_null_deviance, fit.family)
