"""Small random models, and the textbook formulas on dense matrices that they are checked against."""

import warnings
from types import SimpleNamespace

import numpy as np
from hypothesis import strategies as st

import glmfast as gf

FAMILIES = [
    gf.Gaussian(),
    gf.Binomial(),
    gf.Binomial("cloglog"),
    gf.Poisson(),
    gf.Poisson("sqrt"),
    gf.Gamma(),
    gf.Gamma("log"),
    gf.InverseGaussian("log"),
    gf.NegativeBinomial(3),
    gf.Tweedie(1.5),
]


def quietly(call, *args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return call(*args, **options)


def simulate(family, seed, n_rows=120):
    """Uncentred columns, an offset, whole prior weights with some zeros, and frequencies."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 3))
    centre = family.link(0.4 if family.name == "Binomial" else 4.0)
    size = 0.15 * abs(centre) if family.predictor_domain.restricted else 0.4
    offset = size * rng.uniform(-0.5, 0.5, n_rows)
    weights, repeats = rng.integers(1, 5, n_rows).astype(float), rng.integers(1, 4, n_rows)
    mu = family.link.inverse(centre + size * X @ [1, -0.7, 0.2] + offset)
    y = family.sample(mu, dispersion=1 if family.fixed_dispersion else 0.1, weights=weights, seed=rng)
    weights[:3] = 0
    X = X * [1, 10, 0.1] + [5, 100, 0]
    fit = gf.fit(X, y, family, weights=weights, freq_weights=repeats, offset=offset)
    return SimpleNamespace(X=X, y=y, weights=weights, repeats=repeats, offset=offset, fit=fit, family=family)


models = st.builds(simulate, st.sampled_from(FAMILIES), st.integers(0, 1000))


def written_out(case):
    """Every figure, with each present row repeated in full."""
    rows = np.repeat(np.arange(len(case.y)), case.repeats * (case.weights > 0))
    X, y, weights = np.c_[np.ones(len(rows)), case.X[rows]], case.y[rows], case.weights[rows]
    eta = X @ case.fit.params + case.offset[rows]
    mu, dmu = case.family.link.inverse(eta), case.family.link.inverse_derivative(eta)
    variance = case.family.variance(mu) / weights
    root = X * (np.abs(dmu) / np.sqrt(variance))[:, None]
    return SimpleNamespace(
        rows=rows,
        response=y - mu,
        working=(y - mu) / dmu,
        pearson=(y - mu) / np.sqrt(variance),
        leverage=(np.linalg.qr(root)[0] ** 2).sum(axis=1),
        root=root,
        scaled_residuals=np.sign(dmu) * (y - mu) / np.sqrt(variance),
        bread=np.linalg.inv(root.T @ root),
        scores=X * ((y - mu) * dmu / variance)[:, None],
    )


def refit(case, X, offset=0.0, **options):
    given = {"weights": case.weights, "freq_weights": case.repeats, "offset": case.offset + offset}
    return gf.fit(X, case.y, case.family, **given, **options)


def zero_cell():
    """Counts in three groups, of which the last has only zeros."""
    group, y = np.repeat([0, 1, 2], 6), np.array([3, 1, 4, 1, 5, 2, 6, 5, 3, 5, 8, 9, 0, 0, 0, 0, 0, 0.0])
    X = np.c_[group == 1, group == 2].astype(float)
    return X, y, quietly(gf.fit, X, y, gf.Poisson())


def on_the_edge():
    """Two groups under the log link, of which the second has only events."""
    x, y = np.repeat([0.0, 1.0], 10), np.r_[np.ones(4), np.zeros(6), np.ones(10)]
    return x, y, quietly(gf.fit, x, y, gf.Binomial("log"))
