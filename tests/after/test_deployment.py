"""Rating tables multiply up to predictions, and maketables reads a fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests.after.cases import COUNTS, LINEAR, LOGIT, ROWS

GRID = {"age": [40, 25, 70], "dose": [0, 1.5, 3]}


def multiplied_up(rating, rows):
    product = np.full(len(rows), rating.base)
    for table in rating.values():
        cells = table if table.ndim == 1 else table.stack(future_stack=True)
        product *= cells.loc[rows.set_index(cells.index.names).index].to_numpy()
    return product


@pytest.mark.parametrize(
    "terms",
    [
        "arm * sex + ns(age, df=3) + dose + I(dose**2)",
        "0 + C(arm, Sum):log(age) + sex:log(age) + dose",
        "arm * sex * age + I(age * dose)",
    ],
)
def test_a_rating_table_multiplies_up_to_the_prediction(terms):
    fit = gf.glm(f"visits ~ {terms}", ROWS, gf.Poisson(), exposure="years")
    rows = ROWS.assign(**{name: np.random.default_rng(len(name)).choice(GRID[name], len(ROWS)) for name in GRID})
    rating = fit.rating_table(GRID)
    assert_allclose(multiplied_up(rating, rows) * rows.years, fit.predict(rows), rtol=1e-11)
    assert rating.bases == {"arm": "a", "sex": "f", "age": 40, "dose": 0} and rating["age"][40] == 1
    assert len(rating.to_frame()) == 1 + sum(table.size for table in rating.values())


def test_bands_are_shown_by_band_and_an_interaction_two_ways():
    fit = gf.glm("visits ~ cut(age, [0, 40, 60, inf]) * sex + offset(log(years))", ROWS, gf.Poisson())
    rating, ratios = fit.rating_table(), np.exp(fit.params)
    assert list(rating) == ["age", "sex", "age:sex"] and "(60,Inf]" in repr(rating)
    assert_allclose([rating.base, *rating["age"]], [ratios.iloc[0], 1, *ratios.iloc[1:3]])
    assert_allclose(rating["age:sex"], [[1, 1], [1, ratios.iloc[-2]], [1, ratios.iloc[-1]]])


def test_a_rating_table_refuses_what_is_not_one():
    with pytest.raises(ValueError, match="log or logit"):
        LINEAR.rating_table()
    with pytest.raises(ValueError, match="no variable 'height'"):
        COUNTS.rating_table({"height": [1]})
    with pytest.raises(ValueError, match="no finite value"):
        COUNTS.rating_table({"age": [0, 30]})


def test_maketables_sets_fits_side_by_side_with_their_ratios():
    fits = [LOGIT, COUNTS.robust(), gf.glm("event ~ arm", ROWS, gf.Binomial(), penalty=gf.ElasticNet(0.1))]
    table = gf.publish(*fits, ratios=True)
    text = " ".join(table.df.to_string().replace("\\n", " ").split())
    for fit in fits[:2]:
        lower, upper = np.exp(fit.conf_int().loc["arm[T.b]"])
        assert f"{np.exp(fit.params['arm[T.b]']):.3f} [{lower:.3f}, {upper:.3f}]" in text
    assert "240" in text and "visits" in text and f"{LOGIT.aic:.2f}" in text
    assert f"({LINEAR.bse['age']:.3f})" in gf.publish(LINEAR).make("tex")
    with pytest.raises(ValueError, match="log or logit"):
        gf.publish(LINEAR, ratios=True)
