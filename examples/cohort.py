"""A whole cohort analysis on simulated people: standardised risks, subgroups, a dose-response curve and a table."""

import numpy as np
import pandas as pd

import glmfast as gf

rng, n = np.random.default_rng(2), 20_000
people = pd.DataFrame({"age": rng.uniform(40, 80, n), "sex": rng.choice(["female", "male"], n)})
people["clinic"], people["bmi"] = rng.integers(120, size=n), rng.normal(27, 4, n).clip(17, 42)
# Smoking is commoner among the young, who are at less risk, so the crude comparison understates its harm.
draw = rng.random(n) + (people.age - 60) / 80
people["smoking"] = pd.cut(draw, [-1, 0.25, 0.5, 2], labels=["current", "former", "never"]).astype(str)
clinic_effects = rng.normal(0, 0.2, 120)


def true_risk(rows):
    harm = rows.smoking.map({"never": 0, "former": 0.3, "current": 0.8})
    eta = (rows.age - 90) / 15 + 0.3 * (rows.sex == "male") + ((rows.bmi - 24) / 10) ** 2 + harm
    return 1 / (1 + np.exp(-eta - clinic_effects[rows.clinic]))


people["died"] = rng.random(n) < true_risk(people)

# Patients of one clinic are alike, so the errors are clustered. update() keeps that, and the rows.
crude = gf.glm("died ~ C(smoking, base='never')", people, "binomial").robust(cluster="clinic")
adjusted = crude.update("+ age + sex + ns(bmi, df=4)")
print("All terms of BMI:", adjusted.wald_test("bmi").pvalue)
print(adjusted.add1("age:sex").round(3), end="\n\n")

# The risk had everyone, or no one, smoked; the differences and ratios between those risks; and the ratios by sex.
risks = adjusted.means("smoking")
print(risks.round(3), risks.pairwise().round(3), sep="\n\n", end="\n\n")
ratios = pd.concat({"crude": crude.margins(scale="ratio"), "adjusted": adjusted.margins("smoking", scale="ratio")})
print(ratios.round(3).to_string(), end="\n\n")
truth = true_risk(people.assign(smoking="current")).mean() / true_risk(people.assign(smoking="never")).mean()
print(f"The true risk ratio for current smoking is {truth:.3f}.", end="\n\n")
print(adjusted.margins("smoking", by="sex", scale="ratio").round(3).to_string(), end="\n\n")

# The odds ratio at each BMI against 24. The other variables do not interact with it, so their values do not matter.
grid = pd.DataFrame({"bmi": [18, 21, 24, 28, 32, 36], "age": 60, "sex": "female", "smoking": "never"})
curve = adjusted.contrast(grid, {"bmi": 24}, scale="odds_ratio").set_index(grid.bmi)
print(curve.round(3), end="\n\n")

# Discrimination, and the table for the paper.
print(f"Area under the ROC curve, on the cohort itself: {(1 + adjusted.validate(people).normalised_gini) / 2:.3f}")
table = gf.publish(crude, adjusted, ratios=True, keep=["smoking", "age", "sex"], model_heads=["Crude", "Adjusted"])
print(table.make("tex"))
