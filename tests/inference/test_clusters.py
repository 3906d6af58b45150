"""Tests and intervals under clustering: CR2, its degrees of freedom, and the variances that clusters cannot show."""

import json
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import glmfast as gf
from tests.inference.cases import models, quietly, written_out

STORED = json.loads((Path(__file__).parent / "r" / "cr2.json").read_text())
ROWS = pd.DataFrame(STORED["rows"])
MODELS = {
    "linear": ("amount ~ arm + x + z", gf.Gaussian(), {}),
    "even_weights": ("count ~ arm + I(site / 8)", gf.Poisson(), {}),
    "poisson": ("count ~ arm + x + z", gf.Poisson(), {"exposure": "w"}),
    "gamma": ("amount ~ arm + x + z", gf.Gamma("log"), {"weights": "w"}),
    "probit": ("event ~ arm + x + z", gf.Binomial("probit"), {}),
}


def clustered(name):
    formula, family, options = MODELS[name]
    return gf.glm(formula, ROWS, family, tol=1e-11, **options).robust(cluster="site")


def check_against_r(fit, name, columns, joint):
    want, result = STORED["answers"][name], fit.wald_test(list(joint))
    for key, found in {"bse": fit.bse, "df": fit.df_tests, "pvalues": fit.pvalues}.items():
        assert_allclose(found.to_numpy()[columns], np.array(want[key])[columns], rtol=1e-6)
    assert_allclose([result.statistic, result.df_resid, result.pvalue], want["joint"], rtol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_few_clusters_give_the_answers_of_clubsandwich(name):
    fit = clustered(name)
    check_against_r(fit, name, slice(None), fit.names[-2:])


def test_fixed_effects_have_no_errors_and_leave_the_slopes_theirs():
    with pytest.warns(UserWarning, match=r"C\(site\)\[T.2\].* is NaN.*single cluster"):
        fit = gf.glm("amount ~ x + z + C(site)", ROWS, gf.Gaussian()).robust(cluster="site")
    check_against_r(fit, "fixed_effects", [1, 2], "xz")
    assert fit.bse[3:].isna().all() and fit.cov_params().iloc[3].isna().all()
    with pytest.raises(ValueError, match="no Wald test"):
        fit.wald_test("C(site)")
    with pytest.warns(UserWarning, match="no interval for 2 of these rows"):
        assert fit.predict_interval(ROWS[:2]).upper.isna().all()


def by_whole_matrices(want, ids):
    """CR2 and the degrees of freedom of each coefficient, from the hat matrix of all the rows."""
    maker = np.eye(len(ids)) - want.root @ want.bread @ want.root.T
    parts, spread = [], []
    for rows in (ids == each for each in np.unique(ids)):
        values, vectors = np.linalg.eigh(maker[np.ix_(rows, rows)])
        effect = want.bread @ want.root[rows].T @ (vectors / np.sqrt(values)) @ vectors.T
        parts.append(effect @ want.scaled_residuals[rows])
        spread.append(effect @ maker[rows])
    products = np.einsum("gjn,hjn->jgh", spread, spread)
    return np.transpose(parts) @ parts, np.einsum("jgg->j", products) ** 2 / (products**2).sum(axis=(1, 2))


@settings(max_examples=20)
@given(models)
def test_cr2_is_that_of_the_rows_written_out(case):
    want, rows = written_out(case), np.arange(120)
    for ids in (rows // 41, np.sqrt(rows // 3).astype(int), rows // 2):  # the first rows are absent
        covariance, df = by_whole_matrices(want, ids[want.rows])
        fit = case.fit.robust("CR2", cluster=ids)
        assert_allclose(fit.bse**2, covariance.diagonal(), rtol=1e-4)
        assert_allclose(fit.df_tests, df, rtol=1e-5)
    first, second = rows // 12, rows % 4
    one, two, both = (by_whole_matrices(want, ids[want.rows]) for ids in (first, second, first * 4 + second))
    fit, variances = quietly(case.fit.robust, cluster=(first, second)), (one[0] + two[0] - both[0]).diagonal()
    assert_allclose(fit.bse**2, np.where(variances > 0, variances, np.nan), rtol=1e-3)
    assert_allclose(fit.df_tests, np.where(variances > 0, np.minimum(one[1], two[1]), np.nan), rtol=1e-5)


def test_cr2_is_the_same_however_the_design_is_stored():
    table = ROWS.assign(kind=np.arange(len(ROWS)) % 3)
    X = np.c_[table["kind"] == 1, table["kind"] == 2, table["x"]]
    want = gf.fit(X, table["count"].to_numpy(), gf.Poisson()).robust(cluster=table["site"])
    fits = [gf.glm(f"count ~ {term} + x", table, gf.Poisson()) for term in ("C(kind)", "C(kind, Sum)")]
    for fit in (*fits, gf.fit(sparse.csr_array(X), table["count"].to_numpy(), gf.Poisson())):
        assert_allclose(np.asarray(fit.robust(cluster=table["site"]).conf_int())[-1], want.conf_int()[-1], rtol=1e-6)


def test_large_clusters_give_the_t_test_of_their_means_in_little_memory():
    rng, ids = np.random.default_rng(0), np.arange(600_000) % 6
    y = rng.normal(size=6)[ids] + rng.normal(size=len(ids))
    fit, means = gf.fit(ids % 2, y, gf.Gaussian()), y.reshape(-1, 6).mean(axis=0)
    tracemalloc.start()
    robust = fit.robust(cluster=ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    want = stats.ttest_ind(means[1::2], means[::2])
    assert_allclose([robust.pvalues[1], robust.df_tests[1]], [want.pvalue, want.df])
    assert peak < 10 * y.nbytes


def test_uneven_clusters_of_counts_keep_the_size_of_the_tests():
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(8), [5, 8, 10, 15, 20, 25, 40, 60])
    X, pvalues = np.c_[ids % 2, rng.normal(size=8)[ids] + rng.normal(size=len(ids))], []
    for _ in range(600):
        fit = gf.fit(X, rng.poisson(3 * rng.gamma(50, 1 / 50, 8)[ids]), gf.Poisson()).robust(cluster=ids)
        pvalues.append([*fit.pvalues[1:], fit.wald_test(["x1", "x2"]).pvalue])
    assert (np.mean(np.less(pvalues, 0.05), axis=0) < 0.08).all()


@pytest.mark.parametrize(("kind", "n_clusters"), [(None, 50), ("HC0", 8), ("HC1", 8)])
def test_other_clustered_tests_are_t_on_one_less_than_the_clusters(kind, n_clusters):
    fit, ids = gf.glm("count ~ x + z", ROWS, gf.Poisson()), np.arange(len(ROWS)) % n_clusters
    robust = fit.robust(kind, cluster=ids)
    assert_array_equal(robust.bse, fit.robust(kind or "HC0", cluster=ids).bse)
    assert_allclose(robust.pvalues, 2 * stats.t.sf(robust.tvalues.abs(), n_clusters - 1))
    assert f"t on {n_clusters - 1} degrees of freedom" in str(robust.summary())
    assert (robust.robust("HC3").df_tests == np.inf).all()


def test_a_joint_test_of_cluster_means_is_hotellings():
    values = np.random.default_rng(0).normal(0.3, 1, (7, 3))
    fit = gf.fit(np.tile(np.eye(3), (7, 1)), values.ravel(), gf.Gaussian(), intercept=False)
    squared = 7 * values.mean(axis=0) @ np.linalg.solve(np.cov(values.T), values.mean(axis=0))
    result = fit.robust("HC0", cluster=np.arange(21) // 3).wald_test(np.eye(3))
    assert_allclose(result, [squared * 4 / 18, 3, 4, stats.f.sf(squared * 4 / 18, 3, 4)])


def test_every_interval_and_test_has_the_degrees_of_freedom_of_its_contrast():
    fit = clustered("poisson")
    limits = fit.conf_int()
    assert_allclose(limits["upper"], fit.params + stats.t.ppf(0.975, fit.df_tests) * fit.bse)
    assert_allclose(fit.conf_int(method="z")["upper"], fit.params + stats.norm.ppf(0.975) * fit.bse)
    assert_allclose(fit.relativities()[["lower", "upper"]], np.exp(limits))
    assert_allclose([fit.wald_test(name).pvalue for name in fit.names], fit.pvalues)
    assert_allclose(fit.drop1()["pvalue"], fit.pvalues[1:])
    assert_array_equal(fit.summary().to_frame()["df"], fit.df_tests)
    # The mean at a point is the intercept of the same model with its origin there.
    moved = gf.glm("count ~ arm + I(x - 3) + z", ROWS, gf.Poisson(), exposure="w").robust(cluster="site")
    band = fit.predict_interval({"arm": 0, "x": [3, np.nan], "z": 0, "w": 1})
    assert_allclose(np.c_[band.lower, band.upper], [np.exp(moved.conf_int().iloc[0]), [np.nan] * 2], rtol=1e-6)
    linear = clustered("linear")
    assert_allclose(linear.margins()[["lower", "upper", "pvalue"]], np.c_[linear.conf_int(), linear.pvalues][1:])


def test_an_observations_interval_has_the_clusters_doubt_in_its_mean_alone():
    fit, new = clustered("linear"), {"arm": 1, "x": [0.5, 40], "z": 0}
    mean, observation = (fit.predict_interval(new, kind) for kind in ("mean", "observation"))
    noise = stats.t.ppf(0.975, fit.df_resid) * np.sqrt(fit.dispersion)
    assert_allclose(observation.upper - mean.mean, np.hypot(mean.upper - mean.mean, noise))


@pytest.mark.parametrize("kind", [None, "HC0", "HC1"])
@pytest.mark.parametrize("family", [gf.Poisson(), gf.Gaussian(), gf.NegativeBinomial(2, "sqrt")], ids=repr)
def test_a_variance_that_is_only_rounding_is_nan(kind, family):
    with pytest.warns(UserWarning, match="is NaN"):
        fit = gf.glm("count ~ C(site)", ROWS, family).robust(kind, cluster="site")
    assert fit.pvalues.isna().all() and "cannot show the variance" in " ".join(str(fit.summary()).split())
    with pytest.warns(UserWarning, match="no interval"):
        assert fit.margins()["se"].isna().all()
    with pytest.raises(ValueError, match="no Wald test"):
        fit.wald_test("C(site)")


@pytest.mark.parametrize("ids", [ROWS["site"], np.arange(100) // 2], ids=["few", "many"])
def test_one_treated_cluster_has_no_test(ids):
    table = ROWS.assign(treated=ids == 4)
    fit = gf.glm("amount ~ treated + x", table, gf.Gaussian())
    with pytest.warns(UserWarning, match="of treated is NaN"):
        robust = fit.robust(cluster=ids)
    assert robust.pvalues.isna().tolist() == [False, True, False]
    with pytest.warns(UserWarning, match="no interval"):
        assert robust.predict_interval(table).lower.isna().equals(table["treated"])
    with pytest.raises(ValueError, match="no Wald test"):
        robust.wald_test(["treated", "x"])
    assert fit.robust("HC0", cluster=ids).bse.notna().all()


def test_more_coefficients_than_clusters_keep_their_errors():
    rng = np.random.default_rng(0)
    fit, ids = gf.fit(rng.normal(size=(600, 90)), rng.normal(size=600), gf.Gaussian()), np.arange(600) % 50
    assert_array_equal(fit.robust(cluster=ids).bse, fit.robust("HC0", cluster=ids).bse)


def test_a_negative_two_way_variance_is_nan():
    first, second = np.divmod(np.arange(16), 4)
    fit = gf.fit(np.empty((16, 0)), (first + second) % 2, gf.Gaussian())  # each row and column sums to the same
    with pytest.warns(UserWarning, match="comes out negative"):
        assert np.isnan(fit.robust(cluster=(first, second)).bse).all()


def test_ids_in_another_order_are_refused():
    fit, ids = gf.fit(ROWS["x"], ROWS["count"], gf.Poisson()), ROWS["site"][::-1]
    for cluster in (ids, ids.to_frame(), (ROWS["arm"], ids)):
        with pytest.raises(ValueError, match="another order"):
            fit.robust(cluster=cluster)
    with pytest.raises(ValueError, match="another order"):
        fit.predict_interval(ROWS["x"], "observation", weights=ROWS["w"][::-1])


def test_a_wholly_separated_fit_has_no_clustered_errors():
    fit = quietly(gf.glm, "I(z > 0) ~ z", ROWS, gf.Binomial())
    assert fit.robust(cluster="site").conf_int().isna().all(axis=None)


@pytest.mark.parametrize(
    "container", [list, np.array, partial(np.array, dtype=object), pd.Series, pd.Categorical], ids=range(5)
)
def test_ids_that_differ_only_in_spelling_are_one_cluster(container):
    rng = np.random.default_rng(0)
    x, y, codes = rng.normal(size=120), rng.normal(size=120), np.arange(120) % 6
    ids = ["abcdef"[code] + " " * (row // 60) for row, code in enumerate(codes)]
    fit = gf.fit(x, y, gf.Gaussian())
    assert_allclose(fit.robust(cluster=container(ids)).bse, fit.robust(cluster=codes).bse, rtol=1e-12)
