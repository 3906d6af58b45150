"""Bayesian fits against our own maximum-likelihood fit, and against NUTS.

The first two are gamma regressions with the log link and a scale for each row. All have the default priors. Our time
includes the summary tables, and that of the maximum-likelihood fit includes its standard errors. NumPyro's NUTS runs
one chain in double precision, with its default of 1,000 warm-up steps and then enough draws for 4,000 effective ones of
every parameter. Its time leaves out compilation.
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import glmfast as gf
from benchmarks.data import covariates, dense
from benchmarks.harness import Measurement, timed

FAMILY = gf.Gamma(link="log")
OURS = "our maximum-likelihood fit"
WARM_UP, EFFECTIVE = 1000, 4000


def simulate(rng: np.random.Generator, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Responses with a precision of 1.2, and their scales."""
    scale = rng.uniform(0.5, 2, len(eta))
    return rng.gamma(1.2 * scale, np.exp(eta) / (1.2 * scale)), scale


def tables(post: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    return post.summary_fixed, post.summary_hyperpar


def nuts(table: pd.DataFrame) -> tuple[float, np.ndarray, float]:
    """The seconds to reach EFFECTIVE draws, the posterior means, and the effective draws that they rest on."""
    import jax
    import numpyro
    from numpyro import distributions
    from numpyro.diagnostics import effective_sample_size
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()
    x, y, scale = (jax.numpy.asarray(table[name].to_numpy()) for name in ("x", "y", "scale"))

    def model() -> None:
        intercept = numpyro.sample("Intercept", distributions.ImproperUniform(distributions.constraints.real, (), ()))
        slope = numpyro.sample("x", distributions.Normal(0, 0.001**-0.5))
        shape = scale * numpyro.sample("precision", distributions.Gamma(1, 0.01))
        numpyro.sample("y", distributions.Gamma(shape, shape * jax.numpy.exp(-intercept - slope * x)), obs=y)

    @jax.jit  # of the whole run, so that it can be compiled ahead
    def chain(key: Any) -> Any:
        sampler = MCMC(NUTS(model), num_warmup=WARM_UP, num_samples=EFFECTIVE, progress_bar=False)
        sampler.run(key)
        return jax.numpy.stack([sampler.get_samples()[name] for name in ("Intercept", "x", "precision")], axis=1)

    compiled = chain.lower(jax.random.key(0)).compile()
    start = time.perf_counter()
    draws = np.asarray(compiled(jax.random.key(0)))
    seconds, effective = time.perf_counter() - start, float(effective_sample_size(draws[None]).min())
    return seconds * (WARM_UP + EFFECTIVE**2 / effective) / (WARM_UP + EFFECTIVE), draws.mean(0), effective


def small() -> Measurement:
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    y, scale = simulate(rng, 1 + x)
    table = pd.DataFrame({"x": x, "y": y, "scale": scale})
    ours, found = timed(lambda: tables(gf.bayes_glm("y ~ x", table, FAMILY, weights="scale")))
    plain, _ = timed(lambda: gf.glm("y ~ x", table, FAMILY, weights="scale").bse)
    sampled, means, effective = nuts(table)
    found = pd.concat(found)
    assert (np.abs(found["mean"] - means) < 4 * found["sd"] / effective**0.5).all(), "NUTS disagrees"
    others = {OURS: plain, "NumPyro NUTS": sampled}
    return Measurement("1,000 x 1, formula", ours, others, (OURS,))


def large() -> Measurement:
    rng = np.random.default_rng(1)
    X, signal = covariates(rng, 1_000_000, 20)
    y, scale = simulate(rng, 1 + signal)
    ours, (fixed, _) = timed(lambda: tables(gf.bayes_fit(X, y, FAMILY, weights=scale)), 1.5)
    plain, errors = timed(lambda: gf.fit(X, y, FAMILY, weights=scale).bse, 1.5)
    assert (np.abs(fixed["mean"] - gf.fit(X, y, FAMILY, weights=scale).params) < 0.05 * errors).all()
    return Measurement("1M x 20", ours, {OURS: plain}, (OURS,))


def far_from_normal() -> Iterator[Measurement]:
    """So few rows need profiles or cubature."""
    for family in gf.Poisson(), gf.Gamma(), gf.NegativeBinomial():
        X, y = dense(100, 10, family)
        methods = gf.bayes_fit(X, y, family).methods  # and SciPy is imported
        ours, _ = timed(lambda given=(X, y, family): tables(gf.bayes_fit(*given)))
        yield Measurement(f"100 x 10, {family.name}, {family.link.name}", ours, note=f"by {methods[0]}")


def run() -> Iterator[Measurement]:
    yield large()
    yield small()
    yield from far_from_normal()
