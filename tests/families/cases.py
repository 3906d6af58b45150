"""Families with their SciPy densities, and families and links as a user would write them."""

from math import inf

import numpy as np
from scipy import special, stats

import glmfast as gf


def tweedie_series(y, mu, dispersion, power):
    """A Poisson mixture of gammas, summed term by term."""
    y, mu, dispersion = (values[..., None] for values in np.broadcast_arrays(y, mu, dispersion))
    rate, counts = mu ** (2 - power) / (dispersion * (2 - power)), np.arange(1, 200)
    shape, scale = counts * (2 - power) / (power - 1), dispersion * (power - 1) * mu ** (power - 1)
    terms = stats.poisson.logpmf(counts, rate) + stats.gamma.logpdf(np.where(y > 0, y, 1), shape, scale=scale)
    return np.where(y[..., 0] > 0, special.logsumexp(terms, axis=-1), -rate[..., 0])


# Each family's log density, of y, mu, the dispersion and the weight.
DENSITIES = {
    gf.Gaussian(): lambda y, mu, d, w: stats.norm.logpdf(y, mu, np.sqrt(d / w)),
    gf.Binomial(): lambda y, mu, d, w: stats.binom.logpmf(np.rint(y * w), w, mu),
    gf.Poisson(): lambda y, mu, d, w: w * stats.poisson.logpmf(y, mu),
    gf.NegativeBinomial(1.7): lambda y, mu, d, w: w * stats.nbinom.logpmf(y, 1.7, 1.7 / (1.7 + mu)),
    gf.Gamma("log"): lambda y, mu, d, w: stats.gamma.logpdf(y, w / d, scale=mu * d / w),
    gf.Exponential("log"): lambda y, mu, d, w: stats.gamma.logpdf(y, w, scale=mu / w),
    gf.InverseGaussian("log"): lambda y, mu, d, w: stats.invgauss.logpdf(y, mu * d / w, scale=w / d),
    gf.Tweedie(1.4): lambda y, mu, d, w: tweedie_series(y, mu, d / w, 1.4),
    gf.LogNormal(): lambda y, mu, d, w: stats.lognorm.logpdf(y, np.sqrt(d / w), scale=mu * np.exp(-d / w / 2)),
    gf.InverseGamma(): lambda y, mu, d, w: stats.invgamma.logpdf(y, 1 + w / d, scale=mu * w / d),
    gf.Weibull(1.8): lambda y, mu, d, w: w * stats.weibull_min.logpdf(y, 1.8, scale=mu / special.gamma(1 + 1 / 1.8)),
}


def dispersion_for(family):
    return 1.0 if family.fixed_dispersion else 0.4


def simulated(family, n=120, seed=0, weighted=False):
    """X, y, and the arguments that weight the rows: whole numbers, some of them zero."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 2))
    mu = np.exp(0.5 + X @ [0.6, -0.3])
    weights = rng.integers(1, 5, n).astype(float) if weighted else 1.0
    counts = isinstance(family, gf.Poisson | gf.NegativeBinomial)
    mu = mu / (1 + mu) if family.mean_domain[1] == 1 else mu
    y = family.sample(mu, dispersion=dispersion_for(family), weights=1.0 if counts else weights, seed=rng)
    if not weighted:
        return X, y, {}
    weights[3], y[3] = 0, np.nan
    return X, y, {"weights": weights, "freq_weights": rng.integers(0, 4, n).astype(float)}


def total_loglike(density, y, mu, dispersion, weights=1.0, freq_weights=1.0):
    y, mu, weights, repeats = np.broadcast_arrays(y, mu, weights, freq_weights)
    rows = weights * repeats > 0
    return repeats[rows] @ density(y[rows], mu[rows], dispersion, weights[rows])


def curvature(function, x, step=1e-4):
    """Minus the matrix of second differences."""
    steps = step * np.eye(len(x))
    corners = [
        [function(x + a + b) - function(x + a - b) - function(x - a + b) + function(x - a - b) for a in steps]
        for b in steps
    ]
    return np.array(corners) / (-4 * step**2)


def maximise(function, start):
    """BFGS, polished by a Newton step on differences."""
    from scipy.optimize import minimize

    x = minimize(lambda x: -function(x), start, method="BFGS", jac="3-point").x
    slope = [(function(x + step) - function(x - step)) / 2e-5 for step in 1e-5 * np.eye(len(x))]
    return x + np.linalg.solve(curvature(function, x), slope)


class MyLog(gf.Link):
    mean_domain = (0, inf)

    def __call__(self, mu):
        return np.log(mu)

    def inverse(self, eta):
        return np.exp(eta)

    def derivative(self, mu):
        return 1 / mu


class MyLogit(gf.Link):
    mean_domain = (0, 1)

    def __call__(self, mu):
        return special.logit(mu)

    def inverse(self, eta):
        return special.expit(eta)

    def inverse_derivative(self, eta):
        return special.expit(eta) * special.expit(-eta)


class MySqrt(gf.Link):
    mean_domain = predictor_domain = (0, inf)

    def __call__(self, mu):
        return np.sqrt(mu)

    def inverse(self, eta):
        return eta**2

    def inverse_derivative(self, eta):
        return 2 * eta


class MyGamma(gf.Family):
    mean_domain, default_link = (0, inf), "log"

    def loglike(self, y, mu, dispersion):
        shape = 1 / dispersion
        return shape * (np.log(shape * y / mu) - y / mu) - np.log(y) - special.gammaln(shape)


class MyFullGamma(MyGamma):
    def score(self, y, mu):
        return (y - mu) / mu**2

    def hessian(self, y, mu):
        return (mu - 2 * y) / mu**3

    def variance(self, mu):
        return mu**2

    def distribution(self, mu, dispersion):
        return stats.gamma(1 / dispersion, scale=mu * dispersion)


class MyPoisson(gf.Family):
    mean_domain, support, default_link = (0, inf), (0, inf), "log"

    def loglike(self, y, mu):
        return stats.poisson.logpmf(y, mu)

    def distribution(self, mu, dispersion):
        return stats.poisson(mu)


class MyBernoulli(gf.Family):
    mean_domain, default_link = (0, 1), "logit"

    def loglike(self, y, mu):
        return y * np.log(mu) + (1 - y) * np.log1p(-mu)


class MyWeibull(gf.Family):
    """Its likelihood does not peak at mu = y."""

    mean_domain, default_link = (0, inf), "log"

    def loglike(self, y, mu):
        hazard = (y * special.gamma(1 + 1 / 1.8) / mu) ** 1.8
        return np.log(1.8 * hazard / y) - hazard


class StudentT(gf.Family):
    def __init__(self, scale, link=None):
        self.scale = scale
        super().__init__(link)

    def loglike(self, y, mu):
        return stats.t.logpdf(y, 3, mu, self.scale)
