"""Dates give the same model whatever unit their table counts in."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from tests.formula.tables import model_matrix

DAYS = pd.DataFrame(
    {
        "y": [1, 2, 3],
        "start": pd.to_datetime(["2024-01-01", "2024-02-01", "2024-03-01"]),
        "end": pd.to_datetime(["2024-01-11", "2024-03-01", "2024-03-02"]),
    }
)
CONTEXT = {"pd": pd, "datetime": datetime}


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("(end - start).dt.days", [10, 29, 1]),
        ("(end - start) / np.timedelta64(1, 'D')", [10, 29, 1]),
        ("(end - start) / pd.Timedelta(days=2)", [5, 14.5, 0.5]),
        ("(start - start.min()).dt.days", [0, 31, 60]),
        ("(start - datetime.date(2024, 1, 1)).dt.days", [0, 31, 60]),
        ("end - start > datetime.timedelta(7)", [1, 1, 0]),
        ("start == '2024-02-01'", [0, 1, 0]),
        ("'2024-01-15' < start <= '2024-02-01'", [0, 1, 0]),
        ("start in ['2024-01-01', '2024-03-01']", [1, 0, 1]),
        ("start >= pd.Timestamp('2024-02-01')", [0, 1, 1]),
    ],
)
def test_arithmetic_and_comparisons(term, expected, unit):
    table = DAYS.astype({"start": f"datetime64[{unit}]"})
    assert_array_equal(model_matrix(f"y ~ 0 + I({term})", table, CONTEXT).iloc[:, 0], expected)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("center(start)", "Count days"),
        ("poly(start, 1)", "Count days"),
        ("bs(start, df=3)", "Count days"),
        ("scale(end - start)", "Count days"),
        ("I(end - start > 7)", "duration with a number"),
        ("I(start > 2024)", "date with a number"),
        ("I(start > '01/02/2024')", "written as in '2024-02-01'"),
    ],
)
def test_what_would_depend_on_a_unit_or_a_guess_is_refused(term, message):
    with pytest.raises(ValueError, match=message):
        model_matrix(f"y ~ {term}", DAYS)


def dated(unit):
    days = pd.Series(pd.date_range("2020-01-01", periods=50)).dt.as_unit(unit)
    return pd.DataFrame({"day": days, "wait": days - days[0], "y": np.exp(np.arange(50) / 25)})


@pytest.mark.parametrize("term", ["day.astype('int64')", "pd.to_numeric(wait)"])
@pytest.mark.parametrize(("fitted", "new"), [("ns", "s"), ("s", "us"), ("ms", "ns")])
def test_new_rows_are_counted_in_the_unit_of_the_fit(term, fitted, new):
    fit = gf.glm(f"y ~ {term}", dated(fitted), gf.QuasiPoisson())
    assert_allclose(fit.predict(dated(new)), dated(new)["y"], rtol=1e-6)


def test_a_date_that_the_unit_cannot_hold_is_refused_only_where_the_unit_counts():
    far = {"day": np.array(["2500-01-01"], "M8[D]")}
    with pytest.raises(ValueError, match="unit 'ns' of the fit, which cannot hold 2500-01-01"):
        gf.glm("y ~ day.astype('int64')", dated("ns"), gf.QuasiPoisson()).predict(far)
    fit = gf.glm("y ~ wait.dt.total_seconds()", dated("s"), gf.QuasiPoisson())
    eta = fit.predict({"wait": np.array([500], "m8[ms]")}, scale="link")
    assert_allclose(eta, fit.params @ [1, 0.5], rtol=1e-12)
