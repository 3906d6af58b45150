"""Work out the answers in cases.json from SciPy's densities, by importance sampling of all the parameters at once.

``python -m tests.bayes.cases.make`` prints how far each stored answer is from the new one; ``--write`` replaces them.
It uses nothing of glmfast.
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from formulaic import model_matrix
from scipy import special, stats

from tests.bayes.exact import DENSITIES, INVERSES, LEVELS

PATH = Path(__file__).with_name("cases.json")
FIGURES = ["mean", "sd", *(f"{level}quant" for level in LEVELS)]
PRECISION_RATES = {"gaussian": 5e-5, "gamma": 0.01, "inverse_gaussian": 0.01}  # of the Gamma(1, rate) priors
SLOPE_SD = 0.001**-0.5
LINKS = {"identity": np.array, "log": np.log, "logit": special.logit, "inverse": np.reciprocal}
DF = 4  # of the proposal, a multivariate t whose tails are longer than those of any of these posteriors
PILOT = 2**12  # points, in each round of adaptation and in each batch


def log_joint(case, X, y, weights, offset, points):
    """The log density of y and each row of `points`: the coefficients, then any log precision."""
    coef, precision = points[:, : X.shape[1]], None
    total = stats.norm.logpdf(coef[:, 1:], 0, SLOPE_SD).sum(1)
    if rate := PRECISION_RATES.get(case["family"]):
        precision = np.exp(points[:, -1:])
        total += stats.expon.logpdf(precision[:, 0], scale=1 / rate) + points[:, -1]
    density = DENSITIES[case["family"].title().replace("_", "")]
    total += density(y, INVERSES[case["link"]](coef @ X.T + offset), weights, precision).sum(1)
    return np.where(np.isnan(total), -np.inf, total)


def sample(log_density, mean, covariance, size):
    """Sobol points from the proposal, and their log importance weights."""
    unit = stats.qmc.Sobol(len(mean) + 1, seed=0).random(size) + 2.0**-31
    standard = special.ndtri(unit[:, 1:]) / np.sqrt(stats.chi2.ppf(unit[:, :1], DF) / DF)
    root = np.linalg.cholesky(covariance)
    points = mean + standard @ root.T
    own = stats.multivariate_t(np.zeros(len(mean)), df=DF).logpdf(standard) - np.log(root.diagonal()).sum()
    with np.errstate(all="ignore"):
        return points, np.concatenate([log_density(part) for part in np.split(points, size // PILOT)]) - own


def adapt(log_density, mean, covariance):
    """Match the posterior's moments, tempering the weights for as long as a few points hold them all."""
    for _ in range(100):
        points, log_weights = sample(log_density, mean, covariance, PILOT)
        power = 1.0
        while 1 / ((weights := special.softmax(power * log_weights)) @ weights) < PILOT / 20:
            power /= 2
        mean, covariance = weights @ points, np.cov(points.T, aweights=weights)
        if power == 1 and 1 / (weights @ weights) > PILOT / 3:
            return mean, covariance
    raise RuntimeError("The proposal did not settle.")


def figures(values, weights):
    mean, order = weights @ values, values.argsort()
    quantiles = np.interp(LEVELS, weights[order].cumsum() - weights[order] / 2, values[order])
    found = mean, np.sqrt(weights @ (values - mean) ** 2), *quantiles
    return {name: float(f"{value:.7g}") for name, value in zip(FIGURES, found, strict=True)}


def answer(case):
    table = pd.read_csv(PATH.with_name(case["data"]))
    response, design = model_matrix(case["formula"], table)
    X, y = design.to_numpy(float), response.to_numpy(float)[:, 0]
    weights = table[case["weights"]].to_numpy() if case["weights"] else 1.0
    offset = table[case["offset"]].to_numpy() if case["offset"] else 0.0
    log_density, has_precision = partial(log_joint, case, X, y, weights, offset), case["family"] in PRECISION_RATES

    eta = LINKS[case["link"]]((y + y.mean()) / 2) - offset
    mean, covariance = np.linalg.lstsq(X, eta)[0], eta.var() * np.linalg.inv(X.T @ X)
    if has_precision:
        mean, covariance = np.append(mean, 0), np.pad(covariance, (0, 1))
        covariance[-1, -1] = 4
    size = 2**20 if len(y) < 100 else 2**17
    points, log_weights = sample(log_density, *adapt(log_density, mean, covariance), size)
    masses = special.softmax(log_weights)
    points, masses = points[masses > 0], masses[masses > 0]
    return {
        "fixed": {name: figures(points[:, j], masses) for j, name in enumerate(design.columns)},
        "precision": figures(np.exp(points[:, -1]), masses) if has_precision else None,
        "log_marginal_likelihood": round(special.logsumexp(log_weights) - np.log(size), 5),
    }


def as_table(expect):
    return pd.DataFrame(expect["fixed"] | ({"precision": expect["precision"]} if expect["precision"] else {}))


if __name__ == "__main__":
    cases = json.loads(PATH.read_text())
    for case in cases:
        old, case["expect"] = case["expect"], answer(case)
        gap = ((as_table(old) - as_table(case["expect"])).abs() / as_table(old).loc["sd"]).to_numpy().max()
        evidence = abs(old["log_marginal_likelihood"] - case["expect"]["log_marginal_likelihood"])
        print(f"{case['id']:28} {gap:.4f} posterior sd, {evidence:.4f} in log p(y)")
    if "--write" in sys.argv:
        PATH.write_text(json.dumps(cases, indent=1) + "\n")
