"""Inputs on which GLM software goes wrong. data/make.py works out the answers in data/hard.json at 80 digits."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmfast as gf
from tests.core import reference
from tests.core.test_optimality import awkward_problem, check_fit

CASES = json.loads((Path(__file__).parent / "data/hard.json").read_text())
WARNINGS = {"boundary": gf.BoundaryWarning, "aliased": gf.AliasedWarning, "separation": gf.SeparationWarning}


def fit_case(case, copies=1):
    family = getattr(gf, case["family"].title().replace("_", ""))(link=case["link"], **case["family_args"])
    arrays = {key: np.array(case[key], float).repeat(copies, 0) for key in ("X", "y", "weights", "offset") if case[key]}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = gf.fit(family=family, intercept=case["intercept"], **arrays)
    return fit, [warning.category for warning in caught], arrays


@pytest.mark.parametrize("copies", [1, 1500], ids=["small", "large"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_the_right_fit_or_the_reason(case, copies):
    expect, outcome = case["expect"], case["expect"]["outcome"]
    if outcome == "error":
        with pytest.raises(ValueError, match=f"(?i){expect['mentions'][0]}"):
            fit_case(case, copies)
        return
    fit, warned, arrays = fit_case(case, copies)
    assert warned == ([WARNINGS[outcome]] if outcome in WARNINGS else [])
    assert fit.converged and (fit.on_boundary, fit.separated) == (outcome == "boundary", outcome == "separation")
    assert_allclose(
        fit.deviance / copies, expect["deviance"], rtol=1e-7, atol=0 if expect["deviance"] > 1e-40 else 1e-8
    )
    present = arrays.get("weights", np.ones(len(arrays["y"]))) > 0
    offset = arrays["offset"][present] if "offset" in arrays else None
    assert np.isfinite(fit.predict(arrays["X"][present], offset=offset)).all()
    assert ("Note:" in str(fit.summary())) == bool(warned)
    if "bse" in expect:
        assert_allclose((fit.params - expect["params"]) / expect["bse"], 0, atol=1e-5)
        rows, rank = present.sum() / copies, len(fit.params)
        shrink = copies if fit.family.fixed_dispersion else (copies * rows - rank) / (rows - rank)
        assert_allclose(fit.bse * np.sqrt(shrink), expect["bse"], rtol=1e-5)
    elif "params" in expect:
        params = np.array(expect["params"], float)
        assert_allclose(fit.params, params, atol=1e-6 * np.nanmax(np.abs(params)))


@pytest.mark.parametrize("family", [gf.Binomial("log"), gf.Poisson("identity"), gf.Poisson(), gf.Gamma()], ids=repr)
@pytest.mark.parametrize("seed", range(3))
def test_awkward_fits_are_optimal_across_chunks(family, seed):
    X, y, weights, offset, intercept = awkward_problem(family, seed, 1500)
    check_fit(family, X, y, weights, offset, intercept)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        small = gf.fit(X, y, family, weights=weights, offset=offset)
        large = gf.fit(
            np.tile(X, (60, 1)), np.tile(y, 60), family, weights=np.tile(weights, 60), offset=np.tile(offset, 60)
        )
    assert (large.aliased, large.separated, large.on_boundary) == (small.aliased, small.separated, small.on_boundary)
    assert_allclose(large.deviance / 60, small.deviance, rtol=1e-8)


@pytest.mark.parametrize(
    "family",
    [gf.Gamma(), gf.Gamma("identity"), gf.Gaussian("log"), gf.InverseGaussian(), gf.QuasiPoisson("sqrt")],
    ids=repr,
)
@given(powers=st.tuples(*[st.integers(-12, 12)] * 3))
def test_units_do_not_matter(family, powers):
    X, y = reference.simulate(np.random.default_rng(0), gf.Gamma(family.link), 60, 2)
    x_unit, y_unit, weight = 10.0 ** np.array(powers)
    plain, scaled = gf.fit(X, y, family), gf.fit(X * [x_unit, 1], y * y_unit, family, weights=weight)
    assert_allclose(scaled.fittedvalues, plain.fittedvalues * y_unit, rtol=1e-9)
    assert_allclose(scaled.tvalues[1:], plain.tvalues[1:], rtol=1e-8)


def test_a_boundary_fit_names_its_rows_and_withholds_wald_tests():
    with pytest.warns(gf.BoundaryWarning, match=r"eta > 0\), in rows 0, 1\."):
        fit = gf.fit([0, 0, 1, 1], [0, 0, 3, 5], gf.Poisson("identity"))
    assert_allclose(fit.params, [0, 4], atol=1e-8)
    assert (fit.fittedvalues > 0).all()
    assert np.isnan([fit.bse, fit.pvalues, *fit.conf_int().T]).all()


def test_a_response_of_zeros_is_separated_or_on_the_edge():
    with pytest.warns(gf.SeparationWarning):
        assert gf.fit(np.arange(5), np.zeros(5), gf.Poisson()).deviance < 1e-8
    with pytest.warns(gf.BoundaryWarning):
        assert gf.fit(np.arange(5), np.zeros(5), gf.Poisson("identity")).deviance < 1e-8


@pytest.mark.parametrize("n_rows", [200, 150_000])
def test_separation_leaves_the_other_coefficients_right(n_rows):
    X, y = reference.simulate(np.random.default_rng(4), gf.Poisson(), n_rows, 2)
    rare = np.arange(n_rows) % 97 == 5
    y[rare] = 0
    with pytest.warns(gf.SeparationWarning, match=f"as {rare.sum():,} of the rows.*no finite estimate for rare\\."):
        fit = gf.fit(np.c_[X, rare], y, gf.Poisson(), names=["a", "b", "rare"])
    params, bse = reference.fisher_scoring(np.c_[np.ones(n_rows), X][~rare], y[~rare], fit.family, fit.params[:3])
    assert_allclose([fit.params[:3], fit.bse[:3]], [params, bse], rtol=1e-6)
    assert fit.params[3] < -20 and np.isnan([fit.bse[3], fit.pvalues[3]]).all()
    assert np.isnan(fit.predict_interval([[0, 0, 0], [0, 0, 1]]).eta_se).tolist() == [False, True]


def test_many_separated_levels_are_all_found():
    rng = np.random.default_rng(5)
    level = np.arange(3000) % 400
    y = rng.random(3000) < 0.25
    share = np.bincount(level, y) / np.bincount(level)
    with pytest.warns(gf.SeparationWarning):
        fit = gf.fit(np.eye(400)[level], y, gf.Binomial(), intercept=False)
    assert np.array_equal(np.isnan(fit.bse), (share == 0) | (share == 1))
    assert_allclose(fit.fittedvalues, share[level], atol=1e-9)


def test_a_mean_that_runs_off_is_not_called_converged():
    with pytest.warns(gf.ConvergenceWarning, match="run off"):
        gf.fit([0, 0, 0, 1, 1, 1], [2, 3, 4, 1, -2, -3], gf.Gaussian("log"))


def test_more_columns_than_rows_keeps_the_first():
    rng = np.random.default_rng(6)
    X, y = rng.normal(size=(10, 300)), rng.gamma(3, size=10)
    with pytest.warns(gf.AliasedWarning, match="301 columns and only 10 rows"):
        fit = gf.fit(X, y, gf.Gamma("log"))
    assert_allclose(fit.params[:10], np.linalg.solve(np.c_[np.ones(10), X[:, :9]], np.log(y)))
    assert np.isnan(fit.params[10:]).all() and fit.df_resid == 0


@pytest.mark.parametrize("constant", [np.ones(6), np.zeros(6), np.array([0.3, 0.1 + 0.2] * 3)])
def test_a_constant_column_is_harmless(constant):
    x, y = np.arange(6.0), [1, 2, 2, 5, 4, 8]
    with pytest.warns(gf.AliasedWarning, match="x1.*intercept=False"):
        fit = gf.fit(np.c_[constant, x], y, gf.Poisson())
    assert_allclose(fit.params[[0, 2]], gf.fit(x, y, gf.Poisson()).params)
    with pytest.warns(gf.AliasedWarning, match="cannot determine.*row 1"):
        fit.predict([[constant[0], 1], [7, 1]])


def test_a_dependency_hidden_behind_an_ill_conditioned_column():
    rng = np.random.default_rng(7)
    a, b, c = rng.normal(size=(3, 80))
    y = rng.poisson(np.exp(0.3 * (a + b + c)))
    with pytest.warns(gf.AliasedWarning, match=r"coefficient: x3\."):
        fit = gf.fit(np.c_[a, a + 1e-5 * b, b, a + 1e-4 * c + b], y, gf.Poisson())
    # The kept columns give c only through a cancellation of 1e-9, which magnifies their rounding to 1e-7.
    assert_allclose(fit.fittedvalues, gf.fit(np.c_[a, b, c], y, gf.Poisson()).fittedvalues, rtol=1e-6)


def test_intervals_survive_ill_conditioning():
    year = np.linspace(1990, 2020, 90)
    y = np.random.default_rng(8).poisson(5, 90)
    raw, centred = (np.vander(values, 4)[:, :3] for values in (year, year - 2005))
    bands = [gf.fit(X, y, gf.Poisson()).predict_interval(X) for X in (raw, centred)]
    assert_allclose(bands[0].eta_se, bands[1].eta_se, rtol=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_means_that_span_nine_decades_are_no_cause_for_alarm(seed):
    rng = np.random.default_rng(seed)
    x = 10 ** rng.uniform(-9, 0, 500)
    y = rng.gamma(5, 0.2 / x)
    fit = gf.fit(x, y, gf.Gamma())
    assert_allclose(
        [fit.params, fit.bse], reference.fisher_scoring(np.c_[np.ones(500), x], y, fit.family, fit.params), rtol=1e-5
    )


@pytest.mark.parametrize("seed", range(6))
def test_many_levels_on_the_edge(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.eye(60)[np.arange(900) % 60, 1:], np.eye(4)[rng.integers(4, size=900), 1:]]
    y = rng.poisson(0.11 + 0.002 * seed, 900).astype(float)
    assert check_fit(gf.Poisson("identity"), X, y, np.ones(900), np.zeros(900), True) == "boundary"
