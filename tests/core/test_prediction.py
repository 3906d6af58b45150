"""Predictions and fitted values are the same by every route that the shape and layout of the rows can choose."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import glmfast as gf

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "gaps between rows": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "backwards": lambda X: X[::-1].copy()[::-1],
    "lists": np.ndarray.tolist,
}


@given(st.integers(1, 600), st.integers(1, 40), st.booleans(), st.sampled_from(sorted(LAYOUTS)))
def test_any_layout_gives_the_matrix_product(n_rows, n_columns, intercept, layout):
    rng = np.random.default_rng(n_rows)
    X, params = rng.normal(size=(n_rows, n_columns)), rng.normal(size=n_columns + intercept)
    model, eta = gf.Model(params, gf.Binomial(), intercept=intercept), X @ params[intercept:] + params[0] * intercept
    assert_allclose(model.predict(LAYOUTS[layout](X), scale="link"), eta, atol=1e-13)
    assert_allclose(model.predict(LAYOUTS[layout](X)), expit(eta), rtol=1e-12)
    assert_allclose(model.predict(LAYOUTS[layout](X), offset=0.5), expit(eta + 0.5), rtol=1e-12)


@pytest.mark.parametrize("n_rows", [3, 300_000])
def test_an_invalid_or_missing_row_shows_at_any_size(n_rows):
    model, X = gf.Model([1.0, -1.0, 0.0], gf.Gamma()), np.zeros((n_rows, 2))
    X[-1, 1] = np.nan
    assert_array_equal(model.predict(X), [*[1] * (n_rows - 1), np.nan])
    X[-2, 0] = 1
    with pytest.raises(gf.DomainError, match=f"row {n_rows - 2}"):
        model.predict(X)
    assert_array_equal(model.predict(X, invalid="nan")[-3:], [1, np.nan, np.nan])


@pytest.mark.parametrize("family", [gf.NegativeBinomial(), gf.Tweedie(), gf.LogNormal()], ids=repr)
@pytest.mark.parametrize("new", [np.ones((1, 1)), [[1]]], ids=["array", "list"])
def test_a_mean_needs_no_shape_parameter(family, new):
    assert_allclose(gf.Model([1.0, 2.0], family).predict(new), np.exp(3))


@pytest.mark.parametrize("arguments", [{"scale": "mean"}, {"scale": ["link"]}, {"invalid": "clip"}])
def test_choices_are_checked_for_a_plain_matrix(arguments):
    with pytest.raises(ValueError, match="must be one of"):
        gf.Model([1.0, 2.0], gf.Poisson()).predict(np.ones((1, 1)), **arguments)


@pytest.mark.parametrize("n_rows", [37, 200_000])
def test_fitted_values_are_the_group_means_until_the_data_change(n_rows):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": pd.Categorical(np.arange(n_rows) % 3), "y": rng.gamma(3, size=n_rows)})
    means = table.groupby("g", observed=True).y.transform("mean")
    assert_allclose(gf.glm("y ~ g", table, gf.Gamma()).fittedvalues, means, rtol=1e-9)
    X = np.eye(3)[table.g.cat.codes, 1:]
    fit = gf.fit(X, table.y, gf.Gamma())
    assert_allclose(fit.linear_predictor, 1 / means, rtol=1e-9)
    X[-1, 0] += 1
    for name in ("fittedvalues", "linear_predictor", "llf"):
        with pytest.raises(ValueError, match="changed since the fit"):
            getattr(fit, name)


@pytest.mark.parametrize("n_columns", [3, 8, 13])
def test_equal_rows_get_equal_predictions_whatever_lies_beside_them(n_columns):
    rng = np.random.default_rng(0)
    model, X = gf.Model(rng.normal(size=n_columns + 1), gf.Gaussian()), np.tile(rng.normal(size=n_columns), (51, 1))
    X[1::3] = np.inf
    assert set(np.delete(model.predict(X, scale="link"), slice(1, None, 3))) == {model.predict(X[:1])[0]}
