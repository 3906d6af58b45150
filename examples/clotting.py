"""Clotting times of blood, three ways: which distribution, and which link?

Plasma was diluted to nine concentrations and clotted with two lots of thromboplastin (Hurn et al., 1945, in McCullagh
and Nelder, 1989, Generalized Linear Models). Give a path to save the plot there.
"""

import sys

import matplotlib.pyplot as plt
import pandas as pd

import glmfast as gf

table = pd.DataFrame(
    {
        "conc": [5, 10, 15, 20, 30, 40, 60, 80, 100] * 2,
        "lot": ["one"] * 9 + ["two"] * 9,
        "time": [118, 58, 42, 35, 27, 25, 21, 19, 18, 69, 35, 26, 21, 18, 16, 13, 12, 12],
    }
)
formula = "time ~ lot * log(conc)"

gamma = gf.glm(formula, table, gf.Gamma())
canonical = gf.glm(formula, table, gf.InverseGaussian())
reciprocal = gf.glm(formula, table, gf.InverseGaussian(link="inverse"))

# The link matters far more than the distribution: 1/mu^2 costs some 50 points of AIC.
comparison = gf.compare(gamma, canonical, reciprocal)
print(comparison[["family", "link", "aic", "delta_aic"]].round(1), end="\n\n")

# Large-sample intervals, at 1.96 standard errors. The default is t, which on 14 degrees of freedom is 9% wider.
intervals = gamma.conf_int(method="z")
print(intervals.round(5), end="\n\n")

# The lots differ in slope as well as in level.
print(gamma.anova().round(4).to_string(), end="\n\n")

# 1/time is linear in log(conc), so it reaches zero: below some concentration, the model has no mean to give.
least = gamma.valid_interval("conc", at={"lot": "one"}).lower
print(f"For lot one, the Gamma model holds above a concentration of {least:.2f}.")

ax = gamma.plot_effect("conc", by="lot", others=canonical, span=(2, 110))
ax.set(xscale="log", xlabel="Concentration of plasma (%)", ylabel="Clotting time (s)")
ax.set_xticks([2, 5, 10, 20, 50, 100], ["2", "5", "10", "20", "50", "100"])
if len(sys.argv) > 1:
    ax.figure.savefig(sys.argv[1], dpi=120)
else:
    plt.show()
