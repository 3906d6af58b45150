"""Work out the answers in hard.json from its inputs, by a log-barrier Newton method at 80 digits.

``python tests/core/data/make.py`` prints how far each stored answer is from the new one; ``--write`` replaces them.
Linear programs find a valid start and the separated rows. It uses nothing of glmfast. The words that an error must
mention are a requirement and no calculation, so they are kept.
"""

import json
import sys
from pathlib import Path

import mpmath as mp
import numpy as np
from scipy.optimize import linprog

mp.mp.dps = 80
PATH = Path(__file__).with_name("hard.json")
STEP = mp.mpf("1e-25")  # of central differences, relative to the distance from the edge
ZERO = mp.mpf("1e-40")
BARRIERS = [mp.mpf(100) ** -k for k in range(1, 10)]  # relative to the deviance

INVERSES = {
    "identity": lambda eta: eta,
    "log": mp.exp,
    "sqrt": lambda eta: eta**2,
    "inverse": lambda eta: 1 / eta,
    "negative_inverse": lambda eta: -1 / eta,
    "inverse_squared": lambda eta: 1 / mp.sqrt(eta),
    "logit": lambda eta: 1 / (1 + mp.exp(-eta)),
    "probit": mp.ncdf,
    "cauchit": lambda eta: mp.atan(eta) / mp.pi + 0.5,
    "cloglog": lambda eta: -mp.expm1(-mp.exp(eta)),
}
# One less the mean, where even 80 digits would lose it.
COMPLEMENTS = {
    "logit": lambda eta: 1 / (1 + mp.exp(eta)),
    "probit": lambda eta: mp.ncdf(-eta),
    "cloglog": lambda eta: mp.exp(-mp.exp(eta)),
}
VARIANCE_POWERS = {"gaussian": 0, "poisson": 1, "gamma": 2, "exponential": 2, "inverse_gaussian": 3}
HAS_DISPERSION = ("gaussian", "gamma", "inverse_gaussian", "tweedie")

exact = np.vectorize(lambda value: mp.mpf(str(value)), otypes=[object])  # the decimals as written


def y_log(y, mu):
    return y * mp.log(y / mu) if y else 0


def deviance_and_variance(case, y, eta):
    family, link, given = case["family"], case["link"], case["family_args"]
    mu = INVERSES[link](eta)
    if family == "binomial":
        rest = COMPLEMENTS[link](eta) if link in COMPLEMENTS else 1 - mu
        return 2 * (y_log(y, mu) + y_log(1 - y, rest)), mu * rest
    if family == "negative_binomial":
        theta = mp.mpf(str(given["theta"]))
        return 2 * (y_log(y, mu) - y_log(y + theta, mu + theta)), mu + mu**2 / theta
    p = mp.mpf(str(given.get("power", VARIANCE_POWERS.get(family))))
    if p == 1:
        return 2 * (y_log(y, mu) - y + mu), mu
    if p == 2:
        return 2 * (y / mu - 1 - mp.log(y / mu)), mu**2
    return 2 * (y ** (2 - p) / (1 - p) / (2 - p) - y * mu ** (1 - p) / (1 - p) + mu ** (2 - p) / (2 - p)), mu**p


def edges(case):
    """Pairs (sign, limit), for each of which a valid eta has ``sign * eta > limit``."""
    if case["family"] == "binomial":
        return {"log": [(-1, 0)], "identity": [(1, 0), (-1, -1)]}.get(case["link"], [])
    return {"log": [], "negative_inverse": [(-1, 0)]}.get(case["link"], [(1, 0)])


def independent_columns(X):
    """By Gram and Schmidt's method, which keeps the earlier of dependent columns."""
    kept, basis = [], []
    for j, column in enumerate(X.T):
        rest = column
        for unit in basis:
            rest = rest - unit * (unit @ rest)
        if rest @ rest > ZERO * (column @ column):
            kept.append(j)
            basis.append(rest / mp.sqrt(rest @ rest))
    return kept


def separated_rows(case, X, y):
    """Which rows some direction fits ever better, while it leaves the other rows where they are."""
    side = np.zeros(len(y))
    if case["family"] in ("binomial", "poisson", "negative_binomial", "tweedie") and not edges(case):
        side = 1.0 * ((y == 1) & (case["family"] == "binomial")) - (y == 0)
    X, (n, p) = np.linalg.qr(X.astype(float)).Q, X.shape
    # Each row earns up to 1 for moving to its own side.
    found = linprog(
        np.r_[np.zeros(p), -np.ones(n)],
        A_ub=np.c_[-side[:, None] * X, np.eye(n)],
        b_ub=np.zeros(n),
        A_eq=np.c_[X * (side == 0)[:, None], np.zeros((n, n))],
        b_eq=np.zeros(n),
        bounds=[(None, None)] * p + [(0, 1)] * n,
    )
    return found.x[p:] > 0.5


def valid_start(case, X, y, offset):
    """Coefficients under which every row has a valid mean, or None if there are none."""
    (n, p), X, offset = X.shape, X.astype(float), offset.astype(float)
    if not edges(case):
        return exact(np.eye(p)[0] * (float(mp.log(y.mean())) if case["link"] == "log" else 0))
    A = np.vstack([np.c_[-sign * X, np.ones(n)] for sign, _ in edges(case)])
    b = np.concatenate([sign * offset - limit for sign, limit in edges(case)])
    widest = linprog(-np.eye(p + 1)[p], A, b, bounds=[(None, None)] * p + [(0, 1)]).x
    return exact(widest[:p]) if widest[p] > 1e-9 else None


