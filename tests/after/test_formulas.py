"""ns, cut, factor and the largest base, against R."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests.after.cases import LOGIT, ROWS, R


@pytest.mark.parametrize("term", R["splines"])
def test_ns_has_the_columns_of_r_inside_and_outside_its_knots(term):
    name = "dose" if "dose" in term else "age"
    new = {name: np.array([5, 20.5, 44, 79, 120]) * ROWS[name].max() / 80}
    fit = gf.glm(f"cost ~ 0 + {term}", ROWS, gf.Gaussian())
    assert_allclose(fit.design_matrix(new), R["splines"][term]["columns"], atol=1e-10)


def test_a_fit_with_ns_has_the_coefficients_of_r():
    assert_allclose(np.sort(LOGIT.params), np.sort(R["coefficients"]), rtol=1e-8)


@pytest.mark.parametrize("term", R["bands"])
def test_cut_has_the_bands_and_labels_of_r(term):
    rows = ROWS.assign(band=R["bands"][term])
    design = gf.glm(f"cost ~ 0 + {term}", rows, gf.Gaussian()).design_matrix(rows)
    assert design.idxmax(axis=1).tolist() == [f"cut(age)[{band}]" for band in rows.band]


def test_two_cuts_of_one_variable_keep_their_whole_names():
    fit = gf.glm("cost ~ cut(age, [0, 40, 12345]) + cut(age, [0, 60, 99])", ROWS, gf.Gaussian())
    assert fit.names[1:] == ("cut(age, [0, 40, 12345])[T.(40,12345]]", "cut(age, [0, 60, 99])[T.(60,99]]")


def test_they_save_load_and_stream(tmp_path):
    formula = "visits ~ ns(age, knots=[40, 60]) + cut(dose, [-inf, 0, 2, inf]) + cut(years, 3) + C(arm, base='largest')"
    fit = gf.glm(formula + " + factor(event)", ROWS, gf.Poisson())
    fit.save(tmp_path / "fit.json")
    loaded = gf.load(tmp_path / "fit.json")
    assert loaded.names == fit.names and loaded.predict(ROWS[:9]).equals(fit.predict(ROWS[:9]))
    streamed = gf.glm(fit.record.encoder.formula, pl.from_pandas(ROWS).lazy(), gf.Poisson())
    pd.testing.assert_series_equal(streamed.params, fit.params, rtol=1e-6)


def test_knots_count_frequencies():
    rows = ROWS.assign(times=np.arange(len(ROWS)) % 3)
    formula, copies = "cost ~ ns(age, df=4) + cut(dose, 2)", rows.loc[rows.index.repeat(rows.times)]
    counted = gf.glm(formula, rows[rows.times > 0], gf.Gaussian(), freq_weights="times")
    assert_allclose(counted.params, gf.glm(formula, copies, gf.Gaussian()).params)


def test_the_largest_base_goes_by_exposure():
    rows = ROWS.assign(years=ROWS.years * np.where(ROWS.arm == "c", 10, 1))
    formula = "visits ~ C(arm, base='largest')"

    def base(fit):
        return fit.relativities().query("base").index[0][1]

    assert base(gf.glm(formula, rows, gf.Poisson())) == "a"
    assert base(gf.glm(formula, rows, gf.Poisson(), exposure="years")) == "c"
    assert base(gf.glm(formula, rows, gf.Poisson(), weights="years")) == "c"
    assert base(gf.glm(formula + " + offset(log(years))", rows, gf.Poisson())) == "c"
    assert base(gf.glm(formula, rows.replace({"arm": {"b": "largest"}}), gf.Poisson())) == "largest"


def test_factor_is_c_unless_the_caller_has_a_function_of_that_name(tmp_path):
    fit = gf.glm("cost ~ factor(event)", ROWS, gf.Gaussian())
    assert fit.names == ("Intercept", "factor(event)[T.1]") and fit.margins().contrast.tolist() == ["1 - 0"]
    own = gf.glm("cost ~ factor(age)", ROWS, gf.Gaussian(), context={"factor": np.sqrt})
    own.save(tmp_path / "own.json")
    expected = gf.glm("cost ~ sqrt(age)", ROWS, gf.Gaussian()).predict(ROWS)
    assert_allclose(gf.load(tmp_path / "own.json", functions={"factor": np.sqrt}).predict(ROWS), expected)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("cut(age, [30, 99])", "no finite value in"),
        ("cut(age, [0, 50, 50, 99])", "different numbers"),
        ("cut(age, 1)", "number of bands"),
        ("cut(age, [0, 50, 99], labels=['a'])", "2 different names"),
        ("cut(arm, 2)", "needs numbers"),
        ("ns(age, df=0)", "whole number"),
        ("ns(age, knots=[10])", "between the boundary knots"),
        ("ns(age, df=4, knots=[50])", "give 2 columns"),
    ],
)
def test_bad_terms_say_what_is_wrong(term, message):
    with pytest.raises(ValueError, match=message):
        gf.glm(f"cost ~ {term}", ROWS, gf.Gaussian())
