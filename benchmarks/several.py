"""Models with several linear predictors, from the table to the standard errors.

Each has six correlated numbers and a factor of six uneven levels. The Python peers are handed their dense design
matrices, and scikit-learn gives no standard errors. R is timed inside its own process, where `Rscript` is on the path.
The last rows fit ten copies of a table as one, against ten fits of it, and give the rise in peak resident size.
"""

import pickle
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from statsmodels.api import MNLogit, ZeroInflatedNegativeBinomialP
from statsmodels.othermod.betareg import BetaModel

import glmfast as gf
from benchmarks.data import covariates
from benchmarks.harness import Measurement, in_fresh_process, overall, timed, timed_peer

NUMBERS = [f"x{k}" for k in range(6)]
TERMS = " + ".join([*NUMBERS, "group"])
CLM = """
table <- as.data.frame(matrix(readBin("{path}", "double", {size}), ncol = 8))
names(table) <- c(paste0("x", 0:5), "group", "y")
table <- transform(table, group = factor(group), y = ordered(y))
library(ordinal)
seconds <- system.time({{fit <- suppressWarnings(clm(y ~ {terms}, data = table)); vcov(fit)}})[["elapsed"]]
cat(seconds, format(fit$logLik, digits = 15))
"""
TENFOLD = """
import pickle, pandas as pd
from benchmarks.harness import time_and_memory
from glmfast import glm
formula, table, family, parts = pickle.load(open({path!r}, "rb"))
glm(formula, table[:20_000], family, **parts)
table = pd.concat([table] * 10, ignore_index=True)
print(time_and_memory(lambda: glm(formula, table, family, **parts).bse)[1])
"""


