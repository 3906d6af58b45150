"""A whole motor pricing analysis on a simulated portfolio: frequency, severity, credibility, validation and export."""

import sqlite3

import numpy as np
import pandas as pd

import glmfast as gf

rng, n = np.random.default_rng(1), 300_000
book = pd.DataFrame(
    {
        "age": np.clip(rng.gamma(10, 4.5, n), 18, 90).round(),
        "density": rng.lognormal(6, 1.5, n).round(1),
        "fuel": rng.choice(["diesel", "petrol"], n),  # it has no effect
        "cover": rng.choice(["basic", "full", "plus"], n, p=[0.25, 0.6, 0.15]),
        "model": np.minimum(rng.geometric(0.02, n), 250),  # of the car; most are rare
        "years": np.where(rng.random(n) < 0.4, 1, rng.uniform(0.02, 1, n)),
    }
)
risk = 0.05 * (1 + 2 * np.exp((18 - book.age) / 6)) * book.density**0.1 * rng.lognormal(0, 0.25, 251)[book.model]
book["claims"] = rng.poisson(risk * book.years)
book["cost"] = rng.gamma(book.claims, 2000 * book.cover.map({"basic": 0.8, "full": 1, "plus": 1.3}))
# A claim often ends its policy early, as when the car is written off. Short policies then have high rates.
book["years"] *= np.where((book.claims > 0) & (rng.random(n) < 0.4), rng.uniform(0.02, 1, n), 1)
train, test = book[: 2 * n // 3], book[2 * n // 3 :]

# Frequency: try a candidate, then smooth the age and give each car model the credibility that its exposure earns.
plain = gf.glm("claims ~ ns(age, df=4) + log(density)", train, "poisson", exposure="years")
print(candidates := plain.add1("fuel + cover").round(3), end="\n\n")
frequency = plain.update("- ns(age, df=4) + s(age) + (1 | model)")

# Severity: a policy's mean cost is the more precise the more claims it had.
claimed = train[train.claims > 0]
severity = gf.glm("cost / claims ~ C(cover, base='largest')", claimed, gf.Gamma(link="log"), weights="claims")
print(severity.relativities().round(3).to_string(), end="\n\n")

# A Tweedie pure premium must be fitted as a rate weighted by exposure. With exposure=, a policy's rate counts in
# proportion to years ** (2 - power) and not to years, so the short policies with their high rates count for too much.
terms, tweedie = "s(age) + log(density) + cover", gf.Tweedie(1.5)
as_rate = gf.glm(f"cost / years ~ {terms}", train, tweedie, weights="years")
as_total = gf.glm(f"cost ~ {terms}", train, tweedie, exposure="years")
premiums = {
    "frequency x severity": (frequency.predict(test) * severity.predict(test)).sum(),
    "Tweedie, weighted rate": as_rate.validate(test).expected,
    "Tweedie, exposure=": as_total.validate(test).expected,
}
balance = pd.Series(premiums) / test.cost.sum()
print("Premiums over the cost of the held-out claims:", balance.round(3).to_string(), sep="\n", end="\n\n")

# Validation on the held-out policies, also by a column that the model leaves out.
before, after = plain.validate(test), frequency.validate(test)
print(f"Gini {before.gini:.3f} without the car models, and with them:", after, sep="\n", end="\n\n")
print(after.by("fuel").round(3).to_string(), end="\n\n")

# Export: tables for a rating engine, and SQL for the database that holds the policies.
rating = frequency.rating_table({"age": [40, 18, 21, 25, 30, 60, 80], "density": [400, 10, 100, 1000, 10_000]})
print(f"Base frequency {rating.base:.4f}", rating["age"].round(2).to_string(), sep="\n", end="\n\n")
database = sqlite3.connect(":memory:")
test.to_sql("policies", database)
query = f"SELECT SUM({frequency.to_sql('sqlite')} * {severity.to_sql('sqlite')}) FROM policies"
(in_database,) = database.execute(query).fetchone()
database.close()
print(f"Total premium: {in_database:,.2f} in SQLite, {premiums['frequency x severity']:,.2f} in Python.")
