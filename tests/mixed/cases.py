"""Tables with random effects, and their likelihoods by routes that share nothing with the package's."""

import numpy as np
import pandas as pd
from scipy import integrate, optimize, stats

import glmfast as gf


def table(family, seed=0, n_levels=12, size=8, spread=0.5, slope=0.0, crossed=0.0, centre=0.3, dispersion=0.3):
    """Uneven levels of g in shuffled rows, with a second factor h and whole weights w."""
    rng, n_rows = np.random.default_rng(seed), n_levels * size
    g = rng.permutation(np.r_[np.arange(n_levels), rng.integers(0, n_levels, n_rows - n_levels)])
    h, x = rng.integers(0, 5, n_rows), rng.uniform(-1, 1, n_rows)
    first, second = rng.uniform(-1.7, 1.7, (2, n_levels))
    eta = (
        centre
        + spread * (0.5 * x + first[g])
        + slope * (second + first / 2)[g] * x
        + crossed * np.linspace(-1, 1, 5)[h]
    )
    y = family.sample(family.link.inverse(eta), dispersion=1.0 if family.fixed_dispersion else dispersion, seed=rng)
    return pd.DataFrame({"y": y, "x": x, "g": g, "h": h, "w": rng.integers(1, 4, n_rows) * 1.0})


def by_quadrature(density, family, rows, params, deviation):
    """The log-likelihood of y ~ x + (1 | g), by QUADPACK over the valid range. `density` is of y and mu."""
    total, (lower, upper) = 0.0, family.predictor_domain
    for _, own in rows.groupby("g"):
        y, fixed = own.y.to_numpy(), params[0] + params[1] * own.x.to_numpy()
        ends = max(lower - fixed.min(), -9 * deviation), min(upper - fixed.max(), 9 * deviation)

        def integrand(effect, y=y, fixed=fixed):
            return np.exp(density(y, family.link.inverse(fixed + effect)).sum() - (effect / deviation) ** 2 / 2)

        points = np.linspace(*ends, 5)[1:-1]
        total += np.log(integrate.quad(integrand, *ends, points=points, epsabs=0, epsrel=1e-8)[0])
    return total - rows.g.nunique() * np.log(deviation * np.sqrt(2 * np.pi))


def dense_effects(fit, rows):
    """Z and the covariance of all the effects, as whole matrices."""
    from scipy.linalg import block_diag

    columns, blocks = [], []
    for name, covariance in fit.variances.items():
        codes = rows.groupby(name.split(":")).ngroup().to_numpy()
        values = rows.assign(Intercept=1.0)[covariance.columns].to_numpy()
        columns.append((np.eye(codes.max() + 1)[codes][:, :, None] * values[:, None]).reshape(len(rows), -1))
        blocks.append(np.kron(np.eye(codes.max() + 1), covariance))
    return np.hstack(columns), block_diag(*blocks)


def poisson_laplace(y, fixed, Z, covariance):
    """Laplace's approximation under the log link, with the modes and their covariance."""
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(values.clip(0))
    A = Z @ root

    def information(u):
        return A.T * np.exp(fixed + A @ u) @ A + np.eye(len(u))

    u = optimize.root(
        lambda u: u - A.T @ (y - np.exp(fixed + A @ u)), np.zeros(len(root)), jac=information, tol=1e-13
    ).x
    value = stats.poisson.logpmf(y, np.exp(fixed + A @ u)).sum() - u @ u / 2 - np.linalg.slogdet(information(u))[1] / 2
    return value, root @ u, root @ np.linalg.solve(information(u), root.T)


def linear_fit(y, X, V, reml):
    """The log-likelihood, the coefficients and their covariance, by generalised least squares."""
    precision = np.linalg.inv(V)
    covariance = np.linalg.inv(X.T @ precision @ X)
    params = covariance @ X.T @ precision @ y
    value = stats.multivariate_normal.logpdf(y, X @ params, V)
    return value + reml * np.linalg.slogdet(2 * np.pi * covariance)[1] / 2, params, covariance


def one_way(n_levels=6, size=5, spread=1.0, seed=0):
    """A balanced layout with a treatment between levels, for which analysis of variance is exact."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(n_levels), size)
    y = 10 + rng.normal(0, spread, n_levels)[g] + rng.normal(size=len(g))
    return pd.DataFrame({"y": y, "g": g, "treated": g % 2 * 1.0, "dose": np.tile(np.arange(size), n_levels) * 1.0})


POISSON, GAUSSIAN = gf.Poisson(), gf.Gaussian()
