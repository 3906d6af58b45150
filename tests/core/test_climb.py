"""The outer optimiser, against SciPy's bounded least squares and known peaks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

from glmfast.engine.climb import Height, Limits, climb


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from(["exact", "diagonal", "none"]))
def test_a_parabola_is_climbed_to_its_peak_within_the_limits(seed, size, hint):
    rng = np.random.default_rng(seed)
    matrix, target = rng.normal(size=(size + 3, size)) * 10 ** rng.uniform(-1, 1, size), rng.normal(size=size + 3)
    gram = matrix.T @ matrix
    information = {"exact": gram, "diagonal": np.diag(gram.diagonal()), "none": None}[hint]

    def criterion(x):
        residual = target - matrix @ x
        return Height(-residual @ residual / 2, matrix.T @ residual, information)

    summit = climb(criterion, np.zeros(size), Limits(-0.5, 1.0), 1e-8)
    assert summit.settled
    assert_allclose(summit.position, optimize.lsq_linear(matrix, target, (-0.5, 1), method="bvls").x, atol=1e-5)


@pytest.mark.parametrize("hessian", [optimize.rosen_hess, lambda x: None])
def test_a_curved_ridge_is_followed(hessian):
    def criterion(x):
        return Height(-optimize.rosen(x), -optimize.rosen_der(x), hessian(x))

    summit = climb(criterion, np.array([-1.2, 1.0]), Limits(), 1e-9)
    assert summit.settled
    assert_allclose(summit.position, 1, atol=1e-6)


def test_a_step_to_where_there_is_no_value_is_shortened():
    def criterion(x):
        return Height(np.log(x[0]) - 10 * x[0], 1 / x - 10) if x[0] > 0 else Height(-np.inf, x)

    assert_allclose(climb(criterion, np.ones(1), Limits(), 1e-9).position, 0.1, atol=1e-7)
