"""Likelihoods and distributions, against SciPy and mpmath."""

import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, stats

import glmfast as gf
from glmfast.families.special import gamma_peak, gamma_peak_curvature, gamma_peak_slope
from tests.families.cases import DENSITIES, dispersion_for, simulated, total_loglike

every_family = pytest.mark.parametrize("family", DENSITIES, ids=repr)
LAWS = [*DENSITIES, gf.Tweedie(1.05), gf.Tweedie(1.95), gf.Tweedie(2), gf.Tweedie(2.5), gf.Tweedie(3)]


@every_family
@pytest.mark.parametrize("weighted", [False, True])
def test_figures_match_scipy(family, weighted):
    X, y, rows = simulated(family, weighted=weighted)
    fit = gf.fit(X, y, family, **rows)
    mu = fit.fittedvalues

    def loglike(dispersion):
        return total_loglike(DENSITIES[family], y, mu, dispersion, **rows)

    if family.fixed_dispersion:
        best, k = loglike(1.0), 3
        assert_allclose(fit.loglike(1), best, rtol=1e-12)
    else:
        best, k = -optimize.minimize_scalar(lambda t: -loglike(np.exp(t)), (-1, -0.9)).fun, 4
        assert_allclose(fit.loglike(0.7), loglike(0.7), rtol=1e-11)
    nobs = rows["freq_weights"] @ (rows["weights"] > 0) if weighted else len(y)
    assert_allclose([fit.llf, fit.aic, fit.bic], [best, 2 * k - 2 * best, np.log(nobs) * k - 2 * best], rtol=1e-11)
    copy = pickle.loads(pickle.dumps(fit))
    assert (copy.aic, str(copy.summary())) == (fit.aic, str(fit.summary()))


@every_family
def test_llf_of_many_rows_is_the_sum_of_densities(family):
    X, y, rows = simulated(family, n=40_000, weighted=True)
    fit, dispersion = gf.fit(X, y, family, **rows), dispersion_for(family)

    def density(y, mu, dispersion, weights):
        return family.log_density(y, mu, dispersion=dispersion, weights=weights)

    def loglike(dispersion):
        return total_loglike(density, y, fit.fittedvalues, dispersion, **rows)

    assert_allclose(fit.loglike(dispersion), loglike(dispersion), rtol=1e-11)
    if not family.fixed_dispersion:
        assert_allclose(
            fit.llf, -optimize.minimize_scalar(lambda t: -loglike(np.exp(t)), (-1, -0.9), tol=1e-6).fun, rtol=1e-10
        )


@every_family
def test_log_density_matches_scipy(family):
    _, y, rows = simulated(family, weighted=True)
    y, weights, dispersion = y[4:], rows["weights"][4:], dispersion_for(family)
    got = family.log_density(y, 0.6, dispersion=dispersion, weights=weights)
    assert_allclose(got, DENSITIES[family](y, 0.6, dispersion, weights), rtol=1e-11, atol=1e-13)
    if family.support.lower == 0:
        assert family.log_density(-1.0, 0.6) == -np.inf


@pytest.mark.parametrize("family", LAWS, ids=repr)
def test_draws_have_the_mean_and_the_distribution(family):
    n = 1500 if family == gf.Tweedie(2.5) else 20_000
    given = {"dispersion": dispersion_for(family), "weights": 3}
    y = family.sample(np.full(n, 0.6), seed=1, **given)
    assert abs(y.mean() - 0.6) < 4 * y.std() / np.sqrt(n)
    below, up_to = family.cdf_below(y, 0.6, **given), family.cdf(y, 0.6, **given)
    assert stats.kstest(np.random.default_rng(2).uniform(below, up_to), "uniform").pvalue > 1e-3
    assert_allclose(family.sf(y[:50], 0.6, **given), 1 - up_to[:50], atol=1e-9)
    assert_array_equal(*(family.sample([0.6, 0.2], seed=5, **given) for _ in range(2)))
    if not family.dispersion_in_deviance:
        weight = 1 if isinstance(family, gf.Weibull) else 3
        assert_allclose(y.var(), given["dispersion"] * family.variance(0.6) / weight, rtol=8 / np.sqrt(n))


@given(st.sampled_from(LAWS), st.floats(1e-6, 1 - 1e-6), st.floats(0.01, 0.99), st.integers(1, 200))
def test_quantile_inverts_cdf(family, q, mu, weights):
    given = {"dispersion": dispersion_for(family), "weights": weights}
    y = family.quantile(q, mu, **given)
    assert family.cdf_below(y, mu, **given) - 1e-9 <= q <= family.cdf(y, mu, **given) + 1e-9


