"""The sweep's log-likelihood, score and information, against mpmath and against dense products."""

from functools import partial

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmfast as gf
from glmfast._native.enums import Want
from glmfast.data.arrays import ArrayEncoder
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Design
from glmfast.engine.sums import Request
from glmfast.several.encoder import StackedEncoder
from glmfast.several.families import Dispersed
from glmfast.several.kernel import Stack, likelihood_of
from tests.several.reference import COUNTS, MPMATH, inverse_link, loglike, table

DENSITIES = [
    gf.Beta(),
    gf.Beta("cloglog"),
    *map(Dispersed, [gf.Gaussian("log"), gf.Gamma("log"), gf.InverseGaussian("log"), gf.LogNormal()]),
    Dispersed(gf.NegativeBinomial()),
    *(kind(count) for kind in (gf.ZeroInflated, gf.Hurdle) for count in (gf.Poisson(), gf.NegativeBinomial())),
    *map(gf.Hurdle, [gf.Gamma("log"), gf.Beta("probit"), gf.LogNormal()]),
]
few = settings(max_examples=12)


def between(low, high):
    """Not round, as real predictors are not."""
    return st.integers(0, 9973).map(lambda k: low + (high - low) * k / 9973)


def one_row(family, y, coef, weight=1.0, offset=None):
    """The sums of one row whose predictors are the coefficients."""
    parts = StackedEncoder(ArrayEncoder(0, True), family).parts
    stack = Stack(likelihood_of(family, parts), parts, tuple(plain_basis(part.n_columns) for part in parts))
    chunk = Chunk(Design((), 1, 1, True), np.array([y]), np.array([weight]), offset=offset)
    return stack.sums(Request(np.array(coef, float), Want.OBSERVED), chunk)


def assert_derivatives(sums, function, coef, rtol=1e-9, floor=1e-13, digits=60):
    units, at = np.eye(len(coef), dtype=int), list(map(mpmath.mpf, coef))
    with mpmath.workdps(digits):
        value, derivative = float(function(*at)), partial(mpmath.diff, function, at)
        score = np.array([float(derivative(unit.tolist())) for unit in units])
        information = np.array([[-float(derivative((a + b).tolist())) for a in units] for b in units])
    assert_allclose(-sums.deviance / 2, value, rtol=1e-12, atol=1e-13)
    assert_allclose(sums.score, score, rtol=rtol, atol=floor * max(1, np.abs(score).max()))
    assert_allclose(sums.information, information, rtol=rtol, atol=floor * max(1, np.abs(information).max()))


@pytest.mark.parametrize("family", DENSITIES, ids=repr)
@few
@given(between(-3, 2), between(-20, 20), between(-9, 4), between(0.01, 0.99), st.integers(0, 5), between(0.3, 3))
def test_a_density_has_the_derivatives_of_its_formula(family, eta, zero, dispersion, amount, count, weight):
    name, mixed = getattr(family, "family", family).name, isinstance(family, gf.ZeroInflated | gf.Hurdle)
    y = float(count**3) if name in COUNTS else amount * (count > 1 or not mixed)
    parts = {"eta": eta} | ({"zero": zero} if mixed else {}) | ({} if name == "Poisson" else {"dispersion": dispersion})

    def function(*values):
        return loglike(MPMATH, family, mpmath.mpf(y), **dict(zip(parts, values, strict=True)), weights=weight)

    assert_derivatives(one_row(family, y, list(parts.values()), weight), function, list(parts.values()))


@pytest.mark.parametrize("y", [0.0, 1.0, 7.0])
@pytest.mark.parametrize("dispersion", [-18.0, -30.0])
def test_the_score_in_theta_keeps_its_digits_beside_the_poisson(y, dispersion):
    family, coef = Dispersed(gf.NegativeBinomial()), [0.7, dispersion]

    def function(eta, log_dispersion):
        return loglike(MPMATH, family, mpmath.mpf(y), eta, None, log_dispersion)

    assert_derivatives(one_row(family, y, coef), function, coef, floor=0)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "loglog", "cauchit"])
@few
@given(between(-4.5, 4.5), between(0.01, 1), st.integers(0, 2))
def test_an_ordinal_row_has_the_derivatives_of_its_formula_far_into_the_tails(link, low, gap, y):
    low *= {"logit": 30, "probit": 4, "cauchit": 100}.get(link, 1)
    family, coef = gf.Ordinal(link, levels=[0, 1, 2]), [low, low + gap]

    def function(*cuts):
        below = [0, *(inverse_link(MPMATH, link, cut) for cut in cuts), 1]
        return mpmath.log(below[y + 1] - below[y])

    assert_derivatives(one_row(family, np.uint8(y), coef), function, coef, rtol=1e-8, floor=1e-10, digits=150)


@few
@given(st.lists(between(-60, 60), min_size=3, max_size=3), st.integers(0, 3))
def test_a_multinomial_row_has_every_derivative_to_its_own_precision(coef, y):
    def function(*eta):
        return [0, *eta][y] - mpmath.log(1 + sum(map(mpmath.exp, eta)))

    sums = one_row(gf.Multinomial(levels=range(4)), np.uint8(y), coef)
    assert_derivatives(sums, function, coef, floor=0, digits=150)


@pytest.mark.parametrize(
    ("mean", "zero"),
    [("x + g + h", "g + z"), ("x", "g:z"), ("g", "h"), ("bs(x, df=5) + g", "bs(z, df=4) + h"), ("0 + g:x", "0 + h")],
)
def test_designs_of_every_kind_cross_as_their_dense_matrices_do(mean, zero):
    data = table(1, 3000).assign(h=lambda rows: (rows.id % 4).astype(str).radd("h"))
    family = gf.ZeroInflated(gf.NegativeBinomial())
    fit = gf.glm(f"count ~ {mean}", data, family, zero=f"~ {zero}")
    X, Z = (gf.glm(f"count ~ {terms}", data, gf.Poisson()).design_matrix(data).to_numpy() for terms in (mean, zero))
    constant = [np.ones(len(data))] if mean[0] == "0" else []
    if constant:  # a matrix always gets an intercept, so compare the likelihood alone
        dense = gf.fit(X, data["count"], family, zero=Z[:, 1:], intercept=False)
        assert_allclose(fit.bse[: X.shape[1]], dense.bse[: X.shape[1]], rtol=1e-6)
    else:
        dense = gf.fit(X[:, 1:], data["count"], family, zero=Z[:, 1:])
        assert_allclose(fit.cov_params(), dense.cov_params(), rtol=1e-5, atol=1e-9)
    assert_allclose(fit.llf, dense.llf, rtol=1e-11)
