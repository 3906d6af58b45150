"""A multinomial model with many coefficients, which begins with quasi-Newton steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import glmfast as gf
from glmfast.several import search

N_ROWS, N_COLUMNS, N_CLASSES = 3000, 16, 9


def draw(strength):
    rng = np.random.default_rng(3)
    X = (rng.standard_t(5, (N_ROWS, N_COLUMNS)) + rng.normal(size=(N_ROWS, 1))) * np.geomspace(0.01, 100, N_COLUMNS)
    utilities = X / X.std(axis=0) @ rng.normal(0, strength, (N_COLUMNS, N_CLASSES)) + np.linspace(0, 2, N_CLASSES)
    return X, (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1), rng.integers(0, 3, N_ROWS)


@pytest.fixture(autouse=True)
def _approached(monkeypatch):
    calls, approach = [], search.approach
    monkeypatch.setattr(search, "approach", lambda *given: calls.append(given) or approach(*given))
    yield
    assert calls


@pytest.mark.parametrize("strength", [0.1, 1.5])
def test_the_score_is_zero_and_the_covariance_inverts_the_information(strength):
    X, y, weights = draw(strength)
    fit, design = gf.fit(X, y, gf.Multinomial(), weights=weights), np.c_[np.ones(N_ROWS), X]
    chances = softmax(np.c_[np.zeros(N_ROWS), design @ fit.params.reshape(N_CLASSES - 1, -1).T], axis=1)[:, 1:]
    score = ((np.eye(N_CLASSES)[y, 1:] - chances).T * weights @ design).ravel()
    spread = (np.eye(N_CLASSES - 1) - chances[:, None]) * (chances * weights[:, None])[..., None]
    information = np.einsum("nab,ni,nj->aibj", spread, design, design, optimize=True).reshape(len(score), -1)
    assert fit.converged and fit.n_iter > 1
    assert_allclose(np.linalg.solve(information, score) / fit.bse, 0, atol=1e-7)
    assert_allclose(fit.bse, np.sqrt(np.linalg.inv(information).diagonal()), rtol=1e-6)


def test_a_ridge_ends_where_newtons_method_does():
    X, y, _ = draw(0.5)
    fit = gf.fit(X, y, gf.Multinomial(), penalty=gf.ElasticNet(1e-3, 0))
    again = gf.fit(X, y, gf.Multinomial(), penalty=gf.ElasticNet(1e-3, 0), start=np.zeros(len(fit.params)))
    assert_allclose(fit.predict(X), again.predict(X), rtol=1e-6)


def test_aliasing_separation_and_the_limit_on_steps_still_show():
    X, y, _ = draw(0.3)
    with pytest.warns(gf.AliasedWarning):
        aliased = gf.fit(np.c_[X, X[:, 0] + X[:, 1]], y, gf.Multinomial())
    assert_allclose(aliased.llf, gf.fit(X, y, gf.Multinomial()).llf)
    with pytest.warns(gf.SeparationWarning, match="4~x17"):
        assert gf.fit(np.c_[X, (y != 4) & (np.arange(N_ROWS) % 9 == 0)], y, gf.Multinomial()).converged
    with pytest.warns(gf.ConvergenceWarning):
        assert gf.fit(X, y, gf.Multinomial(), max_iter=3).n_iter == 3


def test_many_rows_begin_on_a_sample_instead_and_end_in_the_same_place():
    X, y, _ = draw(0.3)
    counted = gf.fit(X, y, gf.Multinomial(), freq_weights=np.full(N_ROWS, 15))
    copied = gf.fit(np.tile(X, (15, 1)), np.tile(y, 15), gf.Multinomial())
    assert_allclose([copied.params, copied.bse], [counted.params, counted.bse], rtol=1e-6)
