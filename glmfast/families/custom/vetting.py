"""Try out a link or a family written in Python, near the data, before anything is fitted with it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from glmfast.base.errors import DomainError
from glmfast.base.interval import Interval
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.data.tally import Fault, fault_in, merge_faults
from glmfast.families.calculus import checked_call, difference_step, from_line, rounded_inwards, to_line
from glmfast.families.checks import checked_tally
from glmfast.families.custom.derivatives import WELL_APART, best_means, call, find_form, slopes, unit_loglike
from glmfast.families.custom.formulas import Form, WrittenFormulas
from glmfast.families.definition import Definition
from glmfast.families.ranges import typical_mean
from glmfast.families.totals import PerRow

_SPREAD = np.array([0.0, -0.13, 0.11, -0.47, 0.53, -1.1, 0.9])  # about the typical mean, on a log or logit scale
_MOST_RESPONSES = 20  # that are tried, each at every mean
_SLOPE_SLACK = 1e-5  # the relative error that a central difference can have
_VARIANCE_SLACK = 1e-3  # wider, as the implied variance divides by such a difference
_ROUNDING = 1e-13  # the relative error that a user's formula can have


def _require(problem: str, given: np.ndarray, wanted: np.ndarray, slack: PerRow, **points: np.ndarray) -> None:
    """`problem` has places for the point and the two values."""
    wrong = ~(np.abs(given - wanted) <= slack) & np.isfinite(wanted + slack)
    if wrong.any():
        k = wrong.argmax()
        point = ", ".join(f"{name} = {values[k]:.6g}" for name, values in points.items())
        raise ValueError(problem.format(point, f"{given[k]:.6g}", f"{wanted[k]:.6g}"))


def _require_slope(
    name: str,
    of: str,
    given: np.ndarray,
    function: Callable[[np.ndarray], np.ndarray],
    step: PerRow,
    **points: np.ndarray,
) -> None:
    """The function's variable is the last of `points`. Two step sizes show how far the differences can be trusted."""
    *_, x = points.values()
    fine, coarse = ((function(x + h) - function(x - h)) / (2 * h) for h in (step, 3 * step))
    slack = _SLOPE_SLACK * np.abs(fine) + 10 * np.abs(fine - coarse) + _ROUNDING * (np.abs(function(x)) + 1) / step
    problem = f"{name} is not the derivative of {of}: at {{}} it gives {{}}, but the slope there is {{}}."
    _require(problem, given, fine, slack, **points)


def _vet_link(family: Definition, mu: np.ndarray) -> None:
    link, valid, name = family.link, family.valid, family.link.name

    def method(method_name: str) -> Callable[[np.ndarray], np.ndarray]:
        return partial(checked_call, f"{name}.{method_name}", getattr(link, method_name))

    eta, inverse = method("__call__")(mu), method("inverse")
    if not valid.predictors.contains(eta[0]) or not valid.predictors.contains(eta[np.isfinite(eta)]).all():
        k = valid.predictors.contains(eta).argmin()
        raise ValueError(
            f"{name} maps mu = {mu[k]:.6g} to {eta[k]:.6g}, but its domains say {valid.predictors.describe('eta')}. "
            "Check the link function, mean_domain and predictor_domain."
        )
    mu, eta = mu[np.isfinite(eta)], eta[np.isfinite(eta)]
    step = difference_step(valid.means, mu)
    problem = f"{name}.inverse does not invert the link: at {{}} it gives {{}}, but the mean is {{}}."
    _require(problem, inverse(eta), mu, 2e-3 * step, eta=eta)
    eta_step = np.abs(link(mu + step) - link(mu - step)) / 2
    checks = {
        "derivative": ("the link", method("__call__"), step, {"mu": mu}),
        "inverse_derivative": ("inverse", inverse, eta_step, {"eta": eta}),
        "inverse_second_derivative": ("inverse_derivative", method("inverse_derivative"), eta_step, {"eta": eta}),
    }
    link.derivative(mu)  # says so if neither derivative is defined
    for derivative, (of, function, size, point) in checks.items():
        if link.defines(derivative):
            _require_slope(f"{name}.{derivative}", of, method(derivative)(*point.values()), function, size, **point)

    eta = from_line(valid.predictors, np.linspace(-3, 3, 24))[0]
    mu = inverse(eta)
    turns = np.diff(mu, append=mu[-1]) * (1 if valid.increasing else -1) < -1e-9 * (1 + np.abs(mu))
    if (wrong := turns | ~((mu >= valid.means.lower) & (mu <= valid.means.upper))).any():
        raise ValueError(
            f"{name}.inverse must be monotone and give {valid.means.describe('mu')} all over its predictor_domain, "
            f"but fails at eta = {eta[wrong.argmax()]:.6g}. Set predictor_domain to the values that the link can take."
        )


def _unlikely_rows(family: Definition, mean: float, chunk: Chunk) -> Fault:
    y, bad = chunk.y, chunk.total_weights != 0
    if bad.any():
        with np.errstate(all="ignore"):
            best = rounded_inwards(family.mean_domain, y[bad])
            at_mean = unit_loglike(family, y[bad], np.full(len(best), mean))
            bad[bad.copy()] = ~np.isfinite(at_mean + unit_loglike(family, y[bad], best))
    return fault_in(chunk, bad, y)


