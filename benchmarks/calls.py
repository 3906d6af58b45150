"""Every other call

Each is timed on 100 rows and on 1,000,000, with 10 columns, beside the peers that have it. Results that either side
caches are cleared before each call. A call that no peer has is shown alone.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import matplotlib.pyplot
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from statsmodels.stats import sandwich_covariance

import glmfast as gf
from benchmarks import data
from benchmarks.harness import FASTEST, Measurement, timed, timed_peer
from benchmarks.peers import statsmodels_link
from glmfast.sklearn import GLMClassifier, GLMRegressor

Call = tuple[str, Callable, dict[str, Callable]]
BUDGET = 0.08


def link_calls(n_rows: int) -> Iterator[Call]:
    mu = np.random.default_rng(0).uniform(0.01, 0.99, n_rows)
    for link in map(gf.links.as_link, ("log", "logit", "probit", "cloglog", "inverse")):
        theirs, eta = statsmodels_link(link), link(mu)
        yield f"{link.name} link", lambda link=link: link(mu), {"statsmodels": lambda theirs=theirs: theirs(mu)}
        peers = {"statsmodels": lambda theirs=theirs, eta=eta: theirs.inverse(eta)}
        yield f"{link.name} inverse", lambda link=link, eta=eta: link.inverse(eta), peers


def fit_calls(n_rows: int, folder: Path) -> Iterator[Call]:
    X, y = data.dense(n_rows, 10, gf.Poisson())
    design, offset, groups = sm.add_constant(X), np.linspace(-0.2, 0.2, n_rows), np.arange(n_rows) % 20
    fit, result = gf.fit(X, y, gf.Poisson(), offset=offset), sm.GLM(y, design, sm.families.Poisson(), offset).fit()
    plain = gf.fit(X, y, gf.Poisson())
    glum = GeneralizedLinearRegressor(family="poisson", alpha=0).fit(X, y)
    learn = PoissonRegressor(alpha=0, solver="newton-cholesky").fit(X, y)
    cached = {key: value for key, value in result._cache.items() if key != "llf"}

    def ours(call: Callable) -> Callable:
        return lambda: (fit._later.clear(), call())

    def theirs(call: Callable) -> dict[str, Callable]:
        def afresh() -> object:
            vars(result._results).update(_cache=dict(cached), _summary_statistics_cache={})
            return call()

        return {"statsmodels": afresh}

    for case, rows in (("predict", slice(None)), ("predict, one row", slice(1))):
        peers = {"glum": lambda r=rows: glum.predict(X[r]), "scikit-learn": lambda r=rows: learn.predict(X[r])}
        yield case, lambda r=rows: plain.predict(X[r]), peers | theirs(lambda r=rows: result.predict(design[r]))
    yield (
        "predict_interval",
        lambda: plain.predict_interval(X),
        theirs(lambda: result.get_prediction(design).conf_int()),
    )
    yield "predict_interval, observation", lambda: plain.predict_interval(X, "observation"), {}
    yield "predictor_range", fit.predictor_range, {}
    yield "summary", ours(lambda: str(fit.summary())), theirs(lambda: str(result.summary()))
    yield "llf", ours(lambda: fit.llf), theirs(lambda: result.llf)
    yield "null_deviance, with an offset", ours(lambda: fit.null_deviance), theirs(lambda: result.null_deviance)
    yield "conf_int", fit.conf_int, theirs(result.conf_int)
    yield "fittedvalues", lambda: fit.fittedvalues, theirs(lambda: result.fittedvalues)
    yield "residuals, deviance", fit.residuals, theirs(lambda: result.resid_deviance)
    yield "residuals, quantile", lambda: fit.residuals("quantile"), {}
    yield "cooks_distance", fit.cooks_distance, theirs(lambda: result.get_influence().cooks_distance)
    yield "robust, HC0", lambda: fit.robust("HC0").bse, theirs(lambda: sandwich_covariance.cov_white_simple(result))
    peers = theirs(lambda: sandwich_covariance.cov_cluster(result, groups))
    yield "robust, clustered", lambda: fit.robust(cluster=groups).bse, peers
    pair = np.eye(11)[1:3]
    yield "wald_test", lambda: fit.wald_test(pair), theirs(lambda: result.wald_test(pair, scalar=True))
    without_offset = sm.GLM(y, design, sm.families.Poisson()).fit()
    yield "margins, as a table", plain.margins, {"statsmodels": lambda: without_offset.get_margeff().summary_frame()}
    yield "relativities", fit.relativities, {}
    yield "simulate", lambda: fit.simulate(seed=0), theirs(lambda: result.get_distribution(design).rvs(random_state=0))
    yield "plot", lambda: matplotlib.pyplot.close(fit.plot()), {}

    peers = theirs(lambda: (result.save(folder / "fit.pickle"), sm.load(folder / "fit.pickle")))
    yield "save and load", ours(lambda: (fit.save(folder / "fit.json"), gf.load(folder / "fit.json"))), peers
    peers = {"scikit-learn": lambda: learn.fit(X, y), "glum": lambda: glum.fit(X, y)}
    yield "GLMRegressor.fit", lambda: GLMRegressor("poisson").fit(X, y), peers
    model = GLMRegressor("poisson").fit(X, y)
    yield "GLMRegressor.predict", lambda: model.predict(X), {"scikit-learn": lambda: learn.predict(X)}
    peers = {"scikit-learn": lambda: LogisticRegression(C=np.inf, solver="newton-cholesky").fit(X, y > 0)}
    yield "GLMClassifier.fit", lambda: GLMClassifier().fit(X, y > 0), peers
    yield "fit with Firth()", lambda: gf.fit(X, y > 0, gf.Binomial(), penalty=gf.Firth()), {}
    peers = {"glum": lambda: GeneralizedLinearRegressor(family="poisson", alpha=0, lower_bounds=np.zeros(10)).fit(X, y)}
    yield "fit with bounds", lambda: gf.fit(X, y, gf.Poisson(), bounds=(0, None)), peers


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
    yield "predict from a table, one row", lambda: fit.predict(first), {"statsmodels": lambda: result.predict(first)}


def run() -> Iterator[Measurement]:
    matplotlib.use("agg")
    with tempfile.TemporaryDirectory() as folder:
        for n_rows in (100, 1_000_000):
            for calls in (link_calls(n_rows), fit_calls(n_rows, Path(folder)), formula_calls(n_rows)):
                for case, ours, peers in calls:
                    if n_rows > 100 and case.endswith("one row"):
                        continue
                    others = {name: timed_peer(call, BUDGET)[0] for name, call in peers.items()}
                    yield Measurement(
                        f"{case}, {n_rows:,} rows", timed(ours, BUDGET)[0], others, {FASTEST: 2} if others else {}
                    )
