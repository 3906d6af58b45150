"""From encoded rows with smooths to a record."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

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
from glmfast.engine import driver, rank
from glmfast.engine.climb import Summit
from glmfast.engine.conclusion import with_sums
from glmfast.engine.estimate import Estimate, Smoothing
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem, centred_basis, checked_problem
from glmfast.engine.records import Constraints
from glmfast.engine.starts.valid import valid_start
from glmfast.families.base import Family
from glmfast.families.compiled import ShapedFamily
from glmfast.fitted.fitting import record_of
from glmfast.fitted.prediction import inestimable
from glmfast.fitted.record import Fitted
from glmfast.fitted.smooths import SMOOTHED
from glmfast.smooth.criterion import Penalties
from glmfast.smooth.search import Point, Search
from glmfast.smooth.shape import search_with_shape

_SAMPLED_ROWS = 20_000  # which are enough to scale the penalties
_FLAT = 1e-2  # a gradient of the criterion that is under this everywhere marks its peak, if rounding hides the rest
_HELD = 1e-6  # standard errors: a shape constraint with less slack than this holds the fit
_PERFECT = 0.1  # a deviance under this, in rows of typical weight, leaves no row in any doubt
_SEPARATED_BY_CURVES = (
    "its smooths separate the data, so the likelihood keeps rising as their penalties vanish. Look for a covariate "
    "that decides the response outright"
)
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


def _rough_information(problem: Problem) -> np.ndarray:
    """At a valid start. A sample of many rows will do, unless it misses some column."""
    basis, start, every = problem.basis, valid_start(problem), int(problem.tally.n_present // _SAMPLED_ROWS)
    information, own = np.zeros((basis.n_columns, basis.n_columns)), (basis.columns[:, None], basis.columns)
    if every > 1 and (sample := problem.source.thinned(every)) is not None:
        information[own] = problem.on(sample).sums(start, Want.EXPECTED).information * every
    if not (information.diagonal()[basis.columns] > 0).all():
        information[own] = problem.sums(start, Want.EXPECTED).information
    if not np.isfinite(information).all():
        check_design(problem.source)
    return information


def _prepared(problem: Problem, terms: Sequence[SmoothTerm]) -> tuple[Problem, np.ndarray, rank.Rank | None]:
    """The problem without its aliased columns, of which only those with no penalty can be, and a rough information."""
    basis, free, found = problem.basis, free_columns(terms, problem.basis), None
    information = _rough_information(problem)
    if free.any() and not solver.Factorisation(information[np.ix_(free, free)], rank.SOUND_RATIO).kept.all():
        found = rank.find_rank(_on_columns(problem, free))
        kept = np.isin(np.arange(basis.n_columns), np.setdiff1d(basis.columns, found.dropped))
        problem = _on_columns(problem, kept)
    return problem, information, found


def shape_constraints(terms: Sequence[SmoothTerm], basis: Basis) -> Constraints | None:
    """What holds each monotone term to its shape, on the user's coefficients."""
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
    dispersion: float,
    constraints: Constraints | None = None,
) -> Smoothing:
    """The degrees of freedom are the diagonal of F = (H + S)^-1 H, less what any active constraints take."""
    basis, matrix = found.covariance
    covariance, edf = basis.covariance_to_user(matrix), np.zeros(len(ridge))
    edf[basis.columns] = 1
    kept = basis._replace(shift=None).covariance_to_user(matrix)[basis.columns[:, None], basis.columns]
    flexibility = edf - np.square(covariance) @ ridge * ridge  # the diagonal of 2F - F F
    if constraints is not None:
        rows = constraints.rows
        errors = np.sqrt(dispersion * (rows @ covariance * rows).sum(axis=1))
        held = rows[rows @ found.params <= _HELD * errors]
        projection = covariance @ held.T @ np.linalg.solve(held @ covariance @ held.T, held)
        edf, covariance = edf - projection.diagonal(), covariance - projection @ covariance
    edf -= covariance.diagonal() * ridge
    ranks = np.array([flexibility[term.columns].sum() for term in terms if not term.random])
    information = np.zeros(covariance.shape)
    information[basis.columns[:, None], basis.columns] = solver.Factorisation(kept, 0).inverse()
    information -= np.diag(ridge)
    metrics = tuple(information[term.columns[:, None], term.columns] for term in terms if not term.random)
    return Smoothing(ridge, edf, ranks, metrics, dispersion)


