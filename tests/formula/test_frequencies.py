"""With freq_weights, a formula learns what it would from the rows written out."""

import numpy as np
import polars as pl
import pytest
from formulaic.transforms import scale
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmfast as gf
from glmfast.formula.frequencies import quantile
from tests.formula.tables import sample

P = gf.Poisson()
TABLE = sample().assign(n=lambda table: np.where(table["x"] > table["x"].quantile(0.9), 0, table["k"] ** 2))
TABLE["n"] += 5 * (TABLE["x"] < TABLE["x"].median())
WRITTEN_OUT = TABLE.loc[TABLE.index.repeat(TABLE["n"])]
STREAMABLE = ["center(x) + scale(z) + standardize(w)", "poly(x, 3)", "bs(x, knots=[2])", "scale(poly(x, 2))"]
SUMMARIES = [
    "I((x - x.mean()) / x.std()) + I((z - mean(z)) / np.std(z))",
    "I(x / x.max()) + I(z > z.median()) + I(w - np.round(w.var(ddof=0), 2))",
    "bs(x, knots=np.percentile(x, [30, 60]))",
    "bs(x, knots=x.quantile([0.3, 0.6]))",
]


def own_scale(x, _state):
    return scale(x, _state=_state)


own_scale.__is_stateful_transform__ = True


@pytest.mark.parametrize(
    "terms",
    [
        *STREAMABLE,
        *SUMMARIES,
        "bs(x, df=6)",
        "0 + bs(x, 5, None, 2, True)",
        "bs(x, df=5, upper_bound=3, extrapolation='clip')",
        "cr(x, df=4, constraints='center') + cc(z, df=3, constraints='center')",
        "I(x - x[z > 0].mean()) + I(z * len(z))",
        "own_scale(x)",
    ],
)
def test_the_fit_is_that_of_the_rows_written_out(terms):
    fit = gf.glm(f"y ~ {terms}", TABLE, P, freq_weights="n", weights="w")
    expected = gf.glm(f"y ~ {terms}", WRITTEN_OUT, P, weights="w")
    assert_allclose([fit.params, fit.bse], [expected.params, expected.bse], rtol=1e-6)
    assert_allclose(fit.predict(WRITTEN_OUT), expected.fittedvalues, rtol=1e-6)
    if "x[" not in terms:
        assert_allclose(fit.margins("x")["effect"], expected.margins("x")["effect"], rtol=1e-5)


@pytest.mark.parametrize("terms", STREAMABLE)
def test_a_stream_learns_the_same(terms):
    stream = pl.LazyFrame(TABLE[["y", "x", "z", "w", "n"]].to_dict("list"))
    expected = gf.glm(f"y ~ {terms}", WRITTEN_OUT, P)
    assert_allclose(gf.glm(f"y ~ {terms}", stream, P, freq_weights="n").params, expected.params, rtol=1e-6)


@pytest.mark.parametrize("factor", [1e9, 0.37])
def test_frequencies_may_be_huge_or_fractional(factor):
    frequencies = TABLE["n"] * factor
    fit = gf.glm("y ~ center(x) + I(z - z.mean())", TABLE, gf.Gaussian(), freq_weights=frequencies)
    assert_allclose(fit.params["Intercept"], WRITTEN_OUT["y"].mean())
    for terms in (*SUMMARIES, "bs(x, df=6)"):
        assert gf.glm(f"y ~ {terms}", TABLE, P, freq_weights=frequencies).converged
    with pytest.raises(ValueError, match="too large or not whole"):
        gf.glm("y ~ I(x - x.skew())", TABLE, P, freq_weights=frequencies)


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 4)), min_size=2), st.floats(0, 1))
def test_a_quantile_is_that_of_the_repeated_values(rows, q):
    x, counts = np.array(rows).T
    assert_allclose(quantile(x.astype(float), counts.astype(float), q), np.quantile(x.repeat(counts), q), atol=1e-12)


def test_negative_frequencies_are_named():
    with pytest.raises(ValueError, match="freq_weights"):
        gf.glm("y ~ scale(x)", TABLE, P, freq_weights=TABLE["n"] - 1)


def test_frequencies_that_add_up_to_too_few_rows_are_refused():
    shares = TABLE["n"] / TABLE["n"].sum()
    with pytest.raises(ValueError, match=r"add up to 1, .* 2 coefficients.* weights="):
        gf.glm("y ~ x", TABLE, P, freq_weights=shares)
    with pytest.warns(UserWarning, match="add up to 1,"):
        fits = gf.fit_many(TABLE["x"], TABLE["y"], P, freq_weights=np.column_stack([TABLE["n"], shares]))
    assert fits.failed.tolist() == [False, True]
