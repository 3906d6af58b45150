"""Small panels, and their fits on dummies by routes that share nothing with the absorbed solver."""

import warnings

import numpy as np
import pandas as pd
from scipy import optimize, sparse

import glmfast as gf


def quietly(function, *args, **options):
    with warnings.catch_warnings():
        for category in (gf.SeparationWarning, gf.AliasedWarning):
            warnings.simplefilter("ignore", category)
        return function(*args, **options)


def panel(n_rows=600, n_levels=(30, 8, 4), seed=0):
    """Factors a, b, c, regressors x and z, and a response for each kind of family."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.integers(size, size=n_rows) for name, size in zip("abc", n_levels, strict=False)})
    effects = sum(rng.normal(0, 0.3, size)[table[name]] for name, size in zip("abc", n_levels, strict=False))
    x, z = rng.normal(size=(2, n_rows)) + effects
    mu = np.exp(1 + effects + 0.2 * x - 0.1 * z)
    return table.assign(
        x=x,
        z=z,
        w=rng.uniform(0.5, 2, n_rows),
        o=rng.uniform(0, 0.1, n_rows),
        count=rng.poisson(mu * rng.gamma(5, 0.2, n_rows)),
        size=mu * rng.gamma(8, 1 / 8, n_rows),
        event=(rng.logistic(size=n_rows) < effects + 0.5 * x).astype(int),
    )


def with_dummies(formula):
    terms, _, factors = formula.partition("|")
    return " + ".join([terms, *(f"C({name.strip()})" for name in factors.split("+"))])


def dummies(table, factors):
    return np.hstack([pd.get_dummies(table[name]).to_numpy(float) for name in factors])


def separated(design, pulls):
    """By a linear program: the most rows that one direction can move along their pull, with all others still."""
    n_rows, n_columns = design.shape
    moved = sparse.hstack([-design * pulls[:, None], sparse.eye(n_rows)]).tocsr()[pulls != 0]
    still = np.c_[design, np.zeros((n_rows, n_rows))][pulls == 0]
    bounds = [(None, None)] * n_columns + [(0, abs(pull)) for pull in pulls]
    cost = np.r_[np.zeros(n_columns), -np.ones(n_rows)]
    found = optimize.linprog(cost, moved, np.zeros(moved.shape[0]), still, np.zeros(len(still)), bounds)
    return found.x[n_columns:] > 0.5


def rows_that_stay(table, regressors, factors, pulls):
    stay = np.ones(len(table), bool)
    while stay.any():
        kept = table[stay]
        gone = np.any([~kept[name].duplicated(keep=False) for name in factors], axis=0)
        if not gone.any():
            gone = separated(np.c_[dummies(kept, factors), kept[regressors]], pulls[stay])
        if not gone.any():
            break
        stay[np.flatnonzero(stay)[gone]] = False
    return stay
