"""Where a fit with several predictors begins. A mixture can have several peaks, so it has several starts."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np

from glmfast._native import rows, solver
from glmfast._native.enums import Structure
from glmfast.data.basis import Basis
from glmfast.data.source import Source, add_fields
from glmfast.data.tally import tally
from glmfast.engine import tasks
from glmfast.engine.problem import Problem
from glmfast.engine.records import NO_PENALTY, Start, for_deviance
from glmfast.engine.starts.valid import valid_start
from glmfast.families import Binomial, Gamma, LogNormal, NegativeBinomial, Poisson
from glmfast.families.base import Family
from glmfast.several.encoder import Role
from glmfast.several.families import Beta, Ordinal, ZeroInflated, density_of
from glmfast.several.problem import SeveralProblem, rows_of

_PILOT_ROWS, _PILOT_ROWS_PER_COEFFICIENT = 4096, 200
_ROUGH = for_deviance(1e-2, max_iter=6)._replace(row_tol=np.inf)  # too few steps for a separated level to get far
_LEAST_SHARE = 1e-3  # of zeros, or of other responses: a start is never on the plateau beyond it
_STRUCTURAL_SHARES = 0.5, 0.9  # of the zeros
_TRACE = 0.02  # the share of the zeros that are structural in the start beside the limit with none
_STEEP, _STEP = 4.0, 40.0  # logits per standard deviation
_MOST_STEEP_COLUMNS, _MOST_STEP_ROWS = 8, 100_000


def thinning_for(problem: Problem) -> int:
    """One row in this many is enough to tell starts apart."""
    every = int(problem.tally.n_present / max(_PILOT_ROWS, _PILOT_ROWS_PER_COEFFICIENT * problem.n_coef))
    return every if every >= 3 else 1


def _constant(basis: Basis, source: Source, intercept: bool, value: float) -> np.ndarray:
    """Working coefficients that put a predictor at one value, or as near to it as they can."""
    if intercept:
        return np.r_[value, np.zeros(len(basis.columns) - 1)]
    sums, gram = source.reduce(partial(tasks.gram, basis), add_fields)
    return solver.Factorisation(gram, 1e-11).solve(value * sums)


def with_constant(problem: SeveralProblem, coef: np.ndarray, role: Role, value: float) -> np.ndarray:
    """The coefficients with one part, if the model has it, at a constant."""
    stack, coef = problem.stack, coef.copy()
    for part, basis, positions in zip(stack.parts, stack.bases, stack.positions, strict=True):
        if part.role is role:
            source = problem.source if part.intercept else rows_of(part, problem.model, problem.source)
            coef[positions] = _constant(basis, source, part.intercept, value)
    return coef


def categorical_start(problem: SeveralProblem, counts: np.ndarray) -> np.ndarray:
    """The fit with no covariates, given the total weight of each category."""
    stack, start = problem.stack, np.zeros(problem.n_coef)
    if isinstance(problem.model, Ordinal):
        shares = counts.cumsum()[:-1] / counts.sum()
        start[stack.positions[-1]] = problem.model.link(shares) + problem.tally.offset_sum / problem.tally.weight
    elif stack.parts[0].intercept:
        start[[positions[0] for positions in stack.positions]] = np.log(counts / counts[0])[-len(stack.parts) :]
    return start


def _pilot_family(density: Family) -> Family:
    """A family of one predictor that has about the same means."""
    for kind, pilot in ((Beta, Binomial), (NegativeBinomial, Poisson), (LogNormal, Gamma)):
        if isinstance(density, kind):
            return pilot(link=density.link)
    return density


class Pilot(NamedTuple):
    """A rough fit of the mean alone."""

    coef: np.ndarray
    dispersion: float
    unit: float  # a change in its predictor that counts


def fit_pilot(problem: SeveralProblem) -> Pilot:
    """On many rows, it is fitted to a few of them."""
    density, part, basis = density_of(problem.model), problem.stack.parts[0], problem.stack.bases[0]
    source = rows_of(part, problem.model, problem.source)
    totals = problem.tally if source is problem.source else tally(source)
    whole = Problem(source, _pilot_family(density), basis, totals)
    valid, every = valid_start(whole), 1 if density.predictor_domain.restricted else thinning_for(whole)
    few = source.thinned(every) if every > 1 else None
    found = (whole if few is None else whole.on(few)).run([Start(valid)], _ROUGH, NO_PENALTY)
    if not np.isfinite(found.figures.objective):
        return Pilot(valid, 1.0, 1.0)
    figures, mean, share = found.figures, whole.typical_mean, 1 if few is None else every
    dispersion = figures.deviance * share / totals.nobs
    scatter = figures.pearson * share / totals.weight
    if isinstance(density, NegativeBinomial):
        dispersion = float(np.clip((scatter - 1) / mean, 0.1 / mean, 10))
    elif isinstance(density, Beta):
        dispersion = min(scatter, 0.8) / (1 - min(scatter, 0.8)) * totals.weight / totals.nobs
    unit = density.valid.unit or max(abs(figures.eta_min), abs(figures.eta_max)) or 1.0
    coef = found.coef if whole.on(found.problem.source).sums(found.coef).valid else valid
    return Pilot(coef, dispersion if dispersion > figures.noise / totals.nobs else 0.0, unit)


def _logit(share: float) -> float:
    share = min(max(share, _LEAST_SHARE), 1 - _LEAST_SHARE)
    return log(share / (1 - share))


def density_start(problem: SeveralProblem, pilot: Pilot, zero_share: float) -> np.ndarray:
    """The pilot's means, with a constant dispersion and a constant chance of a zero."""
    start = np.zeros(problem.n_coef)
    start[problem.stack.positions[0]] = pilot.coef
    start = with_constant(problem, start, Role.DISPERSION, log(pilot.dispersion or 1.0))
    structural = _STRUCTURAL_SHARES[0] if isinstance(problem.model, ZeroInflated) else 1
    return with_constant(problem, start, Role.ZERO, _logit(zero_share * structural))


