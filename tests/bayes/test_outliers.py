"""WAIC where a row's mean likelihood rests on the posterior's far tail."""

import numpy as np
import pytest
from scipy import special, stats

import glmfast as gf


@pytest.mark.parametrize("n", [12, 40, 3000])
def test_gaussian_waic_beside_a_gross_outlier(n):
    """Under flat priors a row's mean likelihood is Student's t, and its variance has a closed form."""
    rng = np.random.default_rng(n)
    x, repeats = rng.normal(size=n), rng.integers(1, 3, n)
    y, X = x + rng.normal(size=n) + 500 * (np.arange(n) == 5), np.c_[np.ones(n), x]
    post = gf.bayes_fit(x, y, gf.Gaussian(), freq_weights=repeats, prior_precision=0, hyperprior=(1, 1))
    inverse = np.linalg.inv(X.T * repeats @ X)
    left, leverage = y - X @ inverse @ (X.T * repeats) @ y, (X @ inverse * X).sum(1)
    shape, rate = repeats.sum() / 2, 1 + repeats @ left**2 / 2
    predictive = stats.t.logpdf(left, 2 * shape, scale=np.sqrt(rate / shape * (1 + leverage)))
    squares = left**2 / rate
    variance = (special.polygamma(1, shape) + shape * squares**2 - 2 * squares) / 4
    variance += shape * squares * leverage + leverage**2 / 2
    assert post.p_waic - post.waic / 2 == pytest.approx(repeats @ predictive, abs=0.03)
    assert post.p_waic == pytest.approx(repeats @ variance, rel=0.005)


@pytest.mark.parametrize("y", [[2, 1, 3, 4, 2, 400, 5, 3, 6, 4], [900, 20, 300, 40, 2000, 10, 500, 30, 60, 1400]])
def test_poisson_mean_likelihoods_beside_gross_outliers(y):
    x, y = np.linspace(-1, 1, 10), np.array(y)
    post = gf.bayes_fit(x, y, gf.Poisson())

    def log_evidence(rows):
        """By a dense grid about its own peak."""
        fit, steps = gf.fit(x[rows], y[rows], gf.Poisson()), np.linspace(-9, 9, 91)
        a, b = (each.ravel() for each in np.meshgrid(*(fit.params + np.outer(steps, fit.bse)).T))
        joint = stats.poisson.logpmf(y[rows], np.exp(a[:, None] + np.outer(b, x[rows]))).sum(1) - 0.0005 * b**2
        return special.logsumexp(joint) + np.log(fit.bse).sum()

    want = sum(log_evidence([*range(10), k]) - log_evidence(range(10)) for k in range(10))
    assert post.p_waic - post.waic / 2 == pytest.approx(want, abs=0.03)
