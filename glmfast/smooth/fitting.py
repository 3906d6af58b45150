"""From encoded rows with smooths to a record."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import nan

import numpy as np

from glmfast._native import solver
from glmfast._native.enums import Curvature, Want
from glmfast.base.errors import listing
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.data.splines import SmoothTerm
from glmfast.data.tally import check_design, tally
from glmfast.data.training import Training
from glmfast.engine import driver, outer, rank
from glmfast.engine.climb import Summit
from glmfast.engine.conclusion import with_sums
from glmfast.engine.estimate import Estimate, Smoothing
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem, centred_basis, checked_problem
from glmfast.engine.records import Constraints, Ridge
from glmfast.engine.starts.valid import valid_start
from glmfast.families.base import Family
from glmfast.families.compiled import ShapedFamily
from glmfast.families.parameters import Estimated
from glmfast.fitted.fitting import record_of
from glmfast.fitted.prediction import inestimable
from glmfast.fitted.record import Fitted
from glmfast.fitted.smooths import SMOOTHED
from glmfast.smooth.criterion import Penalties
from glmfast.smooth.search import Point, Search

_FLAT = 1e-2  # a gradient of the criterion that is under this everywhere marks its peak, if rounding hides the rest
_HELD = 1e-6  # standard errors: a shape constraint with less slack than this holds the fit
_UNSETTLED = "the search for the smoothness of its terms did not settle. Try a smaller k, or fewer smooths"


def free_columns(terms: Sequence[SmoothTerm], basis: Basis) -> np.ndarray:
    """A mask of the design's columns that are in the basis and have no penalty."""
    free = np.zeros(basis.n_columns, bool)
    free[basis.columns] = True
    for term in terms:
        free[term.columns[term.penalties.any(axis=0)]] = False
    return free


def _on_columns(problem: Problem, mask: np.ndarray) -> Problem:
    return problem.with_basis(centred_basis(problem.source, np.flatnonzero(mask).astype(np.int32)))


def _prepared(problem: Problem, terms: Sequence[SmoothTerm]) -> tuple[Problem, np.ndarray, rank.Rank | None]:
    """The problem without its aliased columns, of which only those with no penalty can be, and a rough information."""
    basis, free, found = problem.basis, free_columns(terms, problem.basis), None
    information = np.zeros((basis.n_columns, basis.n_columns))
    information[basis.columns[:, None], basis.columns] = problem.sums(valid_start(problem), Want.EXPECTED).information
    if not np.isfinite(information).all():
        check_design(problem.source)
    if free.any() and not solver.Factorisation(information[np.ix_(free, free)], rank.SOUND_RATIO).kept.all():
        found = rank.find_rank(_on_columns(problem, free))
        kept = np.isin(np.arange(basis.n_columns), np.setdiff1d(basis.columns, found.dropped))
        problem = _on_columns(problem, kept)
    return problem, information, found


def _shape_constraints(terms: Sequence[SmoothTerm], basis: Basis) -> Constraints | None:
    blocks = []
    for term in terms:
        if term.rising is not None:
            if not np.isin(term.columns, basis.columns).all():
                raise ValueError(
                    f"{term.name} cannot be held to a shape, since another term has its straight line too."
                )
            blocks.append(np.zeros((len(term.rising), basis.n_columns)))
            blocks[-1][:, term.columns] = term.rising
    if not blocks:
        return None
    rows = np.concatenate(blocks)
    return Constraints(rows, np.zeros(len(rows)), np.zeros(len(rows)))


def _smoothing(
    terms: Sequence[SmoothTerm],
    found: Estimate,
    ridge: np.ndarray,
    information: np.ndarray,
    dispersion: float,
    constraints: Constraints | None = None,
) -> Smoothing:
    """The degrees of freedom are the diagonal of F = (H + S)^-1 H, less what any active constraints take."""
    basis, matrix = found.covariance
    covariance, edf = basis.covariance_to_user(matrix), np.zeros(len(ridge))
    edf[basis.columns] = 1
    flexibility = edf - np.square(covariance) @ ridge * ridge  # the diagonal of 2F - F F
    if constraints is not None:
        rows = constraints.rows
        errors = np.sqrt(dispersion * (rows @ covariance * rows).sum(axis=1))
        held = rows[rows @ found.params <= _HELD * errors]
        projection = covariance @ held.T @ np.linalg.solve(held @ covariance @ held.T, held)
        edf, covariance = edf - projection.diagonal(), covariance - projection @ covariance
    edf -= covariance.diagonal() * ridge
    ranks = np.array([flexibility[term.columns].sum() for term in terms if not term.random])
    metrics = tuple(information[np.ix_(term.columns, term.columns)] for term in terms if not term.random)
    return Smoothing(ridge, edf, ranks, metrics, dispersion)


def _reported_shape(search: Search, summit: Summit[Point]) -> tuple[Summit[Point], Estimated, str | None]:
    """The estimate of the shape. One that is barely determined may belong at the end of its range."""
    shape, point = search.shape, summit.found
    assert shape is not None and isinstance(point.family, ShapedFamily)
    information = nan if point.information is None else float(point.information[-1, -1])
    if not information > 1:
        position = np.append(summit.position[:-1], shape.position(shape.upper.value))
        if (at_end := search.exact(position)).value >= point.value - _FLAT**2:
            summit = summit._replace(position=position, found=at_end)
    drift = point.shape_move if point.family.dispersion_in_deviance else None
    peak = outer.Peak(float(summit.position[-1]), outer.Slope(0.0, information, drift), True, None)
    return summit, *outer.reported(shape, peak, point.family.parameter_name)


