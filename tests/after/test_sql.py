"""The SQL, run in SQLite and in DuckDB, against predict."""

import sqlite3
import warnings
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlglot
from numpy.testing import assert_allclose

import glmfast as gf
from tests.after.cases import COUNTS, ROWS

NAME = 'it\'s a "name"; --'
LABELS = {"a": "O'Brien", "b": 'say "b" \\', "c": "'); DROP TABLE t; --"}
TRAIN = ROWS.assign(**{NAME: ROWS.arm.map(LABELS)}, flag=ROWS.dose > 1, count=np.arange(len(ROWS)) % 4, one="only")
NEW = pd.concat([TRAIN[:25], TRAIN[:7].assign(age=[20.0, 30, 45, 60, 5, 130, TRAIN.age.max()])], ignore_index=True)


def in_databases(model, rows, **options):
    with closing(sqlite3.connect(":memory:")) as lite, duckdb.connect() as duck:
        rows.to_sql("t", lite)
        duck.register("t", rows)
        for database, dialect in ((lite, "sqlite"), (lite, None), (duck, "duckdb"), (duck, None)):
            found = database.execute(f"SELECT {model.to_sql(dialect, **options)} FROM t").fetchall()
            assert not any(value != value for (value,) in found), "NaN is not NULL"
            yield np.array(found, float)[:, 0]


def one_by_one(fit, rows, **options):
    """NaN for each row that predict refuses."""
    try:
        return fit.predict(rows, invalid="nan", **options).to_numpy()
    except ValueError:
        if len(rows) == 1:
            return np.array([np.nan])
        return np.concatenate(
            [one_by_one(fit, half, **options) for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :])]
        )


def check(fit, rows=NEW, **options):
    expected = one_by_one(fit, rows, **options)
    assert np.isfinite(expected).any()
    for found in in_databases(fit, rows, **options):
        assert_allclose(found, expected, rtol=1e-9)
    return expected


@pytest.mark.parametrize(
    "terms",
    [
        f"`{NAME}` * sex + age",
        "0 + arm:sex + arm:age:dose + flag + C(count) + C(flag):dose",
        "C(arm, Sum) * C(count, Poly) + scale(age):center(dose)",
        "cut(age, [10, 30, 45, 60, inf]) * sex + cut(dose, [0, 1, 9], right=False, include_lowest=True)",
        "pd.cut(age, [10, 30, 60, 90]) + cut(log(years), 3) + C(age > 50)",
        "ns(age, df=4) * arm + bs(years, df=5):dose",
        "bs(age, df=5) + poly(years, 3) + poly(dose, 2, raw=True)",
        "0 + bs(age, df=5, include_intercept=True, extrapolation='clip') + bs(years, df=6, degree=4)",
        "bs(age, knots=[45], degree=1, extrapolation='zero') + cr(dose, df=4, constraints='center'):ns(years, 2)",
        "cc(age, df=5, constraints='center') + bs(years, df=4, extrapolation='extend')",
        "log(age - 10) + sqrt(dose) + I(count / 3) + I(-age**2 / 1000) + I(age % 7) + I(1 / (age - 5)) + log(years, 2)",
        "np.minimum(age, 50) + np.clip(dose, 1, 2) + np.where(sex == 'm', years, -1)",
        "C(count // 2) + I(age - age.mean())",
        "I((20 < age < 50) & ~flag) + I(arm in ['a', 'c']) + count.isin([1, 2]) + np.where(dose > 2, 'hi', 'lo')",
        "dose + offset(log(years)) + offset(0.1 * count)",
    ],
)
def test_terms_match_predict(terms):
    check(gf.glm(f"cost ~ {terms}", TRAIN, gf.Gamma("log"), context={"pd": pd}))


@pytest.mark.parametrize(
    "family",
    [
        *(gf.Binomial(link) for link in ("logit", "probit", "cloglog", "loglog", "cauchit", "log", "identity")),
        *(gf.Gamma(link) for link in ("inverse", "identity", "sqrt", "inverse_squared", "negative_inverse")),
        gf.Gamma(gf.links.Power(0.3)),
        gf.Gaussian(),
    ],
    ids=repr,
)
def test_links_match_predict_and_are_null_where_there_is_no_mean(family):
    model, x = gf.Model([0.05, 0.5], family, names=[NAME]), np.r_[np.linspace(-70, 20, 181), np.nan]
    expected = model.predict(x[:, None], invalid="nan")
    for found in in_databases(model, pd.DataFrame({NAME: x})):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-290)


@pytest.mark.parametrize("penalty", [None, gf.ElasticNet(0.01)])
def test_unseen_levels_and_missing_values_are_null(penalty):
    with warnings.catch_warnings(action="ignore", category=gf.AliasedWarning):
        formula = "visits ~ arm * dose + one + np.where(flag, age, 0)"
        fit = gf.glm(formula, TRAIN, gf.Poisson(), exposure="years", penalty=penalty)
    rows = TRAIN[:7].assign(arm=["z", None, " b ", *"aaaa"], flag=False, one=["only"] * 6 + ["other"])
    rows = rows.assign(age=[1, 1, 1, np.nan, 1, 1, 1], years=[1, 1, 1, 1, 0, -1, 1])
    assert np.isnan(check(fit, rows)).tolist() == [1, 1, 0, 1, 0, 1, 1]
    assert np.isnan(check(fit, rows, unseen="base")).tolist() == [0, 1, 0, 1, 0, 1, 0]


def test_a_wide_model_and_a_loaded_one(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 1200))).add_prefix("x")
    model = gf.Model(np.linspace(-0.1, 0.1, 1201), gf.Poisson(), names=list(X))
    assert_allclose(next(in_databases(model, X)), model.predict(X.to_numpy()), rtol=1e-9)
    COUNTS.save(tmp_path / "fit.json")
    check(gf.load(tmp_path / "fit.json"), exposure=2)


@pytest.mark.parametrize("dialect", ["mysql", "bigquery", "spark", "tsql", "snowflake"])
def test_names_and_labels_stay_text_in_other_dialects(dialect):
    tree = sqlglot.parse_one(gf.glm(f"cost ~ `{NAME}`", TRAIN, gf.Gamma("log")).to_sql(dialect), dialect)
    assert {column.name for column in tree.find_all(sqlglot.exp.Column)} == {NAME}
    assert {each.name for each in tree.find_all(sqlglot.exp.Literal) if each.is_string} == set(LABELS.values())


def test_what_has_no_sql_is_refused():
    with pytest.raises(ValueError, match=r"no SQL for squash\(age\)"):
        gf.glm("cost ~ squash(age)", TRAIN, gf.Gamma("log"), context={"squash": np.log}).to_sql()
    with pytest.raises(ValueError, match="Name its column"):
        gf.glm("visits ~ age", TRAIN, gf.Poisson(), exposure=TRAIN.years).to_sql()
    with pytest.raises(ValueError, match="dialect"):
        COUNTS.to_sql("klingon")
