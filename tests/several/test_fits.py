"""Each model's optimum against an independent search, and the same fit from every kind of input."""

import json
import warnings
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import glmfast as gf
from glmfast.sklearn import GLMClassifier
from tests.several.reference import MODELS, NUMPY, fitted, jacobian, loglike, predictor, row_loglikes, search, table

DATA = table()
every_model = pytest.mark.parametrize("name", MODELS)


@every_model
def test_the_fit_is_the_maximum_and_its_covariance_the_inverse_of_the_observed_information(name):
    fit = fitted(name, DATA, weights="w")
    params = fit.params.to_dict()

    def total(values):
        return row_loglikes(name, values, DATA, DATA.w.to_numpy()).sum()

    assert fit.converged
    assert_allclose(fit.llf, total(params), rtol=1e-12)
    assert search(total, list(params), [fit.params * 0.9])[0] == pytest.approx(fit.llf, abs=1e-5)
    information = -jacobian(lambda values: jacobian(total, values, 1e-4), params, 1e-4)
    assert_allclose(fit.bse, np.sqrt(np.linalg.inv(information).diagonal()), rtol=1e-3)
    assert fit.aic == pytest.approx(2 * len(params) - 2 * fit.llf)


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from(["inflated poisson", "inflated negative binomial"]))
def test_no_start_finds_a_higher_peak_of_a_small_mixture(seed, name):
    data = table(seed, 60)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gf.BoundaryWarning)
        warnings.simplefilter("ignore", gf.SeparationWarning)
        fit = fitted(name, data, "x")

    def total(values):  # the textbook formula loses its digits as theta grows
        return row_loglikes(name, values, data).sum() - 1e6 * (values.get("dispersion~Intercept", 0) < -12)

    starts = np.random.default_rng(seed).normal(size=(4, len(fit.names))) * np.r_[1, 0.2, [2] * (len(fit.names) - 2)]
    assert fit.converged
    assert search(total, fit.names, starts)[0] < fit.llf + 1e-5


@every_model
def test_frequencies_repeat_rows_and_a_weight_of_zero_leaves_one_out(name):
    counts = DATA.w.astype(int) - 1
    fit, repeated = fitted(name, DATA, freq_weights=counts), fitted(name, DATA.loc[DATA.index.repeat(counts)])
    assert_allclose([*fit.params, *fit.bse, fit.llf], [*repeated.params, *repeated.bse, repeated.llf], rtol=1e-6)
    assert_allclose(fit.robust("HC1").bse, repeated.robust("HC1").bse, rtol=1e-6)


@pytest.mark.parametrize("name", ["multinomial", "ordinal", "beta", "inflated negative binomial"])
def test_many_rows_give_one_answer_from_any_start_and_any_number_of_threads(name):
    data = table(2, 60_000)
    one, two = (fitted(name, data, threads=threads) for threads in (1, 2))
    assert_array_equal(one.params, two.params)
    assert_allclose(fitted(name, data, start=one.params * 0.8).params, one.params, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", ["multinomial", "ordinal", "hurdle log-normal", "inflated negative binomial"])
@pytest.mark.parametrize("kind", ["parquet", "dask"])
def test_rows_that_are_read_in_parts_give_the_same_fit(name, kind, tmp_path):
    DATA.to_parquet(tmp_path / "rows.parquet", row_group_size=150)
    lazy = ds.dataset(tmp_path / "rows.parquet") if kind == "parquet" else dd.from_pandas(DATA, npartitions=2)
    fit, wanted = fitted(name, lazy), fitted(name, DATA)
    assert_allclose([*fit.params, *fit.bse, fit.llf], [*wanted.params, *wanted.bse, wanted.llf], rtol=1e-6)
    assert_allclose(np.asarray(fit.predict(lazy)), wanted.predict(DATA), rtol=1e-6)
    assert_allclose(np.asarray(fit.fittedvalues), wanted.fittedvalues, rtol=1e-6)
    assert_allclose(fit.robust(cluster="id").bse, wanted.robust(cluster="id").bse, rtol=1e-6)
    assert_allclose(fit.validate(lazy).deviance_explained, wanted.validate(DATA).deviance_explained, rtol=1e-6)
    assert_allclose(fit.margins("x").se, wanted.margins("x").se, rtol=1e-5)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array, pd.DataFrame, da.from_array])
