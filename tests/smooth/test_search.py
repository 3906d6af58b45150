"""The highest of several peaks, and random effects with many levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from glmfast.smooth import quadratic


@pytest.mark.parametrize("seed", [57, 103])  # on these, the peak that is uphill of the start is the lower of two
def test_the_highest_peak_is_found(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=60)
    table = {"x": x, "y": (y := 0.5 * np.sin(5 * x) + 0.3 * x * x + rng.normal(size=60))}
    fit = gf.glm("y ~ s(x, k=20)", table, gf.Gaussian())
    X, shape = np.asarray(fit.design_matrix(table)), fit.record.estimate.smoothing.ridge
    heights, edfs = [], []
    for ridge in np.outer(np.logspace(-6, 6, 2401), shape):
        information = X.T @ X + np.diag(ridge)
        deviance = y @ y - y @ X @ np.linalg.solve(information, X.T @ y)
        heights.append(np.log(ridge[2:]).sum() - np.linalg.slogdet(information)[1] - 58 * np.log(deviance))
        edfs.append(np.trace(np.linalg.solve(information, X.T @ X)))
    assert np.count_nonzero(np.diff(np.sign(np.diff(heights))) < 0) > 1
    assert_allclose(fit.edf, edfs[np.argmax(heights)], atol=0.02)


def test_eliminating_the_levels_leaves_the_quadratic_model_as_it_is():
    rng = np.random.default_rng(0)
    X = np.hstack([rng.normal(size=(900, 2)), np.eye(200)[rng.integers(200, size=900)], rng.normal(size=(900, 3))])
    matrix = X.T @ X + np.eye(205)
    levels = quadratic._diagonal_block(matrix, np.isin(np.arange(205), range(2, 202)))
    inverse, log_determinant = quadratic._inverted(matrix, levels)
    assert levels is not None and quadratic._diagonal_block(matrix, np.arange(205) < 202) is None
    assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-12)
    assert_allclose(log_determinant, np.linalg.slogdet(matrix)[1])


def test_too_many_random_effects_are_refused():
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=24_000), "y": rng.normal(size=24_000), "g": np.arange(24_000) % 6000}
    with pytest.raises(ValueError, match=r"of g have 6,000 levels.*Absorb"):
        gf.glm("y ~ s(x) + (1 | g)", table, gf.Gaussian())
