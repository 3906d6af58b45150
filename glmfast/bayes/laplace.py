"""Tierney and Kadane's marginal for one coefficient: hold it at each of several values, and integrate out the rest."""

from __future__ import annotations

from math import log, log1p
from typing import NamedTuple

import numpy as np

from glmfast._native.enums import Status
from glmfast.bayes.curves import akima_slopes, hermite, spline_slopes
from glmfast.bayes.expansion import Expansion
from glmfast.bayes.grid import Grid
from glmfast.bayes.marginal import Marginal, from_density, stretched
from glmfast.bayes.mode import Mode, quadratic
from glmfast.data.cost import sweep_cost
from glmfast.engine.records import Constraints, Start

_FALL = 10.0  # of the log density at the last node; more where a long tail would carry variance
_STEEPEST = 2.0  # fall between neighbours
_MOST_SECONDS = 300  # on one core, as estimated from the design's shape
_SECONDS_PER_COST = 25e-9  # a nanosecond for each unit of `sweep_cost`, in each of about 25 solves
_LEAST_NODES, _MOST_NODES = 5, 60  # in all, to fit a curve; and on each side
_FIRST_STEP, _LEAST_STEP, _GROWTH = 0.6, 1e-3, 1.5  # in standard deviations; and its factor where the density is flat
_SOLVE_TOLERANCE = 1e-4  # over the root of the number of rows, as the standard deviations shrink
_BULK = 5.0  # standard deviations, beyond which a tail's share of the variance decides where to stop
_NORMAL_DF = 1e12  # makes Student's t a normal
_RINGING = 0.1  # in the log density, between the two interpolants


class _Node(NamedTuple):
    z: float  # the coefficient, in standard deviations from the mode
    coef: np.ndarray
    deviance: float
    information: np.ndarray


def _trace(mode: Mode, row: np.ndarray, direction: np.ndarray, side: float, ceiling: float) -> list[_Node]:
    """Walk out from the mode on one side, each solve starting on the line through the last two."""
    target, tally = mode.target, mode.target.problem.tally
    held = Constraints(row[None], np.zeros(1), np.zeros(1), 1)
    freedom = max(tally.nobs - len(row), 0) + 3 if len(mode.grid.t) > 1 else _NORMAL_DF
    z, coef, fall, step = 0.0, mode.coef, 0.0, _FIRST_STEP * side
    nodes: list[_Node] = []
    least = mode.precision * mode.local.deviance + mode.local.penalty
    while fall < _FALL + 3 * log(max(abs(z) / _BULK, 1)) and abs(step) > _LEAST_STEP and len(nodes) < _MOST_NODES:
        outcome = target.solve(
            [Start(coef + step * direction)], mode.precision, _SOLVE_TOLERANCE / tally.nobs**0.5, held
        )
        rise = mode.precision * outcome.figures.objective - least
        # With the precision integrated out, the tails are about those of Student's t.
        further = freedom / 2 * log1p(max(rise, 0) / freedom)
        if outcome.status == Status.INVALID_START or not further - fall <= _STEEPEST * (1 + fall / _FALL):
            step /= 2
            continue
        if outcome.figures.deviance > ceiling:
            break
        z, direction, coef = z + step, (outcome.coef - coef) / step, outcome.coef
        nodes.append(_Node(z, coef, outcome.figures.deviance, target.problem.loop.information))
        step, fall = step * (_GROWTH if further - fall < 0.1 + fall / 4 else 1), further
    return nodes


def _integrate_others(
    mode: Mode, grid: Grid, row: np.ndarray, coef: np.ndarray, deviance: np.ndarray, information: np.ndarray
) -> np.ndarray:
    """Return the marginal log density at each node, up to a constant."""
    others = mode.axes @ np.linalg.qr((row @ mode.axes)[:, None], "complete").Q[:, 1:]
    penalty, pull = mode.target.prior_terms(coef)
    information, ridge = others.T @ information @ others, others.T @ mode.target.ridge @ others
    if len(grid.t) == 1:
        return -(mode.precision * deviance + penalty + np.linalg.slogdet(mode.precision * information + ridge)[1]) / 2
    local = quadratic(mode.precision, deviance, penalty, information, ridge, pull @ others)
    base = mode.log_base + grid.log_density - mode.grid.log_density
    return np.logaddexp.reduce(base + local.log_integral(np.exp(grid.t)), axis=1)


def refuse_long_profiles(mode: Mode, n_profiles: int) -> None:
    """Raise if the profiles would take minutes. Their cost grows as the fourth power of the number of coefficients."""
    source, n_coef = mode.target.problem.source, len(mode.coef)
    sweep = source.n_rows * sweep_cost(source.sample.design).information
    if (seconds := _SECONDS_PER_COST * n_profiles * (2 * sweep + 0.4 * n_coef**3)) > _MOST_SECONDS:
        raise ValueError(
            f"{n_profiles:,} of the {n_coef:,} coefficients are too far from normal for the quick approximation, and "
            f"profiling them would take about {seconds / 60:,.0f} minutes. Merge rare levels or tighten "
            "prior_precision; or pass strategy='laplace' to wait, or strategy='simplified' to accept the error."
        )


def laplace_marginal(mode: Mode, expansion: Expansion, grid: Grid, j: int, ceiling: float) -> Marginal | None:
    """Find coefficient j's marginal from one profile at the modal precision, or None if an edge leaves no room."""
    row, direction = mode.target.to_user[j], expansion.directions[j]
    below, above = (_trace(mode, row, direction, side, ceiling) for side in (-1.0, 1.0))
    nodes = [*below[::-1], _Node(0.0, mode.coef, float(mode.local.deviance), mode.information), *above]
    if len(nodes) < _LEAST_NODES:
        return None
    z, coef, deviance, information = map(np.array, zip(*nodes, strict=True))
    log_density = _integrate_others(mode, grid, row, coef, deviance, information)
    fine = stretched(z[0], z[-1])
    # The spline finds the mode far better, but rings beside a cliff.
    log_density -= log_density.max()
    smooth, safe = (hermite(z, log_density, slopes(z, log_density), fine) for slopes in (spline_slopes, akima_slopes))
    curve = smooth if np.abs(smooth - safe).max() < _RINGING else safe
    return from_density(fine, np.exp(np.minimum(curve, 1)), float(row @ mode.coef), float(expansion.sd[j]))
