import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

import glmfast as gf
from tests import clotting
from tests.core import reference
from tests.penalties.test_net import assert_optimal


@given(seed=st.integers(0, 2**32))
def test_least_squares_in_a_box_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    X, y = reference.simulate(rng, gf.Gaussian(), 40, 5)
    lower, upper = np.sort(rng.normal(0, 0.1, (2, 5)), axis=0)
    fit = gf.fit(X, y, gf.Gaussian(), bounds=(lower, upper))
    expected = optimize.lsq_linear(
        np.c_[np.ones(40), X], y, (np.r_[-np.inf, lower], np.r_[np.inf, upper]), "bvls", 1e-14
    )
    assert_allclose(fit.params, expected.x, atol=1e-9)
    assert ((lower <= fit.params[1:]) & (fit.params[1:] <= upper)).all()


@pytest.mark.parametrize("family", [gf.Poisson(), gf.Gamma(), gf.Binomial("log"), gf.Poisson("identity")], ids=repr)
@pytest.mark.parametrize("n_rows", [80, 60_000])
@pytest.mark.parametrize("seed", range(3))
def test_inequalities_meet_the_kkt_conditions(family, n_rows, seed):
    rng = np.random.default_rng(seed)
    X, y = reference.simulate(rng, family, n_rows, 4, strength=0.95)
    rows = np.c_[np.zeros(3), np.diff(np.eye(4), axis=0)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gf.BoundaryWarning)
        fit = gf.fit(X, y, family, bounds=gf.Inequality(rows, lower=0.02))
    slack = rows @ fit.params - 0.02
    assert slack.min() > -1e-12
    assert_optimal(fit, X, y, 0, normals=-rows[slack < 1e-10])


def test_a_fixed_coefficient_is_an_offset():
    fixed = gf.glm("time ~ lot + log(conc)", clotting.TABLE, gf.Gamma(), bounds={"log(conc)": (0.015, 0.015)})
    moved = gf.fit(clotting.LOT_TWO, clotting.TIME, gf.Gamma(), offset=0.015 * np.log(clotting.CONC))
    assert_allclose(fixed.params, [*moved.params, 0.015])
    assert_allclose(fixed.bse, [*moved.bse, np.nan])
    assert_allclose([fixed.df_resid, fixed.aic], [moved.df_resid, moved.aic])


def test_a_bound_on_the_intercept():
    fit = gf.fit([10, 11, 12], [1, 2, 3], gf.Gaussian(), bounds=[{"Intercept": (0, None)}])
    assert fit.params[0] == 0
    assert_allclose(fit.params[1], 68 / 365)


def test_slack_bounds_change_nothing():
    free = gf.fit(clotting.X, clotting.TIME, gf.Gamma())
    bounded = gf.fit(clotting.X, clotting.TIME, gf.Gamma(), bounds=(-1, 1))
    assert_allclose([bounded.params, bounded.bse], [free.params, free.bse])


def test_a_bound_stops_a_separated_coefficient():
    fit = gf.fit([0, 0, 1, 1], [2, 4, 0, 0], gf.Poisson(), bounds=(-3, None))
    assert_allclose(fit.params, [np.log(3 / (1 + np.exp(-3))), -3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": {"x9": (0, 1)}}, "'x9'"),
        ({"bounds": {"x1": 0}}, "pairs"),
        ({"bounds": {"x1": "01"}}, "pairs"),
        ({"bounds": (1, 0)}, "lower <= upper, but x1 has"),
        ({"bounds": ({"Intercept": 0}, None)}, "does not cover Intercept"),
        ({"bounds": gf.Inequality({"x1": "a"}, 0)}, "one number for 'x1'"),
        ({"bounds": ([0, 0], None)}, "3 numbers"),
        ({"bounds": [(0, 1)] * 3}, "must be a dict"),
        ({"bounds": gf.Inequality([1, 1], 0)}, "4 finite multipliers"),
        ({"bounds": [{"x1": (1, None)}, {"x1": (None, 0)}]}, "contradict"),
        ({"bounds": (0, None), "start": [1, -1, 0, 0]}, "start does not satisfy"),
        ({"bounds": [{"Intercept": (None, -1)}, {"x2": (None, 0)}]}, "within bounds give every row a valid mean"),
        ({"bounds": (0, None), "X": np.c_[clotting.X, clotting.LOT_TWO]}, "linear combination"),
    ],
)
def test_bad_bounds_are_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gf.fit(**{"X": clotting.X, "y": clotting.TIME, "family": gf.Gamma()} | arguments)


@pytest.mark.parametrize(
    "bounds",
    [
        gf.Inequality(pd.Series({"x2": 1, "x1": 0}), upper=0.5),
        gf.Inequality(pd.DataFrame({"x2": [1, 0], "x1": [0, 1]}), upper=[0.5, 9]),
        (None, pd.Series({"x2": 0.5, "x1": 9})),
        (None, {"x2": 0.5}),
    ],
    ids=["series", "frame", "series of limits", "dict of limits"],
)
def test_labelled_bounds_go_by_name(bounds):
    assert_allclose(gf.fit(np.eye(2), [3, 1], gf.Gaussian(), intercept=False, bounds=bounds).params, [3, 0.5])
