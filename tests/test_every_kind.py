"""Every public method of `Fit`, on every kind of fit, either works or says why it does not.

A new kind of fit is a line in KINDS. A new method needs a line in CALLS only if it takes arguments.
"""

import pickle
import re
import warnings
from functools import cache, partial
from pathlib import Path
from traceback import extract_tb

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmfast as gf

PACKAGE = Path(gf.__file__).parent


def _table():
    rng, n = np.random.default_rng(0), 240
    (x, z), g, h = rng.uniform(-1, 1, (2, n)), np.arange(n) % 20, rng.integers(0, 6, n)
    eta = (
        0.8 + 0.5 * x + rng.normal(0, 0.5, (2, 20))[0, g] + rng.normal(0, 0.5, 20)[g] * x + np.linspace(-0.4, 0.4, 6)[h]
    )
    columns = {"x": x, "z": z, "g": g, "h": h, "f": rng.choice(list("abc"), n), "count": rng.poisson(np.exp(eta))}
    columns |= {"size": rng.gamma(5, np.exp(eta) / 5), "share": rng.beta(2 + x, 2), "flag": rng.logistic(eta) > 0.8}
    grade = pd.cut(rng.logistic(eta), [-np.inf, 0, 1.5, np.inf], labels=["low", "mid", "high"])
    return pd.DataFrame(columns | {"grade": grade, "visits": columns["count"] * (rng.random(n) < 0.7)})


TABLE = _table()
NEW = TABLE.head(6)
# The response, any further terms, the family, and any other arguments.
KINDS = {
    "plain": ("count", "", gf.Poisson(), {}),
    "quasi": ("count", "", gf.QuasiPoisson(), {}),
    "shape": ("count", "", gf.NegativeBinomial(), {}),
    "ridge": ("count", "", gf.Poisson(), {"penalty": gf.ElasticNet(0.01, 0.0)}),
    "firth": ("flag", "", gf.Binomial(), {"penalty": gf.Firth()}),
    "bounded": ("count", "", gf.Poisson(), {"bounds": {"x": (None, 0.1)}}),
    "absorbed": ("count", "| g", gf.Poisson(), {}),
    "absorbed twice": ("flag", "| g + h", gf.Binomial(), {}),
    "quadrature": ("count", "+ (1 | g)", gf.Poisson(), {}),
    "slopes": ("size", "+ (x | g)", gf.Gamma("log"), {}),
    "crossed": ("count", "+ (1 | g) + (1 | h)", gf.NegativeBinomial(), {}),
    "reml": ("size", "+ (x || g)", gf.Gaussian(), {}),
    "smooth": ("count", "+ s(share, k=5)", gf.Poisson(), {}),
    "smooth and random": ("size", "+ s(share, k=5) + (1 | g)", gf.Gamma("log"), {}),
    "multinomial": ("grade", "", gf.Multinomial(), {}),
    "ordinal": ("grade", "", gf.Ordinal(), {}),
    "beta": ("share", "", gf.Beta(), {}),
    "inflated": ("visits", "", gf.ZeroInflated(gf.Poisson()), {"zero": "~ x"}),
    "hurdle": ("visits", "", gf.Hurdle(gf.NegativeBinomial()), {}),
    "dispersion": ("size", "", gf.Gamma("log"), {"dispersion": "~ x"}),
}
RESIDUALS = "response", "working", "pearson", "deviance", "standardised", "quantile"


def _others_read_by(fit):
    return {
        name: NEW[name][0] for name in re.findall(r"\w+", fit.formula.partition("~")[2]) if name in NEW and name != "x"
    }


# By the method's name, with a word after it for a further call. Each takes the bound method, and a smaller fit.
CALLS = {
    "add1": lambda call, _: call("z"),
    "bootstrap": lambda call, _: call(4).bse,
    "conf_int profile": lambda call, _: call(method="profile", names=call.__self__.names[-1]),
    "contrast": lambda call, _: call(NEW, NEW.assign(x=0.0)),
    "design_matrix": lambda call, _: call(NEW),
    "lr_test": lambda call, smaller: call(smaller()).pvalue,
    "means": lambda call, _: call("f").pairwise(),
    "plot_effect": lambda call, _: call("x"),
    "predict": lambda call, _: call(NEW),
    "predict link": lambda call, _: call(NEW, scale="link"),
    "predict terms": lambda call, _: call(NEW, scale="terms"),
    "predict_interval": lambda call, _: call(NEW).upper,
    "predict_interval observation": lambda call, _: call(NEW, "observation").upper,
    "predictor_range new": lambda call, _: call(NEW),
    **{f"residuals {kind}": partial(lambda kind, call, _: call(kind), kind) for kind in RESIDUALS},
    "robust": lambda call, _: call().bse,
    "robust clusters": lambda call, _: call(cluster="h").pvalues,
    "save": lambda call, _: None,  # test_a_saved_fit_has_the_same_figures has it
    "summary": lambda call, _: (str(call()), call().to_html(), call().to_latex(), call().to_frame()),
    "update": lambda call, _: call("+ z").params,
    "valid_interval": lambda call, _: tuple(call("x", _others_read_by(call.__self__))),
    "validate": lambda call, _: call(TABLE).deviance,
    "wald_test": lambda call, _: call(call.__self__.names[-1]).pvalue,
}
PUBLIC = [name for name in dir(gf.Fit) if not name.startswith("_")]


@cache
def fitted(kind, fixed="x + f"):
    response, terms, family, options = KINDS[kind]
    with warnings.catch_warnings(action="ignore", category=gf.BoundaryWarning):
        return gf.glm(f"{response} ~ {fixed} {terms}", TABLE, family, **options)


def is_refusal(error):
    """Whether the package raised the error on purpose, and in sentences."""
    place = extract_tb(error.__traceback__)[-1]
    ours = PACKAGE in Path(place.filename).parents and place.line.startswith("raise ")
    return ours and bool(re.fullmatch(r"(\S+ ){5,}\S+[.?]", str(error), re.DOTALL))


def attempt(fit, kind, label):
    """The result, or None for a refusal that gives its reason."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            found = getattr(fit, label.split()[0])
            if label in CALLS:
                return CALLS[label](found, partial(fitted, kind, "x"))
            return found() if callable(found) and hasattr(found, "__self__") else found
    except (ValueError, TypeError) as error:
        if not is_refusal(error):
            raise
    finally:
        if label.startswith("plot"):
            pytest.importorskip("matplotlib.pyplot").close("all")


@pytest.mark.parametrize("label", sorted({*PUBLIC, *CALLS}))
@pytest.mark.parametrize("kind", KINDS)
def test_a_method_works_or_says_why_not(kind, label):
    fit = fitted(kind)
    result = attempt(fit, kind, label)
    if label.split()[0] in ("fittedvalues", "residuals", "leverage", "simulate") and result is not None:
        assert len(result) == len(TABLE) and not pd.isna(result).all(axis=None)
    if not label.startswith("plot"):
        attempt(pickle.loads(pickle.dumps(fit)), kind, label)


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_fit_has_the_same_figures(kind, tmp_path):
    fit = fitted(kind)
    fit.save(tmp_path / "fit.json")
    loaded = gf.load(tmp_path / "fit.json")
    assert fit.converged and str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.predict(TABLE), fit.fittedvalues, rtol=1e-7)
    for name in ("effects", "variances"):
        own, other = getattr(fit, name), getattr(loaded, name)
        assert own.keys() == other.keys() and all(own[key].equals(other[key]) for key in own)
