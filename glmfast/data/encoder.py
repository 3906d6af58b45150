"""What turns a user's rows into a design, for fitting and again for prediction."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from glmfast.data.alignment import NO_LABELS, RowLabels
from glmfast.data.chunk import Chunk
from glmfast.data.design import Design
from glmfast.data.groups import Grouping, add_effects
from glmfast.data.splines import SmoothTerm


class Encoded(NamedTuple):
    """New rows, ready for the kernel."""

    design: Design
    offset: np.ndarray | None = None  # contiguous float64, with log(exposure) added in
    present: np.ndarray | None = None  # over the input rows: those in `design`, when some had missing values
    index: Any = None  # the pandas index of the input rows, if they had one
    labels: RowLabels = NO_LABELS  # to check the order of further per-row arguments
    effect_variance: np.ndarray | None = None  # what random effects add to the variance of each row's eta


class Encoder(ABC):
    """The columns of a model, and the recipe that builds them. It holds no rows, and it pickles."""

    intercept: bool
    labelled: bool = False  # whether results are pandas objects
    formula: str | None = None
    smooths: tuple[SmoothTerm, ...] = ()
    groupings: tuple[Grouping, ...] = ()  # once fitted, their effects are added to the offset of new rows
    part_encoders: Mapping[str, Encoder] = {}  # by name, in the order of `Design.parts`
    matrices: Mapping[str, Encoder] = {}  # the same for parts that come as matrices of their own
    outcomes: tuple[Any, ...] | None = None  # the label of each value of the response, if it had labels
    ordered: bool = False  # whether the user gave their order; only a fit reads it

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient, the intercept first."""

    @property
    @abstractmethod
    def terms(self) -> Mapping[str, tuple[int, ...]]:
        """The columns of each term, in order, without the intercept."""

    @property
    @abstractmethod
    def arguments(self) -> Mapping[str, str | None]:
        """The per-row arguments that it knows of, each with the name of its column, or None if it came as values."""

    @property
    def absorbs(self) -> bool:
        """Whether it has absorbed effects, which take the place of the intercept."""
        return any(not grouping.random for grouping in self.groupings)

    @property
    def first_encoder(self) -> Encoder:
        """That of the first linear predictor, which for most models is the only one."""
        return self

    @property
    def constants(self) -> np.ndarray:
        """A mask of the intercepts and thresholds among the coefficients."""
        return np.arange(len(self.names)) < self.intercept

    @property
    def n_constants(self) -> int:
        """How many coefficients the model with no covariates has."""
        return int(self.constants.sum() + self.absorbs)

    def containing(self, term: str) -> tuple[str, ...]:
        """The interactions that contain a term."""
        return ()

    @property
    def has_offset(self) -> bool:
        """Whether the model has an offset or an exposure of its own."""
        return "offset" in self.arguments or "exposure" in self.arguments

    def own_offset(self, chunk: Chunk) -> np.ndarray | None:
        """The offset of some rows without the effects by level, which a fit adds to it."""
        effects = add_effects(None, self.groupings, chunk.design.groups)
        if chunk.offset is None or effects is None:
            return chunk.offset
        return chunk.offset - effects if self.has_offset else None

    def columns_reading(self, variable: str) -> tuple[int, ...]:
        """The columns of all the terms that read a variable."""
        return self.terms.get(variable, ())

    @abstractmethod
    def encode(self, new: Any, offset: Any = None, exposure: Any = None) -> Encoded:
        """Encode new rows. It refuses to go without an offset or exposure that the fit had."""
