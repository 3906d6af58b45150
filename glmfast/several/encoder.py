"""The coefficients of all of a model's predictors, as one flat list."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import IntEnum, auto
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from glmfast.data.arrays import INTERCEPT
from glmfast.data.design import MAX_COLUMNS, Design
from glmfast.data.encoder import Encoded, Encoder
from glmfast.data.splines import SmoothTerm
from glmfast.several.families import (
    Categorical,
    Hurdle,
    Ordinal,
    SeveralFamily,
    ZeroInflated,
    density_of,
    has_dispersion,
)


class Role(IntEnum):
    """What a part of a model decides."""

    MEAN = auto()  # or the eta of an ordinal model
    CATEGORY = auto()
    THRESHOLDS = auto()
    ZERO = auto()
    DISPERSION = auto()


class Part(NamedTuple):
    """A block of coefficients, with the design that they multiply."""

    role: Role
    name: str
    first: int  # the place of its column 0 among all coefficients; -1 for an intercept that has no coefficient
    n_columns: int
    intercept: bool
    design_index: int | None = None  # in `Design.parts`

    @property
    def columns(self) -> slice:
        """Its places among all the coefficients."""
        return slice(max(self.first, 0), self.first + self.n_columns)

    def design_in(self, design: Design) -> Design:
        """Its own design, from that of some rows."""
        if self.role in (Role.MEAN, Role.CATEGORY):
            return design
        if self.design_index is None:
            return Design((), design.n_rows, self.n_columns, self.intercept)
        return design.parts[self.design_index]

    def own(self, params: np.ndarray) -> np.ndarray:
        """One value for each column of its design, from those of all the coefficients."""
        return np.r_[np.zeros(int(self.first < 0)), params[self.columns]]


class StackedEncoder(Encoder):
    """Names the coefficients of every part. The rows that it encodes hold each distinct design once.

    Parameters
    ----------
    inner : Encoder
        Of the first predictor. It holds those of any other parts that have covariates.
    family : SeveralFamily
        With its levels, if it has categories.
    symmetric : bool
        Whether the first category of a multinomial model has coefficients too, as under a penalty.
    """

    intercept = False  # no one coefficient is the intercept

    def __init__(self, inner: Encoder, family: SeveralFamily, symmetric: bool = False) -> None:
        self.inner, self.matrices, self.symmetric = inner, inner.matrices, symmetric
        self.labelled, self.formula, self.groupings = inner.labelled, inner.formula, inner.groupings
        self.others: dict[str, Encoder] = {**inner.part_encoders, **inner.matrices}
        self._names: list[str] = []
        self.parts = tuple(self._lay_out(family))
        self.smooths = tuple(self._smooths())
        if len(self._names) > MAX_COLUMNS:
            raise ValueError(
                f"The model's {len(self.parts):,} parts need {len(self._names):,} coefficients, and a model can have "
                f"{MAX_COLUMNS:,}. Merge rare categories, or drop terms."
            )
        if len(set(self._names)) < len(self._names):
            raise ValueError("Two of the model's coefficients have one name. Rename the columns with a '~' or '|'.")

    def _lay_out(self, family: SeveralFamily) -> Iterator[Part]:
        inner, levels = self.inner, family.levels or () if isinstance(family, Categorical) else ()
        if isinstance(family, Ordinal):
            self._names += inner.names[1:]
            yield Part(Role.MEAN, "mean", -1, len(inner.names), True)
            yield self._add(Role.THRESHOLDS, "thresholds", [f"{low}|{high}" for low, high in pairwise(levels)], False)
        elif levels:
            for level in levels[not self.symmetric :]:
                yield self._add(Role.CATEGORY, str(level), [f"{level}~{name}" for name in inner.names], inner.intercept)
        else:
            yield self._add(Role.MEAN, "mean", list(inner.names), inner.intercept)
            if isinstance(family, ZeroInflated | Hurdle):
                yield self._add_other(Role.ZERO, "zero")
            if has_dispersion(density_of(family)):
                yield self._add_other(Role.DISPERSION, "dispersion")

    def _add(self, role: Role, name: str, names: list[str], intercept: bool) -> Part:
        self._names += names
        return Part(role, name, len(self._names) - len(names), len(names), intercept)

    def _add_other(self, role: Role, name: str) -> Part:
        if (encoder := self.others.get(name)) is None:
            return self._add(role, name, [f"{name}~{INTERCEPT}"], True)
        part = self._add(role, name, [f"{name}~{column}" for column in encoder.names], encoder.intercept)
        return part._replace(design_index=list(self.others).index(name))

    def _smooths(self) -> Iterator[SmoothTerm]:
        """Each category of a multinomial model has penalties of its own."""
        for part in self.parts:
            encoder, prefix = self.encoder_of(part), "" if part.role is Role.MEAN else f"{part.name}~"
            for term in encoder.smooths if encoder else ():
                random = term.random and term.random._replace(factor=prefix + term.random.factor)
                yield term._replace(name=prefix + term.name, columns=part.first + term.columns, random=random)

    def encoder_of(self, part: Part) -> Encoder | None:
        """That of a part's own columns; None for thresholds and for a constant."""
        if part.role in (Role.MEAN, Role.CATEGORY):
            return self.inner
        return None if part.design_index is None else self.others[part.name]

    def part(self, role: Role) -> Part | None:
        """The first part with this role, if there is one."""
        return next((part for part in self.parts if part.role is role), None)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._names)

    @property
    def constants(self) -> np.ndarray:
        mask = np.zeros(len(self._names), bool)
        for part in self.parts:
            mask[part.columns][: part.n_columns if part.role is Role.THRESHOLDS else part.intercept] = part.first >= 0
        return mask

    @property
    def first_encoder(self) -> Encoder:
        return self.inner

    @property
    def terms(self) -> Mapping[str, tuple[int, ...]]:
        """A term of a multinomial model has the coefficients of every category."""
        terms: dict[str, tuple[int, ...]] = {}
        for part in self.parts:
            encoder, prefix = self.encoder_of(part), "" if part.design_index is None else f"{part.name}~"
            for term, columns in encoder.terms.items() if encoder else ():
                terms[prefix + term] = (*terms.get(prefix + term, ()), *(part.first + column for column in columns))
        return terms

    def columns_reading(self, variable: str) -> tuple[int, ...]:
        """In every part, but for matrices, whose columns have names of their own."""
        encoders = ((part, self.encoder_of(part)) for part in self.parts if part.name not in self.matrices)
        return tuple(part.first + j for part, own in encoders if own for j in own.columns_reading(variable))

    def containing(self, term: str) -> tuple[str, ...]:
        if term in self.inner.terms:
            return self.inner.containing(term)
        name, _, own = term.partition("~")
        return tuple(f"{name}~{other}" for other in self.others[name].containing(own))

    @property
    def arguments(self) -> Mapping[str, str | None]:
        return self.inner.arguments

    def encode(self, new: Any, offset: Any = None, exposure: Any = None, **options: Any) -> Encoded:
        """Encode new rows. A part that was fitted to a matrix needs one again, under the part's name."""
        given = {name: options.pop(name, None) for name in self.matrices}
        encoded, designs = self.inner.encode(new, offset, exposure, **options), []
        for name, matrix in given.items():
            if matrix is None:
                raise ValueError(f"The model was fitted with a matrix for {name}=, so new rows need {name}= too.")
            if encoded.present is not None and len(matrix) == len(encoded.present):
                matrix = np.asarray(matrix)[encoded.present]
            designs.append(checked_rows(self.matrices[name].encode(matrix).design, encoded.design.n_rows, name))
        return encoded._replace(design=encoded.design._replace(parts=tuple(designs))) if designs else encoded


def checked_rows(design: Design, n_rows: int, name: str) -> Design:
    """The design of a part, once it is known to have as many rows as the first predictor's."""
    if design.n_rows != n_rows:
        raise ValueError(f"{name} must have one row for each of the {n_rows:,} rows, but it has {design.n_rows:,}.")
    return design