@pytest.mark.parametrize("family", LAWS, ids=repr)
def test_ends_shapes_and_missing_values(family):
    assert_array_equal(family.quantile([0, 1], 0.5), family.support[:2])
    assert_array_equal(family.cdf([-np.inf, np.inf, np.nan], 0.5), [0, 1, np.nan])
    assert family.cdf(np.ones((3, 1)), [0.2, 0.5]).shape == (3, 2)
    assert np.isnan(family.sample([0.5, np.nan], seed=0)).tolist() == [False, True]
    assert family.sample(np.zeros(0)).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gf.Gamma().cdf(1, [1, -2]), r"mu > 0, but mu\[1\] = -2"),
        (lambda: gf.Gamma().cdf(1, 1, weights=0), "weights > 0"),
        (lambda: gf.Gamma().cdf([1, 2], [1, 2, 3]), r"y or q has \(2,\), mu \(3,\)"),
        (lambda: gf.Gamma().quantile(95, 1), "0 <= q <= 1"),
        (lambda: gf.Poisson().sample(1, dispersion=2), "dispersion must be 1"),
        (lambda: gf.QuasiPoisson().sample(1), "no distribution"),
        (lambda: gf.Tweedie(1).log_density(1, 1), "multiples of the dispersion"),
        (lambda: gf.NegativeBinomial().cdf(1, 1), "needs the theta"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_binomial_mean_that_rounded_to_one_is_certain():
    assert_array_equal(gf.Binomial().log_density([1, 0], 1.0), [0, -np.inf])


@pytest.mark.parametrize("x", [1e-6, 0.3, 7.0, 39.9, 40.1, 1e4, 1e12])
def test_gamma_peak_and_its_derivatives(x):
    with mpmath.workdps(60):
        m = mpmath.mpf(x)
        wanted = m * mpmath.log(m) - m - mpmath.loggamma(m), mpmath.log(m) - mpmath.psi(0, m), mpmath.psi(1, m) - 1 / m
    assert_allclose([gamma_peak(x), gamma_peak_slope(x), gamma_peak_curvature(x)], np.array(wanted, float), rtol=1e-11)


def test_huge_counts_keep_their_digits():
    with mpmath.workdps(50):
        wanted = 10**12 * mpmath.log(10**12 + 10**6) - (10**12 + 10**6) - mpmath.loggamma(10**12 + 1)
    assert_allclose(gf.Poisson().log_density(1e12, 1e12 + 1e6), float(wanted), rtol=1e-10)


def exact_tweedie(y, power, dispersion):
    """The log density at mu = 1, from the series of Dunn and Smyth (2005)."""
    with mpmath.workdps(80):
        y, p, phi = map(mpmath.mpf, (y, power, dispersion))
        a, peak = (2 - p) / (1 - p), y ** (2 - p) / (phi * abs(2 - p))
        if p < 2:
            log_z = mpmath.log(y**-a * (p - 1) ** a / (phi ** (1 - a) * (2 - p)))
            counts = range(max(1, int(peak - 12 * peak**0.5 - 30)), int(peak + 12 * peak**0.5 + 40))
            total = sum(mpmath.exp(j * log_z - mpmath.loggamma(j + 1) - mpmath.loggamma(-j * a)) for j in counts)
        else:
            z = (p - 1) ** a * phi ** (a - 1) / (y**a * (p - 2))
            terms = (
                (-z) ** k * mpmath.gamma(1 + a * k) / mpmath.factorial(k) * mpmath.sinpi(-k * a) for k in range(1, 300)
            )
            total = sum(terms) / mpmath.pi
        return float(mpmath.log(total / y) + (y / (1 - p) - 1 / (2 - p)) / phi)


@pytest.mark.parametrize("power", [1.01, 1.1, 1.5, 1.9, 1.99, 2.1, 2.5, 4, 6])
def test_tweedie_density_matches_its_series(power):
    for dispersion in (0.02, 1, 30, 1e4) if power < 1.95 else (1, 30, 1e4):
        for y in (0.7, 3.0):
            got = gf.Tweedie(power).log_density(y, 1, dispersion=dispersion)
            assert_allclose(got, exact_tweedie(y, power, dispersion), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("power", [1.01, 1.1, 1.5, 1.99, 2.5])
def test_interpolated_tweedie_density_matches_the_direct_one(power):
    dispersion = np.exp(np.random.default_rng(0).uniform(-15, 3, 100_000))
    many = gf.Tweedie(power).log_density(1, 1, dispersion=dispersion)
    assert_allclose(many[:200], gf.Tweedie(power).log_density(1, 1, dispersion=dispersion[:200]), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(
    ("power", "like"), [(2 - 1e-9, gf.Gamma()), (2 + 1e-9, gf.Gamma()), (3 + 1e-9, gf.InverseGaussian())]
)
def test_tweedie_meets_its_neighbours(power, like):
    y, dispersion = np.array([[0.05], [1.0], [1.01], [9.0]]), np.array([1e-3, 0.3, 5.0])
    for method in ("log_density", "cdf", "sf"):
        got, wanted = (getattr(family, method)(y, 1.0, dispersion=dispersion) for family in (gf.Tweedie(power), like))
        assert_allclose(got, wanted, rtol=1e-5, atol=1e-200)


@pytest.mark.parametrize("power", [1.2, 1.7, 2.4, 4])
@pytest.mark.parametrize(("dispersion", "y"), [(0.01, 2.5), (1, 0.3), (1, 60), (20, 2)])
def test_tweedie_upper_tail_is_the_integral_of_the_density(power, dispersion, y):
    family = gf.Tweedie(power)
    t = np.linspace(0, 0.5 if dispersion < 1 else 8, 2**13 + 1)
    wanted = integrate.romb(np.exp(family.log_density(y * np.exp(t), 1, dispersion=dispersion) + t) * y, t[1])
    assert_allclose(family.sf(y, 1, dispersion=dispersion), wanted, rtol=1e-6)


@pytest.mark.parametrize("last", [0, 1023, 1024, 1e12, 2.5])
def test_poisson_likelihood_inside_and_past_the_table_of_small_counts(last):
    y = np.array([0, 3, 7, last])
    with mpmath.workdps(40):
        wanted = sum(k * mpmath.log(y.mean()) - y.mean() - mpmath.loggamma(k + 1) for k in y.tolist())
    assert gf.fit(np.empty((4, 0)), y, gf.Poisson()).llf == pytest.approx(float(wanted), rel=1e-12)
