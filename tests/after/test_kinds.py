"""The calls after the fit, on absorbed effects, random effects, smooths and several predictors."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose

import glmfast as gf
from tests.after.cases import ROWS
from tests.after.test_sql import check

RNG = np.random.default_rng(0)
TABLE = pd.concat([ROWS] * 3, ignore_index=True).assign(ward=RNG.integers(8, size=720), month=RNG.uniform(0, 12, 720))
TABLE["site"] = TABLE.site.str[:2] + "'s"
WARDS = RNG.normal(0, 0.5, (2, 8))[:, TABLE.ward]
TABLE["visits"] = RNG.poisson(TABLE.years * np.exp(1 + np.sin(TABLE.age / 12) + WARDS[0] + WARDS[1] * TABLE.dose / 4))
KINDS = {
    "absorbed": "arm + log(age) | ward",
    "absorbed twice": "arm + log(age) | ward + site:sex",
    "random": "arm + log(age) + (1 | ward)",
    "random slopes": "arm + log(age) + (1 + dose | ward) + (1 | site:sex)",
    "smooth": "arm + s(age) + s(month, bs='cc', k=5) + s(dose, by=sex, k=4) + sex",
    "tensor": "arm + te(age, dose, k=4)",
    "smooth and random": "arm + s(age) + (1 | ward)",
    "smooth and absorbed": "arm + s(age) | ward",
}


@pytest.fixture(scope="module", params=KINDS)
def fit(request):
    return gf.glm(f"visits ~ {KINDS[request.param]}", TABLE, gf.Poisson(), exposure="years")


def test_the_sql_matches_predict(fit):
    odd = TABLE[:5].assign(age=[5, 110, 50, 50, 50], month=[-7, 30, 1, 1, 1], ward=[0, 1, 99, None, 2])
    rows = pd.concat([TABLE[:12], odd.astype({"ward": "Int64"})], ignore_index=True)
    check(fit, rows)
    check(fit, rows, unseen="base")


def test_the_rating_table_multiplies_up(fit):
    grid = {"age": [30, 60], "dose": [0.0, 2.0], "month": [1, 7]}
    rows = TABLE[:40].assign(**{name: np.random.default_rng(len(name)).choice(grid[name], 40) for name in grid})
    rating = fit.rating_table({name: values for name, values in grid.items() if name in fit.formula})
    product = rating.base * rows.years
    for table in rating.values():
        cells = table if table.ndim == 1 else table.stack(future_stack=True)
        product *= cells.loc[rows.set_index(cells.index.names).index].to_numpy()
    assert_allclose(product, fit.predict(rows), rtol=1e-10)
    assert len(rating.to_frame()) > 4 and repr(rating)


def test_validation_and_terms_follow_predict(fit):
    rows = TABLE[::2]
    result, mu = fit.validate(rows), fit.predict(rows)
    assert_allclose(result.deviance, gf.Poisson().deviance(rows.visits, mu))
    assert_allclose(result.null_deviance, gf.glm("visits ~ 1", rows, gf.Poisson(), exposure="years").deviance)
    assert_allclose(result.by("ward").expected, mu.groupby(rows.ward).sum())
    assert_allclose(fit.predict(rows, scale="terms").sum(axis=1), np.log(mu), atol=1e-12)
    assert list(fit.design_matrix(rows)) == list(fit.names)


def test_a_rate_ratio_is_that_of_the_coefficient(fit):
    expected = np.exp([fit.params["arm[T.b]"], *fit.conf_int().loc["arm[T.b]"]])
    figures = ["effect", "lower", "upper"]
    assert_allclose(fit.margins("arm", scale="ratio")[figures].iloc[0], expected)
    assert_allclose(fit.contrast(TABLE[:2].assign(arm="b"), {"arm": "a"}, scale="ratio")[figures].iloc[1], expected)
    assert f"{expected[0]:.3f}" in gf.publish(fit, ratios=True).df.to_string()


def test_update_keeps_the_kind(fit):
    expected = gf.glm(fit.formula.replace("arm", "region"), TABLE, gf.Poisson(), exposure="years")
    assert_allclose(fit.update("- arm + region").fittedvalues, expected.fittedvalues, rtol=1e-4)


def test_update_removes_a_smooth_a_random_effect_and_an_absorbed_one():
    for terms, change in (("s(age, k=5)", "- s(age)"), ("(1 | ward)", "- (1|ward)"), ("1 | ward", "- ward")):
        assert not {"age", "ward"} & set(
            gf.glm(f"visits ~ arm + {terms}", TABLE, "poisson").update(change).record.encoder.variables
        )


def test_a_mean_that_rests_on_absorbed_effects_has_no_interval():
    absorbed, dummies = (gf.glm(f"visits ~ arm {terms}", TABLE, "poisson") for terms in ("| ward", "+ C(ward)"))
    with pytest.warns(UserWarning, match="depends on the absorbed effects"):
        table = absorbed.means("arm")
    assert_allclose(table["mean"], dummies.means("arm")["mean"])
    assert table.se.isna().all()
    assert_allclose(table.pairwise(scale="ratio"), dummies.means("arm").pairwise(scale="ratio"), rtol=1e-5)


def test_a_level_that_absorbed_effects_leave_undetermined_has_no_effect_to_show():
    rows = TABLE.assign(arm=TABLE.arm.mask(TABLE.ward == 0, "d"), size=TABLE.ward**2)
    with pytest.warns(gf.AliasedWarning):
        fit = gf.glm("visits ~ arm + size | ward", rows, "poisson")
    with pytest.warns(UserWarning, match="cannot tell"):
        assert fit.margins("size", scale="ratio").effect.isna().all()
    with pytest.warns(UserWarning, match="cannot tell"):
        table = fit.contrast(rows[rows.ward == 1][:2].assign(arm=["b", "d"]), {"arm": "a"}, scale="ratio")
    assert_allclose(table.effect, [np.exp(fit.params["arm[T.b]"]), np.nan])
    assert list(fit.predict(rows, scale="terms")) == ["arm", "size", "| ward"]


ZEROS = TABLE.assign(visits=TABLE.visits * (RNG.random(720) < 0.9 - TABLE.dose / 20) * RNG.integers(1, 4, 720))
COUNT_FAMILIES = gf.Poisson(), gf.NegativeBinomial(), gf.NegativeBinomial(2)


@pytest.mark.parametrize(
    ("response", "family", "given", "parts"),
    [
        *(
            ("visits", zeros(count), {"zero": "~ dose + sex", "exposure": "years"}, [None, "mean", "zero"])
            for zeros in (gf.ZeroInflated, gf.Hurdle)
            for count in COUNT_FAMILIES
        ),
        ("cost", gf.Gamma("log"), {"dispersion": "~ sex"}, [None, "dispersion"]),
        ("I(years / 4)", gf.Beta(), {}, [None]),
        ("arm", gf.Multinomial(), {}, ["a", "c"]),
        ("arm", gf.Multinomial(), {"penalty": gf.ElasticNet(0.01, 0)}, ["a"]),
        ("cut(cost, [0, 30, 60, inf])", gf.Ordinal(), {}, ["(0,30]", "(30,60]", "(60,Inf]"]),
        ("cut(cost, [0, 30, 60, inf])", gf.Ordinal("probit"), {}, ["(30,60]"]),
    ],
)
def test_the_sql_of_several_predictors_matches_predict(response, family, given, parts):
    fit = gf.glm(f"{response} ~ region + log(age)", ZEROS, family, **given)
    for part in parts:
        check(fit, ZEROS[:12], part=part)
    assert np.isnan(check(fit, ZEROS[:2].assign(region=["north", "east"]), part=parts[0])[0])


def test_several_predictors_have_a_rating_table_only_for_a_plain_mean():
    fit = gf.glm("cost ~ arm + age", TABLE, gf.Gamma("log"), dispersion="~ sex + age")
    rating = fit.rating_table({"age": [30, 50]})
    assert_allclose(
        rating.base * rating["arm"]["b"] * rating["age"][50], fit.predict({"arm": "b", "age": 50, "sex": "m"})
    )
    assert fit.wald_test(variable="age") == fit.wald_test(["age", "dispersion~age"])
    with pytest.raises(ValueError, match="no rating table"):
        gf.glm("arm ~ age", TABLE, gf.Multinomial()).rating_table()


def test_a_curve_is_that_of_an_average_level_and_exposures_leave_the_effects_out(fit):
    ax = fit.plot_effect("age", at={"arm": "a"})
    age, drawn = ax.lines[-1].get_data()
    plt.close(ax.figure)
    if fit.record.encoder.groupings:
        new = {"age": age, "arm": "a", "dose": 0, "sex": "f", "site": "new", "ward": -1, "years": 1}
        assert_allclose(drawn, fit.predict(new, unseen="base"))
    plain = gf.glm(fit.formula.replace("~", "~ offset(log(years)) +"), TABLE, gf.Poisson())
    assert_allclose(plain.relativities().exposure["arm"], TABLE.groupby("arm").years.sum())


@pytest.mark.parametrize("effects", ["known", "none", "average"])
def test_random_effects_are_validated_as_they_are_predicted_also_from_a_stream(effects):
    fit = gf.glm(f"visits ~ {KINDS['random']}", TABLE, gf.Poisson(), exposure="years")
    expected = gf.Poisson().deviance(TABLE.visits, fit.predict(TABLE, effects=effects))
    for rows in (TABLE, pl.from_pandas(TABLE).lazy()):
        assert_allclose(fit.validate(rows, effects=effects).deviance, expected)
