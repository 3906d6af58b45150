"""The models written out plainly, from the textbook densities, for SciPy and for mpmath."""

from types import SimpleNamespace

import mpmath
import numpy as np
import pandas as pd
from scipy import optimize, special

import glmfast as gf

NUMPY = SimpleNamespace(
    exp=np.exp, log=np.log, lgamma=special.gammaln, ncdf=special.ndtr, atan=np.arctan, pi=np.pi, where=np.where
)
MPMATH = SimpleNamespace(
    exp=mpmath.exp,
    log=mpmath.log,
    lgamma=mpmath.loggamma,
    ncdf=mpmath.ncdf,
    atan=mpmath.atan,
    pi=mpmath.pi,
    where=lambda condition, first, second: first if condition else second,
)
COUNTS = "Poisson", "NegativeBinomial"


def inverse_link(m, name, eta):
    return {
        "identity": lambda: eta,
        "log": lambda: m.exp(eta),
        "inverse": lambda: 1 / eta,
        "sqrt": lambda: eta * eta,
        "logit": lambda: 1 / (1 + m.exp(-eta)),
        "probit": lambda: m.ncdf(eta),
        "cloglog": lambda: 1 - m.exp(-m.exp(eta)),
        "loglog": lambda: m.exp(-m.exp(-eta)),
        "cauchit": lambda: 0.5 + m.atan(eta) / m.pi,
    }[name]()


def log_density(m, name, y, mu, s):
    """At the dispersion s."""
    k = 1 / s
    if name == "Poisson":
        return y * m.log(mu) - mu - m.lgamma(y + 1)
    if name == "NegativeBinomial":
        return m.lgamma(y + k) - m.lgamma(k) - m.lgamma(y + 1) + k * m.log(k / (k + mu)) + y * m.log(mu / (k + mu))
    if name == "Gaussian":
        return -(k * (y - mu) ** 2 + m.log(2 * m.pi * s)) / 2
    if name == "Gamma":
        return k * m.log(k * y / mu) - k * y / mu - m.log(y) - m.lgamma(k)
    if name == "InverseGaussian":
        return -(k * (y - mu) ** 2 / (mu * mu * y) + m.log(2 * m.pi * s * y**3)) / 2
    if name == "LogNormal":
        return -(k * (m.log(y / mu) + s / 2) ** 2 + m.log(2 * m.pi * s)) / 2 - m.log(y)
    a, b = mu * k, (1 - mu) * k
    return m.lgamma(k) - m.lgamma(a) - m.lgamma(b) + (a - 1) * m.log(y) + (b - 1) * m.log(1 - y)


def loglike(m, family, y, eta, zero=None, dispersion=0, weights=1):
    """Of a response of numbers, given its predictors."""
    density = getattr(family, "family", family)
    name, mu = density.name, inverse_link(m, density.link.name, eta)
    counted, s = name in COUNTS, m.exp(dispersion)
    s, repeats = (s, weights) if counted else (s / weights, 1)
    if zero is None:
        return repeats * log_density(m, name, y, mu, s)
    chance, rest = inverse_link(m, "logit", zero), inverse_link(m, "logit", -zero)
    positive = m.log(rest) + log_density(m, name, m.where(y == 0, 0.5, y), mu, s)
    own_zero = m.exp(log_density(m, name, 0 * y, mu, s)) if counted else 0
    if isinstance(family, gf.Hurdle):
        return repeats * m.where(y == 0, m.log(chance), positive - m.log(1 - own_zero))
    return repeats * m.where(y == 0, m.log(chance + rest * own_zero), positive)


def table(seed=0, n=400):
    """Covariates, and a response for each kind of model."""
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(3, 1, n), rng.normal(size=n), rng.integers(3, size=n)
    eta, kept = 0.5 * (x - 3) + 0.3 * g, rng.random(n) > special.expit(z - 0.7)
    mu, s, p = np.exp(eta + 0.5), np.exp(0.5 * z - 1), special.expit(eta)
    utilities = np.c_[0 * x, eta, z - eta] + rng.gumbel(size=(n, 3))
    columns = {
        "x": x,
        "z": z,
        "g": np.array(["a", "b", "c"])[g],
        "w": rng.integers(1, 4, n).astype(float),
        "id": rng.integers(60, size=n),
        "mode": np.array(["bus", "car", "train"])[utilities.argmax(axis=1)],
        "grade": np.digitize(eta + rng.logistic(size=n), [-1, 0.3, 1.5]),
        "count": rng.poisson(rng.gamma(2, mu / 2)) * kept,
        "amount": (amount := rng.gamma(1 / s, mu * s)),
        "cost": amount * kept,
        "share": (share := rng.beta(4 * p / s, 4 * (1 - p) / s)),
        "some": share * kept,
    }
    return pd.DataFrame(columns)


