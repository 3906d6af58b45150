"""The studentised range, against SciPy's adaptive integrals and the closed form for two means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from glmfast.inference.tukey import range_quantile, range_tail


@pytest.mark.parametrize("n_means", [3, 12, 200])
def test_tails_and_quantiles_are_scipys(n_means):
    q, df = np.meshgrid([0.0, 0.7, 3.1, 6.5], [1, 4.6, 150, np.inf])
    assert_allclose(range_tail(q, n_means, df), stats.studentized_range.sf(q, n_means, df), rtol=1e-7, atol=1e-11)
    found = range_quantile(0.05, n_means, df[:, 0])
    assert_allclose(stats.studentized_range.sf(found, n_means, df[:, 0]), 0.05, rtol=1e-7)


def test_the_range_of_two_is_a_t_far_into_the_tail():
    q, df = np.meshgrid([0.01, 2, 15, 40], [1, 2.5, 30, 1e4, 1e8])
    assert_allclose(range_tail(q, 2, df), 2 * stats.t.sf(q / np.sqrt(2), df), rtol=1e-7)


def test_what_is_unknown_stays_so():
    q, df = np.array([[np.nan, 1, np.inf, np.inf], [5, np.nan, 5, np.nan]])
    assert_array_equal(range_tail(q, 3, df), [np.nan, np.nan, 0, np.nan])
    assert np.isnan(range_quantile(0.05, 3, np.array([np.nan]))).all()
