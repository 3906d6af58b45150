"""Absorbed effects: a million rows, three regressors, and two or three large factors.

Times run from a pandas table to the standard errors, and peers must reach our coefficients to within a tenth of a
standard error. pyfixest and fixest run once, with all cores, and sit out the rows with few movers, to save time.
fixest is timed inside R, without reading the table. Memory is the rise in peak resident size during the fit.
"""

import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import glmfast as gf
from benchmarks.growth import tenfold
from benchmarks.harness import Measurement, overall, timed
from benchmarks.panels import gravity, workers

ROWS, REGRESSORS = 1_000_000, "x1 + x2 + x3"
FIXEST = """
suppressMessages(library(fixest)); setFixest_nthreads(0); setFixest_notes(FALSE)
names <- strsplit("{names}", " ")[[1]]
table <- as.data.frame(matrix(readBin("{path}", "double", {size}), ncol = length(names), dimnames = list(NULL, names)))
seconds <- system.time({{fit <- feglm({formula}, table, "{family}"); se(fit, "iid")}})[["elapsed"]]
cat(seconds, format(coef(fit), digits = 12))
"""


def ours(formula: str, table: pd.DataFrame, family: gf.Family) -> gf.Fit:
    fit = gf.glm(formula, table, family)
    fit.bse  # noqa: B018
    return fit


def in_python(package: str, formula: str, table: pd.DataFrame, binary: bool) -> np.ndarray:
    peer = import_module(package)
    fit = peer.feglm(formula, table, "logit", vcov="iid") if binary else peer.fepois(formula, table, vcov="iid")
    fit.se()
    return np.asarray(fit.coef())


def in_r(formula: str, table: pd.DataFrame, binary: bool) -> tuple[float, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        table.to_numpy(float).T.tofile(path := Path(folder, "table"))
        family = "binomial" if binary else "poisson"
        code = FIXEST.format(
            names=" ".join(table), path=path.as_posix(), size=table.size, formula=formula, family=family
        )
        seconds, *coef = map(float, subprocess.check_output(["Rscript", "-e", code], text=True).split())
    return seconds, np.array(coef)


def compared(case: str, table: pd.DataFrame, factors: str, binary: bool = False, slow: bool = True) -> Measurement:
    formula = f"{'b' if binary else 'y'} ~ {REGRESSORS} | {factors}"
    seconds, fit = timed(partial(ours, formula, table, gf.Binomial() if binary else gf.Poisson()))
    found = {"fereg": timed(partial(in_python, "fereg", formula, table, binary))}
    if slow and find_spec("pyfixest"):
        in_python("pyfixest", "b ~ x1 | person + firm", workers(2000, 10), binary)  # so that loading it is not timed
        found["pyfixest"] = timed(partial(in_python, "pyfixest", formula, table, binary), 1e-9)
    if slow and shutil.which("Rscript"):
        found["fixest"] = in_r(formula, table, binary)
    for _, coef in found.values():
        assert (np.abs(coef - fit.params) < 0.1 * fit.bse).all()
    return Measurement(case, seconds, {name: result[0] for name, result in found.items()})


def cases() -> Iterator[Measurement]:
    table = workers(ROWS, 5000)
    yield compared("Poisson, 100,000 people and 5,000 firms", table, "person + firm")
    yield compared("Poisson, the same and 20 years", table, "person + firm + year")
    yield compared("Logit, people and firms", table, "person + firm", binary=True)
    yield compared("Poisson, 12,000 firms and 8% movers", workers(ROWS, 12_000, 0.08), "person + firm", slow=False)
    nearby = workers(ROWS, 12_000, 0.08, reach=20)
    yield compared("The same, moving only to nearby firms", nearby, "person + firm", slow=False)
    yield compared("Gravity, 200 countries and 25 years", gravity(200, 25), "exporter_year + importer_year + pair")


def at_scale(n_rows: int) -> tuple[str, pd.DataFrame, str]:
    return f"y ~ {REGRESSORS} | person + firm", workers(n_rows, n_rows // 100), "poisson"


def run() -> Iterator[Measurement]:
    with warnings.catch_warnings(action="ignore"):
        yield from overall(cases())
        yield compared("Poisson, people and firms on 50,000 rows", workers(50_000, 500), "person + firm")
    yield from tenfold("20M rows, 2M and 200,000 levels", __name__, 20_000_000)
