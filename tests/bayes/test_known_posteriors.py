"""Eight posteriors under the default priors, integrated on dense tensor grids to within 0.0004 posterior sd.

cases/make.py works them out again by importance sampling, and agrees within 0.002 sd.
clot.csv holds the clotting times of Hurn et al. (1945), in McCullagh and Nelder (1989); the other data are simulated.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

import glmfast as gf

FOLDER = Path(__file__).parent / "cases"
CASES = json.loads((FOLDER / "cases.json").read_text())


def check(case, **options):
    family = getattr(gf, case["family"].title().replace("_", ""))(link=case["link"])
    table, expect = pd.read_csv(FOLDER / case["data"]), case["expect"]
    post = gf.bayes_glm(case["formula"], table, family, weights=case["weights"], offset=case["offset"], **options)
    want = pd.DataFrame(expect["fixed"] | ({"precision": expect["precision"]} if expect["precision"] else {})).T
    got = pd.concat([post.summary_fixed, post.summary_hyperpar])
    assert list(got.index) == list(want.index)
    assert (got[want.columns] - want).abs().div(want["sd"], axis=0).to_numpy().max() < 0.02
    assert post.log_marginal_likelihood == pytest.approx(expect["log_marginal_likelihood"], abs=0.05)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_default_strategy(case):
    check(case)


@pytest.mark.filterwarnings("ignore::glmfast.ConvergenceWarning")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_laplace_alone(case):
    check(case, strategy="laplace")
