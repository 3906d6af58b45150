"""Posteriors by brute force: SciPy's densities on a dense tensor grid. It shares no code with the package."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

LEVELS = [0.025, 0.5, 0.975]
INVERSES = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "cauchit": stats.cauchy.cdf,
    "sqrt": lambda eta: np.where(eta > 0, eta**2, np.nan),
    "inverse": lambda eta: 1 / eta,
    "inverse_squared": lambda eta: eta**-0.5,
}


def _log_normal(y, mu, w, tau):
    variance = 1 / (w * tau)
    return stats.norm.logpdf(np.log(y), np.log(mu) - variance / 2, np.sqrt(variance)) - np.log(y)


# Functions of y, mu, the weight and the one hyperparameter. They give NaN for a mean that is not valid.
DENSITIES = {
    "Gaussian": lambda y, mu, w, tau: stats.norm.logpdf(y, mu, (w * tau) ** -0.5),
    "Gamma": lambda y, mu, w, tau: stats.gamma.logpdf(y, w * tau, scale=mu / (w * tau)),
    "InverseGaussian": lambda y, mu, w, tau: stats.invgauss.logpdf(y, mu / (w * tau), scale=w * tau),
    "Exponential": lambda y, mu, w, _: stats.expon.logpdf(y, scale=mu),
    "Binomial": lambda y, mu, w, _: stats.binom.logpmf(np.rint(y * w), w, mu),
    "Poisson": lambda y, mu, w, _: w * stats.poisson.logpmf(y, mu),
    "NegativeBinomial": lambda y, mu, w, theta: w * stats.nbinom.logpmf(y, theta, theta / (theta + mu)),
    "LogNormal": _log_normal,
    "Weibull": lambda y, mu, w, _: stats.weibull_min.logpdf(y, 2.0, scale=mu / special.gamma(1.5)),
}


def axis(marginal, count, lower=None, upper=None, log=False):
    """Cell edges. The posterior under test only says where to put them, and they reach well beyond it."""
    low, left, middle, right, high = (np.log if log else np.array)(marginal.quantile([1e-4, 0.16, 0.5, 0.84, 1 - 1e-4]))
    unit = right - left
    ends = (
        middle + 1.5 * (low - middle) if lower is None else lower,
        middle + 1.5 * (high - middle) if upper is None else upper,
    )
    return middle + unit * np.sinh(np.linspace(*np.arcsinh((np.array(ends) - middle) / unit), count + 1))


def figures(edges, masses, transform=np.array):
    """The mean, sd and quantiles of one margin."""
    from scipy.interpolate import CubicSpline

    values = transform(_middles(edges)[0])
    mean = masses @ values
    # The midpoint rule is exact for the total; a partial sum needs the slope at its end.
    totals = np.r_[0, masses.cumsum()]
    totals[1:-1] += np.diff(masses) / 24
    fine = np.linspace(0, len(masses), 4001)
    places, totals = (CubicSpline(np.arange(len(edges)), each)(fine) for each in (edges, totals))
    quantiles = transform(np.interp(LEVELS, np.maximum.accumulate(totals), places))
    return np.array([mean, np.sqrt(masses @ (values - mean) ** 2), *quantiles])


def _middles(edges):
    """Each cell's node and width, for the midpoint rule in the coordinate in which the edges are even."""
    from scipy.interpolate import CubicSpline

    spline, halves = CubicSpline(np.arange(len(edges)), edges), np.arange(len(edges) - 1) + 0.5
    return spline(halves), spline(halves, 1)


class Exact(NamedTuple):
    table: np.ndarray  # `figures` for each coefficient, then for any hyperparameter
    log_marginal_likelihood: float
    params: np.ndarray  # the grid's points, in rows
    hyper: np.ndarray
    masses: np.ndarray  # hyper x points


def posterior(density, link, X, y, axes, *, hyper=None, weights=1.0, offset=0.0, mean=0.0, precision=None, repeats=1.0):
    """`X` holds any intercept. `hyper` is the edges of the log hyperparameter, and its gamma prior's shape and rate."""
    precision = np.r_[0, [0.001] * (len(axes) - 1)] if precision is None else np.asarray(precision, float)
    nodes, widths = zip(*map(_middles, axes), strict=True)
    params = np.stack(np.meshgrid(*nodes, indexing="ij"), -1).reshape(-1, len(axes))
    base = sum(np.log(each) for each in np.meshgrid(*widths, indexing="ij")).ravel()
    proper = precision > 0
    base = base + stats.norm.logpdf((params - mean)[:, proper], 0, precision[proper] ** -0.5).sum(1)
    values, prior = np.ones(1), np.zeros(1)
    if hyper is not None:
        t, steps = _middles(hyper[0])
        values = np.exp(t)
        prior = stats.gamma.logpdf(values, hyper[1], scale=1 / hyper[2]) + t + np.log(steps)
    with np.errstate(all="ignore"):
        mu = INVERSES[link](params @ X.T + offset)
        joint = (
            np.array([(repeats * density(y, mu, weights, value)).sum(1) for value in values]) + base + prior[:, None]
        )
    joint[np.isnan(joint)] = -np.inf
    total = special.logsumexp(joint)
    masses = np.exp(joint - total)
    cube = masses.sum(0).reshape([len(each) for each in nodes])
    table = [figures(edges, np.moveaxis(cube, j, 0).reshape(len(edges) - 1, -1).sum(1)) for j, edges in enumerate(axes)]
    if hyper is not None:
        table.append(figures(hyper[0], masses.sum(1), np.exp))
    return Exact(np.array(table), total, params, values, masses)


def table_of(post):
    return np.vstack([post.summary_fixed.to_numpy()[:, :5], post.summary_hyperpar.to_numpy()[:, :5]])


def errors(got, want):
    """In posterior standard deviations."""
    return np.abs(got - want) / want[:, 1:2]
