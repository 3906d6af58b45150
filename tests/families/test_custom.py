"""Links and families written in Python."""

import pickle
import threading
from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import glmfast as gf
from tests import clotting
from tests.families.cases import (
    MyBernoulli,
    MyFullGamma,
    MyGamma,
    MyLog,
    MyLogit,
    MyPoisson,
    MySqrt,
    MyWeibull,
    StudentT,
    curvature,
    maximise,
    simulated,
)

PAIRS = [
    (MyGamma(MyLog()), gf.Gamma("log")),
    (MyFullGamma(MyLog()), gf.Gamma("log")),
    (MyGamma("inverse"), gf.Gamma()),
    (gf.Gamma(MyLog()), gf.Gamma("log")),
    (gf.Poisson(MySqrt()), gf.Poisson("sqrt")),
    (gf.Binomial(MyLogit()), gf.Binomial()),
    (gf.Tweedie(1.4, MyLog()), gf.Tweedie(1.4)),
    (gf.InverseGamma(MyLog()), gf.InverseGamma()),
    (MyPoisson(), gf.Poisson()),
]


def assert_same_fit(
    fit, wanted, rtol=1e-6, figures=("deviance", "null_deviance", "pearson_chi2", "dispersion", "llf", "aic")
):
    assert fit.converged
    assert_allclose((fit.params - wanted.params) / wanted.bse, 0, atol=10 * rtol)
    for name in ("bse", *figures):
        assert_allclose(getattr(fit, name), getattr(wanted, name), rtol=rtol, err_msg=name)


@pytest.mark.parametrize(("mine", "built_in"), PAIRS, ids=repr)
@pytest.mark.parametrize("weighted", [False, True])
def test_rewritten_families_and_links_reproduce_the_built_in_fit(mine, built_in, weighted):
    X, y, rows = simulated(built_in, weighted=weighted)
    rows["offset"] = X[:, 0] ** 2 / 10
    fit = gf.fit(X, y, mine, **rows)
    assert_same_fit(fit, gf.fit(X, y, built_in, **rows))
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(X, offset=0), fit.predict(X, offset=0))


@given(st.floats(-12, 12), st.floats(-10, 1), st.integers(0, 99))
def test_numerical_derivatives_hold_at_any_scale_and_dispersion(log_scale, log_dispersion, seed):
    x = np.linspace(-1, 1, 60)
    y = gf.Gamma().sample(10**log_scale * np.exp(x), dispersion=np.exp(log_dispersion), seed=seed)
    assert_same_fit(gf.fit(x, y, MyGamma(MyLog())), gf.fit(x, y, gf.Gamma("log")), rtol=2e-6)


@pytest.mark.parametrize("mean", [0.05, 1e3, 1e6])
def test_rare_and_large_counts(mean):
    x = np.linspace(-1, 1, 400)
    y = gf.Poisson().sample(mean * np.exp(x), seed=0)
    assert_same_fit(gf.fit(x, y, MyPoisson()), gf.fit(x, y, gf.Poisson()), rtol=1e-5)


def test_inference_on_a_custom_family():
    fit, wanted = (gf.fit(clotting.X, clotting.TIME, family) for family in (MyGamma("inverse"), gf.Gamma()))
    assert_same_fit(fit, wanted)
    assert_allclose(fit.robust("HC3").bse, wanted.robust("HC3").bse, rtol=1e-5)
    assert_allclose(fit.residuals("deviance"), wanted.residuals("deviance"), atol=1e-8)
    assert_allclose(fit.conf_int(method="profile"), wanted.conf_int(method="profile"), rtol=1e-4)


@pytest.mark.parametrize(("scale", "level"), [(1, 0), (1e-3, 1000), (1e6, 0)])
def test_student_t_uses_the_observed_information(scale, level):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    noisy = 1 + 2 * x + rng.standard_t(3, 200)
    noisy[0] = 500
    fit = gf.fit(x, level + scale * noisy, StudentT(scale))

    def loglike(coef):
        return stats.t.logpdf(noisy - coef[0] - coef[1] * x, 3).sum()

    best = maximise(loglike, [1.0, 2.0])
    assert_allclose((fit.params - [level, 0]) / scale, best, atol=1e-6)
    assert_allclose(fit.cov_params() / scale**2, np.linalg.inv(curvature(loglike, best)), rtol=1e-4)
    assert_allclose(fit.aic, 4 - 2 * (loglike(best) - 200 * np.log(scale)), rtol=1e-9)
    assert "observed information" in str(fit.summary())


