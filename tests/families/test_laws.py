"""Probabilities, quantiles and draws, by each of the routes that the size of a count or of a batch selects."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import glmfast as gf
from glmfast.families.laws.counts import PoissonCounts

# A family, the prior weight, and SciPy's distribution of weight * y for counts of mean m.
COUNTS = {
    "poisson": (gf.Poisson(), 1, stats.poisson),
    "rate": (gf.Poisson(), 4, stats.poisson),
    "binomial": (gf.Binomial(), 4096, lambda m: stats.binom(4096, m / 4096)),
    "long tail": (gf.NegativeBinomial(0.2), 1, lambda m: stats.nbinom(0.2, 0.2 / (0.2 + m))),
    "short tail": (gf.NegativeBinomial(9), 2, lambda m: stats.nbinom(18, 18 / (18 + m))),
}
every_count = pytest.mark.parametrize(("family", "weight", "law"), COUNTS.values(), ids=COUNTS)
every_size = pytest.mark.parametrize("size", [0.01, 0.8, 7, 40, 900])


@every_count
@every_size
def test_counts_match_scipy(family, weight, law, size):
    rng = np.random.default_rng(0)
    mean, q = size * rng.uniform(0.1, 2, 4200), rng.random(4200)
    q[:40], q[40:80] = np.geomspace(1e-40, 1e-3, 40), 1 - np.geomspace(1e-11, 1e-3, 40)
    given, counts = {"mu": mean / weight, "weights": weight}, law(mean).ppf(q)
    assert_array_equal(family.quantile(q, **given) * weight, counts)
    assert_allclose(family.cdf(counts / weight, **given), law(mean).cdf(counts), rtol=1e-10)
    assert_allclose(family.sf(counts / weight, **given), law(mean).sf(counts), rtol=1e-10)


@every_count
@every_size
def test_a_quantile_steps_up_exactly_where_the_cdf_does(family, weight, law, size):
    counts, given = np.unique(law(size).ppf(np.linspace(1e-4, 1 - 1e-8, 300))), {"mu": size / weight, "weights": weight}
    levels = family.cdf(counts / weight, **given)
    assert_array_equal(family.quantile(levels, **given) * weight, counts)
    assert_array_equal(family.quantile(np.nextafter(levels, 1), **given) * weight, counts + 1)


@every_count
@pytest.mark.parametrize("size", [0.3, 2.5])
def test_many_small_counts_are_drawn_with_the_right_chances(family, weight, law, size):
    counts = family.sample(np.full(100_000, size / weight), weights=weight, seed=0) * weight
    top = int(law(size).isf(2e-4))
    chances = np.append(law(size).pmf(np.arange(top)), law(size).sf(top - 1))
    assert stats.chisquare(np.bincount(np.minimum(counts, top).astype(int)), len(counts) * chances).pvalue > 1e-3


def test_certain_and_enormous_counts():
    certain = np.tile([0.0, 1.0], 3000)
    assert_array_equal(gf.Binomial().sample(certain, weights=3, seed=0), certain)
    assert_array_equal(gf.Binomial().quantile(0.3, certain, weights=3), certain)
    assert_array_equal(gf.Binomial().cdf(0.5, [0, 1], weights=4), [1, 0])
    assert gf.Poisson().quantile(0.5, 1e12) == 1e12  # the median of a whole mean is that mean
    assert_allclose(gf.NegativeBinomial(1).quantile(0.5, 1e40), np.log(2) * 1e40, rtol=1e-12)


@pytest.mark.parametrize("theta", [1e6, 1e9, 1e13])
@pytest.mark.parametrize("count", [3, 14, 30, 70])
def test_a_negative_binomial_near_the_poisson_keeps_its_digits(theta, count):
    with mpmath.workdps(60):
        p = mpmath.mpf(theta) / (theta + 30)
        below = sum(mpmath.binomial(k + mpmath.mpf(theta) - 1, k) * p**theta * (1 - p) ** k for k in range(count + 1))
        wanted = [float(below), float(1 - below)]
    family = gf.NegativeBinomial(theta)
    assert_allclose([family.cdf(count, 30), family.sf(count, 30)], wanted, rtol=1e-11)


@pytest.mark.parametrize("dispersion", [1e-4, 0.3, 30])
@pytest.mark.parametrize("levels", [(0.02, 0.03), (0.97, 0.98), (1e-9, 1 - 1e-9)])
def test_many_gamma_quantiles_match_scipy(dispersion, levels):
    q, shape = np.linspace(*levels, 2500), 1 / dispersion
    assert_allclose(gf.Gamma().quantile(q, shape, dispersion=dispersion), stats.gamma.ppf(q, shape), rtol=1e-12)
    got = gf.InverseGamma().quantile(q, dispersion, dispersion=dispersion)
    assert_allclose(got, stats.invgamma.ppf(q, 1 + shape), rtol=1e-12)


@pytest.mark.parametrize("dispersion", [1e-8, 1e-3, 0.5, 40, 1e5])
def test_inverse_gaussian_quantiles_invert_the_exact_cdf(dispersion):
    q = np.array([1e-200, 1e-12, 0.025, 0.5, 0.975, 1 - 1e-12])
    for level, y in zip(q, gf.InverseGaussian().quantile(q, 1, dispersion=dispersion), strict=True):
        with mpmath.workdps(60):
            y, precision = mpmath.mpf(y), 1 / mpmath.mpf(dispersion)
            root = mpmath.sqrt(precision / y)
            below = mpmath.ncdf(root * (y - 1)) + mpmath.exp(2 * precision) * mpmath.ncdf(-root * (y + 1))
            assert_allclose([float(below), float(1 - below)], [level, 1 - level], rtol=1e-8)


@pytest.mark.parametrize("power", [1.02, 1.5, 1.95, 2.3, 5])
def test_tweedie_quantiles_invert_the_cdf(power):
    family, q = gf.Tweedie(power), np.array([[1e-9], [0.025], [0.37], [0.5], [0.975], [1 - 1e-9]])
    given = {"mu": 1.0, "dispersion": np.array([1e-3, 0.1, 1, 8, 200])}
    y = family.quantile(q, **given)
    at_zero = np.exp(-1 / (given["dispersion"] * (2 - power))) if power < 2 else 0 * y
    assert_allclose(family.cdf(y, **given), np.maximum(q, at_zero), rtol=1e-9)
    assert_allclose(family.sf(y, **given), 1 - np.maximum(q, at_zero), rtol=1e-8)


@pytest.mark.parametrize(("n_rows", "alpha"), [(3, 0.05), (3, 0.001), (4, 0.01), (5, 0.005)])
def test_a_prediction_interval_with_few_rows_is_students(n_rows, alpha):
    x, y = np.arange(n_rows), np.array([1.0, 2.5, 2.9, 4.4, 4.7])[:n_rows]
    line, new = np.polyfit(x, y, 1), np.array([1.0, 6.0])
    variance = ((y - np.polyval(line, x)) ** 2).sum() / (n_rows - 2)
    spread = np.sqrt(variance * (1 + 1 / n_rows + (new - x.mean()) ** 2 / (n_rows * x.var())))
    band = gf.fit(x, y, gf.Gaussian()).predict_interval(new[:, None], "observation", alpha=alpha)
    half = stats.t.isf(alpha / 2, n_rows - 2) * spread
    assert_allclose([band.lower, band.upper], np.polyval(line, new) + np.outer([-1, 1], half), rtol=1e-9)


def test_a_weight_that_leaves_the_distribution_alone_leaves_the_interval_alone():
    y = np.random.default_rng(0).weibull(2, 5000)
    fit = gf.fit(np.empty((5000, 0)), y, gf.Weibull(2))
    band = fit.predict_interval(np.empty((2, 0)), "observation", weights=[1, 1e5])
    wanted = stats.weibull_min.ppf([0.025, 0.975], 2, scale=np.sqrt(np.mean(y**2)))
    assert_allclose(np.c_[band.lower, band.upper], [wanted, wanted], rtol=1e-3)


@pytest.mark.parametrize("mean", [1.2e5, 1e7, 1e10, 1e14])
@pytest.mark.parametrize("score", [-30, -4.6, 4.1, 4.6, 8, 30])
def test_far_poisson_tails_at_huge_means(mean, score):
    """P(N > k) is the integral of a gamma density of shape k + 1 up to the mean."""
    count, sd = float(round(mean + score * mean**0.5)), mean**0.5
    with mpmath.workdps(40):
        step, k = mpmath.mpf(-sd / score), mpmath.mpf(count)
        decay = mpmath.quad(lambda t: mpmath.exp(k * mpmath.log1p(t * step / mean) - t * step), [0, 2, 8, 25, 80])
        want = float(decay * abs(step) * mpmath.exp(k * mpmath.log(mean) - mean - mpmath.loggamma(k + 1)))
    law, count = PoissonCounts(np.array([mean])), np.array([count])
    assert law.tail(count, score > 0)[0] == pytest.approx(want, rel=1e-11, abs=0)
    assert law.tail(count, score < 0)[0] == pytest.approx(1 - want, abs=1e-15)


@pytest.mark.parametrize("shape", [0.01, 0.051, 0.201, 1, 2.5, 7.99, 40, 499, 501])
def test_both_gamma_tails_keep_their_digits(shape):
    x = np.r_[shape * np.geomspace(1e-3, 1, 8), shape + np.linspace(2.4, 2.6, 3), shape + np.geomspace(0.5, 600, 10)]
    with mpmath.workdps(40):
        below = [float(mpmath.gammainc(shape, 0, at, regularized=True)) for at in x]
        above = [float(mpmath.gammainc(shape, at, regularized=True)) for at in x]
    for method, wanted in (gf.Gamma().cdf, below), (gf.Gamma().sf, above):
        assert_allclose(method(x, shape, dispersion=1 / shape), wanted, rtol=1e-12, atol=1e-300)


def test_gamma_quantiles_of_many_shapes_are_scipys():
    rng = np.random.default_rng(0)
    shapes, levels = np.exp(rng.uniform(-3, 7, 5000)), stats.norm.cdf(rng.normal(0, 2, 5000))
    assert_allclose(gf.Gamma().quantile(levels, shapes, weights=shapes), stats.gamma.ppf(levels, shapes), rtol=1e-10)
