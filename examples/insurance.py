"""A motor tariff from claim frequency and severity, on a simulated portfolio."""

import numpy as np
import pandas as pd

import glmfast as gf

rng, n = np.random.default_rng(1), 200_000
policies = pd.DataFrame(
    {
        "area": rng.choice(["rural", "town", "city"], n, p=[0.25, 0.5, 0.25]),
        "age": rng.integers(18, 85, n),
        "fuel": rng.choice(["diesel", "petrol"], n),  # it has no effect
        "years": rng.uniform(0.05, 1, n),
    }
)
policies["driver"] = pd.cut(policies["age"], [17, 25, 65, 85], labels=["young", "middle", "senior"])
true_rate = 0.1 * policies["area"].map({"rural": 0.7, "town": 1, "city": 1.4}) * np.where(policies["age"] <= 25, 2, 1)
policies["claims"] = rng.poisson(true_rate * policies["years"])
policies["cost"] = rng.gamma(2 * policies["claims"], np.where(policies["area"] == "city", 1200, 1000))

# Frequency: claims per policy-year. Each factor's base is its largest level.
factors = "C(area, base='town') + C(driver, base='middle')"
candidates = gf.glm(f"claims ~ {factors} + fuel", policies, gf.Poisson(), exposure="years").drop1()
print(candidates.round(3), end="\n\n")
frequency = gf.glm(f"claims ~ {factors}", policies, gf.Poisson(), exposure="years")
print(frequency.relativities().round(3).to_string(), end="\n\n")

# Severity: the mean cost of a policy's claims, which is the more precise the more claims it had.
claimed = policies[policies["claims"] > 0]
severity = gf.glm("cost / claims ~ C(area, base='town')", claimed, gf.Gamma(link="log"), weights="claims")
print(severity.relativities().round(3).to_string(), end="\n\n")

# The pure premium for a year's cover is their product.
cells = policies[["area", "driver"]].drop_duplicates()
cells["premium"] = frequency.predict(cells, exposure=1) * severity.predict(cells)
print(cells.pivot(index="area", columns="driver", values="premium").round(0))

balance = (frequency.fittedvalues * severity.predict(policies)).sum() / policies["cost"].sum()
print(f"\nThe premiums come to {balance:.1%} of the cost of the claims.")
