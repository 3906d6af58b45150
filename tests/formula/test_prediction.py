"""New rows get the training state, the training levels, and one result each."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from tests.formula.tables import sample

TABLE = sample()


def fitted(terms, table=TABLE, **options):
    return gf.glm(f"y ~ {terms}", table, gf.Poisson(), context=globals(), **options)


def squash(values):
    return values / (1 + values)


def zscore(values):
    return (values - values.mean()) / values.std()


def capped(values):
    return np.minimum(values, np.quantile(values, 0.99))


@pytest.mark.parametrize(
    "terms",
    [
        "center(x) + scale(z) + scale(log(w))",
        "poly(x, 3) * b",
        "bs(x, df=5) + cr(z, df=4, constraints='center')",
        "bs(x, knots=np.quantile(x, [0.3, 0.6]))",
        "I(x - x.mean()) + I((z - np.mean(z)) / np.std(z)) + I(w > w[w > 1].median())",
        "squash(x) + pd.cut(z, [-9, 0, 1, 9]) + C(a.str.upper())",
        "C(c, Helmert):x + a + offset(log(w / w.max()))",
    ],
)
@pytest.mark.parametrize("rows", [[17], [5, 200, 5, 31]])
def test_a_few_rows_get_the_values_that_they_had_in_the_fit(terms, rows):
    fit = fitted(terms)
    for model in (fit, pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_series_equal(model.predict(TABLE.iloc[rows]), fit.fittedvalues.iloc[rows], rtol=1e-10)


@pytest.mark.parametrize(
    "term", ["zscore(x)", "capped(x)", "x.rank()", "np.cumsum(z)", "pd.qcut(x, 3)", "I(x * TABLE['z'])"]
)
def test_a_transform_that_depends_on_other_rows_is_not_replayed(term):
    fit = fitted(term)
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(TABLE[:20])
    assert TABLE["z"].to_numpy()[:3].tobytes() not in pickle.dumps(fit)


def test_constants_keep_the_values_that_they_had_at_the_fit():
    context = {"knots": [2.0, 3.0], "shift": 1.0}
    fit = gf.glm("y ~ bs(x, knots=knots) + log(w + shift)", TABLE, gf.Poisson(), context=context)
    context["shift"], context["knots"][0] = 5.0, 2.5
    assert_allclose(fit.predict(TABLE), fit.fittedvalues)


def test_one_result_for_each_row_with_nan_where_an_input_is_missing():
    fit = fitted("bs(x, df=4) + a", exposure="w")
    new = TABLE[:5].drop(columns="y").set_axis(list("aabba"))
    new.iloc[0, new.columns.get_loc("x")] = new.iloc[2, new.columns.get_loc("w")] = np.nan
    new.iloc[3, new.columns.get_loc("a")] = None
    means = fit.predict(new)
    assert list(means.index) == list("aabba")
    assert_allclose(means, np.where([0, 1, 0, 0, 1], fit.fittedvalues[:5], np.nan))
    assert fit.predict(new.assign(a=None)).isna().all()
    assert fit.predict(pl.DataFrame({"x": [2.0], "a": [None], "w": [1]})).isna().all()
    assert len(fit.predict(TABLE[:0])) == len(fit.predict(pl.from_pandas(TABLE[:0]))) == 0


def test_single_values_and_a_single_row():
    fit = fitted("x + a")
    assert_allclose(fit.predict({"x": TABLE["x"][3], "a": TABLE["a"][3]}), fit.fittedvalues[3])
    assert_allclose(fit.predict(TABLE.iloc[3]), fit.fittedvalues[3])
    assert_allclose(fit.predict(TABLE[:2].to_dict("records")), fit.fittedvalues[:2])
    assert len(fit.predict({"a": "east", "x": [1, 2, 3]})) == 3


def test_offset_and_exposure_are_read_by_name_and_add_up():
    fit = fitted("x + offset(z / 10)", exposure="w", offset="flag")
    intercept, slope = fit.params
    new = {"x": [2.0], "z": [5.0], "w": [3.0], "flag": [True], "other": [6.0]}
    assert_allclose(fit.predict(new), 3 * np.exp(intercept + 2 * slope + 1.5))
    assert_allclose(fit.predict(new, exposure=1, offset=0), np.exp(intercept + 2 * slope + 0.5))
    assert_allclose(fit.predict(new, exposure="other"), 2 * fit.predict(new))
    with pytest.raises(ValueError, match="a column 'w' or the argument exposure="):
        fit.predict(TABLE.drop(columns="w"))
    with pytest.raises(ValueError, match="the argument offset="):
        fitted("x", offset=TABLE["z"].to_numpy()).predict(TABLE)


@pytest.mark.parametrize("terms", ["C(a, base='north') * x", "C(a, Sum, levels=['north', 'east', 'south']):b"])
def test_an_unseen_level_raises_unless_it_is_to_be_the_base(terms):
    fit, new = fitted(terms), {"a": ["north", "west", "east"], "x": 2.0, "b": "yes"}
    with pytest.raises(ValueError, match=r"'west', first in row 1.*unseen='base'"):
        fit.predict(new)
    assert_array_equal(fit.predict(new, unseen="base"), fit.predict(new | {"a": ["north", "north", "east"]}))
    with pytest.raises(ValueError, match="unseen must be"):
        fit.predict(new, unseen="zero")


def test_new_rows_may_declare_other_categories_in_another_order():
    fit = fitted("a")
    new = TABLE.astype({"a": pd.CategoricalDtype(["west", "south", "north", "east"])})
    assert_allclose(fit.predict(new), fit.fittedvalues)


def test_an_unseen_level_that_is_nearly_known_says_so():
    with pytest.raises(ValueError, match="'North ' differs from 'north' only in case or spaces"):
        fitted("a").predict({"a": ["North "]})
    with pytest.warns(UserWarning, match="only in case or spaces"):
        fitted("a").predict({"a": ["North "]}, unseen="base")


@pytest.mark.parametrize("trained", [int, float, str, "category"])
@pytest.mark.parametrize("arriving", [int, float, str, "category"])
def test_a_factor_of_numbers_is_matched_whatever_its_type(trained, arriving):
    fit = fitted("k" if trained == "category" else "C(k)", TABLE.astype({"k": trained}))
    assert_allclose(fit.predict(TABLE.astype({"k": arriving})), TABLE.groupby("k")["y"].transform("mean"))
    with pytest.raises(ValueError, match="not seen"):
        fit.predict({"k": [3]})


@pytest.mark.parametrize("terms", ["a", "I(a == 'east')"])
@pytest.mark.parametrize("unseen", ["raise", "base"])
def test_a_factor_of_text_that_arrives_as_numbers_is_refused(terms, unseen):
    with pytest.raises(ValueError, match="arrives as numbers"):
        fitted(terms).predict({"a": [0, 1, 2]}, unseen=unseen)


def test_a_number_that_matches_two_levels_is_refused():
    fit = fitted("C(code)", TABLE.assign(code=TABLE["k"].map({1: "1", 2: "01", 10: "10"})))
    with pytest.raises(ValueError, match="not seen"):
        fit.predict({"code": [1]})


def test_a_number_that_arrives_as_labels():
    fit = fitted("k")
    assert_allclose(fit.predict(TABLE.astype({"k": "category"})), fit.fittedvalues)
    with pytest.raises(ValueError, match="'k' holds numbers as text"):
        fit.predict({"k": ["1", "2"]})


def test_rows_outside_a_transform_are_errors_that_name_the_term():
    with pytest.raises(gf.DomainError, match=r"log\(x\).*row 2, where x = 0"):
        fitted("log(x)").predict({"x": [1, None, 0]})
    with pytest.raises(ValueError, match=r"bs\(x, df=4\).*extrapolation"):
        fitted("bs(x, df=4)").predict({"x": [50.0]})


def test_dates_and_single_precision_numbers_as_levels():
    table = TABLE.assign(day=pd.Timestamp("2020") + pd.to_timedelta(TABLE["k"], "D"), k=TABLE["k"] / 10)
    means = table.groupby("k")["y"].transform("mean")
    assert_allclose(fitted("C(day)", table).predict(pl.from_pandas(table).cast({"day": pl.Date})), means)
    assert_allclose(fitted("C(k)", table.astype({"k": "float32"})).predict(table), means)


def test_the_order_of_new_categories_does_not_change_a_comparison():
    new = TABLE.astype({"c": pd.CategoricalDtype(["s", "r", "q", "p"])})
    assert_allclose(fitted("I(c > 'q')").predict(new), TABLE.groupby(TABLE["c"] > "q")["y"].transform("mean"))
