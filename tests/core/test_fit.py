"""Ordinary fits, against an independent Fisher scoring."""

import copy
import pickle

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import glmfast as gf
from tests import clotting
from tests.core import reference

FAMILIES = [
    gf.Gaussian(), gf.Gaussian("log"), gf.Binomial(), gf.Binomial("probit"), gf.Binomial("cloglog"), gf.Binomial("log"),
    gf.Poisson(), gf.Gamma(), gf.Gamma("log"), gf.InverseGaussian(), gf.Exponential(), gf.NegativeBinomial(2.0),
    gf.Tweedie(1.5), gf.QuasiPoisson(), gf.QuasiBinomial(),
]  # fmt: skip


def assert_matches_reference(fit, X, y, rtol=1e-9, **extras):
    params, bse = reference.fisher_scoring(np.c_[np.ones(len(y)), X], y, fit.family, fit.params, **extras)
    assert fit.converged
    assert_allclose(
        (fit.params - params) / bse, 0, atol=1e-6 if len(y) < 100_000 else 1e-5
    )  # the default tol steps up there
    assert_allclose(fit.bse, bse, rtol=rtol)


def assert_same_fit(fit, other, rtol=1e-9):
    assert_allclose(fit.params, other.params, rtol=rtol, atol=rtol * np.nanmin(other.bse))
    assert_allclose(fit.bse, other.bse, rtol=rtol)
    assert_allclose([fit.deviance, fit.null_deviance], [other.deviance, other.null_deviance], rtol=rtol)


@pytest.fixture
def counts():
    return reference.simulate(np.random.default_rng(0), gf.Poisson(), 700, 4)


def test_clotting_times_match_mccullagh_and_nelder():
    fit = gf.fit(clotting.X, clotting.TIME, gf.Gamma())
    assert_allclose(fit.params, [-0.01655, -0.00735, 0.01534, 0.00826], atol=5e-6)
    assert_allclose(fit.dispersion, 0.00213, atol=5e-6)
    others = [gf.fit(clotting.X, clotting.TIME, gf.InverseGaussian(link)) for link in ("inverse_squared", "inverse")]
    assert_allclose([each.aic for each in (fit, *others)], [63.2, 110.5, 60.7], atol=0.05)


@pytest.mark.filterwarnings("ignore:A binomial fit takes its weights")
@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_weights_and_offset(family):
    rng = np.random.default_rng(1)
    X, y = reference.simulate(rng, family, 400, 3)
    weights, offset = rng.uniform(0.5, 3, 400), rng.normal(0, 0.02, 400)
    fit = gf.fit(X, y, family, weights=weights, offset=offset)
    assert_matches_reference(fit, X, y, weights=weights, offset=offset)
    eta = fit.params[0] + X @ fit.params[1:] + offset
    assert_allclose(fit.linear_predictor, eta, atol=1e-12)
    assert_allclose(fit.fittedvalues, reference.INVERSES[family.link.name](eta)[0], atol=1e-12)
    assert_allclose(fit.predict(X, offset=offset), fit.fittedvalues, atol=1e-12)
    assert_allclose(fit.pearson_chi2, weights @ reference.row_terms(family, y, eta)[2], rtol=1e-10)
    tail = stats.norm.sf if family.fixed_dispersion else stats.t(396).sf
    assert_allclose(fit.pvalues, 2 * tail(np.abs(fit.params / fit.bse)))
    assert_allclose(np.sqrt(np.diag(fit.cov_params())), fit.bse)


@pytest.mark.parametrize("n_rows", [7, 8, 9, 31, 33, 255, 256, 257, 511, 513])
@pytest.mark.parametrize("order", "CF")
def test_rows_around_a_block(n_rows, order):
    X, y = reference.simulate(np.random.default_rng(n_rows), gf.Gamma("log"), n_rows, 2)
    assert_matches_reference(gf.fit(np.asarray(X, order=order), y, gf.Gamma("log")), X, y)


