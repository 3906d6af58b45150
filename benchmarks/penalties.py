"""Elastic net

Each peer runs at the loosest tolerance that brings its objective within 1e-6 of ours, relative, at every alpha; ours is
never above a peer's by more than rounding. A path has 100 steps, on the same alphas. No peer keeps a lasso on the edge
of the valid range, so those fits are compared with our own under a link that has no edge.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from glum import GeneralizedLinearRegressor

import glmfast as gf
from benchmarks import claims, data
from benchmarks.harness import Measurement, timed, timed_peer

NO_EDGE = "the log link"
Objective = Callable[[np.ndarray], np.ndarray]  # of each row of coefficients


def objective(X, y: np.ndarray, family: gf.Family, alphas: np.ndarray, l1_ratio: float, offset=0.0) -> Objective:
    def values(params: np.ndarray) -> np.ndarray:
        deviances = [family.row_terms(y, None, row[0] + X @ row[1:] + offset)[0].mean() for row in params]
        slopes = params[:, 1:]
        penalty = l1_ratio * np.abs(slopes).sum(axis=1) + (1 - l1_ratio) / 2 * (slopes**2).sum(axis=1)
        return np.array(deviances) / 2 + alphas * penalty

    return values


def peer_time(fit: Callable[[float], np.ndarray], values: Objective, ours: np.ndarray) -> float:
    least = values(ours)
    for tol in (1e-4, 1e-5, 1e-6, 1e-8):
        seconds, params = timed_peer(lambda tol=tol: fit(tol))
        excess = values(params) / least - 1
        assert excess.min() > -1e-10, f"a peer's objective is lower by {-excess.min():.1e}"
        if excess.max() < 1e-6:
            break
    return seconds


def glum_fit(X, y, family: str, alphas: np.ndarray, l1_ratio: float, offset=None) -> Callable[[float], np.ndarray]:
    def fit(tol: float) -> np.ndarray:
        search = len(alphas) > 1
        model = GeneralizedLinearRegressor(
            family=family,
            alpha=alphas.tolist() if search else alphas[0],
            alpha_search=search,
            l1_ratio=l1_ratio,
            gradient_tol=tol,
        ).fit(X, y, offset=offset)
        return np.c_[model.intercept_path_, model.coef_path_] if search else np.r_[model.intercept_, model.coef_][None]

    return fit


def three_fits(label: str, single, path, X, matrix, y: np.ndarray, offset=None) -> Iterator[Measurement]:
    """`X` is what glum is given, and `matrix` the same design as a SciPy or NumPy matrix."""
    seconds, found = timed(path)
    middle = found.alphas[[60]]
    cases = [
        (f"{name}, {label}", middle, ratio, *timed(lambda ratio=ratio: single(gf.ElasticNet(middle[0], ratio)).params))
        for name, ratio in (("Lasso", 1.0), ("Ridge", 0.0))
    ]
    for case, alphas, ratio, ours, params in [
        *cases,
        (f"Lasso path, {label}", found.alphas, 1.0, seconds, found.params),
    ]:
        values = objective(matrix, y, gf.Poisson(), alphas, ratio, 0.0 if offset is None else offset)
        theirs = peer_time(glum_fit(X, y, "poisson", alphas, ratio, offset), values, np.atleast_2d(params))
        yield Measurement(case, ours, {"glum": theirs})


def tall() -> Iterator[Measurement]:
    X, y = data.dense(100_000, 50, family := gf.Poisson())
    single, path = (lambda penalty: gf.fit(X, y, family, penalty=penalty)), (lambda: gf.fit_path(X, y, family))
    yield from three_fits("Poisson 100k x 50", single, path, X, X, y)


def factors() -> Iterator[Measurement]:
    import tabmat

    table, family = claims.claims_table(300_000), gf.Poisson()
    X, extras = table[list(claims.LEVELS)], {"exposure": "years"}
    formula = claims.FORMULA
    single = lambda penalty: gf.glm(formula, table, family, penalty=penalty, **extras)  # noqa: E731
    path = lambda: gf.fit_path(formula, table, family, **extras)  # noqa: E731
    y, offset = table.claims.to_numpy(float), np.log(table.years.to_numpy())
    yield from three_fits("7 factors, 300k rows", single, path, X, tabmat.from_df(X), y, offset)


def wide() -> Iterator[Measurement]:
    import skglm

    rng = np.random.default_rng(0)
    X = np.asfortranarray(0.9 * rng.standard_normal((1000, 10_000)) + 0.4 * rng.standard_normal((1000, 1)))
    y = X[:, :50] @ rng.standard_normal(50) + 3 * rng.standard_normal(1000)
    ours, path = timed(lambda: gf.fit_path(X, y, gf.Gaussian()))

    def skglm_fit(tol: float) -> np.ndarray:
        coefs = skglm.Lasso(tol=tol).path(X, y, path.alphas)[1]
        return np.roll(coefs.T, 1, axis=1)  # it puts the intercept last

    skglm.Lasso().path(X[:, :100], y, path.alphas[:3])  # compiles
    values = objective(X, y, gf.Gaussian(), path.alphas, 1.0)
    peers = {"skglm": peer_time(skglm_fit, values, path.params)}
    note = f"{path.n_nonzero[-1]:,} nonzero at the end"
    yield Measurement("Lasso path, Gaussian 1,000 x 10,000", ours, peers, note=note)


def on_the_edge() -> Iterator[Measurement]:
    for n_rows, n_columns, alpha in (2000, 400, 0.01), (300, 600, 0.02), (500, 5000, 0.1):
        rng = np.random.default_rng(0)
        X = 0.8 * rng.standard_normal((n_rows, n_columns)) + 0.6 * rng.standard_normal((n_rows, 1))
        signal = X[:, :20] @ rng.standard_normal(20)
        y = rng.poisson(np.maximum(0, 1 + signal / signal.std()))
        lasso = partial(gf.fit, X, y, penalty=gf.ElasticNet(alpha, 1))
        with warnings.catch_warnings(action="ignore", category=gf.BoundaryWarning):
            (ours, fit), (plain, _) = (timed(partial(lasso, gf.Poisson(link))) for link in ("identity", "log"))
        assert fit.converged and fit.on_boundary
        case = f"Lasso on the edge, identity Poisson {n_rows:,} x {n_columns:,}"
        yield Measurement(case, ours, {NO_EDGE: plain}, (NO_EDGE,), note=f"{np.count_nonzero(fit.params)} nonzero")


def run() -> Iterator[Measurement]:
    yield from tall()
    yield from factors()
    yield from wide()
    yield from on_the_edge()
