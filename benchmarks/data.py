"""Simulated inputs that several benchmarks share."""

import numpy as np

import glmfast as gf


def covariates(rng: np.random.Generator, n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Correlated columns with their own means and scales, and a signal of standard deviation 1/2 that they explain."""
    X = rng.standard_normal((n_rows, n_columns))
    X *= 0.8
    X += 0.6 * rng.standard_normal((n_rows, 1))
    signal = X @ rng.standard_normal(n_columns)
    scales = rng.uniform(0.5, 20, n_columns)
    X *= scales
    X += rng.normal(0, 2, n_columns) * scales
    return X, 0.5 * signal / signal.std()


def response(rng: np.random.Generator, family: gf.Family, signal: np.ndarray) -> np.ndarray:
    """A draw from `family` around a predictor that stays inside its valid range."""
    lower, upper = family.predictor_domain
    centre = family.link(0.4) if family.predictor_domain.restricted else 0.0
    room = 0.9 * min(centre - lower, upper - centre)
    mu = family.link.inverse(centre + room * signal / np.abs(signal).max() if room < np.inf else signal - 0.5)
    draws = {
        "Gaussian": lambda: rng.normal(mu),
        "Binomial": lambda: rng.random(len(mu)) < mu,
        "Poisson": lambda: rng.poisson(mu),
        "Gamma": lambda: rng.gamma(2, mu / 2),
        "Exponential": lambda: rng.exponential(mu),
        "InverseGaussian": lambda: rng.wald(mu, 3),
        "NegativeBinomial": lambda: rng.poisson(rng.gamma(2, mu / 2)),
        "Tweedie": lambda: rng.gamma(rng.poisson(np.sqrt(mu)), np.sqrt(mu)),  # power 1.5
    }
    return draws[family.name.removeprefix("Quasi")]().astype(float)


def dense(n_rows: int, n_columns: int, family: gf.Family, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """X in C order, and y."""
    rng = np.random.default_rng(seed)
    X, signal = covariates(rng, n_rows, n_columns)
    return X, response(rng, family, signal)