def _vet_derivatives(family: Definition, y: np.ndarray, mu: np.ndarray, step: np.ndarray) -> None:
    name, loglike = family.name, partial(unit_loglike, family, y)

    def score(at: np.ndarray) -> np.ndarray:
        return slopes(family, y, at, step)[0]

    if family.defines("score"):
        _require_slope(f"{name}.score", "loglike in mu", score(mu), loglike, step, y=y, mu=mu)
    if family.defines("hessian"):
        hessian = call(family, "hessian", y, mu)
        _require_slope(f"{name}.hessian", "the score in mu", hessian, score, 10 * step, y=y, mu=mu)


def _vet_variance(family: Definition, y: np.ndarray, mu: np.ndarray, step: np.ndarray) -> None:
    """For an exponential family."""
    variance = np.where(np.abs(y - mu) > WELL_APART * step, y - mu, np.nan) / slopes(family, y, mu, step)[0]
    for method, wanted in (("variance", variance), ("information", 1 / variance)):
        if family.defines(method):
            problem = f"{family.name}.{method} does not match loglike: at {{}} it gives {{}}, but loglike implies {{}}."
            _require(problem, call(family, method, mu), wanted, _VARIANCE_SLACK * np.abs(wanted), mu=mu)


def _vet_dispersion(family: Definition, y: np.ndarray, mu: np.ndarray) -> None:
    def change(dispersion: float) -> tuple[np.ndarray, np.ndarray]:
        first, second = (call(family, "loglike", y, at, dispersion) for at in (mu, mu[::-1]))
        return (first - second) * dispersion, 1e-8 * (np.abs(first) + np.abs(second) + 1)

    (at_one, slack), at_other = change(1.0), change(0.37)[0]
    problem = (
        f"The dispersion must only divide the part of {family.name}.loglike that depends on mu, but at {{0}} that part "
        "times the dispersion moves from {2} to {1}. Keep any other parameter as a fixed attribute, and define "
        "loglike(self, y, mu)."
    )
    _require(problem, at_other, at_one, slack, y=y, mu=mu)


def vet_likelihood(family: Definition, known: Form | None, source: Source, y: np.ndarray, mu: np.ndarray) -> Form:
    """Raise if the likelihood is unsound, and return its form. `known` is that found on other rows, if any."""
    if np.ndim(family.loglike(np.resize(y, len(mu)), mu.copy(), *(() if family.fixed_dispersion else (1.0,)))) == 0:
        raise ValueError(f"{family.name}.loglike must return one value per row, not their sum.")
    if (fault := source.responses().reduce(partial(_unlikely_rows, family, mu[0]), merge_faults)).n_rows:
        raise DomainError(
            f"{family.name}.loglike is not finite where {fault.describe('y')}. Check that response, and that "
            f"mean_domain ({family.mean_domain.describe('mu')}) holds only means that the family allows."
        )
    ys, mus = (grid.ravel() for grid in np.meshgrid(y, mu))
    step = difference_step(family.mean_domain, mus, ys - mus)
    _vet_derivatives(family, ys, mus, step)
    # Some data are too plain to disprove a property, so none that other rows disproved comes back.
    found = find_form(family, y, mu)
    form = Form(*map(min, found, known or found))
    if form.exponential and len(y) > 1:
        _vet_variance(family, ys, mus, step)
    if family.defines("saturated_mean"):
        best, domain = best_means(family, form, y), family.mean_domain
        nudge = 30 * difference_step(domain, best, y - mu[0])
        peak, *sides = (unit_loglike(family, y, rounded_inwards(domain, best + k * nudge)) for k in (0, -1, 1))
        problem = f"{family.name}.saturated_mean does not maximise loglike: at {{}} it gives {{}}, and nearby {{}}."
        _require(problem, peak, np.fmax.reduce([peak, *sides]), 1e-9 * (1 + np.abs(peak)), y=y)
    if not family.fixed_dispersion:
        _vet_dispersion(family, ys, mus)
    return form


def _some_responses(chunk: Chunk) -> np.ndarray:
    y = chunk.y if chunk.present is None else chunk.y[chunk.present]
    return np.r_[y[:: 1 + len(y) // 16], y.min(), y.max()] if len(y) else y


def _thin_union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    both = np.union1d(first, second)
    return both if len(both) <= _MOST_RESPONSES else both[np.linspace(0, len(both) - 1, _MOST_RESPONSES).astype(int)]


def _points_near(source: Source, family: Definition) -> tuple[np.ndarray, np.ndarray]:
    """Some distinct responses, and some valid means, the typical one first."""
    tally, means = checked_tally(source, family), Interval(*family.valid.means)
    centre = typical_mean(means, tally.y_sum / tally.weight, tally.y_size / tally.weight)
    y = np.unique(source.responses().reduce(_some_responses, _thin_union))
    if means.restricted:
        return y, from_line(means, to_line(means, centre) + _SPREAD)[0]
    return y, centre + _SPREAD * (np.std(y) or 1.0)


def vet(family: Definition, formulas: WrittenFormulas | None, source: Source) -> Form | None:
    """Try out the link if it is written in Python, and any such `formulas`. Return the likelihood's form, if any."""
    y, mu = _points_near(source, family)
    with np.errstate(all="ignore"):
        if family.link.code is None:
            _vet_link(family, mu)
        return None if formulas is None else formulas.vet(source, y, mu)
