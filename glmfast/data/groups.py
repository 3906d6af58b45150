"""Factors with an effect for each level but no columns in the design: absorbed effects and random effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


class Groups(NamedTuple):
    """One such factor in some rows."""

    codes: np.ndarray  # contiguous int32: each row's level, or -1 for one that the fit never saw
    n_levels: int
    values: np.ndarray | None = None  # rows x columns: what a level's effects multiply; None for an intercept alone

    def cut(self, start: int, stop: int) -> Groups:
        return Groups(self.codes[start:stop], self.n_levels, None if self.values is None else self.values[start:stop])

    def predictor(self, effects: np.ndarray, unseen: float = 0.0) -> np.ndarray:
        """Each row's part of eta, given a row of effects for each level, and one for all `unseen` levels."""
        own = np.vstack([effects, np.full(effects.shape[1], unseen)]).take(self.codes, axis=0)
        return own[:, 0] if self.values is None else np.einsum("ij,ij->i", own, self.values)


class Grouping(NamedTuple):
    """One such factor in a model."""

    name: str
    levels: pd.Index  # in the order of the codes; a MultiIndex for an interaction
    columns: tuple[str, ...] = ("Intercept",)  # the name of each of a level's effects
    random: bool = False
    correlated: bool = True  # whether a level's random effects may be
    effects: np.ndarray | None = None  # levels x columns, once fitted; NaN for a level whose rows were all dropped
    probe: np.ndarray | None = None  # by level, if some are unconnected. It sums to 0 in a row that is determined

    @property
    def n_fitted(self) -> int:
        """The number of levels that have effects."""
        return 0 if self.effects is None else int(np.count_nonzero(~np.isnan(self.effects[:, 0])))

    @property
    def unseen_effect(self) -> float:
        """That of a level that the fit never saw: the average, which for random effects is zero."""
        return 0.0 if self.random or self.effects is None or not self.effects.size else float(np.nanmean(self.effects))


def add_effects(
    offset: np.ndarray | None, groupings: Sequence[Grouping], groups: Sequence[Groups]
) -> np.ndarray | None:
    """The offset of some rows plus their effects, for the groupings that have been fitted."""
    for grouping, own in zip(groupings, groups, strict=True):
        if grouping.effects is not None:
            part = own.predictor(grouping.effects, grouping.unseen_effect)
            offset = part if offset is None else np.add(part, offset, out=part)
    return offset
