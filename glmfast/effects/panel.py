"""Rows arranged for a fit with effects by level.

The factor with the most levels is the *lead*, and the others are the *rest*. Coefficients come in the order: dense
columns, lead levels, levels of the rest. Levels with no rows are left out.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.chunk import Chunk
from glmfast.effects.information import Information
from glmfast.engine.sums import Request, Sums
from glmfast.families.base import Family


class Linear(NamedTuple):
    """A linear predictor in the user's terms."""

    params: np.ndarray
    effects: list[np.ndarray]  # for each factor, by the code of its level; NaN for a level with no rows

    def of(self, chunk: Chunk) -> np.ndarray:
        """Its value in each row, without any offset."""
        values = rows.Rows(chunk.design, plain_basis(len(self.params))).predict(self.params)
        for effects, group in zip(self.effects, chunk.design.groups, strict=True):
            values += effects.take(group.codes)
        return values


class Panel(ABC):
    """The rows, with working columns ``X @ transform - dummies @ projections``, which span the same model.

    `counts` gives each factor's present rows by level.
    """

    def __init__(self, n_columns: int, counts: Sequence[np.ndarray]) -> None:
        used = [np.flatnonzero(count) for count in counts]
        self.factors = sorted(range(len(counts)), key=lambda factor: -len(used[factor]))
        self.levels = [used[factor] for factor in self.factors]  # the user's code for each of ours
        self.n_codes = [len(count) for count in counts]
        self.n_lead, self.n_effects = len(self.levels[0]), sum(map(len, used))
        self.kept = np.arange(n_columns, dtype=np.int32)  # the column of X that each working column stands for
        self.transform, self.projections = np.eye(n_columns), np.zeros((n_columns, self.n_effects))

    @property
    def n_columns(self) -> int:
        return len(self.kept)

    @property
    def basis(self) -> Basis:
        """The working columns, but for their projections."""
        square = self.transform[self.kept].T
        replaced = np.flatnonzero((square != np.eye(len(square))).any(axis=1)).astype(np.int32)
        if not len(replaced):
            return Basis(len(self.transform), self.kept)
        return Basis(len(self.transform), self.kept, None, replaced, square[replaced])

    def by_factor(self, values: np.ndarray, missing: float = np.nan) -> list[np.ndarray]:
        """From values for the effects, along the last axis, to each factor's by the user's codes."""
        parts = np.split(values, np.cumsum([len(own) for own in self.levels[:-1]]), axis=-1)
        spread = [np.full((*values.shape[:-1], n_codes), missing) for n_codes in self.n_codes]
        for factor, own, part in zip(self.factors, self.levels, parts, strict=True):
            spread[factor][..., own] = part
        return spread

    def to_user(self, coef: np.ndarray, missing: float = np.nan) -> Linear:
        dense, effects = np.split(coef, [self.n_columns])
        effects = effects - np.einsum("j,jl", dense, self.projections)
        return Linear(self.transform @ dense, self.by_factor(effects, missing))

    def subtract(self, effects: np.ndarray) -> None:
        """Take these effects, a row of them for each, from the working columns."""
        self.projections += effects

    def combine(self, matrix: np.ndarray, chosen: np.ndarray) -> None:
        """Replace the working columns by their product with `matrix`. The new ones stand for those `chosen`."""
        self.transform, self.kept = self.transform @ matrix, self.kept[chosen]
        self.projections = np.einsum("jk,jl->kl", matrix, self.projections)

    @abstractmethod
    def sweep(self, family: Family, request: Request, barrier: float = 0.0) -> tuple[Sums, Information | None]:
        """As `StructuredProblem.structured_sweep`, with a logarithmic barrier of this height at any edge."""

    @abstractmethod
    def lead_totals(self) -> np.ndarray:
        """Each lead level's sum of the weights, and its weighted sums of y and of the offset."""

    @abstractmethod
    def extents(self) -> np.ndarray:
        """The largest |x| of each working column."""


def joined_sums(totals: np.ndarray, score: np.ndarray, level_scores: np.ndarray) -> Sums:
    """The sums of all coefficients. A structured problem bounds its own steps, so it leaves the extents at zero."""
    n_coef = len(score) + len(level_scores)
    return Sums(np.concatenate([totals, np.zeros(n_coef), score, level_scores]), n_coef)
