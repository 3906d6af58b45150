"""The test between two fits, once it is clear that one lies inside the other."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast.comparison import check_same_rows
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import add_fields
from glmfast.data.tally import tally
from glmfast.engine import tasks
from glmfast.engine.problem import Problem
from glmfast.engine.rank import find_rank
from glmfast.inference.point import (
    largest_values,
    least_deviance,
    require_dispersion,
    require_maximum,
    require_model_based,
)
from glmfast.inference.wald import HypothesisTest, chosen_test, refer
from glmfast.results.estimates import Estimates


def _target(values: np.ndarray, chunk: Chunk) -> np.ndarray:
    part = values[chunk.positions]
    return np.where(chunk.total_weights > 0, part if chunk.offset is None else part - chunk.offset, 0.0)


def _normal_equations(basis: Basis, values: np.ndarray, chunk: Chunk) -> tuple[Any, Any]:
    weights = chunk.total_weights
    return rows.Rows(chunk.design, basis).accumulate(weights * _target(values, chunk), weights)


def _largest_miss(basis: Basis, values: np.ndarray, coef: np.ndarray, chunk: Chunk) -> float:
    miss = np.abs(_target(values, chunk) - rows.Rows(chunk.design, basis).predict(coef))
    return float(miss.max(initial=0, where=chunk.total_weights > 0))


def _lies_inside(smaller: Estimates, larger: Estimates) -> bool:
    """Whether the larger model can give a predictor that the smaller gives at arbitrary coefficients."""
    inner, outer = smaller._own_rows(), larger._own_rows()
    if inner.lazy or outer.lazy or inner.n_rows != outer.n_rows:
        return set(smaller.names) <= set(larger.names)  # their rows cannot be lined up
    basis = smaller._estimate.basis
    reach = largest_values(inner, basis)
    size = smaller.family.valid.unit or max(
        abs(smaller._estimate.figures.eta_max), abs(smaller._estimate.figures.eta_min)
    )
    arbitrary = size * np.random.default_rng(0).uniform(1, 2, len(reach)) / reach
    eta = inner.map_rows(partial(tasks.predictor, basis, arbitrary))
    basis = find_rank(Problem(outer, larger.family, larger._estimate.basis, tally(outer))).basis
    moments, gram = outer.reduce(partial(_normal_equations, basis, eta), add_fields)
    return outer.reduce(partial(_largest_miss, basis, eta, np.linalg.solve(gram, moments)), max) <= 1e-6 * size


def lr_test(fit: Estimates, other: Any, test: str | None) -> HypothesisTest:
    if not isinstance(other, Estimates):
        raise TypeError(f"other must be a fit, not {type(other).__name__}.")
    for each in (fit, other):
        require_maximum(each, "likelihood-ratio test")
        require_model_based(each, "lr_test()")
    smaller, larger = sorted((fit, other), key=lambda each: len(each._estimate.coef))
    first, second = smaller.family, larger.family
    reshaped = bool(first.estimated and second.estimated) and (type(first), first.link) == (type(second), second.link)
    if first != second and not reshaped:
        raise ValueError(f"Nested fits share a family and a link, but these are {first} and {second}. Use compare().")
    check_same_rows(smaller, larger)
    df = len(larger._estimate.coef) - len(smaller._estimate.coef)
    if not df or not _lies_inside(smaller, larger):
        raise ValueError(
            "Neither fit is a special case of the other with fewer coefficients, so the likelihood ratio has no known "
            "distribution. Use compare() for their AIC."
        )
    require_dispersion(larger, "likelihood-ratio test")
    if reshaped:  # deviances under two shapes are not comparable
        return refer(larger, max(2 * (larger.llf - smaller.llf), 0), df, chosen_test(larger, test or "chi2"))
    fall = max(least_deviance(smaller) - least_deviance(larger), 0)
    return refer(larger, fall / larger.dispersion, df, chosen_test(larger, test))