def room(case, eta):
    """The distance from the nearest edge, or 1 if there is none."""
    return min((sign * eta - limit for sign, limit in edges(case)), default=mp.mpf(1))


def minimise(case, X, y, weights, offset, coef, barrier):
    """Newton's method with step halving. Where the objective is not convex, each row's curvature counts as positive."""

    def losses(eta):
        logs = [sum(mp.log(sign * each - limit) for sign, limit in edges(case)) for each in eta]
        deviances = [deviance_and_variance(case, *row)[0] for row in zip(y, eta, strict=True)]
        return weights * deviances - np.array(logs) * barrier

    for _ in range(500):
        eta = X @ coef + offset
        h = np.array([STEP * room(case, each) for each in eta])
        below, middle, above = losses(eta - h), losses(eta), losses(eta + h)
        gradient, curvatures = X.T @ ((above - below) / (2 * h)), (above + below - 2 * middle) / h**2
        hessian = mp.matrix((X.T * curvatures @ X).tolist())
        if min(mp.eigsy(hessian, eigvals_only=True)) <= 0:
            hessian = mp.matrix((X.T * abs(curvatures) @ X).tolist())
        step = -np.array(list(mp.lu_solve(hessian, gradient.tolist())))
        if -(gradient @ step) < max(1e-30 * abs(middle.sum()), ZERO**1.5):
            return coef
        while min(room(case, each) for each in eta + X @ step) <= 0 or losses(eta + X @ step).sum() > middle.sum():
            step /= 2
        coef = coef + step
    raise RuntimeError(f"{case['id']} did not converge.")


def answer(case):
    n = len(case["y"])
    X, y = exact(np.array([[1] * case["intercept"] + row for row in case["X"]], object)), exact(case["y"])
    weights, offset = exact(case["weights"] or [1] * n), exact(case["offset"] or [0] * n)
    refused = {"outcome": "error", "mentions": case["expect"].get("mentions")}
    if not np.isfinite(X.astype(float)).all() or min(weights) < 0 or (case["family"] == "gamma" and min(y) <= 0):
        return refused
    X, y, weights, offset = (values[weights > 0] for values in (X, y, weights, offset))
    separated = separated_rows(case, X[:, independent_columns(X)], y)
    if separated.all():
        return {"outcome": "separation", "deviance": 0.0}
    X, y, weights, offset = (values[~separated] for values in (X, y, weights, offset))
    params, kept = np.full(X.shape[1], None), independent_columns(X)
    X = X[:, kept]
    if (coef := valid_start(case, X, y, offset)) is None:
        return refused

    def rows():
        eta = X @ coef + offset
        return eta, *np.array([deviance_and_variance(case, *row) for row in zip(y, eta, strict=True)]).T

    for barrier in BARRIERS if edges(case) else [0]:
        coef = minimise(case, X, y, weights, offset, coef, barrier * min(weights @ rows()[1], n))
    eta, deviances, variances = rows()
    params[kept], deviance = coef.astype(float), weights @ deviances
    found = {"params": params.tolist(), "deviance": float(deviance) if deviance > ZERO else 0.0}
    if separated.any():
        return {"outcome": "separation", "deviance": found["deviance"]}
    if len(kept) < len(params):
        return {"outcome": "aliased", "aliased": [j for j in range(len(params)) if j not in kept], **found}
    if min(rooms := [room(case, each) for each in eta]) < 1e-8 * max(rooms):
        return {"outcome": "boundary", **found}
    if found["deviance"]:
        inverse = INVERSES[case["link"]]
        mu, slopes = np.array([(inverse(each), mp.diff(inverse, each)) for each in eta]).T
        pearson = weights @ ((y - mu) ** 2 / variances) / (len(y) - len(kept))
        covariance = mp.matrix((X.T * (weights * slopes**2 / variances) @ X).tolist()) ** -1
        dispersion = pearson if case["family"] in HAS_DISPERSION else 1
        found["bse"] = [float(mp.sqrt(dispersion * covariance[j, j])) for j in kept]
    return {"outcome": "interior", **found}


def gap(old, new):
    """The largest difference, relative to the largest value of its kind; infinite if the verdicts differ."""
    if old.keys() != new.keys() or any(old.get(key) != new.get(key) for key in ("outcome", "aliased")):
        return np.inf
    pairs = [np.array([old[key], new[key]], float) for key in ("deviance", "params", "bse") if key in old]
    return max((np.nanmax(abs(a - b)) / (np.nanmax(abs(a)) or 1) for a, b in pairs), default=0)


if __name__ == "__main__":
    cases = json.loads(PATH.read_text())
    for case in cases:
        old, case["expect"] = case["expect"], answer(case)
        print(f"{case['id']:28} {case['expect']['outcome']:11} {gap(old, case['expect']):.1e}", flush=True)
    if "--write" in sys.argv:
        PATH.write_text("[\n" + ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases) + "\n]\n")