class InformedWeibull(MyWeibull):
    def information(self, mu):
        return (1.8 / mu) ** 2

    def variance(self, mu):
        return mu**2 * (special.gamma(1 + 2 / 1.8) / special.gamma(1 + 1 / 1.8) ** 2 - 1)


class QuickWeibull(InformedWeibull):
    def saturated_mean(self, y):
        return y * special.gamma(1 + 1 / 1.8)


@pytest.mark.parametrize("mine", [InformedWeibull(), QuickWeibull()], ids=repr)
def test_a_likelihood_that_does_not_peak_at_the_response(mine):
    X, y, rows = simulated(gf.Weibull(1.8), weighted=True)
    assert_same_fit(gf.fit(X, y, mine, **rows), gf.fit(X, y, gf.Weibull(1.8), **rows))


def test_zero_truncated_counts_whose_likelihood_peaks_at_the_edge():
    class Truncated(MyPoisson):
        def loglike(self, y, mu):
            return y * np.log(mu) - mu - np.log(-np.expm1(-mu)) - special.gammaln(y + 1)

    X, y, _ = simulated(gf.Poisson())
    X, y = X[y > 0], y[y > 0]
    fit = gf.fit(X, y, Truncated())

    def loglike(coef):
        mu = np.exp(coef[0] + X @ coef[1:])
        return (stats.poisson.logpmf(y, mu) - stats.poisson.logsf(0, mu)).sum()

    best = maximise(loglike, np.zeros(3))
    assert_allclose([*fit.params, fit.llf], [*best, loglike(best)], atol=1e-6)
    assert_allclose(fit.bse**2, np.diag(np.linalg.inv(curvature(loglike, best))), rtol=1e-4)


@pytest.mark.parametrize("mine", [MyPoisson("identity"), MyPoisson(MySqrt()), gf.Poisson(MySqrt())], ids=repr)
def test_a_maximum_on_the_edge(mine):
    x, y = np.arange(10.0), [0, 0, 0, 0, 0, 0, 1, 4, 9, 15]
    with pytest.warns(gf.BoundaryWarning):
        fit = gf.fit(x, y, mine)
    power = 1 if mine.link.name == "identity" else 2
    assert fit.on_boundary and fit.converged
    assert_allclose(fit.fittedvalues, x**power * sum(y) / (x**power).sum(), atol=1e-5)


@pytest.mark.parametrize(
    "mine", [MyBernoulli(), MyBernoulli(MyLogit()), gf.Binomial(MyLogit()), MyPoisson(MyLog())], ids=repr
)
@pytest.mark.parametrize("kind", ["level", "slope"])
def test_separation(mine, kind):
    X, y, _ = simulated(gf.Binomial())
    counts = isinstance(mine, MyPoisson)
    y[:30] = np.arange(30) % 2 * (kind == "slope" and not counts)
    X = np.c_[X, np.r_[(2 * y[:30] - 1) * (np.geomspace(0.01, 30, 30) if kind == "slope" else 1), np.zeros(90)]]
    with pytest.warns(gf.SeparationWarning):
        fit = gf.fit(X, y, mine)
    rest = gf.fit(X[30:, :2], y[30:], gf.Poisson() if counts else gf.Binomial())
    assert_allclose([*fit.params[:3], *fit.bse[:3], fit.deviance], [*rest.params, *rest.bse, rest.deviance], rtol=1e-5)


@pytest.mark.parametrize("mine", [MyBernoulli(), gf.Binomial(MyLogit())], ids=repr)
def test_probabilities_that_round_to_one(mine):
    x = np.r_[np.linspace(-3, 3, 200), 40, 900, -900]
    y = gf.Binomial().sample(special.expit(x), seed=0)
    assert_same_fit(gf.fit(x, y, mine), gf.fit(x, y, gf.Binomial()))


