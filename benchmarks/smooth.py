"""Smooth terms against mgcv and gamrs

Every fit chooses its smoothness by REML, with natural cubic splines on the same knots. Our time runs from the table to
the standard errors. `bam` is discrete, so it rounds the covariates; `gam` runs only on the smallest table. A peer
counts if its total of effective degrees of freedom is within 2% of ours. Memory is the rise in a fresh process's
resident size.
"""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import glmfast as gf
from benchmarks.growth import tenfold
from benchmarks.harness import Measurement, overall, timed, timed_peer

CURVES = (lambda x: np.sin(2 * x), lambda x: x**2 / 3, lambda x: np.tanh(3 * x), lambda x: x / 2, np.cos)
R_SCRIPT = """
suppressMessages(library(mgcv))
table <- as.data.frame(matrix(readBin("{path}", "double", {size}), ncol = {width}, byrow = TRUE))
names(table) <- c("y", paste0("x", seq_len({width} - 1)))
knots <- Map(function(x, k) unname(quantile(unique(x), seq(0, 1, length = k))), table[-1], c({sizes}))
seconds <- replicate({repeats}, system.time(fit <<- {call})[["elapsed"]])
cat(min(seconds), sum(fit$edf))
"""


class Case(NamedTuple):
    """Counts whose log mean is a sum of curves, and perhaps a surface, in correlated and skewed covariates."""

    n_rows: int
    n_curves: int
    surface: bool

    @property
    def names(self) -> list[str]:
        return [f"x{k + 1}" for k in range(self.n_curves + 2 * self.surface)]

    def table(self) -> pd.DataFrame:
        rng = np.random.default_rng(0)
        common = rng.normal(size=self.n_rows)
        x = {name: np.expm1(0.3 * rng.normal(size=self.n_rows) + 0.2 * common) * 2 for name in self.names}
        eta = 0.3 * sum(
            curve(np.tanh(own / 2) * 2) for curve, own in zip(CURVES[: self.n_curves], x.values(), strict=False)
        )
        if self.surface:
            eta += 0.4 * np.sin(x[self.names[-2]]) * np.tanh(x[self.names[-1]])
        return pd.DataFrame({"y": rng.poisson(np.exp(eta)).astype(float), **x})

    def formula(self, options: str = "") -> str:
        surface = [f"te({', '.join(self.names[-2:])}{options})"] * self.surface
        return "y ~ " + " + ".join([f"s({name}{options})" for name in self.names[: self.n_curves]] + surface)

    def fit(self, table: pd.DataFrame) -> gf.Fit:
        return gf.glm(self.formula(), table, gf.Poisson())


def has_mgcv() -> bool:
    probe = ["Rscript", "-e", "find.package('mgcv')"]
    return bool(shutil.which("Rscript")) and subprocess.run(probe, check=False, capture_output=True).returncode == 0


def mgcv(case: Case, table: pd.DataFrame, function: str, method: str) -> tuple[float, float]:
    """The seconds and the degrees of freedom."""
    with tempfile.TemporaryDirectory() as folder:
        table.to_numpy().tofile(path := Path(folder, "table"))
        script = R_SCRIPT.format(
            path=path.as_posix(),
            size=table.size,
            width=table.shape[1],
            sizes=", ".join(["10"] * case.n_curves + ["5, 5"] * case.surface),
            repeats=5 if case.n_rows < 10_000 else 1,
            call=f"{function}({case.formula(', bs = `cr`')}, poisson, table, knots = knots, {method})".replace(
                "`", "'"
            ),
        )
        output = subprocess.run(["Rscript", "-e", script], check=True, capture_output=True, text=True).stdout
    seconds, edf = map(float, output.split())
    return seconds, edf


def gamrs(case: Case, table: pd.DataFrame, method: str) -> tuple[float, float]:
    from gamrs import CrTerm, Gam, TeTerm

    terms = [CrTerm(name, k=10) for name in case.names[: case.n_curves]]
    terms += [TeTerm((case.names[-2], case.names[-1]), k=(5, 5))] * case.surface
    model, X, y = Gam(terms=terms, family="poisson", method=method), table[case.names], table["y"].to_numpy()
    seconds, fit = timed_peer(lambda: model.fit(X, y))
    return seconds, float(fit.edf_total_)


def compared(title: str, case: Case) -> Measurement:
    table, peers = case.table(), {}
    ours, (fit, _) = timed(lambda: (fit := case.fit(table), fit.bse), 1)
    if has_mgcv():
        peers["bam"] = mgcv(case, table, "bam", "discrete = TRUE, nthreads = 2")
        if case.n_rows < 10_000:
            peers["gam"] = mgcv(case, table, "gam", "method = 'REML'")
    if find_spec("gamrs") and not case.surface:  # for a tensor it has only its slower method
        peers["gamrs"] = gamrs(case, table, "fREML")
    agreed = {name: seconds for name, (seconds, edf) in peers.items() if abs(edf / fit.edf - 1) < 0.02}
    note = "; ".join(f"{name} gives {peers[name][1]:.1f} df, not {fit.edf:.1f}" for name in peers.keys() - agreed)
    return Measurement(title, ours, agreed, note=note)


def at_scale(n_rows: int) -> tuple[str, pd.DataFrame, str]:
    case = Case(n_rows, 5, False)
    return case.formula(), case.table(), "poisson"


def run() -> Iterator[Measurement]:
    rows = [
        compared("Three smooths, 1,500 rows", Case(1500, 3, False)),
        compared("Five smooths, 900,000 rows", Case(900_000, 5, False)),
        compared("Three smooths and a tensor, 300,000 rows", Case(300_000, 3, True)),
    ]
    yield from overall(rows)
    yield from tenfold("Five smooths, 10M rows", __name__, 10_000_000)
