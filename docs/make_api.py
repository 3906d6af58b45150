"""Write api.md from the docstrings. The tests check that it is up to date."""

import dataclasses
import inspect
from pathlib import Path

import glmfast as gf
from glmfast import sklearn
from glmfast.api.path import Path as FitPath
from glmfast.api.validation import Validation
from glmfast.fitted.summary import Summary
from glmfast.many.fits import Fits

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API

Every public name, with its signature and the first lines of its docstring; `help()` gives the rest. They are in
`glmfast` unless a heading says otherwise. `python docs/make_api.py` rewrites this page.
"""
FAMILY_METHODS = ("predictor_domain", "variance", "log_density", "cdf", "cdf_below", "sf", "quantile", "sample")
ESTIMATOR_METHODS = ("fit", "predict", "predict_proba", "decision_function", "score")


def signature(value: object) -> str:
    if isinstance(value, type) and issubclass(value, Exception):
        return ""
    kept = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(kept))


def table(title: str, named: dict[str, object], fields: list[str] | None = None) -> str:
    lines = [f"## {title}", "", *([f"Attributes: {', '.join(f'`{name}`' for name in fields)}.", ""] if fields else [])]
    lines += ["| Name | What it is |", "|---|---|"]
    for name, value in named.items():
        summary = " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split()).replace("``", "`")
        lines.append(f"| `{name}{signature(value) if callable(value) else ''}` | {summary.replace('|', '&#124;')} |")
    return "\n".join(lines) + "\n"


def members(kind: type, only: tuple[str, ...] | None = None, without: type = object) -> str:
    names = [name for name in dir(kind) if not name.startswith("_") and not hasattr(without, name)]
    found = {name: inspect.getattr_static(kind, name) for name in names if only is None or name in only}
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    named = {name: value for name, value in found.items() if name not in fields and not isinstance(value, classmethod)}
    title = f"`{kind.__name__}`" + ("" if without is object else f", beyond `{without.__name__}`")
    return table(title, named, [name for name in fields if not name.startswith("_")])


def render() -> str:
    public = {name: getattr(gf, name) for name in dir(gf) if not name.startswith("_") and name != "links"}

    def classes(base: type) -> dict[str, object]:
        return {name: value for name, value in public.items() if isinstance(value, type) and issubclass(value, base)}

    return "\n".join(
        [
            INTRODUCTION,
            table("Functions", {name: value for name, value in public.items() if inspect.isfunction(value)}),
            table(
                "Models and options", {name: public[name] for name in ("Model", "ElasticNet", "Firth", "Inequality")}
            ),
            members(gf.Model),
            members(gf.Fit, without=gf.Model),
            *map(members, (Summary, Validation, FitPath, Fits, gf.Posterior)),
            table("Families", classes(gf.Family)),
            members(gf.Family, FAMILY_METHODS),
            table("Links, in `glmfast.links`", {name: getattr(gf.links, name) for name in gf.links.__all__}),
            members(gf.Link, ("name", "inverse", "derivative", "inverse_derivative", "inverse_second_derivative")),
            table("Estimators, in `glmfast.sklearn`", {name: getattr(sklearn, name) for name in sklearn.__all__}),
            members(sklearn.GLMRegressor, ESTIMATOR_METHODS),
            members(sklearn.GLMClassifier, ESTIMATOR_METHODS),
            table("Errors and warnings", classes(Exception)),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
