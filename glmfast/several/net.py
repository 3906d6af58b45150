"""The elastic net on several predictors, at one strength or along a path."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from glmfast._native.enums import Want
from glmfast.data.chunk import Chunk, weighted
from glmfast.data.source import Source
from glmfast.engine.estimate import Estimate
from glmfast.engine.problem import Problem
from glmfast.engine.records import Penalty, Ridge
from glmfast.penalties.columns import standard_deviations
from glmfast.penalties.folds import Fold, RowCounts, mean_deviances
from glmfast.penalties.kinds import ElasticNet
from glmfast.several.encoder import Part, Role, StackedEncoder
from glmfast.several.families import SeveralFamily
from glmfast.several.problem import rows_of
from glmfast.several.rows import Evaluated
from glmfast.several.search import Search

_OVERWHELMING = 1e30  # an alpha that leaves every penalised coefficient at zero


def _column_scales(search: Search) -> np.ndarray:
    """The standard deviation of each coefficient's column."""
    problem = search.problem
    scales = np.ones(problem.basis.n_columns)
    for part, basis in zip(problem.stack.parts, problem.stack.bases, strict=True):
        if part.role is not Role.THRESHOLDS:
            own = Problem(
                rows_of(part, problem.model, problem.source, every_row=True), problem.model, basis, problem.tally
            )
            scales[part.columns] = standard_deviations(own)[part.first < 0 :]
    return scales


class SeveralNet:
    """As `penalties.net.Net`: it holds the last solution. Every intercept and threshold is free."""

    def __init__(self, search: Search, encoder: StackedEncoder, penalty: ElasticNet) -> None:
        self.search, self.whole, shrunk = search, search.problem, ~encoder.constants
        unit, weight = (
            penalty.strengths(encoder, _column_scales(search) if penalty.standardize else 1.0),
            self.whole.tally.weight,
        )
        self.lasso = weight * unit.lasso * shrunk
        self.ridge = weight * unit.ridge_on(np.arange(len(shrunk))) * np.outer(shrunk, shrunk)
        self.pins = np.zeros_like(self.ridge)
        if encoder.symmetric:
            # Adding a number to a column's coefficient in every category changes no probability. Where the net leaves
            # that open, make them sum to zero, which costs nothing.
            count, extents = len(encoder.parts), self.whole.extents(self.whole.source)
            free = ~(unit.penalised & shrunk).reshape(count, -1).any(axis=0)
            sizes = weight / count**2 * free * np.maximum(extents[: len(free)], 1e-8) ** 2
            self.pins = np.kron(np.ones((count, count)), np.diag(sizes))
        self.params: np.ndarray | None = None

    def solve(self, alpha: float) -> Estimate:
        ridge = alpha * self.ridge + self.pins
        penalty = Penalty(Ridge(ridge) if ridge.any() else None, alpha * self.lasso if self.lasso.any() else None)
        found = self.search.estimate(penalty, Want.SCORE_ONLY, self.params)
        self.params = None if found.failure or found.separation else found.params
        return self.search.without_padding(found)

    def largest_alpha(self, l1_ratio: float) -> float:
        """The least alpha that leaves every penalised coefficient at zero; for a ridge, that of l1_ratio = 0.001."""
        strength = self.lasso if l1_ratio >= 1e-3 else 1e-3 * np.sqrt(self.ridge.diagonal() * self.whole.tally.weight)
        if not strength.any():
            raise ValueError("No coefficient is penalised, so there is no path. Use fit, or change factors.")
        score = np.abs(self.whole.sums(self.solve(_OVERWHELMING).coef).score)
        return float((score[strength > 0] / strength[strength > 0]).max())


def _tested(
    family: SeveralFamily, parts: tuple[Part, ...], every: Sequence[np.ndarray], tested: RowCounts, chunk: Chunk
) -> np.ndarray:
    rows = chunk._replace(freq_weights=weighted(tested(chunk).astype(float), chunk.freq_weights))
    deviances = [-2 * Evaluated(family, parts, params, rows).terms(rows)[0].sum() for params in every]
    return np.r_[rows.total_weights.sum(), np.where(np.isnan(deviances), np.inf, deviances)]


def tested_deviances(
    source: Source, family: SeveralFamily, parts: tuple[Part, ...], params: np.ndarray, fold: Fold
) -> tuple[float, np.ndarray]:
    """The weight of a fold's tested rows, and their mean deviance under each row of user coefficients."""
    return mean_deviances(source, partial(_tested, family, parts, list(params), fold.tested))
