"""Range diagnostics in the original variables, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests import clotting
from tests.formula.tables import sample

CLOTTING = gf.glm("time ~ lot * log(conc)", clotting.TABLE, gf.Gamma())
X = np.linspace(1, 3, 30)


def exact(terms, eta, **columns):
    """A fit whose predictor is `eta`, to rounding."""
    return gf.glm(f"y ~ {terms}", {"y": 1 / eta, "x": X, **columns}, gf.Gamma())


def test_the_clotting_model_is_valid_above_a_concentration():
    a, da, b, db = CLOTTING.params
    assert_allclose(CLOTTING.valid_interval("conc", at={"lot": "one"}), [np.exp(-a / b), np.inf], rtol=1e-13)
    assert_allclose(CLOTTING.valid_interval("conc", at={"lot": "two"}).lower, np.exp(-(a + da) / (b + db)), rtol=1e-13)
    assert round(CLOTTING.valid_interval("conc", at={"lot": "one"}).lower, 2) == 2.94


@pytest.mark.parametrize(
    ("terms", "eta", "expected"),
    [
        ("x", 0.3 - 0.04 * X, (-np.inf, 7.5)),
        ("scale(x)", 0.3 - 0.04 * X, (-np.inf, 7.5)),
        ("log(x)", 2 - np.log(X), (0, np.exp(2))),
        ("sqrt(x)", 1 + np.sqrt(X), (0, np.inf)),
        ("exp(x)", 1 + np.exp(X), (-np.inf, np.inf)),
        ("I(1 / x)", 1 + 1 / X, (0, np.inf)),
        ("poly(x, 2)", (X + 1) * (5 - X), (-1, 5)),
        ("x + I(x^2)", (X - 4) * (X - 6), (-np.inf, 4)),
        ("bs(x, df=4)", 1 + X, (1, 3)),
    ],
)
def test_the_interval_around_the_data_through_a_transform(terms, eta, expected):
    assert_allclose(exact(terms, eta).valid_interval("x"), expected, rtol=1e-7)


def test_an_offset_moves_the_interval():
    shift = np.cos(X) / 100
    fit = gf.glm("y ~ x", {"y": 1 / (0.3 - 0.04 * X + shift), "x": X, "o": shift}, gf.Gamma(), offset="o")
    assert_allclose([fit.valid_interval("x", at={"o": 0.1}).upper, fit.valid_interval("x", offset=0.1).upper], 10)
    with pytest.raises(ValueError, match="offset=0"):
        fit.valid_interval("x")


def test_a_box_covers_every_level_unless_told():
    a, da, b, db = CLOTTING.params
    span = CLOTTING.predictor_range(bounds={"conc": (2, 100)})
    assert_allclose([span.min, span.max], a + da + (b + db) * np.log([2, 100]))
    assert (span.valid, span.nearest) == (False, {"lot": "two", "conc": 2})
    span = CLOTTING.predictor_range(bounds={"conc": (3, np.inf), "lot": "one"})
    assert_allclose([span.min, span.max], [a + b * np.log(3), np.inf])
    assert span.valid


def test_extremes_inside_a_box_are_found():
    rng = np.random.default_rng(0)
    z, u = rng.uniform(0, 2, (2, 30))
    eta = 1 + (X - np.e) ** 2 + (z - 0.7) ** 2 + 0.5 * (X - np.e) * (z - 0.7) + 0.1 * u
    span = exact("x * z + I(x^2) + I(z^2) + u", eta, z=z, u=u).predictor_range(
        bounds={"x": (0, 4), "z": (0, 2), "u": (1, 3)}
    )
    assert_allclose([span.min, span.max], [1.1, 1.3 + np.e**2 + 0.49 + 0.35 * np.e], rtol=1e-7)
    assert_allclose([span.nearest["x"], span.nearest["z"]], [np.e, 0.7], rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CLOTTING.valid_interval("conc"), "lacks lot"),
        (lambda: CLOTTING.valid_interval("log(conc)"), "Did you mean 'conc'"),
        (lambda: CLOTTING.valid_interval("lot", at={"conc": 5}), "is a factor"),
        (lambda: CLOTTING.valid_interval("conc", at={"lot": "three"}), "not seen"),
        (lambda: CLOTTING.valid_interval("conc", at={"lot": ["one", "two"]}), "one value"),
        (lambda: CLOTTING.predictor_range(bounds={"lot": "one"}), "lacks conc"),
        (lambda: CLOTTING.predictor_range(bounds={"conc": (-1, 5)}), "no value at .*conc = -1"),
    ],
)
def test_a_question_with_no_answer_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_infinite_bound_gives_the_limit():
    span = exact("I(1 / x)", 1 + 1 / X).predictor_range(bounds={"x": (2, np.inf)})
    assert_allclose([span.min, span.max], [1, 1.5])


@pytest.mark.parametrize("level", ["no", "yes"])
def test_an_interval_ends_with_the_bins_of_a_factor_that_only_interacts(level):
    fit = gf.glm("y ~ 0 + pd.cut(x, [0, 3, 5]):b", sample(), gf.Poisson(), context={"pd": pd})
    assert_allclose(fit.valid_interval("x", at={"b": level}), (0, 5))
