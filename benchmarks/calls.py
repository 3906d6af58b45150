"""Every other call

Each is timed on 100 and on 1,000,000 rows of 10 columns, and on 20,000 rows of 7, beside the peers that have it. The
model is Poisson unless the call names another. Results that either side caches are cleared before each call, off the
clock. A call that no peer has is shown alone.

Some rows compare unequal work. statsmodels keeps a copy of each row's mean, whereas our residuals, `llf` and
`null_deviance` work the means out again and check that the data are unchanged. Our links and predictions check their
domains. Our `save` flushes the file to disk and renames it into place.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import matplotlib.pyplot
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor
from scipy import stats
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from statsmodels.stats import sandwich_covariance

import glmfast as gf
from benchmarks import data
from benchmarks.harness import Afresh, Measurement, timed, timed_peer
from benchmarks.peers import statsmodels_link
from glmfast.sklearn import GLMClassifier, GLMRegressor

Call = tuple[str, Callable | Afresh, dict[str, Callable | Afresh]]
BUDGET = 0.08
SHAPES = (100, 10), (20_000, 7), (1_000_000, 10)
INDEPENDENT_OF_ROWS = {
    "predict, one row", "conf_int", "cov_params", "wald_test", "Posterior.sample", "valid_interval",
    "predict from a table, one row",
}  # fmt: skip


def link_calls(n_rows: int) -> Iterator[Call]:
    mu = np.random.default_rng(0).uniform(0.01, 0.99, n_rows)
    for link in map(gf.links.as_link, ("log", "logit", "probit", "cloglog", "inverse")):
        theirs, eta = statsmodels_link(link), link(mu)
        yield f"{link.name} link", lambda link=link: link(mu), {"statsmodels": lambda theirs=theirs: theirs(mu)}
        peers = {"statsmodels": lambda theirs=theirs, eta=eta: theirs.inverse(eta)}
        yield f"{link.name} inverse", lambda link=link, eta=eta: link.inverse(eta), peers


def distribution_calls(n_rows: int) -> Iterator[Call]:
    rng = np.random.default_rng(0)
    mu, q = rng.gamma(4, size=n_rows), rng.random(n_rows)
    for family, dispersion, law, shape in (
        (gf.Poisson(), 1.0, stats.poisson, {"mu": mu}),
        (gf.Gamma(), 0.4, stats.gamma, {"a": 2.5, "scale": 0.4 * mu}),
    ):
        y, given = law.rvs(**shape, random_state=rng), {"mu": mu, "dispersion": dispersion}
        for name, theirs, at in (("cdf", law.cdf, y), ("quantile", law.ppf, q)):
            ours = partial(getattr(family, name), at, **given)
            yield f"{family.name}.{name}", ours, {"SciPy": partial(theirs, at, **shape)}


def result_calls(X: np.ndarray, y: np.ndarray, folder: Path) -> Iterator[Call]:
    design, offset, groups = sm.add_constant(X), np.linspace(-0.2, 0.2, len(y)), np.arange(len(y)) % 20
    fit, result = gf.fit(X, y, gf.Poisson(), offset=offset), sm.GLM(y, design, sm.families.Poisson(), offset).fit()
    plain, smaller = gf.fit(X, y, gf.Poisson()), gf.fit(X[:, 1:], y, gf.Poisson(), offset=offset)
    glum = GeneralizedLinearRegressor(family="poisson", alpha=0).fit(X, y)
    learn = PoissonRegressor(alpha=0, solver="newton-cholesky").fit(X, y)
    cached = {key: value for key, value in result._cache.items() if key != "llf"}
    ours = partial(Afresh, fit.record.totals.__init__)

    def clear_theirs() -> None:
        vars(result._results).update(_cache=dict(cached), _summary_statistics_cache={})

    def theirs(call: Callable) -> dict[str, Callable | Afresh]:
        return {"statsmodels": Afresh(clear_theirs, call)}

    for case, rows in (("predict", slice(None)), ("predict, one row", slice(1))):
        peers = {"glum": partial(glum.predict, X[rows]), "scikit-learn": partial(learn.predict, X[rows])}
        yield case, partial(plain.predict, X[rows]), peers | theirs(partial(result.predict, design[rows]))
    peers = theirs(lambda: result.get_prediction(design).conf_int())
    yield "predict_interval", lambda: plain.predict_interval(X), peers
    yield "predict_interval, observation", lambda: plain.predict_interval(X, "observation"), {}
    yield "predictor_range", fit.predictor_range, {}
    yield "summary", ours(lambda: str(fit.summary())), theirs(lambda: str(result.summary()))
    yield "llf", ours(lambda: fit.llf), theirs(lambda: result.llf)
    yield "null_deviance, with an offset", ours(lambda: fit.null_deviance), theirs(lambda: result.null_deviance)
    yield "conf_int", fit.conf_int, theirs(result.conf_int)
    yield "cov_params", fit.cov_params, theirs(result.cov_params)
    yield "fittedvalues", lambda: fit.fittedvalues, theirs(lambda: result.fittedvalues)
    yield "residuals, deviance", fit.residuals, theirs(lambda: result.resid_deviance)
    yield "residuals, quantile", lambda: fit.residuals("quantile"), {}
    yield "leverage", fit.leverage, theirs(result.get_hat_matrix_diag)
    yield "cooks_distance", fit.cooks_distance, theirs(lambda: result.get_influence().cooks_distance)
    yield "robust, HC0", lambda: fit.robust("HC0").bse, theirs(lambda: sandwich_covariance.cov_white_simple(result))
    peers = theirs(lambda: sandwich_covariance.cov_cluster(result, groups))
    yield "robust, clustered", lambda: fit.robust("HC0", cluster=groups).bse, peers
    pair = np.eye(design.shape[1])[1:3]
    yield "wald_test", lambda: fit.wald_test(pair), theirs(lambda: result.wald_test(pair, scalar=True))
    yield "lr_test", ours(lambda: fit.lr_test(smaller)), {}
    yield "anova", ours(fit.anova), {}
    yield "drop1", ours(fit.drop1), {}
    yield "conf_int, profile", lambda: fit.conf_int(method="profile"), {}
    yield "compare", ours(lambda: gf.compare(fit, smaller)), {}
    without_offset = sm.GLM(y, design, sm.families.Poisson()).fit()
    yield "margins, as a table", plain.margins, {"statsmodels": lambda: without_offset.get_margeff().summary_frame()}
    yield "relativities", fit.relativities, {}
    yield "simulate", lambda: fit.simulate(seed=0), theirs(lambda: result.get_distribution(design).rvs(random_state=0))
    yield "bootstrap, 20 resamples", lambda: fit.bootstrap(20), {}
    yield "plot", lambda: matplotlib.pyplot.close(fit.plot()), {}
    yield "plot_effect", lambda: matplotlib.pyplot.close(plain.plot_effect("x1").figure), {}
    peers = theirs(lambda: (result.save(folder / "fit.pickle"), sm.load(folder / "fit.pickle")))
    yield "save and load", ours(lambda: (fit.save(folder / "fit.json"), gf.load(folder / "fit.json"))), peers


def estimator_calls(X: np.ndarray, y: np.ndarray) -> Iterator[Call]:
    glum, success = partial(GeneralizedLinearRegressor, family="poisson"), y > 0
    learn = PoissonRegressor(alpha=0, solver="newton-cholesky").fit(X, y)
    logistic = LogisticRegression(C=np.inf, solver="newton-cholesky").fit(X, success)
    regressor, classifier = GLMRegressor("poisson").fit(X, y), GLMClassifier().fit(X, success)
    peers = {"scikit-learn": lambda: learn.fit(X, y), "glum": lambda: glum(alpha=0).fit(X, y)}
    yield "GLMRegressor.fit", lambda: regressor.fit(X, y), peers
    yield "GLMRegressor.predict", lambda: regressor.predict(X), {"scikit-learn": lambda: learn.predict(X)}
    yield "GLMClassifier.fit", lambda: classifier.fit(X, success), {"scikit-learn": lambda: logistic.fit(X, success)}
    peers = {"scikit-learn": lambda: logistic.predict_proba(X)}
    yield "GLMClassifier.predict_proba", lambda: classifier.predict_proba(X), peers
    yield "fit with Firth(), logistic", lambda: gf.fit(X, success, gf.Binomial(), penalty=gf.Firth()), {}
    peers = {"glum": lambda: glum(alpha=0, lower_bounds=np.zeros(X.shape[1])).fit(X, y)}
    yield "fit with bounds", lambda: gf.fit(X, y, gf.Poisson(), bounds=(0, None)), peers
    peers = {"glum": lambda: glum(alpha=0.01, l1_ratio=1).fit(X, y)}
    yield "fit with a lasso", lambda: gf.fit(X, y, gf.Poisson(), penalty=gf.ElasticNet(0.01)), peers
    alphas = gf.fit_path(X, y, gf.Poisson(), alphas=20).alphas
    peers = {"glum": lambda: glum(alpha=list(alphas), l1_ratio=1, alpha_search=True).fit(X, y)}
    yield "fit_path, 20 steps", lambda: gf.fit_path(X, y, gf.Poisson(), alphas=alphas), peers
    yield "bayes_fit", lambda: gf.bayes_fit(X, y, gf.Poisson()).summary_fixed, {}
    posterior = gf.bayes_fit(X, y, gf.Poisson())
    yield "Posterior.predict_interval", lambda: posterior.predict_interval(X), {}
    yield "Posterior.sample", lambda: posterior.sample(seed=0), {}


def formula_calls(n_rows: int) -> Iterator[Call]:
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.uniform(1, 5, n_rows), "g": pd.Categorical(rng.choice(list("abcd"), n_rows))})
    table["y"] = rng.gamma(2, table.x)
    formula, family, first = "y ~ g * np.log(x)", sm.families.Gamma(sm.families.links.Log()), table.head(1)
    ours, theirs = (
        (lambda: gf.glm(formula, table, gf.Gamma("log"))),
        (lambda: smf.glm(formula, table, family=family).fit()),
    )
    fit, result = ours(), theirs()
    yield "glm, with an interaction", ours, {"statsmodels": theirs}
    yield "predict from a table", lambda: fit.predict(table), {"statsmodels": lambda: result.predict(table)}
    restricted = gf.glm(formula, table, gf.Gamma())
    yield "valid_interval", lambda: restricted.valid_interval("x", at={"g": "a"}), {}
    yield "predict from a table, one row", lambda: fit.predict(first), {"statsmodels": lambda: result.predict(first)}


def all_calls(n_rows: int, n_columns: int, folder: Path) -> Iterator[Call]:
    X, y = data.dense(n_rows, n_columns, gf.Poisson())
    if (n_rows, n_columns) != SHAPES[1]:
        yield from chain(link_calls(n_rows), distribution_calls(n_rows))
    for call in chain(result_calls(X, y, folder), estimator_calls(X, y), formula_calls(n_rows)):
        if n_rows == SHAPES[0][0] or call[0] not in INDEPENDENT_OF_ROWS:
            yield call


def run() -> Iterator[Measurement]:
    matplotlib.use("agg")
    with tempfile.TemporaryDirectory() as folder:
        for n_rows, n_columns in SHAPES:
            for case, ours, peers in all_calls(n_rows, n_columns, Path(folder)):
                others = {name: timed_peer(call, BUDGET)[0] for name, call in peers.items()}
                yield Measurement(f"{case}, {n_rows:,} rows", timed(ours, BUDGET)[0], others)
