"""Formulas, factors and sparse matrices.

The claims table has 300,000 rows, seven factors and 120 coefficients; the model is Poisson with exposure. Times run
from the table to the coefficients, and ours include standard errors. Each peer gets the table in the library that it
reads best, and must reach our deviance. statsmodels runs once, on categoricals. Memory is the rise in the process's
peak resident size during the fit.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from rustystats import glm_dict
from scipy import sparse, special
from sklearn.linear_model import PoissonRegressor
from sklearn.preprocessing import OneHotEncoder

import glmfast as gf
from benchmarks.claims import FORMULA, LEVELS, claims_table
from benchmarks.harness import Measurement, in_fresh_process, overall, timed, timed_peer
from tests import clotting

Means = Callable[[], np.ndarray]  # of a finished fit, so that finding them is not timed

MEMORY = """
import threading, psutil, pandas as pd, polars as pl, glmfast as gf
from benchmarks.claims import FORMULA, LEVELS, claims_table
part = claims_table(500_000)
part = {convert}
gf.glm(FORMULA, part[:50_000], gf.Poisson(), exposure="years")
table = {join}
process, done = psutil.Process(), threading.Event()
sizes = [process.memory_info().rss]
def watch():
    while not done.wait(0.001):
        sizes.append(process.memory_info().rss)
watcher = threading.Thread(target=watch)
watcher.start()
fit = gf.glm(FORMULA, table, gf.Poisson(), exposure="years")
fit.bse, fit.aic
done.set()
watcher.join()
print((max(sizes) - sizes[0]) / 1e6)
"""


def ours(formula: str, table: object, family: gf.Family, **options: str) -> gf.Fit:
    fit = gf.glm(formula, table, family, **options)
    fit.bse  # noqa: B018
    return fit


def glum_model(table: pd.DataFrame):

    model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True)
    return model.fit(table[list(LEVELS)].astype("category"), table["claims"], offset=np.log(table["years"]))


def glum_means(model, table: pd.DataFrame) -> np.ndarray:
    return model.predict(table[list(LEVELS)].astype("category"), offset=np.log(table["years"]))


def with_glum(table: pd.DataFrame) -> Means:
    return partial(glum_means, glum_model(table), table)


def with_sklearn(table: pd.DataFrame, solver: str) -> Means:

    X, years = OneHotEncoder(drop="first").fit_transform(table[list(LEVELS)]), table["years"].to_numpy()
    model = PoissonRegressor(alpha=0, solver=solver, tol=1e-6, max_iter=1000).fit(X, table["claims"] / years, years)
    return lambda: model.predict(X) * years


def with_rustystats(table: pl.DataFrame) -> Means:

    terms = {name: {"type": "categorical"} for name in LEVELS}
    model = glm_dict("claims", terms, table, family="poisson", exposure="years").fit()
    return lambda: model.predict(table)


def with_statsmodels(table: pd.DataFrame) -> Means:

    result = sm.GLM.from_formula(FORMULA, table, family=sm.families.Poisson(), exposure=table["years"]).fit()
    result.bse  # noqa: B018
    return lambda: result.fittedvalues


def peer_time(timer: Callable, call: Callable[[], Means], y: np.ndarray, deviance: float) -> float:
    seconds, means = timer(call)
    np.testing.assert_allclose(2 * special.kl_div(y, np.asarray(means())).sum(), deviance, rtol=1e-5)
    return seconds


def claims_fits(table: pd.DataFrame) -> Iterator[Measurement]:
    text = table.astype(dict.fromkeys(LEVELS, str))
    polars_text = pl.from_pandas(text)
    fit = partial(ours, FORMULA, family=gf.Poisson(), exposure="years")
    peer = partial(peer_time, y=table["claims"].to_numpy(), deviance=fit(table).deviance)
    slowest = {"statsmodels": peer(partial(timed, budget=0.1), partial(with_statsmodels, table))}
    for kind, frame, polars_frame in (
        ("categoricals", table, polars_text.cast({pl.String: pl.Categorical})),
        ("strings", text, polars_text),
    ):
        calls = {
            "glum": partial(with_glum, frame),
            "scikit-learn Newton": partial(with_sklearn, frame, "newton-cholesky"),
            "scikit-learn L-BFGS": partial(with_sklearn, frame, "lbfgs"),
            "rustystats": partial(with_rustystats, polars_frame),
        }
        peers = slowest | {name: peer(timed_peer, call) for name, call in calls.items()}
        for library, data in (("pandas", frame), ("polars", polars_frame)):
            yield Measurement(f"Claims, {library} {kind}", timed(partial(fit, data))[0], peers)


def prediction(table: pd.DataFrame) -> Measurement:
    seconds, means = timed(partial(ours(FORMULA, table, gf.Poisson(), exposure="years").predict, table))
    peer_seconds, peer_means = timed_peer(with_glum(table))
    np.testing.assert_allclose(means, peer_means, rtol=1e-2)
    return Measurement("Claims, predict", seconds, {"glum": peer_seconds})


def small_fit() -> Measurement:

    formula, table = "time ~ lot * log(conc)", pd.DataFrame(clotting.TABLE)
    seconds, fit = timed(lambda: ours(formula, table, gf.Gamma()))
    theirs = formula.replace("log", "np.log")
    peer_seconds, bse = timed_peer(lambda: sm.GLM.from_formula(theirs, table, family=sm.families.Gamma()).fit().bse)
    np.testing.assert_allclose(fit.bse, bse, rtol=1e-4)
    return Measurement("Clotting times, 18 rows", seconds, {"statsmodels": peer_seconds})


def sparse_fit(n_rows: int = 1_000_000, n_columns: int = 1000) -> Measurement:

    rng = np.random.default_rng(0)
    X = sparse.random_array((n_rows, n_columns), density=0.01, format="csr", rng=rng)
    y = rng.poisson(np.exp(X @ rng.normal(0, 0.2, n_columns))).astype(float)
    seconds, (params, bse) = timed(lambda: ((fit := gf.fit(X, y, gf.Poisson())).params, fit.bse))
    by_column = sparse.csc_matrix(X)  # the layout that glum works in
    peer_seconds, model = timed_peer(lambda: GeneralizedLinearRegressor(family="poisson", alpha=0).fit(by_column, y))
    assert np.all(np.abs(np.r_[model.intercept_, model.coef_] - params) < 0.1 * bse)
    return Measurement("Sparse 1M x 1,000 at 1%", seconds, {"glum": peer_seconds})


def memory() -> Iterator[Measurement]:
    for library, convert, join in (
        ("pandas", "part", "pd.concat([part] * 20, ignore_index=True)"),
        ("polars", "pl.from_pandas(part)", "pl.concat([part] * 20, rechunk=True)"),
    ):
        rise = in_fresh_process(MEMORY.format(convert=convert, join=join))
        yield Measurement(f"Claims, 10M rows in {library}: memory beyond the table", rise, unit="MB")


def run() -> Iterator[Measurement]:
    table = claims_table()
    fits = claims_fits(table)
    yield from overall(islice(fits, 2))  # of the categoricals
    yield from fits
    yield prediction(table)
    yield small_fit()
    yield sparse_fit()
    yield from memory()
