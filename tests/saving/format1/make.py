"""Write the files in this folder, which stand for those that users hold, and the answers that they gave.

Run it only with a release that writes format 1. These are from commit 7bec17f.
"""

import json
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import glmfast as gf

FOLDER = Path(__file__).parent
FIGURES = "params bse pvalues deviance null_deviance pearson_chi2 dispersion nobs df_resid llf aic bic n_iter".split()  # noqa: SIM905
FLAGS = "converged", "on_boundary", "separated"


def squash(values):
    return values / (1 + values)


class OwnLog(gf.Link):
    mean_domain, predictor_domain = gf.links.Log.mean_domain, gf.links.Log.predictor_domain
    __call__, inverse, inverse_derivative = staticmethod(np.log), staticmethod(np.exp), staticmethod(np.exp)


def load(name, folder=FOLDER):
    families = {"own_link": gf.Poisson(link=OwnLog()), "own_variance": gf.Quasi(squash, link="log")}
    return gf.load(folder / f"{name}.json", functions={"squash": squash, "pd.cut": pd.cut}, family=families.get(name))


def read_rows():
    return pd.read_csv(FOLDER / "rows.csv", parse_dates=["day"], encoding="utf-8")


def answers(name, model):
    """All that the model can say, less what it refuses. The new rows are the first few of the table."""
    new, given = read_rows().head(5), {}
    if name.startswith("array"):
        new, given = new[["x", "z"]].to_numpy(), {"exposure": 2.0, "offset": 0.1} if "exposure" in name else {}
    found = {"mean": model.predict(new, **given), "eta": model.predict(new, scale="link", **given)}
    if isinstance(model, gf.Fit):
        for figure in (*FIGURES, *FLAGS):
            with suppress(ValueError):
                found[figure] = getattr(model, figure)
        with suppress(ValueError):
            found["band"] = model.predict_interval(new, method="z", **given)
        found["conf_int"] = model.conf_int(method="z")
        if len(model.names) < 6:
            found["cov_params"] = model.cov_params()
        if model.family.estimated:
            found["estimated"] = model.family.estimated.value, model.family.estimated.se
    return {key: np.asarray(value, float).ravel().tolist() for key, value in found.items()}


def make_rows(n=60):
    rng = np.random.default_rng(1)
    x, z = rng.uniform(1, 5, n), rng.normal(size=n)
    mu = np.exp(0.6 + 0.3 * x) * rng.gamma(2, 0.5, n)
    columns = {
        "x": x,
        "z": z,
        "w": rng.uniform(0.5, 2, n),
        "k": rng.integers(1, 4, n),
        "a": rng.choice(["east", "north", "south"], n),
        "b": rng.choice(["p", "q"], n),
        "city": np.resize(["Z\u00fcrich", "Z\u00fcrich ", "Zu\u0308rich", " Bern", "Bern"], n),
        "padded": np.resize([" left", "right "], n),
        "flag": rng.random(n) < 0.2 + 0.1 * x,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, n), "D"),
        "y": rng.poisson(mu),
        "positive": rng.gamma(6, (2 + x) / 6),
        "unit price": rng.uniform(1, 9, n),
        "gappy": np.where(np.arange(n) % 9 == 1, np.nan, rng.normal(size=n)),
    }
    return pd.DataFrame(columns).round({name: 3 for name in columns if name != "day"})


