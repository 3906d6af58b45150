"""The same model in each peer, set to reach the same accuracy as glmfast."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

import glmfast as gf
from benchmarks.harness import timed, timed_peer

AGREEMENT = 1e-2  # of a standard error
TOLERANCES = (1e-4, 1e-6, 1e-8, 1e-10, 1e-12)

Fitter = Callable[[float], np.ndarray]  # from a tolerance to the coefficients, the intercept first


def statsmodels_link(link: gf.Link):
    from statsmodels.genmod.families import links

    if isinstance(link, gf.links.Power):
        return links.Power(link.p)
    names = {"inverse": "InversePower", "cauchit": "Cauchy"}
    return getattr(links, names.get(link.name, type(link).__name__))()


def statsmodels_family(family: gf.Family):
    from statsmodels.genmod import families

    link = statsmodels_link(family.link)
    shape = {"NegativeBinomial": {"alpha": 1 / (family.parameter or 1)}, "Tweedie": {"var_power": family.parameter}}
    name = {"Exponential": "Gamma"}.get(family.name, family.name.removeprefix("Quasi"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return getattr(families, name)(link=link, check_link=False, **shape.get(name, {}))


def _power(family: gf.Family) -> float | None:
    powers = {
        "Gaussian": 0,
        "Poisson": 1,
        "Gamma": 2,
        "Exponential": 2,
        "InverseGaussian": 3,
        "Tweedie": family.parameter,
    }
    return powers.get(family.name.removeprefix("Quasi"))


def _statsmodels(X: np.ndarray, y: np.ndarray, family: gf.Family) -> Fitter:
    from statsmodels.genmod.generalized_linear_model import GLM

    design, theirs = np.column_stack([np.ones(len(y)), X]), statsmodels_family(family)

    def fit(_: float) -> np.ndarray:
        result = GLM(y, design, theirs).fit()
        return result.params + 0 * result.bse

    return fit


def _glum(X: np.ndarray, y: np.ndarray, family: gf.Family) -> Fitter | None:
    import glum

    link = {"inverse": glum.TweedieLink(2), "inverse_squared": glum.TweedieLink(3)}.get(
        family.link.name, family.link.name
    )
    if isinstance(link, str) and link not in ("identity", "log", "logit", "cloglog"):
        return None
    if (power := _power(family)) is not None:
        named = {0: "normal", 1: "poisson", 2: "gamma", 3: "inverse.gaussian"}
        theirs = named.get(power, glum.TweedieDistribution(power))
    else:
        theirs = glum.NegativeBinomialDistribution(1 / family.parameter) if family.parameter else "binomial"

    def fit(tol: float) -> np.ndarray:
        model = glum.GeneralizedLinearRegressor(family=theirs, link=link, alpha=0, gradient_tol=tol).fit(X, y)
        return np.r_[model.intercept_, model.coef_]

    return fit


def _sklearn(X: np.ndarray, y: np.ndarray, family: gf.Family, solver: str) -> Fitter | None:
    from sklearn import linear_model

    power, link = _power(family), family.link.name
    if link not in ("logit", "log", "identity") or (link != "logit" and power is None):
        return None

    def fit(tol: float) -> np.ndarray:
        settings = {"solver": solver, "tol": tol, "max_iter": 300}
        if link == "logit":
            model = linear_model.LogisticRegression(C=np.inf, **settings)
        elif link == "log" and power in (1, 2):
            model = (linear_model.PoissonRegressor if power == 1 else linear_model.GammaRegressor)(alpha=0, **settings)
        else:
            model = linear_model.TweedieRegressor(power=power, link=link, alpha=0, **settings)
        model.fit(X, y)
        return np.r_[model.intercept_, model.coef_.ravel()]

    return fit


def _rustystats(X: np.ndarray, y: np.ndarray, family: gf.Family) -> Fitter | None:
    from rustystats._rustystats import fit_glm_py  # its array entry point, and its fastest

    names = {"InverseGaussian": "tweedie", "Exponential": "gamma", "NegativeBinomial": "negbinomial"}
    name = names.get(family.name, family.name.removeprefix("Quasi").lower())
    if family.link.name not in ("identity", "log", "logit"):
        return None
    design = np.column_stack([np.ones(len(y)), X])
    shape = {"theta": family.parameter} if name == "negbinomial" else {"var_power": _power(family) or 1.5}

    def fit(tol: float) -> np.ndarray:
        return np.asarray(
            fit_glm_py(y, design, name, family.link.name, tol=tol, allow_extended_tweedie=True, **shape).params
        )

    return fit


def race(X: np.ndarray, y: np.ndarray, family: gf.Family, budget: float = 0.5) -> tuple[float, dict[str, float], str]:
    """Our time, each peer's at the loosest tolerance that gives our answer, and a note of those that never do."""

    def ours() -> gf.Fit:
        fit = gf.fit(X, y, family)
        fit.bse  # noqa: B018
        return fit

    seconds, fit = timed(ours, budget)
    makers = {
        "statsmodels": lambda: _statsmodels(X, y, family),
        "rustystats": lambda: _rustystats(X, y, family),
        "scikit-learn Newton": lambda: _sklearn(X, y, family, "newton-cholesky"),
        "glum": lambda: _glum(X, y, family),
        "scikit-learn L-BFGS": lambda: _sklearn(X, y, family, "lbfgs"),
    }
    times: dict[str, float] = {}
    failed = []
    for name, make in makers.items():
        if (fitter := make()) is None:
            continue
        ladder = TOLERANCES[:1] if name == "statsmodels" else TOLERANCES
        if (found := _first_to_agree(fitter, ladder, fit, min(times.values(), default=np.inf), budget)) is None:
            failed.append(name)
        else:
            times[name] = found
    return seconds, times, f"no agreeing answer in time from {', '.join(failed)}" if failed else ""


def _first_to_agree(fitter: Fitter, ladder: tuple[float, ...], fit: gf.Fit, best: float, budget: float) -> float | None:
    """It gives up on a peer that disagrees and is already much slower than the best so far."""
    for tol in ladder:
        try:
            seconds, params = timed_peer(partial(fitter, tol), budget)
        except (ValueError, RuntimeError):  # some raise when a step leaves the valid range
            return None
        if np.all(np.abs(params - fit.params) <= AGREEMENT * fit.bse):
            return seconds
        if seconds > 2 * best:
            break
    return None
