import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, PoissonRegressor, TweedieRegressor
from sklearn.metrics import d2_tweedie_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import glmfast as gf
from glmfast.sklearn import GLMClassifier, GLMRegressor
from tests.core import reference

X, COUNTS = reference.simulate(np.random.default_rng(0), gf.Poisson(), 400, 4)


# The checks' own data are often separated or collinear.
@pytest.mark.filterwarnings("ignore::glmfast.SeparationWarning", "ignore::glmfast.AliasedWarning")
@parametrize_with_checks(
    [GLMRegressor(), GLMRegressor("poisson", alpha=0.01, l1_ratio=0.5), GLMClassifier(), GLMClassifier(alpha=0.01)]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("estimator", "y"), [(GLMRegressor("poisson"), COUNTS), (GLMClassifier(), COUNTS > 0)])
def test_an_offset_is_routed_through_a_parallel_search(estimator, y):
    offset, step = np.linspace(-0.5, 0.5, len(y)), type(estimator).__name__.lower()
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(
            make_pipeline(StandardScaler(), estimator), {f"{step}__alpha": [0.001, 100]}, n_jobs=2, cv=3
        )
        best = search.fit(X, y, offset=offset).best_estimator_[-1]
    assert search.best_params_ == {f"{step}__alpha": 0.001}
    scaled = StandardScaler().fit_transform(X)
    direct = gf.fit(scaled, y, best.result_.family, offset=offset, penalty=gf.ElasticNet(0.001, 0))
    assert_allclose(np.r_[best.intercept_, best.coef_.ravel()], direct.params)


def test_the_score_is_the_share_of_deviance_explained():
    model, weights = GLMRegressor(gf.Poisson()).fit(X, COUNTS), np.linspace(0, 2, 400)
    assert_allclose(
        model.score(X, COUNTS, weights), d2_tweedie_score(COUNTS, model.predict(X), sample_weight=weights, power=1)
    )


@pytest.mark.filterwarnings("ignore:Setting penalty=None:UserWarning")  # scikit-learn 1.8 says so of its own C=inf
def test_the_classifier_matches_logistic_regression():
    labels = np.where(COUNTS > 0, "some", "none")
    ours, theirs = (
        GLMClassifier().fit(X, labels),
        LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X, labels),
    )
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-8)
    assert (ours.predict(X) == theirs.predict(X)).all()
    assert np.isfinite(GLMClassifier(firth=True).fit([[0], [1]], [0, 1]).result_.bse).all()


def test_a_data_frame_may_have_factors():
    table = pd.DataFrame({"x": X[:, 0], "region": pd.Categorical(np.resize(list("nsw"), 400))})
    model = GLMRegressor("poisson").fit(table, COUNTS)
    direct = gf.glm("y ~ x + region", table.assign(y=COUNTS), gf.Poisson())
    assert list(model.feature_names_in_) == ["x", "region"] and model.result_.names == direct.names
    assert_allclose(model.predict(table), direct.fittedvalues)
    assert len(GLMRegressor("poisson", alpha=0.1).fit(table, COUNTS).coef_) == 4


ZONES = pd.DataFrame({"zone": pd.Categorical(np.resize(list("abc"), 400)), "x": X[:, 0]})


@pytest.mark.parametrize("terms", ["zone + x", "zone * x", "zone:C(x > 0)", "C(zone, Sum) + x"])
def test_under_a_penalty_an_unseen_level_has_no_effect(terms):
    fit = gf.glm(f"y ~ {terms}", ZONES.assign(y=COUNTS), gf.Poisson(), penalty=gf.ElasticNet(0.01, 0))
    new = {"zone": ["new", "b"], "x": 2.0}
    eta = fit.predict(new, unseen="base", scale="link")
    assert_allclose(eta[0], fit.params["Intercept"] + 2 * fit.params.get("x", 0))
    assert_allclose(eta[1], fit.predict({"zone": "b", "x": 2.0}, scale="link"))


