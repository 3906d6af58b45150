"""The columns of a formula, against formulaic's own model matrix or the arithmetic written out."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from glmfast.data.arguments import Arguments
from glmfast.formula.training import prepare
from tests.formula.tables import model_matrix, sample

TABLE = sample()
ATOMS = ["a", "b", "c", "x", "z", "flag", "C(k)", "C(c, Sum)", "poly(z, 2)", "bs(w, df=4, include_intercept=True)"]


def assert_as_formulaic(terms):
    expected = formulaic.model_matrix(terms, TABLE, context={})
    found = model_matrix(f"y ~ {terms}", TABLE)
    assert list(found) == list(expected)
    assert_allclose(found, expected.to_numpy(float), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "a * log(x)",
        "0 + a + b",
        "a:b - 1",
        "a / b / x",
        "a + b %in% a",
        "(a + b + x) ** 2",
        "(a + b + c) ^ 3 - a:b",
        "(x + a:z + b + flag) ** 5",
        "I(x ** 2) + {x * z} + exp(z) + np.sqrt(x)",
        "center(x) * scale(z) + standardize(w)",
        "poly(x, 3) + poly(z, 2, raw=True):a",
        "bs(x, df=5) + cr(z, df=4, constraints='center') + cc(w, df=3)",
        "bs(x, knots=[2, 3], degree=1):poly(z, 2):b",
        "C(a, Treatment('north')) * x",
        "C(a, contr.treatment(base='south')):b",
        "C(a, contr.SAS) + C(c, contr.helmert) * C(k, contr.poly)",
        "C(c, Diff) * b * z",
        "C(a, {'first': [1, -1, 0], 'second': [1, 1, -2]})",
        "C(a, levels=['south', 'north', 'east'])",
        "C(x > 3) + C(flag) + C(k // 2)",
        "I(a == 'east') + np.where(z > 0, x, 0) + x.clip(upper=3)",
    ],
)
def test_columns_and_names_are_those_of_formulaic(terms):
    assert_as_formulaic(terms)


@given(
    st.lists(st.lists(st.sampled_from(ATOMS), min_size=1, max_size=3, unique=True), min_size=1, max_size=4),
    st.booleans(),
)
def test_any_sum_of_products_is_coded_as_formulaic_codes_it(terms, intercept):
    assert_as_formulaic(" + ".join([str(int(intercept)), *map(":".join, terms)]))


@pytest.mark.parametrize("terms", ["a * b * x", "C(c, Sum) * z + a:poly(x, 2)", "0 + a:c + flag"])
def test_the_fit_is_that_of_the_dense_matrix(terms):
    X = formulaic.model_matrix(terms, TABLE)
    dense = gf.fit(X.to_numpy(float), TABLE["y"].to_numpy(), gf.Poisson(), intercept=False)
    fit = gf.glm(f"y ~ {terms}", TABLE, gf.Poisson())
    assert_allclose(fit.params, dense.params, atol=1e-8)
    assert_allclose(fit.bse, dense.bse, rtol=1e-7)


def test_an_interaction_with_more_cells_than_a_byte_holds():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"u": rng.integers(20, size=5000), "v": rng.integers(15, size=5000), "y": rng.random(5000)})
    fit = gf.glm("y ~ C(u) * C(v)", table, gf.Gaussian())
    assert_allclose(fit.fittedvalues, table.groupby(["u", "v"])["y"].transform("mean"), atol=1e-9)


def test_categorical_codes_are_read_in_place():
    table = TABLE.astype({"a": "category"})
    (piece,) = prepare("y ~ a", table, Arguments()).source.sample.design.pieces
    assert np.shares_memory(piece.codes, table["a"].array.codes)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(n^2)", lambda n: n**2),
        ("I(2 * n^2 + 1)", lambda n: 2 * n**2 + 1),
        ("I((n + 1)^2)", lambda n: (n + 1) ** 2),
        ("I(n^-1)", lambda n: 1 / n),
        ("I(n * n - 2^3)", lambda n: n * n - 8),
        ("np.square(n)", np.square),
        ("sqrt(n)", np.sqrt),
        ("log(n, 2)", np.log2),
        ("I((n > 99) + (n > 110))", lambda n: np.array([0, 1, 2, 2])),
        ("I((n > 99) & ~(n > 110))", lambda n: np.array([0, 1, 0, 0])),
        ("I(99 < n <= 120)", lambda n: np.array([0, 1, 1, 0])),
        ("I(n in [90, 127])", lambda n: np.array([1, 0, 0, 1])),
        ("own(n)", lambda n: n * n),
        ("n:m", lambda n: n * n),
    ],
)
def test_arithmetic_is_in_float64(term, expected):
    n = np.array([90, 100, 120, 127], np.int8)
    found = model_matrix(f"y ~ 0 + {term}", {"y": n, "n": n, "m": n}, {"own": lambda v: v * v})
    assert_allclose(found.iloc[:, 0], expected(n.astype(float)), rtol=1e-15)


def test_the_dot_leaves_out_the_response_weights_and_offsets():
    table = TABLE[["y", "x", "b", "w", "z", "k"]].rename(columns={"x": "unit price"})
    found = model_matrix("log(y + 1) ~ . - k + offset(z)", table, weights="w")
    assert list(found) == ["Intercept", "unit price", "b[T.yes]"]


def test_names_with_dots_spaces_and_reserved_words():
    names = {"y": "claim count", "x": "Sepal.Length", "z": "z score", "w": "z score 2", "a": "class", "k": "scale"}
    formula = "`claim count` ~ log(Sepal.Length) + I(`z score 2` - `z score`) + Q('z score') + C(class) + scale(scale)"
    found = model_matrix(formula, TABLE.rename(columns=names))
    assert_array_equal(found, model_matrix("y ~ log(x) + I(w - z) + z + a + scale(k)", TABLE))
    assert list(found)[1:3] == ["log(Sepal.Length)", "I(`z score 2` - `z score`)"]


def test_a_base_level_may_hold_brackets_and_operators():
    table = TABLE.assign(band=pd.cut(TABLE["x"], [0, 2, 4, 6]), a=TABLE["a"].replace("south", "a^b ~ c"))
    assert list(model_matrix("y ~ C(band, base='(2, 4]')", table))[1:] == [
        f"C(band, base='(2, 4]')[T.{level}]" for level in ("(0, 2]", "(4, 6]")
    ]
    assert_array_equal(model_matrix("y ~ 0 + I(a == 'a^b ~ c')", table).iloc[:, 0], TABLE["a"] == "south")


def test_all_levels_are_kept_unless_a_base_is_picked():
    found = model_matrix("y ~ b + C(a, base='north')", TABLE, all_levels=True)
    assert [name.rpartition("[")[2] for name in found] == ["Intercept", "no]", "yes]", "T.east]", "T.south]"]


def test_the_callers_functions_constants_and_arrays_are_found():
    from math import log  # noqa: F401  it must not displace the log that takes columns

    def scale(values):
        return values / 10

    shift, degree, extra = 2.0, 1, np.cos(TABLE["z"].to_numpy())  # noqa: F841
    fit = gf.glm("y ~ log(x + shift) + scale(w) + poly(z, degree + 1, raw=True) + extra", TABLE, gf.Poisson())
    X = np.column_stack([np.log(TABLE["x"] + 2), scale(TABLE["w"]), TABLE["z"], TABLE["z"] ** 2, extra])
    assert_allclose(fit.params, gf.fit(X, TABLE["y"], gf.Poisson()).params, rtol=1e-8)


def test_a_formula_cannot_change_the_table():
    def spoil(values):
        values *= 2
        return values

    table = {"y": TABLE["y"].to_numpy(), "x": TABLE["x"].to_numpy(copy=True)}
    gf.glm("y ~ spoil(x)", table, gf.Poisson())
    with pytest.raises(ValueError, match="read-only"):
        gf.glm("y ~ np.exp(x, x)", table, gf.Poisson())
    assert_array_equal(table["x"], TABLE["x"])


def test_terms_know_their_variables_and_what_contains_them():
    encoder = prepare("y ~ a * log(x) + I(x * z) + C(k, base=2) + flag", TABLE, Arguments()).encoder
    assert encoder.containing("log(x)") == ("a:log(x)",)
    assert encoder.containing("I(x * z)") == ()
    assert encoder.term_variables["a:log(x)"] == ("a", "x")
    assert encoder.variables["k"][1:4] == ("factor", (1, 2, 10), 2)
    assert encoder.variables["flag"].kind == "boolean"
    assert (encoder.variables["x"].low, encoder.variables["x"].high) == (TABLE["x"].min(), TABLE["x"].max())


@pytest.mark.parametrize("name", ["x.1", "paid.2019.q1", "is.new", "length.in", "\xb5g", "m\xb2"])
@pytest.mark.parametrize("term", ["log({})", "log(`{}`)"])
def test_names_that_python_would_misread_work_in_a_call_and_are_saved(name, term, tmp_path):
    table = TABLE.rename(columns={"x": name})
    gf.glm(f"y ~ {term.format(name)}", table, gf.Gaussian()).save(tmp_path / "model.json")
    expected = np.polyval(np.polyfit(np.log(TABLE["x"]), TABLE["y"], 1), np.log(TABLE["x"]))
    assert_allclose(gf.load(tmp_path / "model.json").predict(table), expected)


def test_one_contrast_may_be_a_flat_list():
    expected = TABLE["a"].map({"east": 1, "north": 0, "south": -1})
    assert_array_equal(model_matrix("y ~ C(a, [1, 0, -1])", TABLE).iloc[:, 1], expected)
