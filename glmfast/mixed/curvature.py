"""Minus the Hessian of a generalized linear mixed model's likelihood, and how its modes move with the parameters."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from glmfast.data.source import add_fields
from glmfast.mixed.batch import Batch, Point
from glmfast.mixed.kernel import algebra, kernel
from glmfast.mixed.modes import Modes
from glmfast.mixed.roots import RootParameters


class Hessian(NamedTuple):
    """In the working coefficients, and then the free entries of the Cholesky factors."""

    information: np.ndarray
    drift: np.ndarray  # the derivatives of the standardised modes, parameters x effects


class Adjustment(NamedTuple):
    """How the gradient at some modes allowed for the change in the rows' weights."""

    covariance: np.ndarray  # these two as `Batch.fixed_score` takes them
    shift: np.ndarray
    tilts: np.ndarray  # summed by level, at a dispersion of 1
    values: np.ndarray  # the shift, in standardised effects


class LevelPoint(NamedTuple):
    """As src/hessian.pxd describes it."""

    places: np.ndarray
    root: np.ndarray
    inverse: np.ndarray
    modes: np.ndarray
    score: np.ndarray
    tilts: np.ndarray
    adjustment: np.ndarray


def with_rows(batch: Batch, weights: np.ndarray, information: np.ndarray) -> np.ndarray:
    """The information, to whose block of the coefficients X'WX is added."""
    gram = batch.fixed_design.accumulate(None, weights)[1]
    information[: len(gram), : len(gram)] += gram
    return information


def _sums(
    point: Point, covariance: np.ndarray, shift: np.ndarray, precision: float, size: int, batch: Batch
) -> tuple[np.ndarray, np.ndarray]:
    """Each level's sums, and the part of the information that is not by level."""
    sums, weights = kernel.curvature_sums(
        batch.sweeper(point.family), batch.design, batch.pairs, batch.fixed(point.coef), batch.derivatives(point),
        batch.own(point.effects), batch.own(covariance), batch.own(shift), precision, size - len(point.coef),
    )  # fmt: skip
    return sums, with_rows(batch, weights, np.zeros((size, size)))


def laplace_hessian(modes: Modes, parameters: RootParameters, adjustment: Adjustment) -> Hessian:
    """That of Laplace's approximation, for one factor and a compiled family."""
    batches, precision, size = modes.batches, 1 / modes.setting.dispersion, len(modes.point.coef) + parameters.size
    by_level = modes.system.inverse, modes.values, modes.sums.score * precision, adjustment.tilts * precision
    places = np.concatenate(parameters.places[0], dtype=np.int32)
    at = LevelPoint(places, modes.setting.roots.matrices[0], *by_level, adjustment.values)
    drift = np.empty((size, len(modes.values)))
    sums_of = partial(_sums, modes.point, adjustment.covariance, adjustment.shift, precision, size)

    def information(sums: np.ndarray, of_rows: np.ndarray, levels: slice | None = None) -> np.ndarray:
        return of_rows + algebra.laplace_information(sums, levels.start if levels else 0, at, drift)

    if batches.sorted:  # so that no batch's sums outlive it
        return Hessian(batches.reduce(lambda batch: information(*sums_of(batch), batch.levels)), drift)
    return Hessian(information(*batches.reduce(sums_of, add_fields)), drift)


def working_hessian(modes: Modes, parameters: RootParameters) -> Hessian:
    """The average information of the linear mixed model with the same working weights, which is never indefinite."""
    _, gram, shared = modes.batches.fixed_information(modes.point)
    shared, n_coef = modes.standardised(shared), len(gram)
    moved, directions = parameters.directions(modes.setting.roots, modes.values)
    drift = modes.system.solve(np.concatenate([-shared, directions]))
    information = np.zeros((len(drift), len(drift)))
    information[:n_coef, :n_coef] = gram / modes.setting.dispersion + algebra.products(shared, drift[:n_coef])
    information[n_coef:, n_coef:] = algebra.products(directions, directions - drift[n_coef:]) / 2
    drift[n_coef:] -= moved
    return Hessian(information, drift)
