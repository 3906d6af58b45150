"""Run the examples in the README, the docs and the docstrings, and build the site."""

import doctest
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import glmfast

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# An example, and what it prints if a block of text comes next.
BLOCK = re.compile(r"^```python\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)
MODULES = [
    module.name for module in pkgutil.walk_packages(glmfast.__path__, "glmfast.") if "_native" not in module.name
]
RESULTS = [
    "Fit", "Model", "Posterior", "api.path.Path", "api.validation.Validation", "bayes.marginal.Marginal",
    "export.rating.RatingTable", "fitted.rendering.Summary", "inference.bands.Band", "inference.means.Means",
    "inference.ranges.PredictorRange", "inference.wald.HypothesisTest", "many.fits.Fits",
    "many.resampling.Bootstrap", "sklearn.GLMClassifier", "sklearn.GLMRegressor",
]  # fmt: skip


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run_and_print_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "__main__"}
    for code, shown in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(code, page.name, "exec"), namespace)
        printed = [line.rstrip() for line in capsys.readouterr().out.splitlines()]
        assert not shown or printed == shown.splitlines()


def test_the_readme_shows_what_its_first_example_prints():
    assert "Estimate" in BLOCK.search(PAGES[0].read_text("utf-8"))[2]


@pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning")
def test_the_readmes_call_for_each_kind_of_model_fits():
    rng, n = np.random.default_rng(0), 400
    numbers = "dist", "x", "z", "age", "lon", "lat", "income", "share", "cost"
    table = {name: rng.uniform(0.1, 0.9, n) for name in numbers}
    table |= {name: rng.choice(list("abc"), n) for name in ["exporter", "importer", "year", "school", "area", "mode"]}
    table |= {name: rng.negative_binomial(3, 0.3, n) * (rng.random(n) < 0.7) for name in ("trade", "claims", "visits")}
    table["y"] = rng.random(n) < table["x"]
    calls = re.findall(r"^\|.*? \| `(gf\..*?)`", PAGES[0].read_text("utf-8"), re.MULTILINE)
    assert len(calls) == 8
    for call in calls:
        model = eval(call.replace(r"\|", "|"), {"gf": glmfast, "table": table})
        assert np.isfinite(model.predict(table)).all(axis=None), call


def test_the_readmes_links_resolve():
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", PAGES[0].read_text("utf-8"))
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_the_changelog_begins_with_this_version():
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)[1] == glmfast.__version__


def test_docstring_examples_hold():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The HTML of each entry of the API reference, by its path. The build fails on a broken link or docstring."""
    pytest.importorskip("mkdocstrings")
    site = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", site]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    pages = "".join(page.read_text("utf-8") for page in (site / "api").glob("*.html"))
    return dict(re.findall(r'<h\d id="glmfast\.([\w.]+)"(.*?)(?=<h\d|</article>)', pages, re.DOTALL))


def test_the_reference_has_every_public_name_and_member(reference):
    names = set(glmfast.__all__) - {"__version__", "links"}
    names |= {f"Family.{name}" for name in ("variance", "deviance", "log_density", "cdf", "quantile", "sample")}
    for module in "links", "plots", "sklearn":
        names |= {f"{module}.{name}" for name in importlib.import_module(f"glmfast.{module}").__all__}
    assert names - {"links.Link"} - set(reference) == set()  # that one is also glmfast.Link
    assert [path for path in reference if re.search(r"\._[a-z]", path)] == []

    missing = []
    for path in RESULTS:
        ours = [base for base in pkgutil.resolve_name(f"glmfast.{path}").__mro__ if "glmfast." in base.__module__]
        members = {name for base in ours for name in vars(base) if not re.match(r"_|set_\w+_request|from_table", name)}
        attributes = re.findall(r"\w+", " ".join(re.findall(r"<b><code>(.*?)</code>", reference[path])))
        missing += [f"{path}.{name}" for name in members - set(attributes) if f"{path}.{name}" not in reference]
    assert missing == []