@pytest.mark.parametrize("n_columns", [*range(1, 10), 31, 32, 33, 70, 130])
def test_columns_around_a_tile_and_a_panel(n_columns):
    X, y = reference.simulate(np.random.default_rng(n_columns), gf.Gamma("log"), 600, n_columns)
    assert_matches_reference(gf.fit(X, y, gf.Gamma("log")), X, y, rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES[:13], ids=repr)
@pytest.mark.parametrize("arrangement", ["shuffled", "sorted by y", "rare level"])
def test_a_start_from_some_rows_never_changes_the_answer(family, arrangement):
    X, y = reference.simulate(np.random.default_rng(2), family, 120_000, 3, strength=0.8)
    if arrangement == "sorted by y":
        X, y = X[np.argsort(y)], np.sort(y)
    if arrangement == "rare level":
        X = np.c_[X, (np.arange(len(y)) > 300) & (np.arange(len(y)) < 400)]
    # The information is one step old, and that step may be 1e-7 * sqrt(rows / rows in the rarest level).
    assert_matches_reference(gf.fit(X, y, family), X, y, rtol=4e-6 if arrangement == "rare level" else 1e-6)


def layouts(X, folder):
    wide, read_only = np.zeros((2 * len(X), 3 * X.shape[1])), X.copy()
    wide[::2, ::3] = X
    read_only.flags.writeable = False
    np.save(folder / "X.npy", X)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)
    yield from (np.asfortranarray(X), wide[::2, ::3], X[::-1].copy()[::-1], X[:, ::-1].copy()[:, ::-1], read_only)
    yield from (np.load(folder / "X.npy", mmap_mode="r"), X.tolist(), unaligned, np.ma.array(X))
    yield from (X.astype(kind) for kind in ("f4", "f2", "i8", "i4", "i1", ">f8", object))
    yield from (np.asfortranarray(X, "f4"), sparse.csr_array(X), sparse.csc_matrix(X), sparse.coo_array(X))


def test_every_storage_gives_the_same_fit(counts, tmp_path):
    X, y = np.round(counts[0]), counts[1]
    plain = gf.fit(X, y, gf.Poisson())
    for stored in layouts(X, tmp_path):
        assert_same_fit(gf.fit(stored, y, gf.Poisson()), plain)
        assert_allclose(plain.predict(stored), plain.fittedvalues)
        assert_allclose(plain.predict_interval(stored).eta_se, plain.predict_interval(X).eta_se)
    for stored in (y.astype(int), y.astype("u1"), y.astype("f4"), y.tolist(), y[:, None], np.repeat(y, 2)[::2]):
        assert_same_fit(gf.fit(X, stored, gf.Poisson()), plain)
    assert_same_fit(gf.fit(X[:, 0], y, gf.Poisson()), gf.fit(X[:, :1], y, gf.Poisson()))


def test_sparse_entries_may_repeat_and_are_left_alone():
    X = sparse.csr_array(([1.0, 1, 3, 1, 5], [0, 0, 0, 0, 0], [0, 2, 3, 3, 4, 5]), shape=(5, 1))
    y = [2, 4, 1, 1, 9]
    assert_same_fit(gf.fit(X, y, gf.Poisson()), gf.fit([2, 3, 0, 1, 5], y, gf.Poisson()))
    assert X.nnz == 5


def test_a_large_sparse_fit_matches_its_dense_form():
    rng = np.random.default_rng(3)
    X = sparse.csr_array(rng.random((40_000, 60)) * (rng.random((40_000, 60)) < 0.05))
    y = rng.poisson(np.exp(X @ rng.normal(0, 0.5, 60)))
    assert_matches_reference(gf.fit(X, y, gf.Poisson()), X.toarray(), y, rtol=1e-6)


