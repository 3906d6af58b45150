"""What a fit with smooths gives afterwards, and how often its bands and tests are right."""

import json
import pickle

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests.smooth.tables import TABLE


@pytest.fixture(scope="module")
def fit():
    return gf.glm("count ~ g + s(x, by=g, k=6) + te(z, w, k=3) + (1 | site)", TABLE, gf.Poisson())


def axes():
    return matplotlib.figure.Figure().subplots()


def test_the_degrees_of_freedom_are_the_sum_of_the_leverages(fit):
    assert_allclose([fit.leverage().sum(), fit.nobs - fit.df_resid, fit.aic / 2 + fit.llf], fit.edf)


def test_the_summary_lists_terms(fit):
    table = fit.summary().to_frame()
    assert table.index.tolist() == ["Intercept", "g[T.b]", "g[T.c]", *fit.smooths.index]
    assert_allclose(table["p-value"], [*fit.pvalues[:3], *fit.smooths["pvalue"]])
    assert "Variance of s(site)" in str(fit.summary()) and "too small" not in str(fit.summary())


def test_a_note_says_when_k_is_too_small():
    table = TABLE.assign(y=np.sin(20 * TABLE["x"]) + TABLE["normal"] / 2)
    notes = [str(gf.glm(f"y ~ s(x, k={k})", table, gf.Gaussian()).summary()) for k in (9, 40)]
    assert ["k may be too small" in " ".join(note.split()) for note in notes] == [True, False]


def test_a_saved_or_pickled_fit_is_whole(fit, tmp_path):
    fit.save(path := tmp_path / "fit.json")
    for copy in gf.load(path), pickle.loads(pickle.dumps(fit)):
        assert str(copy.summary()) == str(fit.summary()) and copy.variances["site"].equals(fit.variances["site"])
        assert_allclose(copy.predict_interval(TABLE).upper, fit.predict_interval(TABLE).upper, rtol=1e-12)
        with pytest.raises(ValueError, match="penalised"):
            copy.lr_test(fit)


@pytest.mark.parametrize("key", ["knots", "cyclic", "table", "penalties"])
def test_a_damaged_smooth_is_refused_on_loading(fit, key, tmp_path):
    fit.save(path := tmp_path / "fit.json")
    document = json.loads(path.read_text())
    states = document["design"]["states"]
    states["te(z, w, k=3)"][key] = states["s(x, k=6)"][key]
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="states"):
        gf.load(path)


def test_margins_are_the_average_slopes_of_the_predictions(fit):
    slope = (fit.predict(TABLE.assign(x=TABLE["x"] + 1e-6)) - fit.predict(TABLE.assign(x=TABLE["x"] - 1e-6))) / 2e-6
    assert_allclose(fit.margins("x")["effect"], slope.mean(), rtol=1e-5)


def test_relativities_show_curves_and_surfaces():
    fit = gf.glm("count ~ s(x) + te(z, w, k=3)", TABLE, gf.Poisson())
    rating = fit.relativities(at={"x": [0.5, 0.2], "z": [1, 2], "w": [3, 4]})["relativity"]
    product = rating["Intercept"].iloc[0] * rating["s(x)", 0.2] * rating["te(z, w)", "z = 2, w = 3"]
    assert_allclose(product, fit.predict({"x": [0.2], "z": [2], "w": [3]}))


def test_the_valid_range_follows_the_curve_and_its_straight_ends():
    fit, grid = gf.glm("amount ~ s(x)", TABLE, gf.Gamma(link="identity")), np.linspace(0, 1, 20_001)
    eta, extremes = fit.predict({"x": grid}, scale="link"), fit.predictor_range(bounds={"x": (0, 1)})
    assert_allclose([extremes.min, extremes.max], [eta.min(), eta.max()], rtol=1e-7)
    lower, upper = fit.valid_interval("x")
    assert lower < 0 and upper == np.inf
    assert_allclose(fit.predict({"x": [lower]}, scale="link"), 0, atol=1e-9)


def test_a_smooth_is_drawn_as_a_curve_with_its_band():
    fit = gf.glm("normal ~ s(x)", TABLE, gf.Gaussian())
    ax = fit.plot_effect("s(x)", ax=axes())
    x, y = max((line.get_data() for line in ax.lines if line.get_linestyle() == "-"), key=lambda each: len(each[0]))
    assert_allclose(y, fit.predict({"x": x}))
    assert any("Poly" in type(each).__name__ for each in ax.collections)


@pytest.mark.parametrize("arguments", [("te(x, z)",), ("x", "z")])
def test_a_tensor_is_drawn_as_a_map_of_the_mean(arguments):
    fit = gf.glm("count ~ g + te(x, z)", TABLE, gf.Poisson())
    ax = fit.plot_effect(*arguments, at={"g": "b"}, ax=axes())
    contours, means = ax.collections[0], fit.predict(TABLE.assign(g="b"))
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == ("x", "z", "At g = b")
    assert contours.zmin <= means.min() * 1.02 and contours.zmax >= means.max() * 0.98