def draw(n_rows: int, seed: int) -> tuple[np.random.Generator, pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(seed)
    X, signal = covariates(rng, n_rows, len(NUMBERS))
    codes = rng.choice(6, n_rows, p=[0.4, 0.25, 0.15, 0.1, 0.07, 0.03])
    X = (X - X.mean(axis=0)) / X.std(axis=0)  # or the peers' searches stop short
    table = pd.DataFrame(X, columns=NUMBERS).assign(group=pd.Categorical.from_codes(codes, list("abcdef")))
    return rng, table, signal + 0.1 * codes


def dense(table: pd.DataFrame) -> np.ndarray:
    return np.c_[np.ones(len(table)), table[NUMBERS], pd.get_dummies(table.group, drop_first=True)].astype(float)


def ours(table: pd.DataFrame, family: gf.Family, **parts: str) -> float:
    fit = gf.glm(f"y ~ {TERMS}", table, family, **parts)
    assert np.isfinite(fit.bse).all()
    return fit.llf


def in_statsmodels(model: partial, **options: object) -> float:
    fit = model().fit(disp=False, **options)
    assert np.isfinite(fit.bse).all()
    return fit.llf


def compared(case: str, own: tuple[float, float], peers: dict[str, tuple[float, float]]) -> Measurement:
    for name, (_, llf) in peers.items():
        assert -1e-4 < own[1] - llf < 0.05, f"{name} has the log-likelihood {llf}, and ours is {own[1]}"
    return Measurement(case, own[0], {name: found[0] for name, found in peers.items()})


def classes_table(n_rows: int, n_classes: int) -> pd.DataFrame:
    rng, table, signal = draw(n_rows, 0)
    slopes, shifts = np.resize([0, 1, -1, 0.5, 2], n_classes), np.resize([0, -0.3, 0.4, -1, -0.8], n_classes)
    utilities = np.outer(signal, slopes) + 0.3 * table[NUMBERS].to_numpy()[:, np.arange(n_classes) % 6] + shifts
    return table.assign(y=(utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1))


def inflated_table() -> pd.DataFrame:
    rng, table, signal = draw(250_000, 2)
    kept = rng.random(len(table)) > expit(0.8 * table.x0 - 0.5 * table.x1 - 1)
    return table.assign(y=rng.poisson(rng.gamma(2, np.exp(signal + 0.7) / 2)) * kept.to_numpy())


def multinomial(n_rows: int = 300_000, n_classes: int = 5) -> Measurement:
    table = classes_table(n_rows, n_classes)
    y = table["y"].to_numpy()
    X, peers = dense(table), {}
    for solver in ("lbfgs", "newton-cholesky"):
        seconds, fit = timed_peer(partial(LogisticRegression(C=np.inf, solver=solver, tol=1e-6).fit, X[:, 1:], y))
        found = seconds, float(fit.predict_log_proba(X[:, 1:])[np.arange(len(y)), y].sum())
        peers["scikit-learn"] = min(found, peers.get("scikit-learn", found))
    if n_classes <= 5:  # its time grows with their square
        peers["statsmodels"] = timed(partial(in_statsmodels, partial(MNLogit, y, X)))
    case = f"Multinomial, {n_classes} classes, {n_rows:,} rows"
    return compared(case, timed(partial(ours, table, gf.Multinomial())), peers)


def ordinal() -> Measurement:
    rng, table, signal = draw(400_000, 1)
    table["y"] = np.digitize(2 * signal + rng.logistic(size=len(table)), [-1.5, -0.3, 0.8, 2.5])
    own = timed(partial(ours, table, gf.Ordinal()))
    with tempfile.TemporaryDirectory() as folder:
        table.assign(group=table.group.cat.codes).to_numpy(float).T.tofile(path := Path(folder, "table"))
        code = CLM.format(path=path.as_posix(), size=table.size, terms=TERMS)
        seconds, llf = map(float, subprocess.check_output(["Rscript", "-e", code], text=True).split())
    return compared("Ordinal, 5 grades, 400,000 rows", own, {"R clm": (seconds, llf)})


def inflated() -> Measurement:
    table = inflated_table()
    X, y = dense(table), table["y"].to_numpy()
    model = partial(ZeroInflatedNegativeBinomialP, y, X, exog_infl=X[:, :3])
    own = timed(partial(ours, table, gf.ZeroInflated(gf.NegativeBinomial()), zero="~ x0 + x1"))
    peers = {"statsmodels": timed(partial(in_statsmodels, model, maxiter=200))}
    return compared("Zero-inflated negative binomial, 250,000 rows", own, peers)


def beta() -> Measurement:
    rng, table, signal = draw(300_000, 3)
    table["y"] = y = rng.beta(12 * expit(signal - 0.5), 12 * expit(0.5 - signal))
    peers = {"statsmodels": timed(partial(in_statsmodels, partial(BetaModel, y, dense(table))))}
    return compared("Beta, 300,000 rows", timed(partial(ours, table, gf.Beta())), peers)


def tenfold(case: str, table: pd.DataFrame, family: gf.Family, **parts: str) -> Iterator[Measurement]:
    (once, llf), large = timed(partial(ours, table, family, **parts)), pd.concat([table] * 10, ignore_index=True)
    seconds, large_llf = timed(partial(ours, large, family, **parts))
    np.testing.assert_allclose(large_llf, 10 * llf, rtol=1e-9)
    case = f"{case}, {len(large):,} rows"
    yield Measurement(case, seconds, {"ten fits": 10 * once}, ("ten fits",))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(pickle.dumps((f"y ~ {TERMS}", table, family, parts)))
        yield Measurement(
            f"{case}: memory beyond the table", in_fresh_process(TENFOLD.format(path=str(path))), unit="MB"
        )


def run() -> Iterator[Measurement]:
    cases = multinomial, *[ordinal] * bool(shutil.which("Rscript")), inflated, beta
    yield from overall((case() for case in cases), with_uncontested=True)
    yield multinomial(20_000, 25)
    yield from tenfold("Multinomial", classes_table(300_000, 5), gf.Multinomial())
    yield from tenfold("Zero-inflated", inflated_table(), gf.ZeroInflated(gf.NegativeBinomial()), zero="~ x0 + x1")
