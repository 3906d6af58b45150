"""The test between two fits, once it is clear that one lies inside the other."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import add_fields
from glmfast.data.tally import tally
from glmfast.engine import tasks
from glmfast.engine.problem import Problem
from glmfast.engine.rank import find_rank
from glmfast.fitted.abilities import Ability
from glmfast.fitted.figures import llf
from glmfast.fitted.record import Fitted
from glmfast.inference.comparison import check_same_rows
from glmfast.inference.wald import HypothesisTest, chosen_test, refer


def _target(values: np.ndarray, chunk: Chunk) -> np.ndarray:
    part = values[chunk.positions]
    return np.where(chunk.total_weights > 0, part if chunk.offset is None else part - chunk.offset, 0.0)


def _normal_equations(basis: Basis, values: np.ndarray, chunk: Chunk) -> tuple[Any, Any]:
    weights = chunk.total_weights
    return rows.Rows(chunk.design, basis).accumulate(weights * _target(values, chunk), weights)


def _largest_miss(basis: Basis, values: np.ndarray, coef: np.ndarray, chunk: Chunk) -> float:
    miss = np.abs(_target(values, chunk) - rows.Rows(chunk.design, basis).predict(coef))
    return float(miss.max(initial=0, where=chunk.total_weights > 0))


def lies_inside(smaller: Fitted, larger: Fitted) -> bool:
    """Whether the larger model can give a predictor that the smaller gives at arbitrary coefficients."""
    inner, outer = (each.require_training().without_effects if each.random else None for each in (smaller, larger))
    inner, outer = inner or smaller.checked_rows(), outer or larger.checked_rows()
    if inner.lazy or outer.lazy or inner.n_rows != outer.n_rows or smaller.family.several:
        return set(smaller.names) <= set(larger.names)  # they have no one predictor to line up by rows
    basis = smaller.estimate.basis
    extents = tasks.extents(inner, basis)
    size = smaller.family.valid.unit or max(
        abs(smaller.estimate.figures.eta_max), abs(smaller.estimate.figures.eta_min)
    )
    arbitrary = size * np.random.default_rng(0).uniform(1, 2, len(extents)) / extents
    eta = inner.map_rows(partial(tasks.predictor, basis, arbitrary))
    basis = find_rank(Problem(outer, larger.family, larger.estimate.basis, tally(outer))).basis
    moments, gram = outer.reduce(partial(_normal_equations, basis, eta), add_fields)
    return outer.reduce(partial(_largest_miss, basis, eta, np.linalg.solve(gram, moments)), max) <= 1e-6 * size


def check_same_family(smaller: Fitted, larger: Fitted) -> bool:
    """Raise unless the fits share a family and a link, and say whether each estimated its own shape."""
    first, second = smaller.family, larger.family
    reshaped = bool(first.estimated and second.estimated) and (type(first), first.link) == (type(second), second.link)
    if first != second and not reshaped:
        raise ValueError(f"Nested fits share a family and a link, but these are {first} and {second}. Use compare().")
    return reshaped


def lr_test(fit: Fitted, other: Fitted, test: str | None) -> HypothesisTest:
    for each in (fit, other):
        each.require(Ability.LIKELIHOOD_RATIO, "likelihood-ratio test")
    smaller, larger = sorted((fit, other), key=lambda each: each.df_model)
    reshaped = check_same_family(smaller, larger)
    check_same_rows(smaller, larger)
    df = larger.df_model - smaller.df_model
    if not df or not lies_inside(smaller, larger):
        raise ValueError(
            "Neither fit is a special case of the other with fewer coefficients, so the likelihood ratio has no known "
            "distribution. Use compare() for their AIC."
        )
    larger.require(Ability.DISPERSION, "likelihood-ratio test")
    if reshaped:  # deviances under two shapes are not comparable
        return refer(larger, max(2 * (llf(larger) - llf(smaller)), 0), df, chosen_test(larger, test or "chi2"))
    fall = max(smaller.least_deviance - larger.least_deviance, 0)
    return refer(larger, fall / larger.dispersion, df, chosen_test(larger, test))
