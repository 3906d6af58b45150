"""Splines that are evaluated in place give every product that their columns, written out by others, give."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

from glmfast._native import rows
from glmfast.bayes.expansion import moments
from glmfast.data.arguments import Arguments
from glmfast.data.basis import plain_basis
from glmfast.data.design import Splines
from glmfast.data.splines import b_splines, cardinal, roughness_root
from glmfast.formula.splines import Spline
from glmfast.formula.training import prepare

N_ROWS = 9001
RNG = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {
        "y": RNG.normal(size=N_ROWS),
        "x": RNG.uniform(1, 4, N_ROWS),
        "z": RNG.normal(size=N_ROWS),
        "count": RNG.poisson(30, N_ROWS),
        **{name: RNG.choice(list("pqrs")[:size], N_ROWS) for name, size in (("a", 2), ("b", 3), ("c", 4))},
    }
)


@pytest.mark.parametrize(
    "terms",
    [
        "0 + bs(x, df=6, include_intercept=True)",
        "z + a + b + bs(x, df=7) + cr(count, df=5, constraints='center')",
        "c + bs(x, df=5, degree=1) + bs(z, df=4, degree=2) + bs(count, df=3, degree=0)",
        "c * cc(x, df=5, constraints='center') + z:a",
        "bs(x, knots=[2, 2, 3]):z + a:b:cr(z, df=4)",
        "bs(x, df=5, upper_bound=3, extrapolation='extend') + cr(z, df=4, lower_bound=-1, upper_bound=1)",
        "bs(x, df=5, upper_bound=3, extrapolation='zero') + cr(z, df=4, upper_bound=1, extrapolation='clip')",
        "cc(z, df=4, lower_bound=-1, upper_bound=1)",
    ],
)
def test_every_pass_agrees_with_the_columns_of_formulaic(terms):
    training = prepare(f"y ~ {terms}", TABLE, Arguments(context={}))
    design, X = training.source.sample.design, formulaic.model_matrix(terms, TABLE)[list(training.encoder.names)].values
    assert any(isinstance(piece, Splines) for piece in design.pieces)
    basis, weights, y = plain_basis(design.n_columns), RNG.uniform(size=N_ROWS), TABLE["y"].to_numpy()
    kernel, matrix = rows.Rows(design, basis, training.source.sample), np.cov(RNG.normal(size=(X.shape[1], 99)))
    score, information = kernel.accumulate(y, weights)
    along = X @ matrix.T
    for got, want in [
        (kernel.take(np.arange(N_ROWS)), X),
        (kernel.predict(matrix[0].copy()), X @ matrix[0]),
        (score, y @ X),
        (information, X.T * weights @ X),
        (kernel.squares(weights), weights @ X**2),
        (kernel.quadratic(matrix), (along * X).sum(axis=1)),
        (kernel.extents(), np.abs(X).max(axis=0)),
        (moments.power_sums(design, basis, matrix, y, weights, y), [y @ X, weights @ along**2, y @ along**3]),
    ]:
        assert_allclose(got, want, atol=1e-11 * np.abs(want).max())


@pytest.mark.parametrize("n_margins", [1, 2, 3])
def test_a_tensor_has_the_products_of_the_b_splines_of_scipy(n_margins):
    x = tuple(RNG.uniform(-1, 5, (n_margins, 700)))
    knots = [(0.0, *np.sort(RNG.uniform(0, 4, k + 1)), 4.0) for k in range(n_margins)]
    want = np.ones((700, 1))
    for values, own in zip(x, knots, strict=True):
        margin = BSpline.design_matrix(values, np.pad(own, 3, "edge"), 3, extrapolate=True).toarray()
        want = (want[:, :, None] * margin[:, None]).reshape(700, -1)
    spline = Spline(x, tuple(map(b_splines, knots)), np.eye(want.shape[1]), ())
    assert_allclose(spline.values, want, atol=1e-12 * np.abs(want).max())
    kernel, gram = rows.Rows(spline.design, plain_basis(want.shape[1])), want.T @ want
    assert_allclose(kernel.accumulate(None, np.ones(700))[1], gram, atol=1e-12 * gram.max())
    assert_allclose(kernel.quadratic(np.eye(len(gram))), (want**2).sum(axis=1))


@pytest.mark.parametrize("cyclic", [False, True])
def test_the_penalty_is_the_integrated_squared_second_derivative(cyclic):
    knots, heights = (0.0, 0.1, 0.15, 0.6, 0.8, 1.0), np.array([1, -2, 0.5, 3, 2, 1])
    curve, grid = CubicSpline(knots, heights, bc_type="periodic" if cyclic else "natural"), np.linspace(0, 1, 200_001)
    root = roughness_root(b_splines(knots), cardinal(knots, cyclic))
    assert_allclose(np.square(root @ heights[: 6 - cyclic]).sum(), np.trapezoid(curve(grid, 2) ** 2, grid), rtol=1e-7)
