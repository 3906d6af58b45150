"""Check the responses, and turn categories into the codes 0, 1, 2, ..."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from glmfast.base.errors import AliasedWarning, DomainError, listing, warn
from glmfast.data.chunk import Chunk
from glmfast.data.memory import MemorySource
from glmfast.data.source import Source
from glmfast.data.spelling import tidy
from glmfast.data.tally import Fault, fault_in, merge_faults
from glmfast.families.checks import checked_tally
from glmfast.families.totals import is_fractional
from glmfast.several.families import COUNTED, Categorical, Compound, Dispersed, Level, SeveralFamily
from glmfast.several.search import Responses

MOST_CATEGORIES = 255  # a code is a byte
_Census = tuple[np.ndarray, Fault]  # the weights of the zeros and of the rest, and the counts that are not whole


def rewritten(source: Source, change: Callable[[Chunk], Chunk]) -> Source:
    """As `Source.changed`, but rows in memory stay whole in the sample, where later calls look for them."""
    if isinstance(source, MemorySource):
        return MemorySource(change(source.sample), source.threads)
    return source.changed(change)


def labels_to_codes(y: Any) -> tuple[Any, tuple[Level, ...] | None, bool]:
    """For the y of `glmfast.fit`: numbers, the label of each if y held labels, and whether their order was declared."""
    if hasattr(y, "compute"):
        return y, None, True
    column = y.to_pandas() if hasattr(y, "to_pandas") else y
    declared = hasattr(getattr(column, "dtype", None), "categories")
    if declared:
        held = getattr(column, "array", column)
        labels, codes = held.categories.tolist(), np.asarray(held.codes)
    elif (values := np.asarray(column)).dtype.kind in "iuf":
        return y, None, True
    else:
        items = values.ravel().tolist()
        found = {item for item in set(items) if isinstance(item, Level) and item == item}
        labels = sorted(found, key=lambda label: (isinstance(label, str), label))
        places = {label: code for code, label in enumerate(labels)}
        codes = np.array([places.get(item, -1) for item in items], np.int32).reshape(values.shape)
    if codes.min(initial=0) < 0:
        raise ValueError(f"y is missing in row {codes.argmin()}. Drop such rows, or use glmfast.glm, which does.")
    coded = type(column)(codes, column.index) if hasattr(column, "iloc") else codes
    return coded, tuple(map(tidy, labels)), declared or not any(isinstance(label, str) for label in labels)


def weights_by_value(chunk: Chunk) -> Counter[float]:
    """The total weight of each value of the response."""
    assert chunk.response is not None
    y, weights = chunk.response, None if chunk.weights is None and chunk.freq_weights is None else chunk.total_weights
    if (present := chunk.present) is not None:
        y, weights = y[present], chunk.total_weights[present]
    with np.errstate(invalid="ignore"):
        codes: np.ndarray = y.astype(np.uint8)
    values: Sequence[float] = range(MOST_CATEGORIES + 1)
    if not np.array_equal(codes, y):
        distinct, codes = np.unique(y, return_inverse=True)
        values = distinct[: MOST_CATEGORIES + 1].tolist()  # enough to be refused
    return Counter({value: total for value, total in zip(values, np.bincount(codes, weights), strict=False) if total})


def _recoded(values: np.ndarray, codes: np.ndarray, chunk: Chunk) -> Chunk:
    """`values` are in order, and hold the response of every present row."""
    assert chunk.response is not None
    if np.array_equal(values, codes) and chunk.present is None:
        return chunk._replace(response=chunk.response.astype(np.uint8))
    return chunk._replace(response=codes.take(np.searchsorted(values, chunk.y), mode="clip"))


def as_level(value: float) -> Level:
    """A number as the label of a category."""
    return int(value) if value == int(value) else value


def categorised(source: Source, family: Categorical, labels: Sequence[Level] | None) -> tuple[Responses, Categorical]:
    """The rows with coded responses, and the family with its levels. `labels` names the values of y, if any do."""
    totals = checked_tally(source, family)
    weights = source.responses().reduce(weights_by_value)
    if len(weights) > MOST_CATEGORIES:
        raise ValueError(
            f"y has more than {MOST_CATEGORIES} values, which is the most that {family.name} takes. Merge them into "
            "classes, or use a family for numbers."
        )
    values = sorted(weights)
    seen = [as_level(value) if labels is None else labels[int(value)] for value in values]
    wanted = family.levels or labels or seen
    if strangers := [level for level in seen if level not in wanted]:
        raise DomainError(f"y has the value {strangers[0]!r}, which is not among the levels {listing(wanted)}.")
    levels = tuple(level for level in dict.fromkeys(wanted) if level in seen)
    if len(levels) < 2:
        raise DomainError(f"{family.name} needs two categories or more, but every row has y = {levels[0]!r}.")
    if empty := [level for level in wanted if level not in seen]:
        warn(
            f"The category {listing(map(repr, empty))} is empty, so its fitted probability would be zero. It is left "
            "out of the coefficients and the predictions. Remove it from the levels, or merge it with another.",
            AliasedWarning,
        )
    codes = np.array([levels.index(level) for level in seen], np.uint8)
    counts = np.bincount(codes, [weights[value] for value in values])
    coded = rewritten(source, partial(_recoded, np.array(values), codes))
    return Responses(coded, totals, counts), family.with_levels(levels)


def _zeros_and_fractions(counted: bool, chunk: Chunk) -> _Census:
    y, weights = chunk.y, chunk.total_weights
    with np.errstate(invalid="ignore"):
        doubtful = counted and (np.rint(y) != y).any()
        fault = fault_in(chunk, is_fractional(y) & (weights > 0), y) if doubtful else Fault()
    return np.array([weights.sum(where=y == 0), weights.sum(where=y > 0)]), fault


def _merge(first: _Census, second: _Census) -> _Census:
    return first[0] + second[0], merge_faults(first[1], second[1])


def checked_amounts(source: Source, family: SeveralFamily, to_fit: bool = True) -> Responses:
    """For a response of numbers. Rows that are only to be judged may all be zero."""
    totals = checked_tally(source, family.family if isinstance(family, Dispersed) else family)
    if not isinstance(family, Compound):
        return Responses(source, totals, np.array([0.0, totals.weight]))
    if to_fit and totals.y_max == 0 == totals.y_min:
        raise DomainError(f"Every response is zero, so {family.label} has nothing to fit its other parts to.")
    if isinstance(family, Dispersed) and not isinstance(family.family, COUNTED):
        return Responses(source, totals, np.array([0.0, totals.weight]))
    task = partial(_zeros_and_fractions, isinstance(family.family, COUNTED))
    counts, fault = source.responses().reduce(task, _merge)
    if fault.n_rows:
        raise DomainError(
            f"With several predictors, {family.family.name} needs whole counts, but {fault.describe('y')}. For rates, "
            "give the counts as y and pass exposure=. For amounts with zeros, use Hurdle(Gamma(link='log'))."
        )
    return Responses(source, totals, counts)


def counted_rows(source: Source, family: SeveralFamily) -> Responses:
    """For the rows of a fit, whose categories are coded already."""
    if not isinstance(family, Categorical):
        return checked_amounts(source, family)
    weights = source.reduce(weights_by_value)
    return Responses(source, checked_tally(source, family), np.array([weights[code] for code in sorted(weights)]))