def test_the_forms_of_a_binomial_response_agree():
    x, successes, trials = np.arange(6.0), np.array([1, 3, 0, 6, 7, 9]), np.array([10, 10, 0, 10, 9, 10])
    columns = gf.fit(x, np.c_[successes, trials - successes], gf.Binomial())
    assert_same_fit(gf.fit(x, successes / np.maximum(trials, 1), gf.Binomial(), weights=trials), columns)
    each = np.concatenate([np.arange(n) < k for k, n in zip(successes, trials, strict=True)])
    rows = gf.fit(np.repeat(x, trials), each, gf.Binomial())
    assert_allclose([rows.params, rows.bse], [columns.params, columns.bse], rtol=1e-9)
    assert columns.nobs == 5


@given(seed=st.integers(0, 2**32))
def test_frequencies_repeat_rows(seed):
    rng = np.random.default_rng(seed)
    X, y = reference.simulate(rng, gf.Gamma("log"), 40, 2)
    repeats, weights = rng.integers(0, 4, 40), rng.uniform(0.5, 2, 40)
    short = gf.fit(X, y, gf.Gamma("log"), weights=weights, freq_weights=repeats)
    long = gf.fit(X.repeat(repeats, 0), y.repeat(repeats), gf.Gamma("log"), weights=weights.repeat(repeats))
    assert_same_fit(short, long)
    assert (short.nobs, short.df_resid) == (long.nobs, long.df_resid)
    assert_allclose([short.llf, short.bic], [long.llf, long.bic])


def test_exposure_is_a_logged_offset_and_is_needed_again(counts):
    X, y = counts
    exposure = np.linspace(0.5, 2, len(y))
    fit = gf.fit(X, y, gf.Poisson(), exposure=exposure)
    assert_same_fit(fit, with_offset := gf.fit(X, y, gf.Poisson(), offset=np.log(exposure)))
    assert_allclose(fit.predict(X, exposure=2), 2 * fit.predict(X, exposure=1))
    rate = gf.fit(X[:, :0], y, gf.Poisson(), exposure=exposure)
    assert_allclose([np.exp(rate.params[0]), rate.deviance], [y.sum() / exposure.sum(), fit.null_deviance])
    with pytest.raises(ValueError, match="exposure=1"):
        fit.predict(X)
    with pytest.raises(ValueError, match="offset=0"):
        with_offset.predict(X, exposure=exposure)


def test_a_start_is_used(counts):
    fit = gf.fit(*counts, gf.Poisson())
    again = gf.fit(*counts, gf.Poisson(), start=fit.params)
    assert again.n_iter == 0
    assert_same_fit(gf.fit(*counts, gf.Poisson(), start=[30, 1, -1, 1, 0]), fit)


def test_running_out_of_steps_warns_at_the_callers_line(counts):
    with pytest.warns(gf.ConvergenceWarning, match="max_iter=1") as caught:
        fit = gf.fit(*counts, gf.Poisson(), max_iter=1)
    assert caught[0].filename == __file__
    assert not fit.converged and "NOT CONVERGED" in str(fit.summary())


def test_results_are_immutable_and_pickle_without_rows(counts):
    X, y = counts
    fit = gf.fit(X, y, gf.Poisson())
    with pytest.raises(AttributeError):
        fit.family = gf.Gamma()
    with pytest.raises(ValueError, match="read-only"):
        fit.params[0] = 0
    stored = pickle.dumps(fit)
    assert len(stored) < y.nbytes
    again = pickle.loads(stored)
    assert str(again.summary()) == str(fit.summary())
    assert_array_equal(again.predict(X), fit.predict(X))
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(again)).bse[0] = 0  # with its standard errors already worked out
    with pytest.raises(ValueError, match="training rows"):
        again.fittedvalues  # noqa: B018
    assert_array_equal(copy.deepcopy(fit).fittedvalues, fit.fittedvalues)


@pytest.mark.parametrize("figure", ["llf", "null_deviance", "fittedvalues"])
@pytest.mark.parametrize("which", [0, 1])
def test_changed_data_are_noticed(counts, figure, which):
    before = [array.copy() for array in counts]
    fit = gf.fit(*counts, gf.Poisson())
    assert all(map(np.array_equal, counts, before))
    counts[which][5] += 1
    with pytest.raises(ValueError, match="changed since the fit"):
        getattr(fit, figure)


