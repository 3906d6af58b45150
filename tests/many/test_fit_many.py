import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import glmfast as gf

FIGURES = ("params", "bse", "pvalues", "deviance", "pearson_chi2", "dispersion", "nobs", "df_resid")
FAMILIES = [
    gf.Gaussian(),
    gf.Gaussian(link="log"),
    gf.Binomial(),
    gf.Binomial(link="log"),
    gf.Binomial(link="probit"),
    gf.Poisson(),
    gf.Poisson(link="identity"),
    gf.QuasiPoisson(),
    gf.Gamma(),
    gf.Gamma(link="log"),
    gf.InverseGaussian(),
    gf.NegativeBinomial(2.0),
    gf.Tweedie(1.5),
    gf.LogNormal(),
    gf.Weibull(2),
]


def draw(rng, family, shape):
    if family.support.upper == 1:
        return (rng.random(shape) < 0.4).astype(float)
    return (
        rng.poisson(2, shape).astype(float)
        if family.support.lower == 0 == family.valid.y_lower and (family.support.closed)
        else rng.gamma(3, 1, shape)
    )


def assert_like_single_fits(X, Y, family, rtol=1e-7, **arguments):
    def column(values, k):
        return values[:, k] if np.ndim(values) == 2 else values

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fits = gf.fit_many(X, Y, family, **arguments)
        for k in range(len(fits)):
            single = gf.fit(X, column(Y, k), family, **{name: column(each, k) for name, each in arguments.items()})
            flags = (fits.converged[k], fits.separated[k], fits.on_boundary[k], fits.aliased[k].sum())
            assert flags == (single.converged, single.separated, single.on_boundary, len(single.aliased))
            for name in FIGURES:
                assert_allclose(getattr(fits, name)[k], getattr(single, name), rtol=rtol, atol=1e-9, err_msg=name)
    return fits


def test_group_means_and_their_errors_match_the_closed_form():
    rng = np.random.default_rng(0)
    group, Y = np.arange(60) % 2, rng.poisson(5, (60, 3000))
    first, second = Y[group == 0].sum(axis=0), Y[group == 1].sum(axis=0)
    fits = gf.fit_many(group, Y, gf.Poisson())
    assert_allclose(fits.params, np.c_[np.log(first / 30), np.log(second / first)], atol=1e-12)
    assert_allclose(fits.bse, np.sqrt(np.c_[1 / first, 1 / first + 1 / second]), rtol=1e-12)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_each_model_is_its_single_fit(family, intercept):
    rng = np.random.default_rng(1)
    X = rng.uniform(1, 2, (70, 3)) * [1, 100, 0.01]
    assert_like_single_fits(X, draw(rng, family, (70, 8)), family, intercept=intercept)


@given(st.integers(0, 10**6), st.integers(4, 600), st.lists(st.sampled_from([0, 1, 2]), min_size=5, max_size=5))
def test_any_mix_of_shared_and_per_model_values(seed, n_rows, dimensions):
    rng = np.random.default_rng(seed)
    shapes = [(n_rows, 3)[:ndim] for ndim in dimensions]
    arguments = {
        "weights": rng.uniform(0.5, 2, shapes[0]),
        "freq_weights": rng.integers(n_rows < 20, 3, shapes[1]) + (not shapes[1]),
        "offset": rng.normal(0, 0.2, shapes[2]),
        "exposure": rng.uniform(0.5, 2, shapes[3]),
    }
    Y = rng.poisson(3, shapes[4] or n_rows)
    assert_like_single_fits(rng.normal(size=(n_rows, 2)), Y, gf.Poisson(), **arguments)


@pytest.mark.parametrize("kind", ["sparse", "aliased", "ill-conditioned", "long"])
def test_awkward_designs(kind):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(600_000 if kind == "long" else 300, 3))
    X = {
        "sparse": lambda: sparse.csr_array(X * (X > 0)),
        "aliased": lambda: np.c_[X, X[:, 0] - X[:, 1], np.ones(300), X[:, 2] ** 2],
        "ill-conditioned": lambda: np.c_[X, X[:, 0] + 1e-5 * X[:, 1] ** 2],
        "long": lambda: X,
    }[kind]()
    assert_like_single_fits(X, rng.poisson(2, (X.shape[0], 3)), gf.Poisson())


def test_bad_models_are_flagged_and_do_not_stop_the_rest():
    rng = np.random.default_rng(3)
    X = np.c_[np.linspace(-1, 1, 40), np.arange(40) % 2]
    Y, weights = (rng.random((40, 7)) < 0.5).astype(float), np.ones((40, 7))
    Y[5, 1], Y[6, 2], Y[:, 3], weights[:, 4], weights[1::2, 5] = np.nan, 2, X[:, 0] > 0, 0, 0
    with pytest.warns() as caught:
        fits = gf.fit_many(X, Y, gf.Binomial(), weights=weights)
    assert [each.category for each in caught] == [UserWarning, gf.AliasedWarning, gf.SeparationWarning]
    assert list(fits.errors) == np.flatnonzero(fits.failed).tolist() == [1, 2, 4]
    assert "row 5" in fits.errors[1] and "row 6" in fits.errors[2] and "weight of zero" in fits.errors[4]
    assert np.isnan(fits.params[fits.failed]).all() and not fits.converged[fits.failed].any()
    assert np.flatnonzero(fits.separated).tolist() == [3] and np.argwhere(fits.aliased).tolist() == [[5, 2]]
    assert_allclose(fits.params[6], gf.fit(X, Y[:, 6], gf.Binomial()).params, rtol=1e-10)


