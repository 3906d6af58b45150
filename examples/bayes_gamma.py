"""A Bayesian gamma regression whose observations each have their own scale, checked against the values that made it.

Observation i is gamma with mean mu_i and shape scale_i * precision. Give a folder to save the plots there.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import glmfast as gf

truth = {"Intercept": 1.0, "x": 1.0, "precision": 1.2}
rng = np.random.default_rng(1)
table = pd.DataFrame({"x": rng.normal(size=1000), "scale": rng.uniform(0.5, 2, 1000)})
mu = np.exp(truth["Intercept"] + truth["x"] * table["x"])
shape = table["scale"] * truth["precision"]
table["y"] = rng.gamma(shape, mu / shape)

post = gf.bayes_glm("y ~ x", table, gf.Gamma(link="log"), weights="scale")
print(post.summary(), end="\n\n")

# The mean is known well; a single new observation is not.
new = pd.DataFrame({"x": [-1.0, 0.0, 1.0]})
mean, observation = post.predict_interval(new), post.predict_interval(new, "observation")
limits = {"mean": mean.mean, "lower": mean.lower, "upper": mean.upper}
print(new.assign(**limits, new_lower=observation.lower, new_upper=observation.upper).round(2))

marginals, residuals = post.plot_marginals(), post.plot()
for ax, value in zip(marginals.axes, truth.values(), strict=True):
    ax.axvline(value, color="black", linestyle=":")
if len(sys.argv) > 1:
    marginals.savefig(Path(sys.argv[1], "bayes_marginals.png"), dpi=110)
    residuals.savefig(Path(sys.argv[1], "bayes_residuals.png"), dpi=110)
else:
    plt.show()
