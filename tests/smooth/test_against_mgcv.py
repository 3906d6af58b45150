"""Fits against mgcv's, which r/answers.R stored."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests.smooth.tables import FOLDER, TABLE

CASES = json.loads((FOLDER / "answers.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['formula']}, {case['family']}")
def test_the_fit_is_that_of_mgcv(case):
    fit = gf.glm(case["formula"], TABLE, eval(case["family"], vars(gf)), weights="w" if case["weighted"] else None)
    band, want = fit.predict_interval(TABLE[:8]), {key: np.array(value) for key, value in case.items()}
    assert_allclose([fit.edf, *fit.smooths["edf"]], [*want["total"], *want["edf"]], atol=0.01)
    assert_allclose(band.eta_se / np.sqrt(fit.dispersion), want["eta_se"], rtol=0.003)
    assert_allclose((band.eta - want["eta"]) / band.eta_se, 0, atol=0.005)
    assert_allclose([fit.family.parameter] * fit.family.n_estimated, want["shape"], rtol=0.001)
    # The reference distribution is simpler than mgcv's, so the tests agree only roughly.
    assert_allclose(fit.smooths["pvalue"], want["pvalue"], atol=0.005, rtol=0.15)
