"""The third derivative of every family's log-likelihood under every link."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from glmfast.families.third import observed_slope
from tests.core.reference import FAMILIES, LINKS


@pytest.mark.parametrize("link", LINKS, ids=repr)
@pytest.mark.parametrize("name", FAMILIES)
def test_the_slope_of_the_observed_information_matches_differences(name, link):
    family, rng = FAMILIES[name].make(link=link), np.random.default_rng(0)
    if family.free:
        family = family.at(0.2)
    mu, weights = np.linspace(0.1, 0.9, 21), rng.uniform(1, 2, 21)
    y, eta = np.asarray(FAMILIES[name].draw(rng, mu), float), link(mu)
    step = 1e-5 * np.maximum(np.abs(eta), 0.1)
    below, above = (family.terms(y, weights, eta + side * step).observed for side in (-1, 1))
    assert_allclose(observed_slope(family, y, weights, eta), (above - below) / (2 * step), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "loglog", "cauchit"])
def test_it_is_finite_far_into_the_tails(link):
    eta, y = np.tile([-600.0, -40, 40, 600], 2), np.repeat([0.0, 1.0], 4)
    possible = gf.Binomial(link).terms(y, None, eta).deviance < 1e10
    assert np.isfinite(observed_slope(gf.Binomial(link), y, None, eta)[possible]).all()


def test_formulas_in_python_get_it_by_differences():
    y, eta = np.array([0.0, 1, 4]), np.array([-1.0, 0, 2])
    assert_allclose(observed_slope(gf.Quasi(variance=lambda mu: mu, link="log"), y, None, eta), np.exp(eta), rtol=1e-5)
