"""Standardised effects, means and contrasts, against marginaleffects and emmeans and against written-out rows."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import glmfast as gf
from tests.after.cases import COUNTS, LINEAR, LOGIT, ROWS, R

FIGURES = ["effect", "se", "lower", "upper", "pvalue"]
EFFECTS = {
    "difference": lambda: LOGIT.margins("arm"),
    "ratio": lambda: LOGIT.margins("arm", scale="ratio"),
    "odds_ratio": lambda: LOGIT.margins("arm", scale="odds_ratio"),
    "unit_ratio": lambda: COUNTS.margins("age", scale="ratio"),
    "by_sex": lambda: LOGIT.margins("arm", by="sex", scale="ratio"),
    "by_region": lambda: LOGIT.margins("sex", by="region"),
    "at_ages": lambda: LOGIT.margins("sex", at={"age": [30, 60]}),
    "slope_by_sex": lambda: COUNTS.margins("age", by="sex"),
    "slope_at": lambda: COUNTS.margins("age", at={"age": [30, 60]}),
    "rate_difference": lambda: COUNTS.margins("arm"),
    "robust_ratio": lambda: LOGIT.robust("HC0").margins("arm", scale="ratio"),
}


@pytest.mark.parametrize("case", EFFECTS)
def test_effects_match_marginaleffects(case):
    found = EFFECTS[case]()[FIGURES].to_numpy(copy=True)
    if case.endswith("ratio") or case == "by_sex":  # R's are logarithms
        found[:, 1] /= found[:, 0]
        found[:, [0, 2, 3]] = np.log(found[:, [0, 2, 3]])
    assert_allclose(found, R[case], rtol=1e-5, atol=1e-9)


def test_means_match_marginaleffects_and_emmeans():
    for case, table in {
        "means": LOGIT.means("arm"),
        "means_by_sex": LOGIT.means("arm", by="sex"),
        "means_at": COUNTS.means("age", at={"age": [30, 60]}),
    }.items():
        assert_allclose(table[["mean", "se"]], np.array(R[case])[:, :2], rtol=1e-6)
    assert_allclose(LINEAR.means("arm"), R["adjusted_means"], rtol=1e-9)


@pytest.mark.parametrize("adjust", R["pairwise"])
def test_pairwise_comparisons_match_emmeans(adjust):
    table = LINEAR.means("arm").pairwise(adjust)
    assert list(table.index) == ["b - a", "c - a", "c - b"]
    assert_allclose(table, R["pairwise"][adjust], rtol=1e-6, atol=1e-9)


def test_a_dose_response_curve_matches_emmeans():
    new = pd.DataFrame({"age": [25, 40, 75], "arm": "b", "sex": "m", "dose": 1}, index=list("xyz"))
    for reference in ({"age": 50}, new.assign(age=50), new.assign(age=50).iloc[:1]):
        table = LOGIT.contrast(new, reference, scale="odds_ratio")
        assert_allclose(table, R["dose_response"], rtol=1e-6)
        assert list(table.index) == list("xyz")


def test_a_row_against_itself_is_exactly_one_and_a_missing_row_is_nan():
    new = ROWS.iloc[:3].assign(age=[50, np.nan, 60])
    table = COUNTS.robust(cluster="site").contrast(new.iloc[:1], {"age": 50}, scale="ratio")
    assert table.iloc[0, :4].tolist() == [1, 0, 1, 1]
    assert COUNTS.contrast(new, {"age": 50}).iloc[1].isna().all()


def test_the_means_of_a_lone_factor_are_its_predictions_with_their_intervals():
    fit = gf.glm("visits ~ arm", ROWS, gf.Poisson(), exposure="years")
    band = fit.predict_interval({"arm": list("abc"), "years": 1})
    assert_allclose(fit.means("arm", at={"years": 1})[["mean", "lower", "upper"]].T, band[:3], rtol=1e-10)


def test_pairs_are_the_margins_against_the_base():
    pairs = LOGIT.means("arm", by="sex", at={"dose": [0, 2]}).pairwise("none", scale="ratio")
    margins = LOGIT.margins("arm", by="sex", at={"dose": [0, 2]}, scale="ratio")
    assert_allclose(pairs.drop("c / b")[["dose", *FIGURES]], margins[["dose", *FIGURES]], rtol=1e-10)
    assert len(pickle.loads(pickle.dumps(LOGIT.means("arm"))).pairwise()) == 3


def test_streams_matrices_and_frequencies_give_the_same_effects():
    rows = ROWS.assign(male=ROWS.sex.eq("m") * 1.0, times=np.arange(len(ROWS)) % 3)
    formula, copies = "event ~ male + age + dose", rows.loc[rows.index.repeat(rows.times)]
    expected, *others = (
        gf.glm(formula, copies, gf.Binomial()),
        gf.glm(formula, pl.from_pandas(copies).lazy(), gf.Binomial()),
        gf.glm(formula, rows, gf.Binomial(), freq_weights="times"),
        gf.fit(
            copies[names := ["male", "age", "dose"]].to_numpy(), copies.event.to_numpy(), gf.Binomial(), names=names
        ),
    )
    for fit in others:
        for scale in ("difference", "ratio"):
            asked = {"at": {"dose": [0, 3]}, "by": "male", "scale": scale}
            assert_frame_equal(fit.margins("age", **asked), expected.margins("age", **asked), rtol=1e-6)
        assert_frame_equal(fit.means("male", at={"male": [0, 1]}), expected.means("male", at={"male": [0, 1]}))


def test_subgroups_add_up_over_many_chunks_in_their_declared_order():
    rows = pd.concat([ROWS] * 500).sort_values("region").reset_index(drop=True)
    rows["region"] = pd.Categorical(rows.region, ["west", "east"])
    fit = gf.glm("event ~ arm * age", rows, gf.Binomial())
    table = fit.means("arm", by=["region", "sex"]).loc["b"]
    expected = fit.predict(rows.assign(arm="b")).groupby([rows.region, rows.sex], observed=True).mean()
    assert list(zip(table.region, table.sex, strict=True)) == list(expected.index)
    assert_allclose(table["mean"], expected, rtol=1e-10)


def test_a_penalised_fit_has_effects_but_no_intervals():
    fit = gf.glm("event ~ arm + age", ROWS, gf.Binomial(), penalty=gf.ElasticNet(0.01))
    table = fit.means("arm")
    assert_allclose(table["mean"], [fit.predict(ROWS.assign(arm=arm)).mean() for arm in "abc"])
    assert table.se.isna().all() and table.pairwise().pvalue.isna().all()


def test_a_separated_level_leaves_the_other_means_their_errors():
    with pytest.warns(gf.SeparationWarning):
        fit = gf.glm("visits ~ arm", ROWS.assign(visits=ROWS.visits * (ROWS.arm != "c")), gf.Poisson())
    rest = gf.glm("visits ~ arm", ROWS[ROWS.arm != "c"], gf.Poisson())
    assert_allclose(fit.means("arm").se, [*rest.means("arm").se, np.nan], rtol=1e-6)


def test_wald_test_shows_its_estimate_and_takes_a_variable():
    test = LOGIT.wald_test("dose", alpha=0.1)
    assert_allclose([test.estimate, test.se], [LOGIT.params["dose"], LOGIT.bse["dose"]])
    assert_allclose([test.lower, test.upper], LOGIT.conf_int(0.1).loc["dose"])
    assert "90% interval" in repr(pickle.loads(pickle.dumps(test)))
    assert COUNTS.wald_test("age") == COUNTS.wald_test(["log(age)", "sex:log(age)"])
    assert LOGIT.wald_test(variable="arm") == LOGIT.wald_test(["arm", "arm:sex"])
    assert LOGIT.wald_test("arm").df == 2


def test_the_design_and_the_terms_add_up_to_the_predictor():
    new = ROWS.iloc[5:12].assign(age=lambda rows: rows.age.mask(rows.index == 7))
    design, terms, eta = (
        COUNTS.design_matrix(new),
        COUNTS.predict(new, scale="terms"),
        COUNTS.predict(new, scale="link"),
    )
    assert list(design) == list(COUNTS.names) and list(design.index) == list(new.index)
    assert_allclose(design @ COUNTS.params + np.log(new.years), eta)
    assert list(terms) == ["Intercept", "arm", "sex", "log(age)", "sex:log(age)", "offset"]
    assert_allclose(terms.sum(axis=1, skipna=False), eta)
    assert_allclose(terms["log(age)"], COUNTS.params["log(age)"] * np.log(new.age))
    assert gf.Model([1, 2], gf.Poisson()).predict([[3.0]], scale="terms").tolist() == [[1, 6]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LOGIT.margins("arm", at={"agee": 3}), "Did you mean 'age'"),
        (lambda: LOGIT.margins("age", at={"arm": "z"}), "its levels are"),
        (lambda: LOGIT.margins("arm", at={"arm": "a"}), "cannot be compared"),
        (lambda: LOGIT.margins("arm", at={"age": "old"}), "finite numbers"),
        (lambda: LOGIT.margins("arm", by="nowhere"), "no column 'nowhere'"),
        (lambda: LOGIT.margins(scale="log"), "scale must be"),
        (lambda: COUNTS.margins(scale="odds_ratio"), "probabilities"),
        (lambda: LOGIT.means("region"), "no variable 'region'"),
        (lambda: LOGIT.means("arm").pairwise("scheffe"), "adjust must be"),
        (lambda: LOGIT.contrast(ROWS[:3], ROWS[:2]), "one row, or one for each"),
        (lambda: LOGIT.contrast(ROWS[:3], {"agee": 1}), "Did you mean 'age'"),
        (lambda: LOGIT.wald_test(variable="height"), "No term reads"),
    ],
)
def test_bad_requests_say_what_is_wrong(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("groupings", ["| firm", "| firm:year + year", "+ year + (1 + x | firm) + (1 | year)"])
def test_effects_beside_groupings_are_those_of_the_predictions(groupings):
    rng, n_rows = np.random.default_rng(3), 600
    table = pd.DataFrame({"x": rng.normal(size=n_rows), "year": rng.integers(3, size=n_rows)})
    table["firm"] = np.char.add("f", np.minimum(rng.geometric(0.1, n_rows), 40).astype(str))
    table["y"], table["w"] = rng.poisson(np.exp(0.3 * table.x + table.year % 2)), rng.integers(3, size=n_rows)
    with warnings.catch_warnings(action="ignore"):  # of dropped levels, and of the interval that they leave out
        fit = gf.glm(f"y ~ x {groupings}", table, gf.Poisson(), freq_weights="w")
        kept = table[(table.w > 0) & fit.fittedvalues.notna()]
        above, below = (fit.predict(kept.assign(x=kept.x + step)) for step in (1e-5, -1e-5))
        assert fit.margins("x").effect.item() == pytest.approx(np.average(above - below, weights=kept.w) / 2e-5)
        if "(1 | year)" in groupings:  # to set it changes a grouping too
            expected = np.average(fit.predict(kept.assign(year=1)), weights=kept.w)
            assert fit.means("year", at={"year": [1]})["mean"].item() == pytest.approx(expected)
