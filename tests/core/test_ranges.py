import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmfast as gf
from tests import clotting

FALLING = gf.Model([0.30, -0.04], gf.Gamma(), names=["z"])


def test_prediction_stops_at_the_pole():
    assert_allclose(FALLING.predict([[0.0], [5.0]]), [1 / 0.3, 10])
    with pytest.raises(gf.DomainError, match=r"eta is -0.02 in row 1.*eta > 0.*invalid='nan'"):
        FALLING.predict([0, 8])
    assert_allclose(FALLING.predict([5, 8, np.nan], invalid="nan"), [10, np.nan, np.nan])
    assert_allclose(FALLING.predict([8], scale="link"), [-0.02])
    assert_allclose(FALLING.valid_interval("z"), [-np.inf, 7.5])


def test_an_invalid_row_is_named_in_any_chunk():
    z = np.zeros(300_000)
    z[[200_001, 299_000]] = 9
    with pytest.raises(gf.DomainError, match="row 200001"):
        FALLING.predict(z)
    assert FALLING.predictor_range(z).nearest == 200_001


def test_a_box_reports_its_worst_corner():
    span = FALLING.predictor_range(bounds={"z": (0, 8)})
    assert not span.valid and span.nearest == {"z": 8} and np.isnan(span.mean)
    span = gf.Model([0.10, 0.02], gf.Gamma(), names=["x"]).predictor_range(bounds={"x": (0, 5)})
    assert span.valid and span.nearest == {"x": 0}
    assert_allclose([span.min, span.max, span.distance, span.mean], [0.1, 0.2, 0.1, 10])


@given(params=st.lists(st.floats(-2, 2), min_size=4, max_size=4), seed=st.integers(0, 1000))
def test_the_range_over_a_box_is_that_of_its_corners(params, seed):
    box = np.sort(np.random.default_rng(seed).normal(size=(3, 2)))
    model = gf.Model(params, gf.Binomial("identity"))
    eta = params[0] + np.array(list(itertools.product(*box))) @ params[1:]
    span = model.predictor_range(bounds=dict(zip(["x1", "x2", "x3"], box, strict=True)))
    assert_allclose([span.min, span.max], [eta.min(), eta.max()], atol=1e-14)
    assert span.valid == (span.min > 0 and span.max < 1)


def test_a_valid_interval_has_two_ends_and_needs_the_other_covariates():
    model = gf.Model([0.2, 0.1, -0.05], gf.Binomial("identity"), names=["dose", "age"])
    assert_allclose(model.valid_interval("dose", at={"age": 2}), [-1, 9])
    with pytest.raises(ValueError, match="lacks age"):
        model.valid_interval("dose")
    with pytest.raises(ValueError, match="no covariate 'does'"):
        model.valid_interval("does", at={"age": 2})
    with pytest.raises(gf.DomainError, match="No value of x1"):
        gf.Model([-1, 0], gf.Gamma()).valid_interval("x1")
    assert gf.Model([1, 2], gf.Poisson()).valid_interval("x1") == (-np.inf, np.inf)


def test_new_rows_may_be_named():
    model = gf.Model([1, 2, 3], gf.Gaussian(), names=["a", "b"])
    assert_allclose(model.predict({"b": [1, 0], "a": [0, 1]}), [4, 3])
    assert_allclose(model.predict([1, 1]), [6])
    with pytest.raises(ValueError, match="3 columns, but the model has 2"):
        model.predict([[1, 1, 1]])


def test_a_fit_reports_its_training_rows():
    fit = gf.fit(clotting.X, clotting.TIME, gf.Gamma())
    span = fit.predictor_range()
    assert span.valid and span.nearest == 0
    assert_allclose([span.min, span.max, span.mean], [*1 / np.sort(fit.fittedvalues)[[-1, 0]], fit.fittedvalues[0]])
    assert f"{span.distance:.4g} from the edge" in str(fit.summary())


def test_a_band_across_the_pole_ends_at_infinity():
    fit = gf.fit(clotting.X, clotting.TIME, gf.Gamma())
    new = np.array([[0, np.log(2.97), 0], [0, np.log(5), 0]])
    band, design = fit.predict_interval(new, method="z"), np.c_[np.ones(2), new]
    assert_allclose(band.eta_se, np.sqrt(np.einsum("ij,jk,ik->i", design, fit.cov_params(), design)))
    assert_allclose(band.lower, 1 / (band.eta + 1.959964 * band.eta_se), rtol=1e-6)
    assert_allclose(band.upper, [np.inf, 1 / (band.eta[1] - 1.959964 * band.eta_se[1])], rtol=1e-6)
