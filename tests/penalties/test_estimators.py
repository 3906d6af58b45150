import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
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


@pytest.mark.filterwarnings("ignore:.C. was deprecated:FutureWarning")  # in favour of a name that older releases lack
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
