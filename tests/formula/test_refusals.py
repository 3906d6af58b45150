"""Bad formulas and untidy tables get a message that names the cause."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests.formula.tables import LIBRARIES, model_matrix, sample

TABLE = sample()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y", "needs a response"),
        ("~ x", "needs a response"),
        ("y ~ x +", "Cannot read"),
        ("y ~ log(x", "Cannot read"),
        ("y ~ x z", "backticks"),
        ("y ~ 'x'", "backticks"),
        ("y ~ x * (1 | a)", "random effects"),
        ("y ~ 2:x", r"I\(2 \* x\)"),
        ("y ~ x^0.5", r"inside I\(\)"),
        ("y ~ (x > 3)", r"inside I\(\)"),
        ("y ~ x + y", "also a term"),
        ("y ~ 0", "no coefficients"),
        ("y ~ flg", "no column 'flg'. Did you mean 'flag'"),
        ("y ~ log(X)", "Did you mean 'x'"),
        ("y ~ . - flg", "Did you mean 'flag'"),
        ("y ~ id", "no column 'id'"),
        ("y ~ sqr(x)", "Did you mean 'sqrt'"),
        ("y ~ log(factor(k))", "must be the outermost call"),
        ("y ~ as.factor(k)", r"write C\(\)"),
        ("y ~ ifelse(x > 3, 1, 0)", "write np.where"),
        ("y ~ poly(x, 2, raw=TRUE)", "write True"),
        ("y ~ poly(x, 0)", "a degree of 1 or more"),
        ("y ~ poly(x, z)", "one variable"),
        ("y ~ I(x > 3 & z < 1)", "each comparison in brackets"),
        ("y ~ I(flag | x > 3)", "each comparison in brackets"),
        ("y ~ I((x > 3) & k == 1)", "each comparison in brackets"),
        ("y ~ np.where(~x > 3, z, 0)", "each comparison in brackets"),
        ("y > 1 & y < 4 ~ x", "each comparison in brackets"),
        ("y ~ z + (x - 1)", "inside brackets"),
        ("y ~ (0 + x) * z", "inside brackets"),
        ("y ~ x - 2", r"I\(x - 2\)"),
        ("y ~ x - offset(z)", r"write \+ offset\(-\(z\)\)"),
        ("y ~ I(k in ['1', '2'])", "compares text with a number"),
        ("y ~ I(a not in [1, 2])", "compares text with a number"),
        ("y ~ C(a, Sum(omit=1))", r"'omit'\.$"),
        ("y ~ a:offset(x)", "cannot interact"),
        ("y ~ offset(a)", "holds labels"),
        ("y ~ log(a)", "'a', which holds labels"),
        ("y ~ center(a)", "'a', which holds labels"),
        ("y ~ I(k == '2')", "compares text with a number"),
        ("y ~ I(1 if x else 0)", "np.where"),
        ("y ~ x.fillna(0)", "dropped first"),
        ("y ~ x.mean()", "a value for each of 240 rows"),
        ("y ~ poly(k, 3)", "distinct values, which is 3"),
        ("y ~ C(a, base='west')", "not among its levels"),
        ("y ~ C(a, 'east')", "base='east'"),
        ("y ~ C(a, ref='east')", "base="),
        ("y ~ C(a, levels=['east', 'north'])", "does not list 'south'"),
        ("y ~ C(a, [[1], [0]])", "do not suit its 3 levels"),
    ],
)
def test_a_bad_formula_is_explained(formula, message):
    with pytest.raises(ValueError, match=message):
        gf.glm(formula, TABLE, gf.Poisson(), context={})


def test_a_misspelt_column_is_not_taken_from_the_callers_variables():
    with pytest.raises(ValueError, match="Did you mean 'flag'"):
        gf.glm("y ~ flags", TABLE, gf.Poisson(), context={"flags": 3})


@pytest.mark.parametrize("term", ["log(x)", "center(log(x))", "a:log(x)", "offset(log(x))"])
@pytest.mark.parametrize("value", [0.0, -1.0])
def test_log_of_zero_or_less_is_an_error_and_not_a_dropped_row(term, value):
    table = TABLE.copy()
    table.loc[[2, 9], "x"] = np.nan, value
    with pytest.raises(gf.DomainError, match=rf"log\(x\).* in 1 of 239 rows; the first is row 9, where x = {value}"):
        gf.glm(f"y ~ {term}", table, gf.Poisson())


def test_a_comparison_does_not_hide_an_undefined_value_but_a_branch_may():
    with pytest.raises(gf.DomainError):
        model_matrix("y ~ I(log(z) > 0)", TABLE)
    found = model_matrix("y ~ 0 + np.where(z > 0, log(z), 0)", TABLE).iloc[:, 0]
    assert_allclose(found, [np.log(z) if z > 0 else 0 for z in TABLE["z"]])


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow", "lists"])
@pytest.mark.parametrize("formula", ["y ~ t", "y ~ log(t)", "y ~ Q('t')", "y ~ np.where(z > 0, t, 0)", "t ~ x"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE["x"].round(1).astype(str).str.replace(".", ","), "decimal comma"),
        (TABLE["k"].astype(str).mask(TABLE.index == 200, "n/a"), "because of 'n/a'"),
        ("$" + TABLE["k"].astype(str), "a sign or separator"),
        (TABLE["k"].astype(str), "Convert the column"),
    ],
    ids=["comma", "stray", "currency", "plain"],
)
def test_numbers_as_text_are_refused_with_the_cause(library, formula, text, cause):
    with pytest.raises(ValueError, match=f"'t' holds numbers as text.*{cause}"):
        gf.glm(formula, LIBRARIES[library](TABLE.assign(t=text)), gf.Gaussian())


def test_a_stray_word_among_real_numbers_is_named():
    with pytest.raises(ValueError, match="because of 'tbc'"):
        gf.glm("y ~ t", {"y": [1, 2, 3, 4], "t": [1.5, 2, "tbc", 4]}, gf.Gaussian())


def test_numbers_as_text_are_levels_under_c():
    table = TABLE.assign(t=TABLE["k"].map({1: "1,5", 2: "2,5", 10: "n/a"}))
    assert list(model_matrix("y ~ C(t)", table))[1:] == ["C(t)[T.2,5]", "C(t)[T.n/a]"]


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("North", "only in case"),
        ("\uff4eorth", "look-alike"),
        ("nor\u200bth", "look-alike"),
        ("", "missing value"),
        ("NA", "missing value"),
    ],
)
def test_doubtful_levels_get_a_warning_that_listing_them_lifts(label, message):
    table = TABLE.assign(a=TABLE["a"].mask(TABLE.index < 20, label))
    with pytest.warns(UserWarning, match=message):
        model_matrix("y ~ a", table)
    assert model_matrix(f"y ~ C(a, levels={['east', 'north', 'south', label]})", table).shape[1] == 4


def test_a_factor_with_one_level_is_reported():
    with pytest.warns(gf.AliasedWarning, match="single level 'east'"):
        fit = gf.glm("y ~ a + x", TABLE[TABLE["a"] == "east"], gf.Poisson())
    assert fit.names == ("Intercept", "x")


@pytest.mark.parametrize(("terms", "term"), [("x + policy", "policy"), ("C(u) * C(v)", r"C\(u\):C\(v\)")])
def test_too_many_coefficients_are_refused_by_term(terms, term):
    rows = np.arange(30_000)
    table = {"y": rows % 3, "x": rows, "policy": np.char.add("P", rows.astype(str)), "u": rows % 200, "v": rows // 150}
    with pytest.raises(ValueError, match=f"The term {term} needs .* 20,000"):
        gf.glm(f"y ~ {terms}", table, gf.Poisson())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE[:0], "no rows"),
        (TABLE.assign(x=np.nan), "x has no value at all"),
        (TABLE.assign(x=np.inf), "x has no finite value"),
        (pd.concat([TABLE, TABLE["x"]], axis=1), "more than one column named 'x'"),
        (TABLE.rename(columns={"x": " x"}), "Did you mean ' x'"),
        (pl.DataFrame({"y;x": ["1;2"]}), "separator"),
        (TABLE.set_index("x"), "reset_index"),
        ({"y": [1, 2, 3], "x": [1, 2]}, "'x' has 2 values"),
        ({"y": [1, 2], "x": np.eye(2)}, "one value in each row"),
    ],
)
def test_a_bad_table_is_explained(table, message):
    with pytest.raises(ValueError, match=message):
        gf.glm("y ~ x", table, gf.Poisson())


def test_arguments_of_the_wrong_type():
    with pytest.raises(TypeError, match="DataFrame"):
        gf.glm("y ~ x", np.eye(3), gf.Poisson())
    with pytest.raises(TypeError, match="formula must be text"):
        gf.glm(None, TABLE, gf.Poisson())
    with pytest.raises(ValueError, match="'weights' has 3 values"):
        gf.glm("y ~ x", TABLE, gf.Poisson(), weights=[1, 2, 3])


@pytest.mark.parametrize("terms", [".**40", "*".join(f"v{k}" for k in range(40))])
def test_a_product_that_expands_without_end_is_refused(terms):
    with pytest.raises(ValueError, match="too many terms"):
        gf.glm(f"y ~ {terms}", {"y": [1, 2], **{f"v{k}": [0, 1] for k in range(40)}}, gf.Poisson())


@pytest.mark.parametrize("library", ["pandas", "arrow"])
def test_declared_levels_are_not_compared_alphabetically(library):
    grades = pd.Categorical(TABLE["k"].map({1: "low", 2: "mid", 10: "high"}), ["low", "mid", "high"], ordered=True)
    table = LIBRARIES[library](TABLE.assign(grade=grades))
    with pytest.raises(ValueError, match=r"declared order.*I\(grade in \['mid', 'high'\]\)"):
        model_matrix("y ~ I(grade > 'low')", table)
    assert_allclose(model_matrix("y ~ 0 + I(grade in ['mid', 'high'])", table).iloc[:, 0], grades > "low")


@pytest.mark.parametrize(("name", "terms"), [("log(x)", ". + log(x)"), ("x:z", "`x:z` + x:z")])
def test_a_column_named_like_another_term_is_refused(name, terms):
    with pytest.raises(ValueError, match="Rename the column"):
        model_matrix(f"y ~ {terms}", TABLE.rename(columns={"w": name}))


@pytest.mark.parametrize("values", [[[1], [2]], [1, 10**30]], ids=["lists", "huge"])
def test_a_column_that_cannot_be_read_is_named(values):
    with pytest.raises(TypeError, match="Cannot read 'x'"):
        gf.glm("y ~ x", {"y": [1, 2], "x": pd.Series(values)}, gf.Poisson())


def test_a_natural_spline_of_two_columns_is_explained():
    with pytest.raises(ValueError, match="df must be at least 3"):
        gf.glm("y ~ 0 + cr(x, df=2)", {"x": np.arange(9.0), "y": np.arange(9.0) ** 2}, gf.Gaussian())


@pytest.mark.parametrize(
    ("terms", "advice"),
    [
        ("x + x**2", "I(x**2)"),
        ("z + x^3", "I(x**3)"),
        ("a:log(x)**2", "I(log(x)**2)"),
        ("(x + 1)**2", "I(x**2)"),
        ("x + x*x", "I(x**2)"),
        ("x + x:x", "I(x**2)"),
    ],
)
def test_a_term_crossed_with_itself_is_refused(terms, advice):
    with pytest.raises(ValueError, match=re.escape(advice)):
        gf.glm(f"y ~ {terms}", TABLE, gf.Poisson())


def test_a_power_of_several_terms_or_of_the_dot_stands():
    assert gf.glm("y ~ (x + z)**2", TABLE, gf.Poisson()).names == ("Intercept", "x", "z", "x:z")
    assert gf.glm("y ~ .^2", TABLE[["y", "x"]], gf.Poisson()).names == ("Intercept", "x")


@pytest.mark.parametrize(
    "terms",
    [
        "bs(x, df=100000)",
        "bs(x, degree=30000)",
        "cr(x, df=30000)",
        "cc(x, 30000)",
        "poly(x, 10**6, raw=True)",
        ":".join(f"C(k + {shift})" for shift in range(12)),
        ".",
    ],
    ids=lambda terms: terms[:20],
)
def test_too_many_columns_are_refused_before_they_are_built(terms):
    table = dict(TABLE) | dict.fromkeys(map("v{}".format, range(20_001 if terms == "." else 0)), 0.0)
    with pytest.raises(ValueError, match="a model can have 20,000"):
        gf.glm(f"y ~ {terms}", table, gf.Poisson())


def test_unseen_is_advised_only_where_it_can_be_passed():
    fit = gf.glm("y ~ a + x", TABLE, gf.Poisson())
    with pytest.raises(ValueError, match="has not seen") as caught:
        fit.valid_interval("x", at={"a": "west"})
    assert "unseen=" not in str(caught.value)
    new = {"a": ["west"], "x": [0.0]}
    assert fit.predictor_range(new, unseen="base").min == pytest.approx(fit.params["Intercept"])