def test_a_level_that_a_fold_lacks_is_predicted_as_by_its_indicator():
    seen, indicators = (ZONES["zone"] != "a").to_numpy(), pd.get_dummies(ZONES, dtype=float)
    theirs = PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(indicators[seen], COUNTS[seen])
    ours = GLMRegressor("poisson", alpha=0.1).fit(ZONES[seen], COUNTS[seen])
    assert_allclose(ours.predict(ZONES), theirs.predict(indicators), rtol=1e-6)
    plain = GLMClassifier().fit(ZONES[seen], COUNTS[seen] > 0)
    with pytest.warns(UserWarning, match="taken as the base level: 'a'"):
        assert_allclose(plain.predict_proba(ZONES[:1]), plain.predict_proba(ZONES[:1].assign(zone="b")))


@pytest.mark.parametrize(("family", "power"), [("gamma", 2), ("inverse_gaussian", 3), ("exponential", 2)])
def test_families_of_amounts_take_the_log_link(family, power):
    theirs = TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, COUNTS + 1)
    assert_allclose(GLMRegressor(family).fit(X, COUNTS + 1).predict(X), theirs.predict(X), rtol=1e-6)


@pytest.mark.parametrize(("value", "offset"), [(0, None), (0, X[:, 1]), (0.1, None), (0.1 * np.exp(X[:, 1]), X[:, 1])])
def test_a_response_that_a_constant_fits_scores_zero(value, offset):
    model = GLMRegressor("poisson").fit(X, COUNTS, offset=offset)
    assert model.score(X, value * np.ones(400), offset=offset) == 0


def test_the_score_keeps_an_estimated_power():
    y = COUNTS * np.random.default_rng(0).gamma(2, size=400)
    model = GLMRegressor("tweedie").fit(X, y)
    expected = d2_tweedie_score(y[:99], model.predict(X[:99]), power=model.result_.family.power)
    assert_allclose(model.score(X[:99], y[:99]), expected)


def test_a_fit_that_fails_leaves_no_model():
    model = GLMRegressor("poisson").fit(X, COUNTS)
    with pytest.raises(gf.DomainError):
        model.fit(X[:, :2], -1 - COUNTS)
    with pytest.raises(NotFittedError):
        model.predict(X[:, :2])


def test_a_frame_of_numbers_and_booleans_predicts_from_an_array():
    table = pd.DataFrame({"x": X[:, 0], "flag": X[:, 1] > 0})
    model = GLMRegressor("poisson").fit(table, COUNTS)
    with pytest.warns(UserWarning, match="feature names"):
        assert_allclose(model.predict(table.to_numpy(float)), model.predict(table))


def test_advice_names_the_estimators_own_arguments():
    with pytest.warns(gf.SeparationWarning, match="pass firth=True"):
        GLMClassifier().fit(X, X[:, 0] > 0)
    with pytest.warns(gf.AliasedWarning, match="pass fit_intercept=False"):
        GLMRegressor().fit(np.c_[X, np.ones(400)], COUNTS)
    with pytest.warns(gf.ConvergenceWarning, match=r"Raise max_iter\.$"):
        GLMRegressor("poisson", max_iter=1).fit(X, COUNTS)
    with pytest.raises(ValueError, match="sample_weight must have"):
        GLMRegressor().fit(X, COUNTS, [1, 2])
    with pytest.raises(gf.DomainError, match=r"row 1 of X.*result_\.predict"):
        GLMRegressor("gamma", link="inverse").fit([[0], [1], [2]], [1, 2, 4]).predict([[0], [99]])


@pytest.mark.parametrize("estimator", [GLMRegressor(), GLMClassifier()])
@pytest.mark.parametrize("n_rows", [1, 5])
def test_a_score_needs_a_response_for_each_row(estimator, n_rows):
    with pytest.raises(ValueError, match=f"each of the {n_rows} rows of X; it has 400"):
        estimator.fit(X, COUNTS > 0).score(X[:n_rows], COUNTS > 0)


@pytest.mark.parametrize("other", [None, 1])
def test_labels_of_mixed_types_are_refused(other):
    with pytest.raises(ValueError, match="mixes types"):
        GLMClassifier().fit(X, np.array(["a", "b", other, "a"] * 100, object))
