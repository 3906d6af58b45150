"""Validation and standardised effects on a million rows, against the fit that they start from.

Validation is timed up to its Gini coefficient and its share of deviance explained, which are otherwise worked out only
when asked for.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import glmfast as gf
from benchmarks.claims import FORMULA, claims_table
from benchmarks.harness import Measurement, timed
from benchmarks.inference import against_fit

N_ROWS = 1_000_000


def cohort_table() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    age, bmi = rng.uniform(30, 80, N_ROWS), rng.normal(27, 4, N_ROWS)
    smoker, region = rng.random(N_ROWS) < 0.6 - age / 200, rng.integers(8, size=N_ROWS)
    risk = 1 / (1 + np.exp(6 - age / 20 - bmi / 30 - 0.7 * smoker - region / 20))
    factors = {"smoker": pd.Categorical.from_codes(smoker * 1, ["no", "yes"]), "region": pd.Categorical(region)}
    return pd.DataFrame({"event": rng.random(N_ROWS) < risk, "age": age, "bmi": bmi, **factors})


def validated(fit: gf.Fit, table: pd.DataFrame) -> tuple[float, float, float]:
    result = fit.validate(table)
    return result.deviance, result.deviance_explained, result.gini


def measure(
    name: str, table: pd.DataFrame, factor: str, formula: str, family: str, **given: str
) -> Iterator[Measurement]:
    fit_time, fit = timed(partial(gf.glm, formula, table, family, **given))
    row, (deviance, explained, _) = against_fit(f"{name}: validate", partial(validated, fit, table), fit_time)
    np.testing.assert_allclose([deviance, explained], [fit.deviance, 1 - fit.deviance / fit.null_deviance], rtol=1e-8)
    yield row
    ratio = partial(fit.margins, factor, scale="ratio")
    row, effects = against_fit(f"{name}: standardised ratio", ratio, fit_time)
    base, other = (fit.predict(table.assign(**{factor: level})).mean() for level in table[factor].cat.categories)
    np.testing.assert_allclose(effects["effect"], other / base, rtol=1e-9)
    yield row


def run() -> Iterator[Measurement]:
    yield from measure("Claims, 7 factors", claims_table(N_ROWS), "fuel", FORMULA, "poisson", exposure="years")
    cohort = cohort_table()
    yield from measure("Cohort, linear", cohort, "smoker", "event ~ smoker + age + bmi + region", "binomial")
    yield from measure("Cohort, spline", cohort, "smoker", "event ~ smoker * ns(age, df=4) + bmi + region", "binomial")