@pytest.mark.parametrize("formula", ["y ~ big + x", "y ~ x + small + big", "y ~ 0 + big + small:x"])
@pytest.mark.parametrize("bounded", [False, True])
def test_a_factor_of_many_levels_matches_its_dummies(formula, bounded):
    rng = np.random.default_rng(9)
    table = {
        "big": np.array([f"n{k % 170}" for k in range(2000)]),
        "small": rng.choice(list("abc"), 2000),
        "x": rng.normal(size=2000),
    }
    table["y"] = rng.gamma(3, np.exp(0.3 * table["x"]))
    fit = gf.glm(formula, table, gf.Gamma("log"))
    design = formulaic.model_matrix(formula, pd.DataFrame(table)).rhs[list(fit.names)].to_numpy(float)
    offset, free = 0.0, np.ones(len(fit.names), bool)
    if bounded:
        fit = gf.glm(formula, table, fit.family, bounds={fit.names[50]: (1.5, None)})
        offset, free[50] = 1.5 * design[:, 50], False
    params, bse = reference.fisher_scoring(design[:, free], table["y"], fit.family, fit.params[free], offset=offset)
    assert_allclose(fit.params[free], params, atol=1e-8)
    assert bounded or np.allclose(fit.bse, bse, rtol=1e-9, atol=0)


@given(st.lists(st.sampled_from([2, 2, 3, 4, 5, 11, 40]), min_size=2, max_size=7), st.sampled_from(["x", "0 + x"]))
def test_small_factors_on_many_rows_match_their_dummies(sizes, rest):
    """The kernel reads such factors in bundles."""
    rng, n_rows = np.random.default_rng(sizes), 9000
    table = pd.DataFrame({f"f{k}": pd.Categorical(rng.integers(size, size=n_rows)) for k, size in enumerate(sizes)})
    formula = f"y ~ {rest} + {' + '.join(table)}"
    table = table.assign(x=rng.normal(size=n_rows), y=rng.gamma(3, 1.0 + table.f0.cat.codes))
    weights = rng.choice([0, 1, 2.5], n_rows)
    fit = gf.glm(formula, table, gf.Gamma("log"), weights=weights)
    design = formulaic.model_matrix(formula, table).rhs[list(fit.names)].to_numpy(float)
    intercept = rest == "x"
    dummies = gf.fit(design[:, intercept:], table.y, fit.family, weights=weights, intercept=intercept)
    assert_same_fit(fit, dummies, rtol=1e-7)
    assert_allclose(fit.predict(table), np.exp(design @ fit.params), rtol=1e-12)
    assert_allclose(fit.robust("HC3").bse, dummies.robust("HC3").bse, rtol=1e-7)
    groups = np.arange(n_rows) % 50
    assert_allclose(fit.robust(cluster=groups).bse, dummies.robust(cluster=groups).bse, rtol=1e-7)


def test_a_bundled_factor_may_be_aliased_and_its_codes_are_checked():
    rng, n_rows = np.random.default_rng(0), 9000
    codes = rng.integers(4, size=n_rows).astype(np.int8)
    table = {"a": pd.Categorical.from_codes(codes, list("pqrs")), "b": codes > 1, "y": rng.poisson(1.0 + codes)}
    with pytest.warns(gf.AliasedWarning):
        fit = gf.glm("y ~ a + C(b)", table, gf.Poisson())
    means = np.bincount(codes, table["y"]) / np.bincount(codes)
    assert_allclose(fit.fittedvalues, means[codes], rtol=1e-9)
    table["a"][5] = np.nan
    with pytest.raises(ValueError, match="changed since the fit"):
        fit.residuals()


def test_a_fit_still_pickles_after_its_data_change(counts):
    fit = gf.fit(*counts, gf.Poisson())
    counts[0][:] = 0
    again = pickle.loads(pickle.dumps(fit))
    assert_array_equal([again.params, again.bse], [fit.params, fit.bse])
    with pytest.raises(ValueError, match="training rows"):
        again.llf  # noqa: B018
