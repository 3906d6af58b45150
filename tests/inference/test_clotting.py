"""The clotting model against R 4.5: stats, and the sandwich estimates. Per-row figures are of the first five rows."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests.clotting import TABLE

R = {
    "resid_deviance": [-0.0400834891, 0.0864111832, 0.0490089605, 0.0290499199, -0.0384659462],
    "resid_pearson": [-0.0395497256, 0.0889178649, 0.0498128351, 0.0293318976, -0.0379743256],
    "resid_working": [0.000321911396, -0.00166938365, -0.0012450989, -0.000862635936, 0.00135304727],
    "resid_response": [-4.85904137, 4.73611126, 1.99286864, 0.997361898, -1.06577903],
    "leverage": [0.897852248, 0.130425799, 0.111123403, 0.115740846, 0.128495896],
    "cooks_distance": [15.8000151, 0.160085342, 0.0409664578, 0.0149496542, 0.0286387347],
    "bse_hc0": [0.000671139754, 0.00119703958, 0.000286420348, 0.000531980267],
    "bse_hc1": [0.000761000951, 0.0013573153, 0.000324770148, 0.000603208924],
    "bse_hc3": [0.00546132703, 0.00808988409, 0.00164679775, 0.00245169],
    "bse_cluster": [0.000711851207, 0.000663233281, 0.000303794656, 0.000369442077],
    "profile": [
        [-0.0182358564, -0.0148422211],
        [-0.0106268654, -0.00404793039],
        [0.0145870585, 0.0161050749],
        [0.00681681176, 0.00969935515],
    ],
    "anova": [1.07728411, 6.33096266, 0.271019259],
    "drop1": [0.30042073],
}
FIT = gf.glm("time ~ lot * log(conc)", pd.DataFrame(TABLE, index=range(100, 118)), gf.Gamma())


@pytest.mark.parametrize("kind", ["deviance", "pearson", "working", "response"])
def test_residuals_match_and_carry_the_index(kind):
    assert_allclose(FIT.residuals(kind).loc[100:104], R[f"resid_{kind}"], rtol=1e-7)


@pytest.mark.parametrize("name", ["leverage", "cooks_distance"])
def test_influence(name):
    assert_allclose(getattr(FIT, name)().loc[100:104], R[name], rtol=1e-7)


def test_sandwiches():
    for k in (0, 1, 3):
        assert_allclose(FIT.robust(f"HC{k}").bse, R[f"bse_hc{k}"], rtol=1e-7)
    assert_allclose(FIT.robust("HC0", cluster="conc").bse, R["bse_cluster"], rtol=1e-7)


def test_profile_intervals():
    assert_allclose(FIT.conf_int(method="profile"), R["profile"], rtol=1e-7)
    one = FIT.conf_int(method="profile", names="log(conc)")
    assert list(one.index) == ["log(conc)"]
    assert_allclose(one, R["profile"][2:3], rtol=1e-7)


def test_deviance_tables():
    anova, drop1 = FIT.anova(), FIT.drop1()
    assert (list(anova.index), list(drop1.index)) == (["lot", "log(conc)", "lot:log(conc)"], ["lot:log(conc)"])
    assert_allclose(anova["deviance"], R["anova"], rtol=1e-7)
    assert_allclose(drop1["deviance"], R["drop1"], rtol=1e-7)
    assert list(anova["residual_df"]) == [16, 15, 14]