def test_matrices_give_the_fit_of_formulas(wrap):
    X, Z, y = DATA[["x"]].to_numpy(), DATA[["z"]].to_numpy(), DATA.cost.to_numpy()
    wanted, family = fitted("hurdle log-normal", DATA, "x"), MODELS["hurdle log-normal"][1]
    fit = gf.fit(wrap(X), da.from_array(y) if wrap is da.from_array else y, family, zero=wrap(Z), dispersion=wrap(Z))
    assert_allclose([*fit.params, *fit.bse], [*wanted.params, *wanted.bse], rtol=1e-6)
    assert_allclose(fit.predict(X, zero=Z, dispersion=Z), wanted.predict(DATA), rtol=1e-6)
    with pytest.raises(ValueError, match="new rows need zero="):
        fit.predict(X)


def test_labels_come_from_text_numbers_or_a_declared_order():
    X, wanted = DATA[["x"]].to_numpy(), fitted("ordinal", DATA, "x")
    words = ["none", "low", "high", "top"]
    text = np.array(words)[DATA.grade]
    for y, family in [
        (text, gf.Ordinal(levels=words)),
        (pd.Categorical(text, words), gf.Ordinal()),
        (DATA.grade * 2.5 - 1, gf.Ordinal()),
    ]:
        assert_allclose(gf.fit(X, y, family).params, wanted.params, rtol=1e-8)
    listed = gf.glm(f"C(text, levels={words}) ~ 0 + x", DATA.assign(text=text), gf.Ordinal())
    assert listed.names == ("x", "none|low", "low|high", "high|top")
    assert gf.glm("C(mode, base='car') ~ 1", DATA, gf.Multinomial()).names == ("bus~Intercept", "train~Intercept")


def test_the_simplest_cases_are_the_fits_of_one_predictor():
    binomial = gf.glm("I(grade > 1) ~ x + g", DATA, gf.Binomial())
    assert_allclose(gf.glm("I(grade > 1) ~ x + g", DATA, gf.Multinomial()).bse, binomial.bse, rtol=1e-7)
    for family, response in (gf.Gamma("log"), "amount"), (gf.NegativeBinomial(), "count"), (gf.LogNormal(), "amount"):
        plain, joint = (gf.glm(f"{response} ~ x", DATA, family, weights="w", dispersion=part) for part in (None, "~1"))
        assert_allclose([*joint.params[:2], joint.llf, joint.aic], [*plain.params, plain.llf, plain.aic], rtol=1e-6)


def test_a_link_with_an_edge_keeps_every_mean_valid():
    fit, family = gf.glm("amount ~ x", DATA, gf.Gamma(), dispersion="~ z"), gf.Gamma()

    def total(at):
        eta, dispersion = predictor(at, DATA, ""), predictor(at, DATA, "dispersion~")
        return loglike(NUMPY, family, DATA.amount.to_numpy(), eta, None, dispersion).sum()

    assert fit.linear_predictor.min() > 0
    assert search(total, fit.names, [[1, 0, 0, 0]])[0] == pytest.approx(fit.llf, abs=1e-5)


def test_a_hurdle_is_a_fit_of_the_zeros_beside_a_fit_of_the_rest():
    data = DATA.assign(x=DATA.x.mask((DATA.cost == 0) & (DATA.index < 20), 50))  # where there is no valid mean
    fit, zeros = (
        gf.glm("cost ~ x", data, gf.Hurdle(gf.Gamma()), zero="~ z"),
        gf.glm("I(cost == 0) ~ z", data, "binomial"),
    )
    rest = gf.glm("cost ~ x", data[data.cost > 0], gf.Gamma())
    assert_allclose([*fit.params[:4], fit.llf], [*rest.params, *zeros.params, rest.llf + zeros.llf], rtol=1e-7)
    assert fit.fittedvalues.isna().equals(data.x == 50)


def test_an_offset_moves_the_first_predictor_alone():
    for name in ("ordinal", "inflated negative binomial"):
        plain, moved = fitted(name, DATA), fitted(name, DATA, "x + g + offset(2 * x)")
        assert_allclose(moved.params, plain.params - 2 * (plain.params.index == "x"), rtol=1e-6)


