"""Random effects: Laplace's method on four shapes of data, then the default quadrature, a linear model and scale.

Times run from a pandas table to the standard errors, and peers must reach our coefficients to within a tenth of a
standard error. glmmTMB and lme4 are timed once inside R, on the rows that take them only seconds. Memory is the rise
in the process's peak resident size during the fit.
"""

import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import glmfast as gf
from benchmarks.growth import tenfold
from benchmarks.harness import Measurement, overall, timed

FIXED = "y ~ x1 + x2 + x3"
IN_R = """
suppressMessages(library({package})); table <- read.csv("{path}")
seconds <- system.time({{fit <- suppressWarnings({call}); vcov(fit)}})[["elapsed"]]
cat(seconds, format(unlist(fixef(fit))[1:4], digits = 12))
"""


def grouped(n_rows: int, n_levels: int, family: str = "binomial", slope: float = 0, n_crossed: int = 0) -> pd.DataFrame:
    """Correlated columns, uneven levels and shuffled rows."""
    rng = np.random.default_rng(0)

    def levels(count: int) -> np.ndarray:
        sizes = rng.gamma(3, size=count)
        return rng.permutation(np.repeat(np.arange(count), rng.multinomial(n_rows, sizes / sizes.sum())))

    g, (first, second) = levels(n_levels), rng.normal(size=(2, n_levels))
    shared = 0.6 * rng.normal(size=n_rows)
    table = pd.DataFrame({name: shared + 0.8 * rng.normal(size=n_rows) for name in ("x1", "x2", "x3")} | {"g": g})
    eta = table.eval("0.4 * x1 - 0.3 * x2 + 0.1 * x3 - 0.3") + 0.8 * first[g]
    eta += slope * (0.5 * first + 0.87 * second)[g] * table.x1
    if n_crossed:
        table["h"] = levels(n_crossed)
        eta += rng.normal(0, 0.5, n_crossed)[table.h]
    draws = {
        "binomial": lambda: rng.random(n_rows) < 1 / (1 + np.exp(-eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "gaussian": lambda: rng.normal(eta),
    }
    return table.assign(y=draws[family]().astype(float))


def ours(formula: str, table: pd.DataFrame, family: str, nodes: int | None) -> gf.Fit:
    fit = gf.glm(formula, table, family, nodes=nodes)
    fit.bse  # noqa: B018
    return fit


def by_glmm(formula: str, table: pd.DataFrame, family: str, nodes: int) -> np.ndarray:
    import glmm

    return glmm.fit(table, formula, family, nagq=nodes).beta


def by_gpboost(table: pd.DataFrame, family: str) -> np.ndarray:
    import gpboost

    likelihood = "bernoulli_logit" if family == "binomial" else family
    model = gpboost.GPModel(group_data=table[["g"]], likelihood=likelihood)
    model.fit(table.y.to_numpy(), np.c_[np.ones(len(table)), table[["x1", "x2", "x3"]]])
    return np.asarray(model.get_coef(std_err=True))[0]


def installed_in_r(package: str) -> bool:
    command = ["Rscript", "-e", f'cat(system.file(package = "{package}"))']
    return bool(shutil.which("Rscript") and subprocess.check_output(command))


def in_r(package: str, formula: str, table: pd.DataFrame, family: str) -> tuple[float, np.ndarray]:
    function = {"lme4": "lmer" if family == "gaussian" else "glmer"}.get(package, package)
    call = f"{function}({formula}, table{'' if function == 'lmer' else f', family = {family}'})"
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "table.csv"), index=False)
        code = IN_R.format(package=package, path=path.as_posix(), call=call)
        seconds, *coef = map(float, subprocess.check_output(["Rscript", "-e", code], text=True).split())
    return seconds, np.array(coef)


def compared(case: str, table: pd.DataFrame, terms: str, family: str, peers: str, nodes: int | None = 1) -> Measurement:
    formula = f"{FIXED} + {terms}"
    seconds, fit = timed(partial(ours, formula, table, family, nodes))
    n_nodes = min(fit.record.random.n_nodes | 1, 25)  # glmm takes an odd number, up to this
    found = {"glmm": timed(partial(by_glmm, formula, table, family, n_nodes))}
    if "gpboost" in peers:
        found["gpboost"] = timed(partial(by_gpboost, table, family))
    for package in ("glmmTMB", "lme4"):
        if package in peers and installed_in_r(package):
            found[package] = in_r(package, formula, table, family)
    agreed = {name: own for name, (own, coef) in found.items() if (np.abs(coef - fit.params) < 0.1 * fit.bse).all()}
    others = [name for name in found if name not in agreed]
    note = f"{', '.join(others)} reached another answer" if others else ""
    return Measurement(case, seconds, agreed, note=note)


def by_laplace() -> Iterator[Measurement]:
    yield compared("Logit, 600 rows in 30 groups", grouped(600, 30), "(1 | g)", "binomial", "gpboost glmmTMB lme4")
    yield compared("Logit, 400,000 rows in 20,000 groups", grouped(400_000, 20_000), "(1 | g)", "binomial", "gpboost")
    slopes = grouped(90_000, 3000, "poisson", slope=0.3)
    yield compared("Poisson, correlated slopes on 90,000 rows", slopes, "(1 + x1 | g)", "poisson", "")
    crossed = grouped(150_000, 5000, n_crossed=400)
    yield compared("Logit, 5,000 x 400 crossed on 150,000 rows", crossed, "(1 | g) + (1 | h)", "binomial", "")


def at_scale(n_rows: int) -> tuple[str, pd.DataFrame, str]:
    return f"{FIXED} + (1 | g)", grouped(n_rows, n_rows // 20), "binomial"


def run() -> Iterator[Measurement]:
    with warnings.catch_warnings(action="ignore"):
        yield from overall(by_laplace())
        yield compared(
            "The default quadrature, 400,000 rows", grouped(400_000, 20_000), "(1 | g)", "binomial", "", None
        )
        linear = grouped(400_000, 20_000, "gaussian", slope=0.3)
        yield compared("REML, correlated slopes on 400,000 rows", linear, "(1 + x1 | g)", "gaussian", "lme4")
    yield from tenfold("The default quadrature, 10M rows in 500,000 groups", __name__, 10_000_000)
