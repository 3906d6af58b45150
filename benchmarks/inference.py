"""Inference and plots on a million rows, against the fit that they start from.

Plots are timed up to and including rendering, but not imports.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import glmfast as gf
from benchmarks.data import dense
from benchmarks.harness import Measurement, timed

N_ROWS, N_COLUMNS = 1_000_000, 20
FIT = "one fit"


def against_fit(case: str, call: Any, fit_time: float) -> tuple[Measurement, Any]:
    seconds, result = timed(call)
    return Measurement(case, seconds, {FIT: fit_time}, (FIT,)), result


def rendered(draw: Any) -> None:
    import matplotlib.pyplot as plt

    figure = draw().figure
    figure.canvas.draw()
    plt.close(figure)


def measure(family: gf.Family) -> Iterator[Measurement]:
    X, y = dense(N_ROWS, N_COLUMNS, family)
    fit_time, fit = timed(partial(gf.fit, X, y, family))
    rng, name = np.random.default_rng(1), f"{family.name}/{family.link.name}"
    few, many = rng.integers(500, size=N_ROWS), rng.integers(100_000, size=N_ROWS)
    # The model is right, so every sandwich is near the model's own covariance.
    ways = {"500 clusters": few, "100k clusters": many, "500 x 100 clusters": (few, many % 100)}
    for case, options in {"HC3": {}, **{case: {"cluster": ids} for case, ids in ways.items()}}.items():
        row, robust = against_fit(f"{name}: {case}", partial(fit.robust, **options), fit_time)
        np.testing.assert_allclose(robust.bse, fit.bse, rtol=0.3)
        yield row
    row, leverage = against_fit(f"{name}: leverage", fit.leverage, fit_time)
    np.testing.assert_allclose(leverage.sum(), N_COLUMNS + 1, rtol=1e-6)
    yield row
    without_last = gf.fit(X[:, :-1], y, family).deviance
    row, table = against_fit(f"{name}: drop1, {N_COLUMNS} terms", fit.drop1, fit_time)
    np.testing.assert_allclose(table["deviance"].iloc[-1], without_last, atol=1e-5, rtol=0)
    yield row
    row, table = against_fit(f"{name}: anova, {N_COLUMNS} terms", fit.anova, fit_time)
    np.testing.assert_allclose(table["residual_deviance"].iloc[-2], without_last, atol=1e-5, rtol=0)
    yield row
    n_limits = 2 * (N_COLUMNS + 1)
    profile = partial(fit.conf_int, method="profile")
    row, limits = against_fit(f"{name}: profile, {n_limits} limits", profile, fit_time)
    at_limit = gf.fit(X[:, :-1], y, family, offset=limits[-1, 1] * X[:, -1])
    np.testing.assert_allclose((at_limit.deviance - fit.deviance) / fit.dispersion, 3.841459, atol=1e-4)
    yield row
    for case, draw in (("plot", fit.plot), ("plot_effect", partial(fit.plot_effect, "x1", by="x2"))):
        yield Measurement(f"{name}: {case}", timed(partial(rendered, draw))[0])


def run() -> Iterator[Measurement]:
    import matplotlib

    matplotlib.use("agg")
    rendered(gf.fit(*dense(200, 2, gf.Poisson()), gf.Poisson()).plot)  # imports matplotlib and SciPy
    for family in (gf.Binomial(), gf.Poisson(), gf.Gamma(link="log")):
        yield from measure(family)