def test_the_units_of_a_gaussian_response_and_of_a_covariate_change_nothing():
    wanted = fitted("gaussian", DATA)
    for scale in (1e-12, 1e12):
        fit = fitted("gaussian", DATA.assign(amount=DATA.amount * scale, x=DATA.x + 1e6))
        assert_allclose(fit.tvalues[["x", "dispersion~z"]], wanted.tvalues[["x", "dispersion~z"]], rtol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
def test_an_elastic_net_treats_every_class_alike_as_scikit_learn_does(l1_ratio):
    X, alpha = DATA[["x", "z", "w"]].to_numpy() - [3, 0, 2], 0.02
    peer = LogisticRegression(C=1 / (alpha * len(X)), l1_ratio=l1_ratio, solver="saga", tol=1e-10, max_iter=10**4)
    ours, peer = GLMClassifier(alpha=alpha, l1_ratio=l1_ratio).fit(X, DATA["mode"]), peer.fit(X, DATA["mode"])
    assert_allclose(ours.coef_, peer.coef_, atol=1e-6)
    assert_allclose(ours.intercept_, peer.intercept_, atol=1e-6)
    assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-6)
    assert_array_equal(ours.predict(X), peer.predict(X))


@pytest.mark.parametrize("name", ["multinomial", "ordinal", "inflated poisson"])
def test_a_path_starts_at_zero_and_is_cross_validated(name):
    (response, family, _), labels = MODELS[name], DATA.index % 2
    formula = f"{response} ~ x + z + w"
    path = gf.fit_path(formula, DATA, family, alphas=6, min_ratio=0.01, cv=labels)
    just_under = gf.glm(formula, DATA, family, penalty=gf.ElasticNet(0.99 * path.alphas[0]))
    assert path.n_nonzero[0] == 0 < np.count_nonzero(just_under.params.filter(regex="[xzw]$"))
    penalty = gf.ElasticNet(path.alphas[3])
    assert_allclose(path[3].params, gf.glm(formula, DATA, family, penalty=penalty).params, atol=1e-6)
    held_out = (gf.glm(formula, DATA[labels != k], family, penalty=penalty).validate(DATA[labels == k]) for k in (0, 1))
    assert path.cv_deviance[3] == pytest.approx(sum(each.deviance for each in held_out) / len(DATA))


def test_bounds_hold_a_coefficient_of_any_part():
    fit = fitted("inflated poisson", DATA, "x", bounds={"zero~z": (None, 0.2)})

    def total(values):
        return row_loglikes("inflated poisson", values | {"zero~z": 0.2}, DATA).sum()

    assert fit.params["zero~z"] == pytest.approx(0.2)
    assert_allclose(fit.params[:3], search(total, fit.names[:3], [np.zeros(3)])[1], atol=1e-4)
    assert (fitted("ordinal", DATA, bounds=(0, 0.1)).params.iloc[3:].abs() > 0.1).all()  # thresholds are free


def test_smooths_follow_a_curve_in_any_predictor():
    rng = np.random.default_rng(3)
    x, z = rng.uniform(-2, 2, (2, 3000))
    data = pd.DataFrame({"x": x, "z": z, "y": rng.normal(np.sin(2 * x), np.exp((z * z - 3) / 2))})
    fit = gf.glm("y ~ s(x)", data, gf.Gaussian(), dispersion="~ s(z) + s(x)")
    assert fit.converged
    assert list(fit.smooths.index) == ["s(x)", "dispersion~s(z)", "dispersion~s(x)"]
    assert fit.smooths.edf["dispersion~s(x)"] < 2.5 < fit.smooths.edf["dispersion~s(z)"]
    assert np.abs(fit.predict(data) - np.sin(2 * x)).mean() < 0.03
    assert np.abs(fit.predict(data, part="dispersion", scale="link") - (z * z - 3)).mean() < 0.1
    assert "Smooths:" in str(fit.summary())


def test_the_smoothness_is_that_of_mgcv():
    folder = Path(__file__).with_name("r")
    data, wanted = pd.read_csv(folder / "table.csv"), json.loads((folder / "smooths.json").read_text())
    spread = gf.glm("amount ~ s(x)", data, gf.Gaussian(), dispersion="~ s(z)")
    modes = gf.glm("mode ~ s(cube)", data.assign(cube=data.x**3), gf.Multinomial())
    assert_allclose([*spread.smooths.edf, *modes.smooths.edf], wanted["gaussian"] + wanted["multinomial"], atol=0.01)
