"""The loop reaches the same optimum through a problem's own linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from glmfast._native.enums import Want
from glmfast.data.arrays import matrix_design
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.memory import MemorySource
from glmfast.data.tally import tally
from glmfast.engine import driver
from glmfast.engine.options import Options
from glmfast.engine.records import NO_PENALTY, for_estimate
from glmfast.engine.structure import Move, StructuredProblem
from glmfast.engine.sums import sweep
from tests.core import reference


class Matrix:
    def __init__(self, matrix):
        self.matrix, self.diagonal = matrix, matrix.diagonal()

    def factor(self, damping):
        damped = self.matrix + damping * np.diag(self.diagonal)
        return Matrix(damped) if np.linalg.eigvalsh(damped)[0] > 0 else None

    def solve(self, score, settled):
        return Move(np.linalg.solve(self.matrix, score), np.inf)


class ByNumPy(StructuredProblem):
    def structured_sweep(self, request):
        sums = sweep(self.source, self.basis, self.family, request)
        return sums.without_information(), None if request.want == Want.SCORE_ONLY else Matrix(sums.information)


@pytest.mark.parametrize("family", [gf.Gaussian(), gf.Poisson(), gf.Gamma(), gf.InverseGaussian("log")], ids=repr)
def test_a_structured_problem_gives_the_dense_fit(family):
    X, y = reference.simulate(np.random.default_rng(0), family, 300, 3)
    source, goal = MemorySource(Chunk(matrix_design(X, True), y)), for_estimate()
    problem = ByNumPy(source, family, plain_basis(4), tally(source))
    found = driver.settle(driver.begin(problem, goal, NO_PENALTY, Options()), goal, Options(), lambda: False)
    coef, errors = reference.fisher_scoring(np.c_[np.ones(300), X], y, family, found.coef)
    dispersion = 1 if family.fixed_dispersion else found.figures.pearson / 296
    assert found.failure is None
    assert_allclose(found.coef, coef, rtol=1e-9)
    assert_allclose(np.sqrt(dispersion * np.linalg.inv(problem.loop.factor.matrix).diagonal()), errors, rtol=1e-8)
