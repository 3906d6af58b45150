"""The left-hand side."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests.formula.tables import LIBRARIES, sample

TABLE = sample()
TRIALS = {"deaths": [1, 4, 9, 13], "alive": [19, 16, 11, 7], "n": [20] * 4, "high": [0, 0, 1, 1]}


def logit(p):
    return np.log(p / (1 - p))


@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
@pytest.mark.parametrize(("name", "success"), [("b", "yes"), ("flag", True)])
def test_the_second_level_is_modelled_and_the_summary_says_so(convert, name, success):
    fit = gf.glm(f"{name} ~ 1", convert(TABLE), gf.Binomial())
    assert_allclose(fit.params, logit((TABLE[name] == success).mean()))
    assert f"{name} == {success!r}" in str(fit.summary())


@pytest.mark.parametrize("response", ["declared", "C(b, base='yes')", "C(b, levels=['yes', 'no'])", "b == 'no'"])
def test_another_order_models_the_other_level(response):
    table = TABLE.assign(declared=pd.Categorical(TABLE["b"], ["yes", "no"]))
    assert_allclose(gf.glm(f"{response} ~ 1", table, gf.Binomial()).params, logit((TABLE["b"] == "no").mean()))


@pytest.mark.parametrize(
    ("response", "weights"),
    [
        ("deaths + alive", None),
        ("deaths + I(n - deaths)", None),
        ("cbind(deaths, n - deaths)", None),
        ("deaths/n", "n"),
    ],
)
def test_grouped_binomial_responses(response, weights):
    fit = gf.glm(f"{response} ~ high", TRIALS, gf.Binomial(), weights=weights)
    assert_allclose(fit.params, [logit(5 / 40), logit(22 / 40) - logit(5 / 40)])
    assert_allclose(fit.bse.iloc[0], np.sqrt(1 / 5 + 1 / 35), rtol=1e-6)


@pytest.mark.parametrize(
    ("response", "values"),
    [("deaths/n", [0.05, 0.2, 0.45, 0.65]), ("n - deaths", [19, 16, 11, 7]), ("{deaths + n}", [26.75])],
)
def test_other_operators_are_arithmetic(response, values):
    assert_allclose(gf.glm(f"{response} ~ 1", TRIALS, gf.Gaussian()).params, np.mean(values))


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("a ~ x", gf.Binomial(), "two levels, but a has 3"),
        ("y + k + w ~ x", gf.Binomial(), r"write I\(y \+ k \+ w\)"),
        ("y + 1 ~ x", gf.Gamma(), r"write I\(y \+ 1\)"),
        ("y + k ~ x", gf.Poisson(), "only a binomial family"),
        ("y + b ~ x", gf.Binomial(), "'b' holds labels"),
        ("k / y ~ x", gf.Gaussian(), "k / y has no finite value"),
        ("poly(x, 2) ~ z", gf.Binomial(), "one column"),
    ],
)
def test_a_response_that_cannot_be_meant_is_refused(formula, family, message):
    with pytest.raises(ValueError, match=message):
        gf.glm(formula, TABLE, family)


@pytest.mark.parametrize(("label", "message"), [("", "missing value"), ("Yes", "only in case")])
def test_a_doubtful_second_label_gets_a_warning(label, message):
    with pytest.warns(UserWarning, match=message):
        gf.glm("b ~ x", TABLE.replace({"b": {"no": label}}), gf.Binomial())
