"""Tables large enough for threads, conjugate gradients and their preconditioners, against sparse direct solves."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

import glmfast as gf
from glmfast.effects import laplacian
from glmfast.effects.kernels import levels
from tests.absorbed.tables import quietly


def chain(n_firms=4000, per_firm=6, years=4):
    """Each worker spends the last year at the next firm, so the firms are connected only in a line."""
    rng = np.random.default_rng(0)
    worker, year = np.indices((n_firms * per_firm, years)).reshape(2, -1)
    firm = worker // per_firm + ((year == years - 1) & (worker % per_firm == 0))
    x = rng.normal(size=len(firm)) + np.sin(firm / 500)
    y = 1 + rng.poisson(np.exp(0.3 * x + np.cos(firm / 300)))
    return pd.DataFrame({"worker": worker, "firm": firm, "x": x, "y": y}).sample(frac=1, random_state=0)


def check_optimum(fit, table, factors):
    """The score is zero, and the variance is that of a direct solve."""
    mu = fit.fittedvalues.dropna()
    table = table.loc[mu.index]
    blocks = [
        sparse.csr_array((np.ones(len(table)), (np.arange(len(table)), pd.factorize(table[f])[0]))) for f in factors
    ]
    effects, x, mu = sparse.hstack(blocks).tocsr(), table["x"].to_numpy(), mu.to_numpy()
    information = effects.T @ sparse.diags_array(mu) @ effects
    factor = splu((information + sparse.diags_array(1e-14 * information.diagonal())).tocsc(), "MMD_AT_PLUS_A", 0)
    left = x - effects @ factor.solve(effects.T @ (mu * x))
    assert fit.converged and abs(left @ (table["y"] - mu)) < 1e-4
    assert np.abs(effects @ factor.solve(effects.T @ (table["y"] - mu))).max() < 1e-5
    assert fit.bse["x"] == pytest.approx((mu @ left**2) ** -0.5, rel=1e-6)


@pytest.mark.parametrize("most_work", [laplacian._MOST_WORK, 100])
def test_weakly_connected_factors(most_work, monkeypatch):
    monkeypatch.setattr(laplacian, "_MOST_WORK", most_work)  # the smaller makes it merge levels
    table = chain().eval("smooth = sin(firm / 700) + worker % 5 + 2 * x")
    with pytest.warns(gf.AliasedWarning, match="absorbed effects .* smooth"):
        fit = gf.glm("y ~ x + smooth | worker + firm", table, gf.Poisson())
    check_optimum(fit, table, ["worker", "firm"])
    assert fit.df_resid == fit.nobs - (len(fit.effects["worker"]) + len(fit.effects["firm"]) - 1) - 1


def test_gravity_has_its_true_rank_and_ignores_the_thread_count():
    rng, n, years = np.random.default_rng(1), 70, 20
    table = pd.DataFrame(np.indices((n, n, years)).reshape(3, -1).T, columns=["i", "j", "t"])
    table["x"] = rng.normal(size=len(table))
    table["y"] = rng.gamma(2, np.exp(0.2 * table["x"] + table["i"] / 8 - table["j"] / 10))
    one, two = (gf.glm("y ~ x | i^t + j^t + i^j", table, gf.QuasiPoisson(), threads=k) for k in (1, 3))
    assert one.df_resid == (n - 1) * (n - 1) * (years - 1) - 1
    assert_array_equal([one.params, one.bse], [two.params, two.bse])
    residuals = (table["y"] - one.fittedvalues).to_numpy().reshape(n, n, years)
    for axis in range(3):
        assert_allclose(residuals.sum(axis) / table["y"].to_numpy().reshape(n, n, years).sum(axis), 0, atol=1e-7)


@pytest.mark.parametrize("n_firms", [1000, 5000])
def test_rows_that_two_factors_separate_together(n_firms):
    """A zero count is separated if its two levels lie in different strong components of a graph of the rows."""
    table, rng = chain(n_firms), np.random.default_rng(2)
    table["y"] *= rng.random(len(table)) < 0.9
    worker, firm, positive = table["worker"], table["firm"] + 6 * n_firms, table["y"] > 0
    ends = np.r_[worker, firm[positive]], np.r_[firm, worker[positive]]
    parts = csgraph.connected_components(
        sparse.coo_array((np.ones(len(ends[0])), ends), (7 * n_firms + 1,) * 2), True, "strong"
    )[1]
    stay = pd.Series(parts[worker] == parts[firm], table.index)
    for name in ("firm", "worker"):
        stay &= stay.groupby(table[name]).transform("sum") > 1
    fit = quietly(gf.glm, "y ~ x | worker + firm", table, gf.Poisson())
    assert_array_equal(fit.fittedvalues.notna(), stay)
    check_optimum(fit, table, ["worker", "firm"])


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 60), st.integers(1, 20))
def test_a_band_matrix_is_solved(seed, size, width):
    rng, (i, j) = np.random.default_rng(seed), np.indices((size, size))
    lower = np.where((j <= i) & (i - j < rng.integers(1, width + 1, (size, 1))), rng.normal(size=(size, size)), 0)
    matrix, target, band = (
        lower + lower.T + (6 * width + 9) * np.eye(size),
        rng.normal(size=size),
        np.zeros((size, width)),
    )
    inside = (j <= i) & (i - j < width)
    band[i[inside], (j - i - 1)[inside]] = matrix[inside]
    assert not levels.Band(-band).definite
    assert_allclose(levels.Band(band).solve(target.copy()), np.linalg.solve(matrix, target), atol=1e-12)