def _searched(search: Search, family: Family) -> tuple[Family, Summit[Point], str | None]:
    """The family with any open shape estimated, the peak of the criterion, and why it is none if it is not."""
    problem = search.problem
    if not (isinstance(family, ShapedFamily) and family.free):
        return family, search.summit(search.approach()), None
    ridge = Ridge(np.diag(search.first_ridge))
    options = search.options._replace(ridge=ridge, columns=problem.basis.columns)
    first, found = outer.estimate_jointly(problem.source, family, options)
    declared = outer.declaration(family, problem.tally, found)
    if isinstance(declared, Estimated):
        search.problem = problem.with_family(family.at(declared.value))
        return family.with_estimate(declared), search.summit(search.approach()), None
    # A start at the end of the range would be on a plateau, which shows no way back.
    value = first.parameter if first.parameter < np.inf else declared.scan[-2]
    search.problem = problem.with_family(family.at(value))
    position, search.shape = search.approach(), declared
    summit = search.summit(np.append(position, declared.position(value)))
    summit, estimated, failure = _reported_shape(search, summit)
    return family.with_estimate(estimated), summit, failure


def estimate_smooths(
    problem: Problem, family: Family, terms: Sequence[SmoothTerm], options: Options, kind: type[Search] = Search
) -> tuple[Family, Estimate]:
    """The family with every parameter known, and the estimate at the best penalties.

    The penalties are chosen with no regard to any term's shape, to which the last fit is then held.
    """
    problem, information, aliasing = _prepared(problem, terms)
    constraints = _shape_constraints(terms, problem.basis)
    search = kind(problem, Penalties.of(terms, information.diagonal()), options)
    if search.is_separated():
        return _in_the_limit(search, family, terms, aliasing)
    family, summit, failure = _searched(search, family)
    point, ridge = summit.found, search.penalties.weighted(summit.position).sum(axis=0)
    found = point.estimate
    # On the edge the expected information is infinite, and would count every coefficient in full.
    final = Want.OBSERVED if family.observed_information or found.edge else Want.EXPECTED
    if constraints or (final == Want.EXPECTED and problem.curvature == Curvature.GENERAL):
        found = search.fit(problem.with_family(family), ridge, final, constraints)
    if not (summit.settled or found.edge or (point.value > -np.inf and np.abs(point.gradient).max() < _FLAT)):
        failure = failure or _UNSETTLED
    found = found._replace(
        figures=found.figures._replace(n_iter=search.n_iter),
        failure=found.failure or failure,
        smoothing=_smoothing(terms, found, ridge, information, point.dispersion, constraints),
    )
    return family, found if aliasing is None else aliasing.noted_on(found)


def _without_separated(probe: np.ndarray, chunk: Chunk) -> Chunk:
    return chunk.without(inestimable(probe, chunk))


def _in_the_limit(
    search: Search, family: Family, terms: Sequence[SmoothTerm], aliasing: rank.Rank | None
) -> tuple[Family, Estimate]:
    """Where unpenalised columns separate some rows: the other rows' own fit, carried as far as a plain fit goes."""
    problem, options = search.problem, search.options._replace(start=None)
    free = free_columns(terms, problem.basis)
    plain = driver.estimate(
        problem.source, problem.family, options._replace(columns=np.flatnonzero(free).astype(np.int32))
    )
    separation = plain.separation
    if separation is None or separation.n_rows == problem.tally.n_present:
        names = listing(term.name for term in terms)
        raise ValueError(
            f"The data are separated: even with {names} held to straight lines, the rows can be fitted exactly, so "
            "there is nothing to estimate a curve from. Use plain terms, which give the fit in the limit."
        )
    source: Source = problem.source.changed(partial(_without_separated, separation.probe))
    rest = Problem(source, problem.family, centred_basis(source, problem.basis.columns), tally(source), problem.report)
    family, finite = estimate_smooths(rest, family, terms, options)
    dependencies = rank.find_rank(_on_columns(rest, free))
    far = plain.params - dependencies.basis.to_user(dependencies.carry(plain.params))
    basis = Basis(len(free), problem.basis.columns)
    coef = basis.from_user(finite.params + np.where(separation.unbounded, far, 0))
    sums = problem.with_family(family).with_basis(basis).sums(coef)
    assert finite.smoothing is not None
    edf = finite.smoothing.edf.copy()
    edf[dependencies.dropped] = 1
    whole = finite._replace(
        basis=basis,
        coef=coef,
        figures=with_sums(finite.figures, sums),
        nobs=problem.tally.nobs,
        probe=None,
        dependent=(),
        separation=separation,
        smoothing=finite.smoothing._replace(edf=edf),
    )
    return family, whole if aliasing is None else aliasing.noted_on(whole)


def fit_smooths(training: Training, family: Family, options: Options) -> Fitted:
    """A fit whose encoder has smooths. It gives no warnings."""
    family = family.vetted(training.source).as_given()
    first = family.at(family.first_guess) if isinstance(family, ShapedFamily) and family.free else family
    problem = checked_problem(training.source, first, options)
    family, estimate = estimate_smooths(problem, family, training.encoder.smooths, options)
    return record_of(training, family, estimate, SMOOTHED)