def concluded(
    search: Search,
    summit: Summit[Point],
    found: Estimate,
    terms: Sequence[SmoothTerm],
    constraints: Constraints | None,
) -> Estimate:
    """The last fit, with what the search adds to it."""
    point, problem, failure = summit.found, search.problem, found.failure
    perfect = found.figures.deviance < _PERFECT * problem.tally.weight / problem.tally.nobs
    if problem.separable and perfect and search.penalties.vanish(summit.position):
        failure = failure or _SEPARATED_BY_CURVES
    if not (summit.settled or found.edge or (point.value > -np.inf and np.abs(point.gradient).max() < _FLAT)):
        failure = failure or _UNSETTLED
    ridge = search.penalties.weighted(summit.position).sum(axis=0)
    return found._replace(
        figures=found.figures._replace(n_iter=search.n_iter),
        failure=failure,
        smoothing=_smoothing(terms, found, ridge, point.dispersion, constraints),
    )


def best_fit(
    search: Search,
    family: Family,
    terms: Sequence[SmoothTerm],
    constraints: Constraints | None,
    refitting: bool = False,
) -> tuple[Family, Estimate]:
    """The family with every parameter known, and the estimate at the best penalties.

    The penalties are chosen with no regard to the `constraints`, to which the last fit is then held. With `refitting`,
    that estimate is sure to be the search's latest.
    """
    if isinstance(family, ShapedFamily) and family.free:
        family, summit, failure = search_with_shape(search, family)
    else:
        summit, failure = search.summit(search.approach()), None
    found, ridge = summit.found.estimate, search.penalties.weighted(summit.position).sum(axis=0)
    # On the edge the expected information is infinite, and would count every coefficient in full.
    final = Want.OBSERVED if family.observed_information or found.edge else Want.EXPECTED
    if refitting or constraints or (final == Want.EXPECTED and family.curvature == Curvature.GENERAL):
        found = search.fit(search.problem.with_family(family), ridge, final, constraints)
    found = found._replace(failure=found.failure or failure)
    return family, concluded(search, summit, found, terms, constraints)


def _estimate(
    problem: Problem, family: Family, terms: Sequence[SmoothTerm], options: Options
) -> tuple[Family, Estimate]:
    problem, information, aliasing = _prepared(problem, terms)
    constraints = shape_constraints(terms, problem.basis)
    search = Search(problem, Penalties.of(terms, information.diagonal()), options)
    if search.is_separated():
        family, found = _in_the_limit(search, family, terms)
    else:
        family, found = best_fit(search, family, terms, constraints)
    return family, found if aliasing is None else aliasing.noted_on(found)


def _without_separated(probe: np.ndarray, chunk: Chunk) -> Chunk:
    return chunk.without(inestimable(probe, chunk))


def _in_the_limit(search: Search, family: Family, terms: Sequence[SmoothTerm]) -> tuple[Family, Estimate]:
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
    family, finite = _estimate(rest, family, terms, options)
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
    return family, whole


def at_first_guess(family: Family) -> Family:
    """The family with any open shape at a value from which to start."""
    return family.at(family.first_guess) if isinstance(family, ShapedFamily) and family.free else family


def fit_smooths(training: Training, family: Family, options: Options) -> Fitted:
    """A fit whose encoder has smooths. It gives no warnings."""
    family = family.vetted(training.source).as_given()
    problem = checked_problem(training.source, at_first_guess(family), options)
    family, estimate = _estimate(problem, family, training.encoder.smooths, options)
    return record_of(training, family, estimate, SMOOTHED)
