"""A model's parts as the compiled sweep reads them."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glmfast._native import load
from glmfast._native.enums import FamilyKind, Structure, Want
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Contrasts, Design, Indicators
from glmfast.engine.sums import Request, Sums
from glmfast.families import LogNormal, NegativeBinomial
from glmfast.families.base import KernelModel
from glmfast.several.encoder import Part, Role
from glmfast.several.families import (
    Beta,
    Categorical,
    Hurdle,
    Multinomial,
    Ordinal,
    SeveralFamily,
    ZeroInflated,
    density_of,
)

if TYPE_CHECKING:
    from glmfast._native import several as compiled
else:
    compiled = load("several")

_MOST_DENSE = 24  # columns, up to which small factors are made dense
_STRUCTURES = {
    Multinomial: Structure.MULTINOMIAL,
    Ordinal: Structure.ORDINAL,
    ZeroInflated: Structure.INFLATED,
    Hurdle: Structure.HURDLE,
}


class KernelLikelihood(NamedTuple):
    """A family as src/likelihoods.pxd reads it."""

    structure: int
    model: KernelModel  # of the first predictor
    beta: bool
    n_predictors: int
    n_categories: int
    precision: float  # theta, or 1 / dispersion, where that is fixed


class KernelPredictor(NamedTuple):
    """One linear predictor of a chunk."""

    design: Design
    basis: Basis
    positions: np.ndarray  # int32: of each column of the basis among the working coefficients; -1 holds it at zero
    unit: float  # a change in it that counts


def likelihood_of(family: SeveralFamily, parts: tuple[Part, ...]) -> KernelLikelihood:
    """The kernel's view of a family with these parts."""
    density, precision = density_of(family), 1.0
    if density.link.code is None:
        raise ValueError(f"{family.label} needs one of the built-in links here, not {density.link.name}.")
    if isinstance(density, NegativeBinomial | LogNormal) and not density.free:
        precision = density.parameter if isinstance(density, NegativeBinomial) else 1 / density.parameter
    return KernelLikelihood(
        next((int(code) for kind, code in _STRUCTURES.items() if isinstance(family, kind)), int(Structure.UNMIXED)),
        density.link_model._replace(family=density.kind or FamilyKind.GAUSSIAN),
        isinstance(density, Beta),
        len(parts) + isinstance(family, Ordinal),
        len(family.levels or ()) if isinstance(family, Categorical) else 0,
        precision,
    )


def _threshold_designs(chunk: Chunk, count: int) -> list[Design]:
    """Those that pick the threshold below each row's category, and the one above it."""
    assert chunk.response is not None
    places = np.r_[-1, :count, -1].astype(np.int32)
    sides = (Indicators(columns, chunk.response) for columns in (places[:-1], places[1:]))
    return [Design((side,), chunk.design.n_rows, count, False) for side in sides]


def _with_small_factors_dense(design: Design) -> Design:
    """Beside numbers, a few indicators are multiplied on whole vectors sooner than their codes are added one by one.

    They are read once, and then serve every pair of predictors.
    """
    width, pieces = sum(len(piece.columns) for piece in design.pieces if piece.dense), []
    for piece in design.pieces:
        used = piece.columns >= 0
        if isinstance(piece, Indicators) and 0 < (count := int(used.sum())) <= min(2 * width, _MOST_DENSE - width):
            piece, width = (
                Contrasts(piece.columns[used], piece.codes, np.eye(len(used))[:, used].copy(), piece.values),
                width + count,
            )
        pieces.append(piece)
    return design._replace(pieces=tuple(pieces))


@lru_cache(maxsize=16)
def _positions(first: int, sizes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    return tuple(np.split(np.arange(first, first + sum(sizes), dtype=np.int32), np.cumsum(sizes[:-1], dtype=int)))


class Stack(NamedTuple):
    """The parts of a model, each in its own basis. Their working coefficients follow one another."""

    likelihood: KernelLikelihood
    parts: tuple[Part, ...]
    bases: tuple[Basis, ...]
    unit: float = 1.0  # of the first predictor; the others are logarithms

    @property
    def positions(self) -> tuple[np.ndarray, ...]:
        """For each part, as in `KernelPredictor`."""
        return _positions(self.parts[0].first, tuple([len(basis.columns) for basis in self.bases]))

    def predictors(self, chunk: Chunk) -> list[KernelPredictor]:
        """Those of a chunk that has responses, in the kernel's order."""
        found = []
        for part, basis, positions in zip(self.parts, self.bases, self.positions, strict=True):
            by_category = part.role is Role.THRESHOLDS
            designs = _threshold_designs(chunk, part.n_columns) if by_category else [part.design_in(chunk.design)]
            unit = self.unit if part.role is Role.MEAN else 1.0
            found += [KernelPredictor(design, basis, positions, unit) for design in designs]
        return found

    def sums(self, request: Request, chunk: Chunk) -> Sums:
        """One sweep of a chunk. Its deviance is minus twice the log-likelihood."""
        if request.want != Want.SCORE_ONLY:
            chunk = chunk._replace(design=_with_small_factors_dense(chunk.design))
        return Sums(compiled.sums(self.likelihood, self.predictors(chunk), chunk, request), len(request.coef))

    def joined(self) -> Basis:
        """One basis over all the coefficients, in which centring is a combination with the part's own intercept."""
        every, last = self.positions, self.parts[-1]
        columns = np.concatenate(
            [part.first + basis.columns for part, basis in zip(self.parts, self.bases, strict=True)]
        )
        columns = columns[columns >= 0].astype(np.int32)
        combinations = np.zeros((len(columns), len(columns)))
        for basis, positions in zip(self.bases, every, strict=True):
            own, held = basis.matrix()[basis.columns].T, np.count_nonzero(positions < 0)
            if len(positions) > held:
                at = slice(positions[held], positions[-1] + 1)
                combinations[at, at] = own[held:, held:]
                if held:  # the thresholds take up what centring would add to an intercept
                    combinations[at, every[-1]] = -own[1:, :1]
        replaced = np.flatnonzero(np.count_nonzero(combinations, axis=1) > 1).astype(np.int32)
        plain = Basis(last.first + last.n_columns, columns)
        return plain._replace(replaced=replaced, combinations=combinations[replaced]) if len(replaced) else plain
