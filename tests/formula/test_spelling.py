"""Labels that differ only in surrounding space or Unicode form are one level."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests.formula.tables import sample

P, ZURICH = gf.Poisson(), "Z\u00fcrich"
CLEAN = sample()[["y", "x"]].assign(city=lambda table: np.resize([ZURICH, "Bern", "Chur"], len(table)))
SPELLINGS = [f"{ZURICH} ", " Bern", "\ufeffChur", "Zu\u0308rich", "Bern\xa0", "\tChur\r", ZURICH, "Bern", "Chur "]
UNTIDY = CLEAN.assign(city=np.resize(SPELLINGS, len(CLEAN)))
FORMS = {
    "text": lambda table: table,
    "arrow": lambda table: pa.table(table.to_dict("list")),
    "streamed": lambda table: pl.LazyFrame(table.to_dict("list")),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ city * x",
        "y ~ C(city, base='Chur ')",
        "y ~ C(city, levels=['Chur', 'Z\u00fcrich', 'Bern'])",
        "y ~ I(city == 'Zu\u0308rich') + I(city != 'Bern')",
        "y ~ I(city in ['Bern ', 'Chur'])",
        "y ~ I(city > 'Bern')",
        "y ~ np.isin(city, ['Bern'])",
        "y ~ city.isin(['Bern'])",
        "I(city == 'Bern') ~ x",
    ],
)
def test_the_fit_and_its_predictions_are_those_of_the_clean_table(formula, form):
    clean, untidy = gf.glm(formula, CLEAN, P), gf.glm(formula, FORMS[form](UNTIDY), P)
    assert untidy.names == clean.names
    assert_allclose(untidy.params, clean.params, atol=1e-7)
    assert_allclose(clean.predict(FORMS[form](UNTIDY)), clean.fittedvalues)


def test_declared_categories_keep_their_order():
    table = UNTIDY.astype({"city": pd.CategoricalDtype(SPELLINGS)})
    fit = gf.glm("y ~ city", table, P)
    assert fit.names == ("Intercept", "city[T.Bern]", "city[T.Chur]")
    assert_allclose(fit.fittedvalues, CLEAN.groupby("city")["y"].transform("mean"))


def test_responses_clusters_and_effects_are_those_of_the_clean_table():
    clean, untidy = (gf.glm("city ~ x", table[CLEAN["city"] != "Chur"], gf.Binomial()) for table in (CLEAN, UNTIDY))
    assert_allclose(untidy.params, clean.params)
    clean, untidy = (gf.glm("y ~ x", table, P).robust(cluster="city") for table in (CLEAN, UNTIDY))
    assert_allclose(untidy.bse, clean.bse)
    pd.testing.assert_frame_equal(*(gf.glm("y ~ city * x", table, P).margins() for table in (CLEAN, UNTIDY)))


def test_listing_two_spellings_keeps_them_apart():
    table = {"y": [1, 3, 6, 10], "a": ["p", "p", "p ", "p "]}
    assert_allclose(gf.glm("y ~ C(a, levels=['p', 'p '])", table, P).predict(table), [2, 2, 8, 8])
