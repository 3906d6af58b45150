import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmfast as gf
from tests.core import reference


def penalised_loglike(params, design, y, family, weights):
    mu, rest, dmu = reference.INVERSES[family.link.name](design @ params)
    rows = y * np.log(mu) + ((1 - y) * np.log(rest) if family.name == "Binomial" else -mu)
    working = weights * dmu**2 / reference.formulas_of(family).variance(mu, rest)
    return weights @ rows + np.linalg.slogdet(design.T * working @ design)[1] / 2


def separated(family, n_rows=30):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=n_rows), np.arange(n_rows) < 6]
    y = reference.draw(rng, family.name, reference.INVERSES[family.link.name](X[:, 0] / 2)[0])
    y[:6] = 0
    return X, y, rng.integers(1, 4, n_rows).astype(float)


@pytest.mark.parametrize(
    "family", [gf.Binomial(), gf.Binomial("probit"), gf.Binomial("cloglog"), gf.Poisson()], ids=repr
)
def test_matches_a_direct_maximisation(family):
    X, y, weights = separated(family)
    arguments = np.c_[np.ones(len(y)), X], y, family, weights
    options = {"xatol": 1e-9, "fatol": 1e-13, "maxfev": 5000}
    direct = optimize.minimize(
        lambda b: -penalised_loglike(b, *arguments), np.zeros(3), method="Nelder-Mead", options=options
    )
    fit = gf.fit(X, y, family, weights=weights, penalty=gf.Firth())
    assert_allclose(fit.params, direct.x, atol=1e-6)
    working = weights * reference.row_terms(family, y, arguments[0] @ fit.params)[1]
    assert_allclose(fit.cov_params(), np.linalg.inv(arguments[0].T * working @ arguments[0]), rtol=1e-9)
    assert fit.converged and not fit.separated and "Firth" in str(fit.summary())


@pytest.mark.parametrize("n_rows", [20, 600_000])
def test_a_saturated_model_adds_a_half_to_each_count(n_rows):
    x = np.arange(n_rows) < 7
    y = ~x & (np.arange(n_rows) % 3 == 0)
    odds = [(y[rows].sum() + 0.5) / ((~y[rows]).sum() + 0.5) for rows in (~x, x)]
    assert_allclose(
        gf.fit(x, y, gf.Binomial(), penalty=gf.Firth()).params, np.log([odds[0], odds[1] / odds[0]]), rtol=1e-5
    )
    rates = [(y[rows].sum() + 0.5) / rows.sum() for rows in (~x, x)]
    assert_allclose(
        gf.fit(x, y, gf.Poisson(), penalty=gf.Firth()).params, np.log([rates[0], rates[1] / rates[0]]), rtol=1e-5
    )


@pytest.mark.parametrize("family", [gf.Binomial(), gf.Poisson()], ids=repr)
def test_profile_limits_lower_the_penalised_likelihood_by_the_cut(family):
    X, y, weights = separated(family)
    arguments = np.c_[np.ones(len(y)), X], y, family, weights
    fit = gf.fit(X, y, family, weights=weights, penalty=gf.Firth())
    for column, limits in enumerate(fit.conf_int(method="profile")):
        assert limits[0] < fit.params[column] < limits[1]
        for limit in limits:

            def loss(others, column=column, limit=limit):
                return -penalised_loglike(np.insert(others, column, limit), *arguments)

            rise = optimize.minimize(loss, np.delete(fit.params, column)).fun + penalised_loglike(
                fit.params, *arguments
            )
            assert_allclose(2 * rise, stats.chi2(1).ppf(0.95), rtol=1e-5)


def test_aliased_columns_are_dropped_and_other_families_refused():
    X, y, _ = separated(gf.Binomial())
    with pytest.warns(gf.AliasedWarning):
        fit = gf.fit(np.c_[X, 2 * X[:, 0]], y, gf.Binomial(), penalty=gf.Firth())
    assert_allclose(fit.params[:3], gf.fit(X, y, gf.Binomial(), penalty=gf.Firth()).params)
    with pytest.raises(ValueError, match="binomial and count"):
        gf.fit(X, y + 1, gf.Gamma("log"), penalty=gf.Firth())
    with pytest.raises(ValueError, match="Firth"):
        fit.drop1()


def test_a_separated_probit_maximises_the_penalised_likelihood():
    X = np.random.default_rng(0).normal(size=(60, 2))
    design, sign = np.c_[np.ones(60), X], np.sign(X[:, 0])

    def loss(params):
        eta = design @ params
        weights = np.exp(-eta * eta - special.log_ndtr(eta) - special.log_ndtr(-eta))
        return -special.log_ndtr(sign * eta).sum() - np.linalg.slogdet(design.T * weights @ design)[1] / 2

    wanted = optimize.minimize(loss, [0, 3, 0], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-13}).x
    assert_allclose(gf.fit(X, sign > 0, gf.Binomial("probit"), penalty=gf.Firth()).params, wanted, atol=1e-5)
