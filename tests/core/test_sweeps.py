"""Every route that a sweep can take gives the sums of plain NumPy, and the fits on them are Fisher scoring's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from glmfast._native.enums import Total
from glmfast.data.arrays import matrix_design
from glmfast.data.inputs import make_chunk
from glmfast.data.memory import MemorySource
from glmfast.engine.problem import centred_basis
from glmfast.engine.sums import Request, sweep
from tests.core import reference

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "part of each row": lambda X: np.hstack([X, X[:, :3] * np.nan])[:, : X.shape[1]],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "backwards": lambda X: X[::-1].copy()[::-1],
    "float32": lambda X: X.astype(np.float32),
}


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from([1, 15, 64, 257, 1000, 5003]),
    st.sampled_from([1, 2, 3, 5, 7, 8, 11, 13, 20, 31, 32, 33, 47, 70]),
    st.sampled_from(list(LAYOUTS)),
    st.booleans(),
    st.booleans(),
)
def test_sums_are_those_of_numpy(n_rows, n_columns, layout, intercept, with_information):
    rng = np.random.default_rng(n_rows + n_columns)
    X = LAYOUTS[layout](rng.normal(5, 1, (n_rows, n_columns)))
    y, weights = rng.poisson(2, n_rows), rng.integers(3, size=n_rows) + np.eye(1, n_rows)[0]
    source = MemorySource(make_chunk(matrix_design(X, intercept), y, weights=weights), 3)
    basis = centred_basis(source)
    columns = np.c_[np.ones(n_rows), X] - basis.shift if intercept else X.astype(float)
    coef, move = rng.normal(0, 0.02, (2, columns.shape[1]))
    mu = np.exp(columns @ coef)
    for extents in (False, True):
        request = Request(coef, int(with_information), move, scale_floor=1e-300, extents=extents)
        sums = sweep(source, basis, gf.Poisson(), request)
        assert_allclose(sums.score, columns.T @ (weights * (y - mu)), rtol=0, atol=1e-12 * n_rows)
        assert_allclose(sums.pearson, weights @ ((y - mu) ** 2 / mu), rtol=1e-12)
        assert_allclose(sums.values[Total.MOVEMENT], np.abs(columns @ move)[weights > 0].max())
        if with_information:
            assert_allclose(sums.information, columns.T * (weights * mu) @ columns, rtol=0, atol=1e-11 * n_rows)
    assert_array_equal(sums.extents, np.clip(sums.extents, *(np.abs(columns[k]).max(0) for k in (weights > 0, ...))))


@pytest.mark.parametrize("n_rows", [3000, 12_000, 60_000])
def test_a_shared_sweep_gives_the_same_bits_whoever_helps(n_rows):
    X, y = reference.simulate(np.random.default_rng(0), gf.Poisson(), n_rows, 10)

    def bits(threads, progress=None):
        fit = gf.fit(X, y, gf.Poisson(), threads=threads, progress=progress)
        return fit.params.tobytes(), fit.bse.tobytes(), fit.deviance

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(bits, [2, 3, 40, 2] * 5)) == {bits(1), bits(2, progress=True)} == {bits(2)}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("family", [gf.Binomial(), gf.Gamma("log"), gf.Poisson("sqrt")], ids=repr)
def test_steps_on_a_samples_information_end_at_the_optimum(family, order):
    """The sample misses the rare level, and understates the heavy tail."""
    rng = np.random.default_rng(1)
    X, y = reference.simulate(rng, family, 36_000, 150, 0.4)
    X[:, 0], X[:, 1] = rng.standard_t(3, len(y)), (np.arange(len(y)) // 40 == 7)
    fit = gf.fit(np.asarray(X, order=order), y, family)
    coef, errors = reference.fisher_scoring(np.c_[np.ones(len(y)), X], y, family, fit.params)
    assert_allclose((fit.params - coef) / errors, 0, atol=1e-7)
    assert_allclose(fit.bse, errors, rtol=1e-8)


@pytest.mark.parametrize("length", [1, 64, 256])
def test_a_nan_among_absent_rows_is_named_wherever_they_lie(length):
    X, y = reference.simulate(np.random.default_rng(0), gf.Poisson(), 60_000, 20)
    weights = np.ones(len(y))
    X[256, 3], weights[256 : 256 + length] = np.nan, 0
    with pytest.raises(ValueError, match=r"X\[:, 3\].* is NaN in row 256"):
        gf.fit(X, y, gf.Poisson(), weights=weights)