def test_python_sees_large_chunks_of_present_rows_and_threads_change_nothing():
    sizes = []

    class Watched(MyGamma):
        def loglike(self, y, mu, dispersion):
            assert not np.isnan(y).any() and (mu > 0).all()
            sizes.append(len(y))
            return super().loglike(y, mu, dispersion)

    X, y, rows = simulated(gf.Gamma("log"), n=150_000, weighted=True)
    rows["weights"][:70_000], y[:70_000] = 0, np.nan
    one, two = (gf.fit(X, y, Watched("inverse"), threads=threads, **rows) for threads in (1, 2))
    assert_array_equal([one.params, one.bse], [two.params, two.bse])
    assert_same_fit(one, gf.fit(X, y, gf.Gamma(), **rows))
    assert max(sizes) > 5000


class Mine(Exception):
    pass


@pytest.mark.parametrize("n", [50, 150_000])
@pytest.mark.parametrize("kind", [Mine, ValueError, gf.DomainError, FloatingPointError, KeyboardInterrupt])
def test_an_exception_arrives_intact_from_any_thread(n, kind):
    error, raised = kind("mine"), threading.Event()

    class Failing(MyLog):
        def inverse(self, eta):
            if len(eta) >= 50 and np.ptp(eta) > 0:
                if n > 50 and threading.current_thread() is threading.main_thread():
                    raised.wait(5)
                else:
                    raised.set()
                    raise error
            return np.exp(eta)

    X, y, _ = simulated(gf.Gamma("log"), n=n)
    with pytest.raises(kind) as caught:
        gf.fit(X, y, gf.Gamma(Failing()), threads=2, start=[0.5, 0.1, 0.1])
    assert caught.value is error and caught.traceback[-1].name == "inverse"
    assert gf.fit(X, y, gf.Gamma(MyLog()), threads=2).converged


def changed(base, **methods):
    return type("Mine", (base,), methods)


@pytest.mark.parametrize(
    ("link", "message"),
    [
        (changed(MyLog, derivative=lambda self, mu: 1.001 / mu), "Mine.derivative is not the derivative of the link"),
        (changed(MyLog, inverse_derivative=lambda self, eta: np.exp(-eta)), "Mine.inverse_derivative is not"),
        (changed(MyLog, inverse_second_derivative=lambda self, eta: 0 * eta), "second_derivative is not"),
        (changed(MyLog, inverse=lambda self, eta: 2**eta), "does not invert"),
        (changed(MyLog, inverse=lambda self, eta: np.exp(eta)[:, None]), "one value per row"),
        (changed(MySqrt, predictor_domain=(-inf, inf)), "Set predictor_domain"),
        (changed(MyLog, predictor_domain=(100, inf)), "its domains say"),
    ],
)
def test_a_faulty_link_is_caught(link, message):
    with pytest.raises(ValueError, match=message):
        gf.fit(clotting.X, clotting.TIME, gf.Gamma(link()))


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (changed(MyGamma, score=lambda self, y, mu: (y - mu) / mu), "Mine.score is not the derivative"),
        (changed(MyGamma, hessian=lambda self, y, mu: (2 * y - mu) / mu**3), "Mine.hessian is not the derivative"),
        (changed(MyFullGamma, hessian=lambda self, y, mu: -1 / mu**2), "Mine.hessian is not the derivative"),
        (changed(MyGamma, variance=lambda self, mu: mu), "Mine.variance does not match"),
        (changed(MyGamma, information=lambda self, mu: 2 / mu**2), "Mine.information does not match"),
        (changed(MyWeibull, saturated_mean=lambda self, y: y), "saturated_mean does not maximise"),
        (changed(MyGamma, loglike=lambda self, y, mu: np.sum(-y / mu - np.log(mu))), "one value per row"),
        (changed(MyGamma, loglike=lambda self, y, mu: np.log(y - 12) - y / mu - np.log(mu)), "y is 12 in row 16"),
        (changed(MyGamma, loglike=lambda self, y, mu: np.divide(y, mu, out=y)), "read-only"),
        (changed(MyGamma, loglike=lambda self, y, mu, dispersion: stats.t.logpdf(y, 3, mu, dispersion)), "only divide"),
        (changed(MyGamma, support=(20, inf)), "needs y >= 20"),
    ],
)
def test_a_faulty_family_is_caught(family, message):
    y = clotting.TIME.copy()
    with pytest.raises(ValueError, match=message):
        gf.fit(clotting.X, y, family())
    assert_array_equal(y, clotting.TIME)