@pytest.mark.parametrize("method", ["anova", "drop1", "bootstrap"])
def test_what_needs_unpenalised_refits_is_refused(fit, method):
    with pytest.raises(ValueError, match="penalised"):
        getattr(fit, method)()


def test_robust_errors_are_near_the_models_own_where_it_is_right():
    rng = np.random.default_rng(3)
    x = rng.uniform(size=5000)
    fit, new = gf.glm("y ~ s(x, k=30)", {"x": x, "y": rng.poisson(np.exp(np.sin(5 * x)))}, gf.Poisson()), {"x": x[:50]}
    assert_allclose(np.mean(fit.robust().predict_interval(new).eta_se / fit.predict_interval(new).eta_se), 1, atol=0.03)


@pytest.mark.parametrize("formula", ["normal ~ s(x) + s(z)", "normal ~ w + s(x) + (1 | site)"])
def test_clustered_errors_use_the_penalised_hat_matrix(formula):
    fit = gf.glm(formula, TABLE, gf.Gaussian())
    X, ridge = np.asarray(fit.design_matrix(TABLE)), np.diag(fit.record.estimate.smoothing.ridge)
    bread, residuals = np.linalg.inv(X.T @ X + ridge), TABLE["normal"].to_numpy() - X @ np.asarray(fit.params)
    meat = fit.dispersion * ridge
    for rows in TABLE.groupby("site").indices.values():
        sizes, axes = np.linalg.eigh(np.eye(len(rows)) - X[rows] @ bread @ X[rows].T)
        score = X[rows].T @ (axes / np.sqrt(sizes)) @ axes.T @ residuals[rows]
        meat += np.outer(score, score)
    assert_allclose(fit.robust(cluster="site").bse, np.sqrt((bread @ meat @ bread).diagonal()), rtol=1e-6)


@pytest.mark.parametrize("cluster", [None, "site"])
def test_an_aliased_column_changes_no_robust_error_beside_absorbed_effects(cluster):
    plain = gf.glm("count ~ w + s(x) | site", TABLE, gf.Poisson()).robust(cluster=cluster)
    with pytest.warns(gf.AliasedWarning):
        fit = gf.glm("count ~ w + I(2 * w) + s(x) | site", TABLE, gf.Poisson())
    assert_allclose(fit.robust(cluster=cluster).bse.dropna(), plain.bse, rtol=1e-4)


def test_add1_gives_the_tests_of_the_larger_models():
    table = gf.glm("count ~ s(x)", TABLE, gf.Poisson()).add1(["w", "s(z)"])
    plain, curved = (gf.glm(f"count ~ s(x) + {term}", TABLE, gf.Poisson()) for term in ("w", "s(z)"))
    assert_allclose(table.loc["w"], [1, plain.deviance, plain.tvalues["w"] ** 2, plain.pvalues["w"]])
    assert_allclose(table.loc["s(z)", ["df", "chi2", "pvalue"]], curved.smooths.loc["s(z)"])
    with pytest.raises(ValueError, match="random effect"):
        plain.add1("(1 | site)")


def simulated(family, null_term, n_fits, n_rows):
    """The share of true means that the 95% bands cover, and of fits that reject a term which has no effect."""
    rng, covered, rejected = np.random.default_rng(0), [], []
    for _ in range(n_fits):
        table = pd.DataFrame(rng.uniform(size=(n_rows, 3)), columns=["x", "z", "v"])
        mu = family.link.inverse(np.sin(2 * np.pi * table["x"].to_numpy()))
        fit = gf.glm(f"y ~ s(x) + {null_term}", table.assign(y=family.sample(mu, seed=rng)), family)
        band = fit.predict_interval(table)
        covered.append(np.mean((band.lower < mu) & (mu < band.upper)))
        rejected.append(fit.smooths["pvalue"].iloc[1] < 0.05)
    return np.mean(covered), np.mean(rejected)


@pytest.mark.parametrize(
    ("family", "null_term", "n_rows"),
    [
        (gf.Gaussian(), "s(z)", 300),
        (gf.Gaussian(), "te(z, v, bs='cc')", 300),
        (gf.Poisson(), "s(z, bs='cc')", 300),
        (gf.Binomial(), "te(z, v)", 1000),
    ],
    ids=str,
)
def test_bands_cover_and_tests_keep_their_size(family, null_term, n_rows):
    coverage, size = simulated(family, null_term, 300, n_rows)
    assert 0.935 < coverage < 0.975
    assert 0.02 < size < 0.085  # 300 fits give a standard error of 0.013
