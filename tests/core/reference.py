"""The textbook formulas in NumPy and SciPy, sharing nothing with the kernel."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

import glmfast as gf

# mu, 1 - mu and d mu / d eta
INVERSES = {
    "identity": lambda e: (e, 1 - e, np.ones_like(e)),
    "log": lambda e: (np.exp(e), -np.expm1(e), np.exp(e)),
    "logit": lambda e: (special.expit(e), special.expit(-e), special.expit(e) * special.expit(-e)),
    "probit": lambda e: (special.ndtr(e), special.ndtr(-e), np.exp(-e * e / 2) / np.sqrt(2 * np.pi)),
    "cloglog": lambda e: (-np.expm1(-np.exp(e)), np.exp(-np.exp(e)), np.exp(e - np.exp(e))),
    "loglog": lambda e: (np.exp(-np.exp(-e)), -np.expm1(-np.exp(-e)), np.exp(-e - np.exp(-e))),
    "cauchit": lambda e: (np.arctan2(1, -e) / np.pi, np.arctan2(1, e) / np.pi, 1 / (np.pi * (1 + e * e))),
    "sqrt": lambda e: (e * e, 1 - e * e, 2 * e),
    "inverse": lambda e: (1 / e, 1 - 1 / e, -1 / e**2),
    "inverse_squared": lambda e: (e**-0.5, 1 - e**-0.5, -0.5 * e**-1.5),
    "negative_inverse": lambda e: (-1 / e, 1 + 1 / e, 1 / e**2),
    "power(0.4)": lambda e: (e**2.5, 1 - e**2.5, 2.5 * e**1.5),
}
LINKS = [gf.links.Power(0.4) if name.startswith("power") else gf.links.as_link(name) for name in INVERSES]

THETA, SHAPE, SPREAD = 2.0, 1.5, 0.2  # of the negative binomial, the Weibull, and the log-normal and inverse gamma


class Formulas(NamedTuple):
    """A compiled family, and how to check it."""

    make: Callable  # from a link
    draw: Callable  # from a generator and the means
    variance: Callable  # from mu and 1 - mu; where there is a `score`, it is one over that score's variance
    score: Callable | None = None  # in mu, if it is not (y - mu) / variance
    level_mean: Callable | None = None  # the best common mean, from a function that averages over each level


def _normal(rng, mu):
    return rng.normal(mu, 0.2 * np.abs(mu).mean())


def _bernoulli(rng, mu):
    return rng.random(len(mu)) < mu


def _poisson(rng, mu):
    return rng.poisson(mu)


_GAMMA = special.gamma(1 + 1 / SHAPE)
FAMILIES = {
    "Gaussian": Formulas(gf.Gaussian, _normal, lambda mu, rest: np.ones_like(mu)),
    "Binomial": Formulas(gf.Binomial, _bernoulli, lambda mu, rest: mu * rest),
    "Poisson": Formulas(gf.Poisson, _poisson, lambda mu, rest: mu),
    "Gamma": Formulas(gf.Gamma, lambda rng, mu: rng.gamma(3, mu / 3), lambda mu, rest: mu**2),
    "Exponential": Formulas(gf.Exponential, lambda rng, mu: rng.exponential(mu), lambda mu, rest: mu**2),
    "InverseGaussian": Formulas(gf.InverseGaussian, lambda rng, mu: rng.wald(mu, 3), lambda mu, rest: mu**3),
    "NegativeBinomial": Formulas(
        partial(gf.NegativeBinomial, THETA),
        lambda rng, mu: rng.poisson(rng.gamma(THETA, mu / THETA)),
        lambda mu, rest: mu + mu**2 / THETA,
    ),
    "Tweedie": Formulas(
        partial(gf.Tweedie, 1.5),
        lambda rng, mu: rng.gamma(rng.poisson(2 * np.sqrt(mu)), np.sqrt(mu) / 2),
        lambda mu, rest: mu**1.5,
    ),
    "QuasiPoisson": Formulas(gf.QuasiPoisson, _poisson, lambda mu, rest: mu),
    "QuasiBinomial": Formulas(gf.QuasiBinomial, _bernoulli, lambda mu, rest: mu * rest),
    "LogNormal": Formulas(
        lambda link: gf.LogNormal(link).at(SPREAD),
        lambda rng, mu: rng.lognormal(np.log(mu) - SPREAD / 2, SPREAD**0.5),
        lambda mu, rest: mu**2,
        lambda y, mu, s: (np.log(y / mu) + s / 2) / mu,
        lambda average, y: np.exp(average(np.log(y)) + SPREAD / 2),
    ),
    "InverseGamma": Formulas(
        lambda link: gf.InverseGamma(link).at(SPREAD),
        lambda rng, mu: mu / SPREAD / rng.gamma(1 + 1 / SPREAD, size=len(mu)),
        lambda mu, rest: mu**2,
        lambda y, mu, s: (1 + s) / mu - 1 / y,
        lambda average, y: (1 + SPREAD) / average(1 / y),
    ),
    "Weibull": Formulas(
        partial(gf.Weibull, SHAPE),
        lambda rng, mu: mu / _GAMMA * rng.weibull(SHAPE, len(mu)),
        lambda mu, rest: (mu / SHAPE) ** 2,
        lambda y, mu, s: SHAPE * ((y * _GAMMA / mu) ** SHAPE - 1) / mu,
        lambda average, y: _GAMMA * average(y**SHAPE) ** (1 / SHAPE),
    ),
    "Quasi (variance = mu^2(1-mu)^2)": Formulas(
        partial(gf.Quasi, "mu^2(1-mu)^2"),
        lambda rng, mu: special.expit(special.logit(mu.clip(1e-3, 1 - 1e-3)) + rng.normal(0, 0.5, len(mu))),
        lambda mu, rest: (mu * rest) ** 2,
    ),
    "Quasi (variance = mu^2)": Formulas(
        partial(gf.Quasi, "mu^2"),
        lambda rng, mu: rng.gamma(3, mu / 2.85) * (rng.random(len(mu)) < 0.95),
        lambda mu, rest: mu**2,
    ),
}


def formulas_of(family):
    return FAMILIES[family.label if family.name == "Quasi" else family.name]


def make_family(name, link):
    return FAMILIES[name].make(link)


def draw(rng, name, mu):
    return FAMILIES[name].draw(rng, mu).astype(float)


def level_means(family, y, group):
    """The mean that maximises each level's likelihood."""

    def average(values):
        return np.bincount(group, values) / np.bincount(group)

    return (formulas_of(family).level_mean or (lambda average, y: average(y)))(average, y)