def test_a_model_can_leave_out_its_own_missing_rows():
    rng = np.random.default_rng(4)
    Y = np.where(rng.random((50, 4)) < 0.2, np.nan, rng.poisson(3, (50, 4)))
    exposure = np.where(np.isnan(Y), 0.0, 2.0)
    fits = assert_like_single_fits(rng.normal(size=50), Y, gf.Poisson(), weights=~np.isnan(Y), exposure=exposure)
    assert_array_equal(fits.nobs, (~np.isnan(Y)).sum(axis=0))


def test_each_model_estimates_its_own_shape():
    rng = np.random.default_rng(6)
    assert_like_single_fits(rng.normal(size=90), rng.poisson(rng.gamma(2, 2, (90, 3))), gf.NegativeBinomial())


def test_data_frames():
    rng = np.random.default_rng(7)
    X = pd.DataFrame({"dose": rng.normal(size=30), "site": rng.choice(["a", "b"], 30)})
    Y = pd.DataFrame(rng.poisson(3, (30, 2)))
    fits, single = gf.fit_many(X, Y, gf.Poisson()), gf.fit(X, Y[1], gf.Poisson())
    assert fits.names == single.names
    assert_allclose(fits.params[1], single.params)
    with pytest.raises(ValueError, match="another order"):
        gf.fit_many(X, Y[::-1], gf.Poisson())


def test_threads_change_no_bit_and_results_pickle():
    rng = np.random.default_rng(5)
    X, Y = rng.normal(size=(100, 3)), rng.poisson(2, (100, 4000))
    one, four = (gf.fit_many(X, Y, gf.Poisson(), threads=threads) for threads in (1, 4))
    assert_array_equal(pickle.loads(pickle.dumps(one)).params, four.params)
    assert not four.params.flags.writeable


def test_start_and_max_iter_are_honoured():
    with pytest.warns(gf.ConvergenceWarning, match="2 of 2 models"):
        fits = gf.fit_many([0, 1, 2], [[1, 2], [2, 5], [9, 3]], gf.Poisson(), start=[0.5, 0.25], max_iter=0)
    assert_allclose(fits.params, [[0.5, 0.25]] * 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"Y": np.ones((2, 5))}, "Transpose"),
        ({"Y": np.ones((5, 0))}, "one column for each model"),
        ({"weights": np.ones((5, 3))}, "Y has 2, weights has 3"),
        ({"weights": [1, 1, -1, 1, 1]}, "weights is -1 in row 2"),
        ({"exposure": [1, 1, 1, 0, 1]}, "exposure must be positive.*row 3"),
        ({"X": [0, 1, np.nan, 3, 4]}, "NaN in row 2"),
        ({"Y": -np.ones((5, 2))}, "Poisson family needs"),
    ],
)
def test_faults_that_all_models_share_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        gf.fit_many(**{"X": np.arange(5.0), "Y": np.ones((5, 2)), "family": gf.Poisson(), **arguments})


def test_progress_counts_models(capsys):
    gf.fit_many([0, 1, 2], [[1, 2], [2, 5], [9, 3]], gf.Poisson(), progress=True)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize("family", [gf.Gaussian(), gf.Gamma()], ids=repr)
def test_a_constant_response_shows_no_effect(family):
    rng = np.random.default_rng(0)
    fits = gf.fit_many(rng.normal(size=(60, 3)), np.c_[rng.gamma(3, size=60), np.ones(60)], family)
    assert_array_equal(fits.params[1], [1, 0, 0, 0])
    assert not (fits.pvalues[1, 1:] < 0.5).any()


def test_a_dict_of_columns_is_a_table():
    fits = gf.fit_many({"treated": [0, 0, 1, 1]}, [[1, 4], [3, 4], [6, 1], [10, 3]], gf.Poisson())
    assert_allclose(np.exp(fits.params), [[2, 4], [4, 0.5]])
    with pytest.raises(TypeError, match="X must have one row"):
        gf.fit_many(5, [[1, 4]], gf.Poisson())


def test_fractional_trials_are_warned_of_as_in_one_fit():
    rng = np.random.default_rng(0)
    X, Y, weights = rng.normal(size=(40, 2)), rng.integers(2, size=(40, 3)), np.full((40, 3), 2.0)
    weights[0, 1] = 1.5
    for trials in weights, weights[:, 1]:
        with pytest.warns(UserWarning, match="numbers of trials"):
            gf.fit_many(X, Y, gf.Binomial(), weights=trials)
        # Any warning from these would be an error.
        assert gf.fit_many(X, Y, gf.QuasiBinomial(), weights=trials).converged.all()
        assert gf.fit_many(X, Y, gf.Binomial(), weights=trials, freq_weights=np.arange(40) > 0).converged.all()
