"""Awkward formulas, and the calls of docs/migrating.md, against the answers that r/answers.R stored."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmfast as gf

FOLDER = Path(__file__).parent / "r"
TABLE = pd.read_csv(FOLDER / "table.csv")
ANSWERS = json.loads((FOLDER / "answers.json").read_text("utf-8"))
FITS = {
    "poisson": ("y", gf.Poisson(), {"exposure": "w"}),
    "gamma": ("cost", gf.Gamma(link="log"), {"weights": "w"}),
    "quasipoisson": ("y", gf.QuasiPoisson(), {}),
    "negative_binomial": ("y", gf.NegativeBinomial(), {}),
    "tweedie": ("y", gf.Tweedie(1.5), {}),
    "binomial": ("y + id", gf.Binomial(), {}),
}


@pytest.mark.parametrize("terms", ANSWERS["formulas"])
def test_a_formula_gives_the_model_that_it_does_in_r(terms):
    fit, expected = gf.glm(f"y ~ {terms}", TABLE, gf.Poisson(), context={"pd": pd}), ANSWERS["formulas"][terms]
    assert len(fit.params) == expected["rank"]
    assert_allclose(fit.deviance, expected["deviance"], rtol=1e-9)


@pytest.mark.parametrize("name", FITS)
def test_results_are_those_of_the_matching_calls_in_r(name):
    response, family, options = FITS[name]
    fit = gf.glm(f"{response} ~ a + x", TABLE, family, **options)
    found = {
        "params": fit.params,
        "bse": fit.bse,
        "pvalues": fit.pvalues,
        "dispersion": fit.dispersion,
        "conf_int": fit.conf_int(method="z"),
        "eta_se": fit.predict_interval(TABLE[:3]).eta_se,
        "standardised": fit.residuals("standardised")[:3],
        "cooks_distance": fit.cooks_distance()[:3],
        "hc3": fit.robust("HC3").bse,
        "cluster": fit.robust("HC0", cluster="id").bse,
        "cluster_hc1": fit.robust("HC1", cluster="id").bse,
        "wald": fit.wald_test("a[T.north] = a[T.south]").pvalue,
        "anova": fit.anova()["pvalue"],
        "drop1": fit.drop1()["deviance"],
    }
    for figure, expected in ANSWERS["results"][name].items():
        assert_allclose(np.ravel(found[figure]), expected, rtol=1e-5, atol=1e-7, err_msg=figure)