def simulate(rng, family, n_rows, n_columns, strength=0.5):
    """X and y, with a true predictor inside the valid range."""
    X = rng.standard_normal((n_rows, n_columns)) + rng.standard_normal((n_rows, 1))
    signal = X @ rng.standard_normal(n_columns)
    centre = family.link(0.4)
    lower, upper = family.predictor_domain
    room = min(centre - lower, upper - centre, 4.0)
    mu = INVERSES[family.link.name](centre + strength * room * signal / np.abs(signal).max())[0]
    return X * rng.uniform(0.2, 5, n_columns) + rng.normal(0, 3, n_columns), formulas_of(family).draw(rng, mu) * 1.0


def row_terms(family, y, eta, weights=1.0):
    """Each row's score, working weight and squared Pearson residual."""
    with np.errstate(all="ignore"):
        mu, rest, dmu = INVERSES[family.link.name](eta)
        formulas = formulas_of(family)
        variance = formulas.variance(mu, rest)
        residual = y * rest - (1 - y) * mu if family.support.upper == 1 else y - mu
        if formulas.score:
            residual = formulas.score(y, mu, SPREAD / weights) * variance
        terms = residual * (dmu / variance), dmu * (dmu / variance), residual * (residual / variance)
    return [np.where((dmu == 0) | (variance == 0), 0.0, term) for term in terms]


def fisher_scoring(design, y, family, start, weights=1.0, offset=0.0):
    """Coefficients and standard errors, from a start that is close enough not to need a line search."""
    coef = np.array(start, float)
    for _ in range(500):
        score, working, pearson = row_terms(family, y, design @ coef + offset)
        q, r = np.linalg.qr(design * np.sqrt(weights * working)[:, None])
        whitened = q.T @ (weights * score / np.sqrt(weights * working))
        coef += np.linalg.solve(r, whitened)
        if whitened @ whitened < 1e-24 * np.sum(weights * pearson):
            break
    dispersion = 1 if family.fixed_dispersion else np.sum(weights * pearson) / (len(y) - len(coef))
    return coef, np.sqrt(dispersion) * np.linalg.norm(np.linalg.inv(r), axis=1)


def pulls(family, y):
    """+1 or -1 where a row's likelihood keeps rising as eta goes to that infinity, else 0."""
    sign = np.zeros(len(y))
    for end, direction in zip(family.predictor_domain, (-1, 1), strict=True):
        if np.isinf(end):
            with np.errstate(all="ignore"):
                near, limit = INVERSES[family.link.name](direction * np.array([2.0, 1e300]))[0]
            if abs(limit) < 1e100:
                limit = round(limit, 6)
                sign[y >= limit if limit > near else y <= limit] = direction
    return sign


def separated_rows(design, sign):
    """A mask of the rows that some direction of falling deviance moves, by one linear programme on all rows."""
    n_rows, n_coef = design.shape
    free = sign != 0
    if not free.any():
        return free
    design = np.linalg.qr(design)[0] * np.sqrt(n_rows)
    count = free.sum()
    result = optimize.linprog(
        np.r_[np.zeros(n_coef), -np.ones(count)],
        np.c_[-sign[free, None] * design[free], np.eye(count)],
        np.zeros(count),
        np.c_[design[~free], np.zeros((n_rows - count, count))],
        np.zeros(n_rows - count),
        [(None, None)] * n_coef + [(0, 1)] * count,
    )
    free[free] = result.x[n_coef:] > 0.5
    return free


def has_valid_coefficients(design, offset, domain):
    sides = [(side, end) for side, end in zip((1, -1), domain, strict=True) if np.isfinite(end)]
    rows = np.vstack([np.c_[-side * design, np.ones(len(design))] for side, _ in sides])
    limits = np.concatenate([side * (offset - end) for side, end in sides])
    bounds = [(None, None)] * design.shape[1] + [(None, 1)]
    return optimize.linprog(np.r_[np.zeros(design.shape[1]), -1], rows, limits, bounds=bounds).x[-1] > 1e-9
