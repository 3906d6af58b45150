"""The default priors are vague in any units, and are R-INLA's wherever those are."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmfast as gf
from glmfast import PriorWarning


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, group = rng.lognormal(0, 0.5, 200), rng.choice(["a", "b", "c"], 200, p=[0.8, 0.15, 0.05])
    weight = rng.uniform(0.5, 3, 200)
    y = rng.gamma(20 * weight, (2 + x + (group == "b")) / (20 * weight))
    return pd.DataFrame({"y": y, "x": x, "group": group, "weight": weight, "repeats": rng.integers(0, 4, 200)})


@settings(max_examples=40)
@given(st.floats(-8, 8), st.floats(-6, 6))
def test_a_gaussian_posterior_is_least_squares_in_any_units(table, y_power, x_power):
    table = table.assign(y=table.y * 10**y_power, x=table.x * 10**x_power)
    arguments = {"weights": "weight", "freq_weights": "repeats"}
    post, fit = (call("y ~ x + group", table, gf.Gaussian(), **arguments) for call in (gf.bayes_glm, gf.glm))
    assert np.abs((post.mean - fit.params) / fit.bse).max() < 0.1
    assert_allclose(post.sd, fit.bse, rtol=0.05)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("family", [gf.Gamma(), gf.Gamma("identity"), gf.InverseGaussian(), gf.Tweedie(1.5)], ids=repr)
def test_other_families_match_flat_priors_in_any_units(table, family, unit):
    table = table.assign(y=table.y * unit, x=table.x * 1e-4)
    post = gf.bayes_glm("y ~ x + group", table, family)
    flat = gf.bayes_glm("y ~ x + group", table, family, prior_precision=0, hyperprior=(1, 1e-20))
    assert np.abs((post.mean - flat.mean) / flat.sd).max() < 0.02
    assert_allclose(post.sd, flat.sd, rtol=0.02)


def test_the_summary_says_which_priors_were_widened(table):
    def priors(table, **given):
        summary = str(
            gf.bayes_glm("y ~ x + big", table.assign(big=1e9 * table.weight), gf.Gaussian(), **given).summary()
        )
        return "\n".join(line for line in summary.splitlines() if line.startswith("Prior"))

    assert "x, big: Normal(0, precision 0.001) (default)" in priors(table) and "widened" not in priors(table)
    large, small = table.assign(y=1e6 * table.y), table.assign(y=1e-6 * table.y)
    assert "big: Normal(0, precision 0.001) (default)" in priors(large) and priors(large).count("widened") == 1
    assert priors(small).endswith("(default, widened to the data's scale)")
    assert "default" not in priors(large, prior_precision=0.001, hyperprior=(1, 5e-5))


def test_a_prior_that_is_given_is_never_widened(table):
    assert abs(gf.bayes_fit(table.x, 1e6 * table.y, gf.Gaussian(), prior_precision=0.001).mean[1]) < 1


def test_separated_data_have_a_wide_prior_in_any_units(table):
    with pytest.warns(gf.SeparationWarning):
        usual, tiny = (gf.bayes_fit((table.x - 1) * unit, table.x > 1, gf.Binomial()) for unit in (1, 1e-6))
    assert 0.2 < tiny.mean[1] * 1e-6 / usual.mean[1] < 5


def test_an_exact_fit_has_no_scale_for_the_precision(table):
    with pytest.warns(PriorWarning, match="The fit is exact"):
        gf.bayes_fit(table.x, 2 * table.x, gf.Gaussian())
