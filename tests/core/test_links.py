"""The links against mpmath, into the far tails."""

import pickle

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from glmfast import links

mp.mp.dps = 60
ULPS = 6


def normal_quantile(p):
    tail = min(p, 1 - p)
    x = mp.findroot(lambda x: mp.log(mp.ncdf(x) / tail), -mp.sqrt(-2 * mp.log(2 * tail))) if tail < 0.5 else 0
    return x if p < 0.5 else -x


def power(p):
    p = mp.mpf(p)
    return lambda m: m**p, lambda e: e ** (1 / p), lambda e: e ** (1 / p - 1) / p


# The link, its inverse, and the inverse's derivative
EXACT = {
    links.Identity(): (lambda m: m, lambda e: e, lambda e: 1),
    links.Log(): (mp.log, mp.exp, mp.exp),
    links.Logit(): (lambda m: mp.log(m / (1 - m)), mp.sigmoid, lambda e: mp.sigmoid(e) * mp.sigmoid(-e)),
    links.Probit(): (normal_quantile, mp.ncdf, mp.npdf),
    links.CLogLog(): (
        lambda m: mp.log(-mp.log1p(-m)),
        lambda e: -mp.expm1(-mp.exp(e)),
        lambda e: mp.exp(e - mp.exp(e)),
    ),
    links.LogLog(): (lambda m: -mp.log(-mp.log(m)), lambda e: mp.exp(-mp.exp(-e)), lambda e: mp.exp(-e - mp.exp(-e))),
    links.Cauchit(): (
        lambda m: -mp.cospi(m) / mp.sinpi(m),
        lambda e: mp.atan2(1, -e) / mp.pi,
        lambda e: 1 / (mp.pi * (1 + e * e)),
    ),
    links.Sqrt(): power(0.5),
    links.Inverse(): power(-1),
    links.InverseSquared(): power(-2),
    links.NegativeInverse(): (lambda m: -1 / m, lambda e: -1 / e, lambda e: 1 / e**2),
    links.Power(0.3): power(0.3),
    links.Power(-1.7): power(-1.7),
}
every_link = pytest.mark.parametrize("link", EXACT, ids=repr)


def inside(domain, values):
    return values[domain.contains(values)]


def predictors(link):
    sizes = np.r_[np.geomspace(1e-80, 1e80, 41), np.geomspace(0.01, 744, 101), 37.5, 38.2, 708.9, 709.7]
    if link.name in ("log", "logit", "probit", "cloglog", "loglog"):
        sizes = sizes[sizes < 1e3]
    return inside(link.predictor_domain, np.r_[sizes, -sizes])


def means(link):
    if link.mean_domain.upper == 1:
        tails = np.r_[np.geomspace(1e-300, 0.4, 31), np.linspace(0.01, 0.49, 49), 0.5 - np.geomspace(1e-15, 0.01, 9)]
        return inside(link.mean_domain, np.r_[tails, 1 - tails, 1 - 2.0**-53, 0.5, 1e-320])
    return np.r_[np.geomspace(1e-80, 1e80, 41), np.linspace(0.1, 3, 30)]


def assert_within_ulps(got, exact, allowance=1.0):
    exact = np.array([float(value) for value in exact])
    finite = np.isfinite(exact)
    assert_array_equal(got[~finite], exact[~finite])
    ulps = (np.abs(got - np.where(finite, exact, 0)) / np.spacing(np.abs(np.where(finite, exact, 1))) / allowance)[
        finite
    ]
    assert ulps.max() <= ULPS


def double_exponential(link, eta):
    """exp(-exp(eta)) magnifies the rounding of its inner exponential by that exponential."""
    sign = {"cloglog": 1, "loglog": -1}.get(link.name)
    return np.maximum(1, np.exp(np.minimum(sign * eta, 7)) / ULPS * 1.5) if sign else 1.0


@every_link
def test_inverse_and_its_derivative_are_accurate(link):
    eta, (_, inverse, slope) = predictors(link), EXACT[link]
    allowance = double_exponential(link, eta)
    assert_within_ulps(link.inverse(eta), map(inverse, map(mp.mpf, eta)), allowance if link.name == "loglog" else 1)
    assert_within_ulps(link.inverse_derivative(eta), map(slope, map(mp.mpf, eta)), allowance)


@every_link
def test_link_and_its_derivative_are_accurate(link):
    mu, (forward, _, slope) = means(link), EXACT[link]
    exact = [forward(mp.mpf(value)) for value in mu]
    # These two cross zero at an irrational mean, so near it only the absolute error can be small.
    crossing = np.maximum(1, 1 / np.abs(np.array(exact, float))) if "loglog" in link.name else 1.0
    assert_within_ulps(link(mu), exact, crossing)
    assert_within_ulps(link.derivative(mu), (1 / mp.mpf(slope(eta)) for eta in exact))


@every_link
def test_second_derivative_matches_a_central_difference(link):
    eta = link(np.linspace(0.05, 0.95, 259))
    step = 1e-6 * np.maximum(np.abs(eta), 0.01)
    slope = (link.inverse_derivative(eta + step) - link.inverse_derivative(eta - step)) / (2 * step)
    assert_allclose(link.inverse_second_derivative(eta), slope, rtol=1e-6, atol=1e-7)


@every_link
@given(mu=st.floats(1e-12, 1 - 1e-12))
def test_inverse_undoes_the_link(link, mu):
    assert_allclose(link.inverse(link(mu)), mu, rtol=1e-13)


@every_link
def test_shapes_and_layouts_are_kept(link):
    mu = np.linspace(0.1, 0.9, 24).reshape(2, 3, 4)
    assert_array_equal(link(mu.T), link(mu).T)
    assert link(0.1) == link(mu)[0, 0, 0] and isinstance(link(0.1), float)
    assert link([]).shape == (0,)
    assert pickle.loads(pickle.dumps(link)) == link


def test_a_long_array_is_shared_among_threads():
    mu = np.linspace(0.1, 0.9, 500_001)
    assert_allclose(links.Logit()(mu), np.log(mu / (1 - mu)), atol=1e-15)
    mu[400_000] = 1
    with pytest.raises(gf.DomainError, match=r"mu\[400000\]"):
        links.Logit()(mu)


@pytest.mark.parametrize(
    ("call", "value", "message"),
    [
        (links.Logit(), [0.5, 1.0], r"0 < mu < 1, but mu\[1\] = 1\."),
        (links.Logit().derivative, 0.0, "but mu = 0"),
        (links.Log(), [[1, 2], [0, -1]], r"mu > 0, but mu\[1, 0\] = 0"),
        (links.Inverse().inverse, np.r_[np.ones(300), -0.02], r"eta > 0, but eta\[300\] = -0.02"),
        (links.NegativeInverse().inverse_derivative, 1.0, "eta < 0"),
        (links.Identity().inverse, np.nan, "finite eta"),
        (links.Probit().inverse, np.inf, "finite eta"),
    ],
)
def test_a_value_outside_the_domain_is_named(call, value, message):
    with pytest.raises(gf.DomainError, match=message):
        call(value)


def test_bad_links_are_refused():
    with pytest.raises(ValueError, match="Log link"):
        links.Power(0)
    with pytest.raises(ValueError, match="cloglog"):
        gf.Binomial(link="clog")