def test_missing_parts_are_named():
    def fit(family):
        return gf.fit(clotting.X, clotting.TIME, family)

    with pytest.raises(NotImplementedError, match="must define loglike"):
        fit(changed(gf.Family)())
    with pytest.raises(NotImplementedError, match="must define derivative"):
        fit(gf.Gamma(changed(MyLog, derivative=gf.Link.derivative)()))
    with pytest.raises(TypeError, match=r"super\(\).__init__"):
        fit(changed(MyGamma, __init__=lambda self: None)())
    with pytest.raises(ValueError, match="mean_domain must be a pair"):
        changed(MyGamma, mean_domain=0)()
    with pytest.raises(ValueError, match="Define distribution"):
        fit(MyGamma()).simulate()
    with pytest.raises(TypeError, match="fixed_dispersion"):
        changed(MyPoisson, fixed_dispersion=False)


@pytest.mark.parametrize("method", ["loglike", "variance", "score", "log_density"])
def test_overriding_a_compiled_formula_is_refused(method):
    with pytest.raises(TypeError, match=f"cannot override {method}"):
        changed(gf.Poisson, **{method: lambda self, y, mu: y})
    with pytest.raises(TypeError, match=f"cannot override {method}"):
        type("Mixed", (changed(object, **{method: lambda self, y, mu: y}), gf.Tweedie), {})


def test_a_subclass_may_change_a_default():
    fit = gf.fit(clotting.X, clotting.TIME, changed(gf.Gamma, default_link="log")())
    assert_same_fit(fit, gf.fit(clotting.X, clotting.TIME, gf.Gamma("log")))


@pytest.mark.parametrize(("mine", "built_in"), [(MyFullGamma(), gf.Gamma()), (MyPoisson(), gf.Poisson())], ids=repr)
def test_a_scipy_distribution_supplies_the_rest(mine, built_in):
    for method, values in {
        "cdf": [0, 2],
        "cdf_below": [0, 2],
        "sf": [0, 2],
        "quantile": [0, 0.7],
        "log_density": [1, 2],
    }.items():
        assert_allclose(getattr(mine, method)(values, 1.5), getattr(built_in, method)(values, 1.5))


def test_a_link_may_leave_its_mean_domain_to_the_family():
    link = changed(MyLog, mean_domain=(-inf, inf))()
    assert_same_fit(*(gf.fit(clotting.X, clotting.TIME, gf.Gamma(each)) for each in (link, "log")))


@pytest.mark.parametrize("mine", [MyGamma(), MyFullGamma(), MyPoisson(), StudentT(1.0, "log")], ids=repr)
@pytest.mark.parametrize("slope", [0, 1])
def test_an_exact_fit(mine, slope):
    x = np.arange(8.0)
    assert_allclose(gf.fit(x, 3 * 2 ** (slope * x), mine).params, np.log([3, 2**slope]), atol=1e-8)


@pytest.mark.parametrize("family", [StudentT(1), MyGamma(MyLog()), gf.Tweedie(), gf.LogNormal(), gf.Quasi(np.square)])
def test_a_fit_leaves_the_family_as_it_was(family):
    X, y, _ = simulated(gf.Tweedie(2.5), n=100)
    before = dict(vars(family))
    assert np.isfinite(gf.fit(X, y, family).deviance)
    assert vars(family) == before


def test_other_kinds_of_fit_leave_a_written_family_as_it_was():
    (X, y, _), family = simulated(gf.Poisson(), n=100), MyPoisson()
    before = dict(vars(family))
    gf.fit(X, y, family, penalty=gf.ElasticNet(0.01))
    gf.bayes_fit(X, y, family)
    gf.fit_many(X, np.c_[y, y + 1], family)
    assert vars(family) == before


def test_a_fit_keeps_its_family_when_the_users_changes():
    (X, y, _), family = simulated(gf.Gaussian(), n=100), StudentT(1)
    fit, smaller = gf.fit(X, y, family), gf.fit(X[:, :1], y, family)
    assert fit.family == smaller.family == family != StudentT(1)
    family.scale = 5
    assert_allclose(fit.llf, stats.t.logpdf(y - fit.fittedvalues, 3).sum(), rtol=1e-9)