def restructured(problem: SeveralProblem, structure: Structure) -> tuple[SeveralProblem, np.ndarray]:
    """A zero-inflated problem as a hurdle or with no zero part, and the places of its coefficients in the first."""
    stack = problem.stack
    kept = [k for k, part in enumerate(stack.parts) if structure == Structure.HURDLE or part.role is not Role.ZERO]
    simpler = stack._replace(
        likelihood=stack.likelihood._replace(structure=int(structure), n_predictors=len(kept)),
        parts=tuple(stack.parts[k] for k in kept),
        bases=tuple(stack.bases[k] for k in kept),
    )
    places = np.concatenate([stack.positions[k] for k in kept])
    return SeveralProblem(problem.source, problem.model, simpler, problem.tally), places


def _simpler_fit(problem: SeveralProblem, structure: Structure) -> tuple[np.ndarray, float]:
    simpler, places = restructured(problem, structure)
    coef = problem.usual_start.copy()
    found = simpler.run([Start(coef[places])], _ROUGH, NO_PENALTY)
    coef[places] = found.coef
    return coef, found.figures.deviance


def mixture_starts(problem: SeveralProblem, zero_share: float) -> tuple[list[np.ndarray], float]:
    """Starts that take few, half or most of the zeros for structural; and about the deviance with none of them so."""
    limit, deviance = _simpler_fit(problem, Structure.UNMIXED)
    most = with_constant(problem, problem.usual_start, Role.ZERO, _logit(zero_share * _STRUCTURAL_SHARES[1]))
    trace = with_constant(problem, limit, Role.ZERO, _logit(zero_share * _TRACE))
    return [problem.usual_start, _simpler_fit(problem, Structure.HURDLE)[0], most, trace], deviance


def steep_starts(problem: SeveralProblem, trace: np.ndarray) -> Iterator[np.ndarray]:
    """Starts that put the structural zeros at one end of one covariate, where weak inflation often has a peak.

    For each end, one rises gradually. The other is a step, just past the last response in the sample that is not zero.
    """
    part, basis, positions = problem.stack.parts[1], problem.stack.bases[1], problem.stack.positions[1]
    sample = problem.source.sample.cut(0, _MOST_STEP_ROWS)
    kernel, present = rows.Rows(part.design_in(sample.design), basis), sample.total_weights > 0
    for column in range(part.intercept, min(len(positions), part.intercept + _MOST_STEEP_COLUMNS)):
        values = kernel.predict(np.eye(1, len(positions), column)[0])[present]
        if not (len(values) and (spread := values.std()) > 0):
            continue
        for sign in (1, -1):
            start = trace.copy()
            start[positions[column]] += sign * _STEEP / spread
            yield start
            edge = (sign * values).max(where=sample.y[present] > 0, initial=-np.inf)
            if part.intercept and -np.inf < edge < (sign * values).max():
                start, slope = trace.copy(), _STEP / spread
                start[positions] = 0
                start[positions[[0, column]]] = -slope * edge - _STEEP, sign * slope
                yield start
