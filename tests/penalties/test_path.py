import pickle

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold

import glmfast as gf
from tests.core import reference
from tests.penalties.test_net import assert_optimal

X, Y = reference.simulate(np.random.default_rng(0), gf.Poisson(), 300, 8, strength=0.3)


@pytest.mark.parametrize("n_rows", [300, 120_000])
@pytest.mark.parametrize("family", [gf.Poisson(), gf.Gamma("log"), gf.Gaussian()], ids=repr)
def test_a_path_starts_where_the_first_coefficient_enters(family, n_rows):
    X, y = reference.simulate(np.random.default_rng(1), family, n_rows, 6)
    path = gf.fit_path(X, y, family, alphas=12)
    assert path.n_nonzero[0] == 0 and path.n_nonzero[-1] == 6
    assert gf.fit(X, y, family, penalty=gf.ElasticNet(0.999 * path.alphas[0])).params[1:].any()
    for alpha, fit in zip(path.alphas, path, strict=True):
        assert_optimal(fit, X, y, alpha)
        assert len(fit.fittedvalues) == n_rows  # the stored deviance matches the rows
    assert (np.diff(path.deviance) < 0).all()


def test_cross_validation_matches_refitting_on_copies():
    weights, alphas = np.random.default_rng(2).uniform(0.5, 2, 300), [0.3, 0.05, 0.01, 0.001]
    splits = list(KFold(4, shuffle=True, random_state=0).split(X))
    path = gf.fit_path(X, Y, gf.Poisson(), alphas=alphas, cv=iter(splits), weights=weights, standardize=True)

    def held_out(alpha, train, test):
        penalty = gf.ElasticNet(alpha, standardize=True)
        fit = gf.fit(X[train], Y[train], gf.Poisson(), weights=weights[train], penalty=penalty)
        return mean_poisson_deviance(Y[test], fit.predict(X[test]), sample_weight=weights[test])

    scores = np.array([[held_out(alpha, *split) for alpha in alphas] for split in splits])
    sizes = [weights[test].sum() for _, test in splits]
    mean = np.average(scores, 0, sizes)
    assert_allclose(path.cv_deviance, mean, rtol=1e-8)
    assert_allclose(path.cv_se, np.sqrt(np.average((scores - mean) ** 2, 0, sizes) / 3), rtol=1e-6)
    assert path.best_alpha == alphas[mean.argmin()] and path.best is path[int(mean.argmin())]
    assert path.one_se_alpha == max(np.compress(mean <= mean.min() + path.cv_se[mean.argmin()], alphas))


def test_folds_follow_their_rows_when_some_are_dropped():
    table = pd.DataFrame({"y": Y, "a": X[:, 0], "b": X[:, 1], "fold": np.resize(list("uvw"), 300)})
    table.loc[[3, 50], "a"] = np.nan
    clean = table.dropna()
    expected = gf.fit_path(clean[["a", "b"]].to_numpy(), clean.y, gf.Poisson(), alphas=5, cv=clean.fold.to_numpy())
    for cv in ("fold", table.fold):
        path = gf.fit_path("y ~ a + b", table, gf.Poisson(), alphas=5, cv=cv)
        assert_allclose(path.cv_deviance, expected.cv_deviance)
    assert list(path.params.columns) == ["Intercept", "a", "b"]


def test_random_folds_are_seeded_and_paths_pickle():
    first, again, other = (gf.fit_path(X, Y, gf.Poisson(), alphas=5, cv=3, seed=seed) for seed in (1, 1, 2))
    assert (first.cv_deviance == again.cv_deviance).all() and (first.cv_deviance != other.cv_deviance).any()
    assert_allclose(pickle.loads(pickle.dumps(first)).best.predict(X), first.best.predict(X))


def test_plots_show_the_path_and_the_choices():
    path = gf.fit_path(X, Y, gf.Poisson(), alphas=10, cv=3, names=[f"$x_{k}" for k in range(8)])
    figure = matplotlib.figure.Figure()
    left, right = figure.subplots(1, 2)
    assert path.plot(left) is left and path.plot_cv(right) is right
    figure.draw_without_rendering()
    assert sorted(line.get_ydata()[-1] for line in left.lines[:-2]) == sorted(path.params[-1, 1:])
    assert_allclose(right.lines[0].get_ydata(), path.cv_deviance)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cv": 1}, "from 2"),
        ({"cv": [0, 1]}, "each of the 300 rows"),
        ({"cv": [([0, 300], [1])]}, "row positions, from 0 to 299"),
        ({"cv": [([], [1])]}, "row positions"),
        ({"cv": pd.array(["a", "b", None] * 100, dtype="string")}, "missing labels, in 100 rows"),
        ({"min_ratio": "small"}, "0 < min_ratio < 1"),
        ({"alphas": [0.1, 0]}, "positive"),
        ({"alphas": [0.1], "min_ratio": 0.1}, "no effect"),
        ({"factors": np.zeros(8)}, "No coefficient is penalised"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        gf.fit_path(X, Y, gf.Poisson(), **arguments)


def test_a_row_that_a_split_repeats_counts_each_time():
    train, test = np.r_[:200, :80], np.r_[200:300, 290:300]
    path = gf.fit_path(X, Y, gf.Poisson(), alphas=[0.02], cv=[(train, test)])
    copied = gf.fit(X[train], Y[train], gf.Poisson(), penalty=gf.ElasticNet(0.02))
    assert_allclose(path.cv_deviance, mean_poisson_deviance(Y[test], copied.predict(X[test])), rtol=1e-7)


def test_fold_labels_in_another_order_are_refused():
    with pytest.raises(ValueError, match=r"cv has the row labels .* in another order"):
        gf.fit_path(pd.DataFrame(X).add_prefix("x"), Y, gf.Poisson(), cv=pd.Series(np.arange(300) % 3)[::-1])
