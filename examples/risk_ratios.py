"""Risk ratios from a log-binomial model, in a simulated trial that randomised whole clinics."""

import numpy as np
import pandas as pd

import glmfast as gf

rng, n_clinics, n = np.random.default_rng(3), 80, 6000
clinic = rng.integers(n_clinics, size=n)
trial = pd.DataFrame(
    {"clinic": clinic, "arm": np.where(clinic % 2, "treated", "control"), "age": rng.uniform(40, 80, n)}
)
true_risk = 0.4 * np.where(clinic % 2, 0.7, 1) * 1.2 ** ((trial["age"] - 60) / 10)
trial["relapse"] = rng.random(n) < true_risk * rng.uniform(0.6, 1.4, n_clinics)[clinic]

# Under the log link, exp(coefficient) is a risk ratio. No start is needed, and no fitted risk passes 1.
formula = "relapse ~ arm + I((age - 60) / 10)"
fit = gf.glm(formula, trial, gf.Binomial(link="log"))
print(f"Fitted risks run from {fit.fittedvalues.min():.2f} to {fit.fittedvalues.max():.2f}.\n")

# Patients of one clinic are alike, so the model's own errors are too small. With so common an outcome, the odds ratio
# of a logistic model also lies further from 1 than the risk ratio, which is 0.7.
robust = fit.robust(cluster="clinic")
logistic = gf.glm(formula, trial, gf.Binomial()).robust(cluster="clinic")
fits = {"risk ratio, naive": fit, "risk ratio, clustered": robust, "odds ratio, clustered": logistic}
ratios = pd.DataFrame({name: each.relativities().loc[("arm", "treated")] for name, each in fits.items()}).T
ratios = ratios[["relativity", "lower", "upper"]].astype(float)
print(ratios.round(3), end="\n\n")

# The same effect as a difference in risk, averaged over the trial's patients.
print(robust.margins().round(4).to_string())
