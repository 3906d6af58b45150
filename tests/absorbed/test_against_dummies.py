"""An absorbed fit is the plain fit with dummies, to the rows that stay."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from tests.absorbed.tables import dummies, panel, quietly, rows_that_stay, with_dummies
from tests.written import OwnLog

TABLE = panel()
NAMES = ["x", "z"]
MODELS = [
    ("size", gf.Gaussian()),
    ("size", gf.Gaussian("log")),
    ("size", gf.Gamma()),
    ("size", gf.Gamma("identity")),
    ("size", gf.Gamma("log")),
    ("size", gf.Gamma(OwnLog())),
    ("size", gf.InverseGaussian("log")),
    ("size", gf.LogNormal()),
    ("size", gf.Weibull(3)),
    ("size", gf.InverseGamma()),
    ("count", gf.Poisson()),
    ("count", gf.Poisson("sqrt")),
    ("count", gf.QuasiPoisson()),
    ("count", gf.NegativeBinomial()),
    ("count", gf.Tweedie(1.5)),
    *(("event", gf.Binomial(link)) for link in ("logit", "probit", "cloglog", "cauchit")),
]


@pytest.mark.parametrize("factors", ["a", "b + a + c"])
@pytest.mark.parametrize(("response", "family"), MODELS, ids=repr)
def test_every_family_gives_the_fit_on_dummies(response, family, factors):
    formula, given = f"{response} ~ x + z | {factors}", {"offset": "o"}
    given |= {} if response == "event" or family.free else {"weights": "w"}
    fit, plain = (gf.glm(each, TABLE, family, **given) for each in (formula, with_dummies(formula)))
    assert fit.converged and fit.names == ("x", "z") and fit.df_resid == plain.df_resid
    assert_allclose(fit.params, plain.params[NAMES], rtol=1e-6)
    assert_allclose(fit.cov_params(), plain.cov_params().loc[NAMES, NAMES], rtol=1e-5)
    assert_allclose([fit.deviance, fit.null_deviance], [plain.deviance, plain.null_deviance], rtol=1e-7)
    assert_allclose(fit.fittedvalues, plain.fittedvalues, rtol=1e-5)
    assert_allclose(fit.predict(TABLE), plain.fittedvalues, rtol=1e-5)
    assert family.no_likelihood or fit.aic == pytest.approx(plain.aic, rel=1e-8)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32), st.integers(1, 3), st.sampled_from(["poisson", "binomial", "gaussian"]))
def test_random_designs_keep_the_right_rows_and_columns(seed, n_factors, kind):
    """They are sparse enough to have singletons, islands and separation of every kind."""
    rng, factors = np.random.default_rng(seed), list("abc"[:n_factors])
    n_rows = int(rng.integers(15, 120))
    island = rng.integers(rng.integers(1, 4), size=n_rows)
    table = pd.DataFrame({name: 100 * island + rng.integers(rng.integers(1, 9), size=n_rows) for name in factors})
    table = table.assign(x=rng.normal(size=n_rows), d=1.0 * (rng.random(n_rows) < 0.1))
    table["z"] = np.sin(table[factors]).sum(axis=1) + rng.choice([0, 2]) * table["x"] + (rng.random(n_rows) < 0.03)
    y = {"poisson": rng.poisson(0.8, n_rows), "binomial": rng.integers(2, size=n_rows)}.get(
        kind, rng.normal(size=n_rows)
    )
    pulls = {"poisson": -1.0 * (y == 0), "binomial": 2.0 * y - 1}.get(kind, 0 * y)
    stay, formula = rows_that_stay(table, ["x", "d", "z"], factors, pulls), f"y ~ x + d + z | {' + '.join(factors)}"
    if not stay.any():
        with pytest.raises(ValueError, match="No rows are left"):
            gf.glm(formula, table.assign(y=y), kind)
        return
    fit, kept = quietly(gf.glm, formula, table.assign(y=y), kind), table[stay]
    plain = quietly(gf.fit, np.c_[dummies(kept, factors), kept[["x", "d", "z"]]], y[stay], kind, intercept=False)
    assert fit.converged and (fit.nobs, fit.df_resid) == (plain.nobs, plain.df_resid)
    assert_array_equal(fit.fittedvalues.notna(), stay)
    assert_allclose(fit.params, plain.params[-3:], rtol=1e-6, atol=1e-7)
    assert_allclose(fit.bse, plain.bse[-3:], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("factors", ["a", "a + b"])
@pytest.mark.parametrize(
    ("response", "family"), [("count", gf.Poisson("identity")), ("event", gf.Binomial("log"))], ids=repr
)
def test_an_optimum_on_the_edge_is_found_and_reported(response, family, factors):
    table = TABLE.assign(count=TABLE["count"].mask(TABLE["a"] < 2, 0), event=TABLE["event"].mask(TABLE["a"] < 2, 1))
    formula = f"{response} ~ x | {factors}"
    with pytest.warns(gf.BoundaryWarning):
        fit = gf.glm(formula, table, family)
    with pytest.warns(gf.BoundaryWarning):
        plain = gf.glm(with_dummies(formula), table, family)
    assert fit.on_boundary and fit.converged and fit.bse.isna().all() and fit.fittedvalues.notna().all()
    assert fit.deviance == pytest.approx(plain.deviance, rel=1e-7)
    assert_allclose(fit.params["x"], plain.params["x"], atol=1e-5)


def test_frequencies_are_repeated_rows():
    table = panel(80, (30, 3)).assign(n=np.arange(80) % 3)
    counted = quietly(gf.glm, "count ~ x | a + b", table, gf.Poisson(), freq_weights="n")
    repeated = quietly(gf.glm, "count ~ x | a + b", table.loc[table.index.repeat(table["n"])], gf.Poisson())
    assert (counted.nobs, counted.df_resid) == (repeated.nobs, repeated.df_resid)
    assert_allclose([counted.params, counted.bse], [repeated.params, repeated.bse], rtol=1e-7)


def test_columns_that_nearly_cancel_keep_their_digits():
    table = TABLE.assign(t=1e6 + TABLE["x"], u=TABLE["x"] + 1e-6 * TABLE["z"])
    fit, sound = (gf.glm(f"count ~ {terms} | a + b", table, gf.Poisson()) for terms in ("t + u", "I(t - 1e6) + u"))
    assert_allclose([fit.params, fit.bse], [sound.params, sound.bse], rtol=1e-5)
    fit = gf.glm("count ~ t + z | a + b", table, gf.Poisson())
    assert_allclose(fit.robust("HC0").bse, gf.glm("count ~ x + z | a + b", table, gf.Poisson()).robust("HC0").bse, 1e-5)


def test_many_regressors_and_ordinary_factors():
    formula = "count ~ bs(x, df=6) + C(c) * z | a + b"
    fit, plain = (gf.glm(each, TABLE, gf.Poisson()) for each in (formula, with_dummies(formula)))
    assert_allclose([fit.params, fit.bse], [plain.params[list(fit.names)], plain.bse[list(fit.names)]], rtol=1e-6)


def test_a_row_that_needs_a_regressor_with_no_estimate_gives_a_warning():
    table = {"y": [0, 1, 3, 2, 5, 4, 1], "z": [1, 0, 0, 0, 0, 0, 0], "a": [0, 0, 0, 0, 1, 1, 1]}
    with pytest.warns((gf.SeparationWarning, gf.AliasedWarning)):
        fit = gf.glm("y ~ z | a", table, gf.Poisson())
    assert fit.predict({"z": [0], "a": [0]}).item() == pytest.approx(2)
    with pytest.warns(gf.AliasedWarning, match="cannot determine"):
        fit.predict({"z": [1], "a": [0]})