def make_models(rows):
    def glm(formula, family=None, **options):
        context = {"squash": squash, "pd": pd, "limit": 3, "knots": np.array([2.0, 4.0])}
        return gf.glm(formula, rows, family or gf.Poisson(), context=context, **options)

    terms = {
        "intercept": "1",
        "interactions": "0 + a * log(x) + a:b + flag + b / z",
        "scales": "center(x) + scale(z) + standardize(w) + poly(positive, 2) + poly(k, 2, raw=True)",
        "splines": "bs(x, df=4) + cr(z, df=3, constraints='center') + cc(w, df=3, constraints='center')",
        "knots": "0 + bs(x, knots=knots, degree=1, include_intercept=True) + bs(z, knots=np.quantile(z, [0.5]))",
        "bases": "C(a, base='north') + C(b, levels=['q', 'p']) + C(k, contr.SAS) + C(x > limit)",
        "contrasts": "C(a, Helmert) * C(b, Sum) + C(k, Poly) + C(x // 2, Diff)",
        "own_contrasts": "C(k, {'one': [1, 0, -1]})",
        "arithmetic": "I(x - x.mean()) + np.where(a == 'east', w^2, np.pi) + I((z > 0) & (a in ['north', 'south']))",
        "dates": "I(day >= '2024-02-01')",
        "names": "`unit price` + log(`unit price`) + gappy",
        "offset": "x + offset(z / 10)",
        "own_function": "squash(x) + pd.cut(z, [-9, 0, 9])",
        "power": "x + x**2",
        "twin_labels": "city + padded",
        "twin_condition": "I(city == 'Bern') + I(city in ['Z\u00fcrich ']) + I(padded == ' left')",
        "ill_conditioned": "I(x + 2000) + I((x + 2000)^2) + I((x + 2000)^3)",
        "aliased": "x + I(2 * x) + z",
    }
    families = {
        "gaussian": ("positive", gf.Gaussian()),
        "gamma": ("positive", gf.Gamma()),
        "exponential": ("positive", gf.Exponential(link="negative_inverse")),
        "inverse_gaussian": ("positive", gf.InverseGaussian()),
        "inverse_gamma": ("positive", gf.InverseGamma()),
        "log_normal": ("positive", gf.LogNormal()),
        "weibull": ("positive", gf.Weibull(1.5)),
        "quasi": ("positive", gf.Quasi("mu^2", link=gf.links.Power(1 / 3))),
        "own_variance": ("positive", gf.Quasi(squash, link="log")),
        "own_link": ("y", gf.Poisson(link=OwnLog())),
        "quasi_poisson": ("y", gf.QuasiPoisson(link="sqrt")),
        "negative_binomial": ("y", gf.NegativeBinomial(2.0)),
        "estimated_theta": ("y", gf.NegativeBinomial()),
        "infinite_theta": ("k", gf.NegativeBinomial()),
        "tweedie": ("y", gf.Tweedie(1.4)),
        "estimated_power": ("I(y * positive)", gf.Tweedie()),
        "quasi_binomial": ("y + k", gf.QuasiBinomial()),
        "labelled_response": ("b", gf.Binomial()),
        "separated": ("I(x > 3)", gf.Binomial()),
        "boundary": ("I(y * (x > 2))", gf.Poisson(link="identity")),
        **{link: ("flag", gf.Binomial(link)) for link in ("probit", "cloglog", "loglog", "cauchit")},
    }
    options = {
        "weights": {"weights": "w", "freq_weights": "k", "offset": "z", "exposure": "positive"},
        "ridge": {"penalty": gf.ElasticNet(0.05, 0)},
        "lasso": {"penalty": gf.ElasticNet(0.2, 1, standardize=True), "bounds": (-0.1, None)},
        "firth": {"penalty": gf.Firth()},
        "bound_held": {"bounds": {"x": (0, 0.1)}},
        "bound_free": {"bounds": gf.Inequality({"x": 1, "a[T.north]": -1}, lower=-5)},
        "not_converged": {"max_iter": 1},
    }
    X, y, plain = rows[["x", "z"]].to_numpy(), rows["y"].to_numpy(), glm("y ~ x")
    return {
        **{name: glm(f"y ~ {text}") for name, text in terms.items()},
        **{name: glm(f"{response} ~ x", family) for name, (response, family) in families.items()},
        **{name: glm("y ~ x + a", **given) for name, given in options.items()},
        **{kind.lower(): plain.robust(kind) for kind in ("HC0", "HC1", "HC2", "HC3")},
        "clustered": plain.robust(cluster="city"),
        "two_way": glm("positive ~ x", gf.Gamma()).robust("HC1", cluster=("city", "day")),
        "frame": gf.fit(rows[["x", "a"]], y, gf.Poisson(), names=["u", "v"]),
        "array": gf.fit(X, y, gf.Poisson(), intercept=False),
        "array_exposure": gf.fit(X, y, gf.Poisson(), names=["u", "v"], exposure=rows["w"], offset=rows["k"] / 9),
        "array_known": gf.Model([0.3, 0.04, 0.01], gf.Gamma(), names=["u", "v"]),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    make_rows().to_csv(FOLDER / "rows.csv", index=False)
    lines = []
    for name, model in make_models(read_rows()).items():
        model.save(FOLDER / f"{name}.json")
        assert json.loads((FOLDER / f"{name}.json").read_text())["version"] == 1
        lines.append(json.dumps({"name": name, "names": model.names, "answers": answers(name, load(name))}) + "\n")
    (FOLDER / "answers.jsonl").write_text("".join(lines))