MODELS = {
    "multinomial": ("mode", gf.Multinomial(), {}),
    "ordinal": ("grade", gf.Ordinal(), {}),
    "ordinal cloglog": ("grade", gf.Ordinal("cloglog"), {}),
    "beta": ("share", gf.Beta(), {"dispersion": "~ z"}),
    "gaussian": ("amount", gf.Gaussian(), {"dispersion": "~ z"}),
    "gamma": ("amount", gf.Gamma("log"), {"dispersion": "~ z"}),
    "negative binomial": ("count", gf.NegativeBinomial(), {"dispersion": "~ z"}),
    "inflated poisson": ("count", gf.ZeroInflated(gf.Poisson()), {"zero": "~ z"}),
    "inflated negative binomial": ("count", gf.ZeroInflated(gf.NegativeBinomial()), {"zero": "~ z"}),
    "hurdle negative binomial": ("count", gf.Hurdle(gf.NegativeBinomial()), {"zero": "~ z"}),
    "hurdle log-normal": ("cost", gf.Hurdle(gf.LogNormal()), {"zero": "~ z", "dispersion": "~ z"}),
    "hurdle beta": ("some", gf.Hurdle(gf.Beta("probit")), {"zero": "~ z"}),
}


def fitted(name, data, terms="x + g", **options):
    response, family, parts = MODELS[name]
    return gf.glm(f"{response} ~ {terms}", data, family, **parts | options)


def predictor(params, data, prefix):
    columns = {"Intercept": 1.0, "x": data.x, "z": data.z, "g[T.b]": data.g == "b", "g[T.c]": data.g == "c"}
    parts = [params[prefix + name] * np.asarray(values) for name, values in columns.items() if prefix + name in params]
    return sum(parts, np.zeros(len(data))) if parts else None


def probabilities(family, params, data):
    """A column for each category."""
    if isinstance(family, gf.Multinomial):
        etas = (predictor(params, data, f"{level}~") for level in ("bus", "car", "train"))
        return special.softmax([np.zeros(len(data)) if eta is None else eta for eta in etas], axis=0).T
    cuts = np.array([value for name, value in params.items() if "|" in name])
    below = inverse_link(NUMPY, family.link.name, cuts - predictor(params, data, "")[:, None])
    return np.diff(below, axis=1, prepend=0, append=1)


def row_loglikes(name, params, data, weights=1.0):
    """`params` is a dict by the names of a fit's coefficients."""
    response, family, _ = MODELS[name]
    if response in ("mode", "grade"):
        codes = np.unique(data[response], return_inverse=True)[1]
        return weights * np.log(probabilities(family, params, data)[np.arange(len(data)), codes])
    eta, zero, dispersion = (predictor(params, data, prefix) for prefix in ("", "zero~", "dispersion~"))
    return loglike(
        NUMPY, family, data[response].to_numpy(), eta, zero, 0 if dispersion is None else dispersion, weights
    )


def responses(name, params, data):
    """The mean, or the probabilities, as columns."""
    response, family, _ = MODELS[name]
    if response in ("mode", "grade"):
        return probabilities(family, params, data)
    eta, zero, dispersion = (predictor(params, data, prefix) for prefix in ("", "zero~", "dispersion~"))
    mean = inverse_link(NUMPY, family.link.name, eta) * (1 if zero is None else special.expit(-zero))
    if name == "hurdle negative binomial":
        mean /= 1 - np.exp(log_density(NUMPY, "NegativeBinomial", 0, np.exp(eta), np.exp(dispersion)))
    return mean[:, None]


def jacobian(function, params, step=1e-5):
    """Central differences in each value of a dict, along a new last axis."""
    sides = ([function(params | {name: value + side}) for side in (step, -step)] for name, value in params.items())
    return np.stack([(up - down) / (2 * step) for up, down in sides], axis=-1)


def search(function, names, starts):
    """The highest value of a function of a dict that BFGS finds from any of the starts, and where."""

    def loss(values):
        with np.errstate(all="ignore"):
            return -np.nan_to_num(function(dict(zip(names, values, strict=True))), nan=-1e10, neginf=-1e10)

    best = min((optimize.minimize(loss, start, method="BFGS") for start in starts), key=lambda found: found.fun)
    return -best.fun, best.x
