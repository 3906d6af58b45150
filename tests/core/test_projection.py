import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

from glmfast._native import solver


@given(seed=st.integers(0, 2**32), n_rows=st.integers(1, 40), n_columns=st.integers(1, 8))
def test_projection_onto_a_cone_matches_its_dual(seed, n_rows, n_columns):
    rng = np.random.default_rng(seed)
    normals = rng.integers(-1, 3, (n_rows, n_columns)).astype(float)  # whole numbers give ties and dependent rows
    point = rng.normal(size=n_columns)
    expected = point + normals.T @ optimize.nnls(normals.T, -point)[0]
    assert_allclose(solver.nearest_point(point, normals, np.zeros(n_rows)), expected, atol=1e-10)


def test_an_empty_polyhedron_has_no_nearest_point():
    assert solver.nearest_point(np.zeros(2), np.array([[1.0, 1], [-1, -1]]), np.ones(2)) is None
