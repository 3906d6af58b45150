"""The vectorised root finder, on functions whose roots have a closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmfast.base.roots import rising_roots

ROOTS = np.array([-300.0, -7.3, -1e-3, 0.0, 0.4, 25.0, 280.0])
SHAPES = {
    "steep": (np.expm1, np.exp),
    "flat tails": (np.arctan, lambda d: 1 / (1 + d * d)),
    "vertical at the root": (np.cbrt, lambda d: 1 / (3 * np.cbrt(d * d + 1e-300))),
    "jump": (np.sign, np.zeros_like),
}


@pytest.mark.parametrize(("value", "slope"), SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("with_slopes", [False, True])
def test_it_finds_each_root(value, slope, with_slopes):
    def function(x, rows):
        gap = x - ROOTS[rows]
        return (value(gap), slope(gap)) if with_slopes else value(gap)

    assert_allclose(rising_roots(function, np.zeros(len(ROOTS)), 0.1, tolerance=1e-11), ROOTS, rtol=0, atol=1e-10)


def test_a_root_beyond_a_limit_ends_on_it():
    def function(x, rows):
        assert (np.abs(x) <= 10).all()
        return x - ROOTS[rows]

    found = rising_roots(function, np.ones(len(ROOTS)), 1.0, tolerance=1e-12, limits=(-10, 10))
    assert_allclose(found, np.clip(ROOTS, -10, 10), atol=1e-12)


def test_no_rows():
    assert_array_equal(rising_roots(lambda x, rows: x, np.empty(0), 1.0, tolerance=1e-9), [])
