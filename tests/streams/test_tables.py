"""Every kind of lazy table gives what the same rows give in memory."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests.streams.tables import KINDS, assert_same_fit, claims, computed, lazy

FORMULA = "count ~ region * log(age) + C(power)"


@pytest.fixture(params=KINDS)
def stream(request, tmp_path):
    return lambda table: lazy(request.param, table, tmp_path)


@pytest.fixture(scope="module", params=KINDS)
def fits(request, tmp_path_factory):
    table = claims(gaps=True)
    data = lazy(request.param, table, tmp_path_factory.mktemp("claims"))
    return (
        [gf.glm(FORMULA, each, gf.Poisson(), weights="weight", exposure="years") for each in (data, table)],
        data,
        table,
    )


def test_fit_and_summary(fits):
    (found, expected), _, _ = fits
    assert_same_fit(found, expected)
    assert "region[T.west]" in found.names
    assert_allclose([found.llf, found.null_deviance], [expected.llf, expected.null_deviance], rtol=1e-10)
    assert str(found.summary()).splitlines()[4:-3] == str(expected.summary()).splitlines()[4:-3]
    assert found.record.data.n_dropped == expected.record.data.n_dropped > 0
    assert pickle.loads(pickle.dumps(found)).aic == found.aic


@pytest.mark.parametrize(
    "figure",
    [
        lambda fit: fit.robust("HC3").bse,
        lambda fit: fit.robust(cluster="broker").bse,
        lambda fit: fit.robust(cluster=["broker", "power"]).cov_params(),
        lambda fit: fit.anova()["deviance"],
        lambda fit: fit.drop1()["deviance"],
        lambda fit: fit.predictor_range()[:2],
    ],
    ids=["HC3", "clustered", "two-way", "anova", "drop1", "range"],
)
@pytest.mark.filterwarnings("ignore:The standard error of .* is NaN")  # power is both a term and a way of clustering
def test_inference(fits, figure):
    assert_allclose(*map(figure, fits[0]), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(
    "figure", [lambda fit: fit.fittedvalues, lambda fit: fit.residuals("deviance"), gf.Fit.leverage]
)
def test_figures_by_row_carry_the_rows_places(fits, figure):
    found, expected = (computed(figure(fit)) for fit in fits[0])
    pd.testing.assert_series_equal(found, expected, rtol=1e-9, check_index_type=False)


def test_predictions_for_a_lazy_table(fits):
    (found, expected), data, table = fits
    pd.testing.assert_series_equal(computed(found.predict(data)), expected.predict(table), check_index_type=False)
    assert_allclose(
        computed(found.predict(data, scale="link", exposure=1)), expected.predict(table, scale="link", exposure=1)
    )


def test_what_needs_the_rows_in_memory_says_so(fits):
    with pytest.raises(ValueError, match="in memory"):
        fits[0][0].bootstrap(10)
    with pytest.raises(TypeError, match="name of a column"):
        fits[0][0].robust(cluster=np.arange(3000))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (
            "cost ~ scale(age) + center(years) + standardize(power) + I(scale(age, center=False)**2)",
            gf.Gamma(link="log"),
        ),
        ("cost ~ poly(age, 3) + poly(scale(years), 2):region", gf.Gaussian()),
        ("count ~ bs(age, df=5) + cr(cost, df=4, constraints='center')", gf.Poisson()),
        ("count ~ 0 + bs(age, knots=[30, 50]) + cr(years, knots=[1]) + bs(cost, df=3)", gf.Poisson()),
        ("claimed ~ C(region, Sum) + C(center(age) > 0) + offset(log(years))", gf.Binomial(link="cloglog")),
        ("count + power ~ 0 + region + np.minimum(age, 60)", gf.Binomial()),
        ("cost ~ . - broker", gf.Gamma()),
        ("power ~ 1", gf.Poisson()),
    ],
)
def test_formulas(stream, formula, family):
    table = claims(gaps=True)
    found, expected = gf.glm(formula, stream(table), family), gf.glm(formula, table, family)
    assert_same_fit(found, expected)
    assert found.record.encoder.variables == expected.record.encoder.variables
    assert_allclose(found.predict(table[:50]), expected.predict(table[:50]), rtol=1e-9)
    assert_allclose(found.llf, expected.llf, rtol=1e-9)


def test_an_estimated_shape(stream):
    table = claims().assign(count=lambda t: np.random.default_rng(1).poisson(t.cost))
    found, expected = (gf.glm("count ~ age", each, gf.NegativeBinomial()) for each in (stream(table), table))
    assert_allclose([*found.params, found.llf], [*expected.params, expected.llf], rtol=1e-8)


def test_aliasing(stream):
    table = claims().assign(months=lambda t: 12 * t.years)
    with pytest.warns(gf.AliasedWarning, match="months"):
        assert_same_fit(
            *(gf.glm("count ~ years + months + age", each, gf.Poisson()) for each in (stream(table), table))
        )


def test_separation(stream):
    table = claims()
    table.loc[table.region == "west", "count"] = 0
    with pytest.warns(gf.SeparationWarning, match="west"):
        found, expected = (gf.glm("count ~ age + region", each, gf.Poisson()) for each in (stream(table), table))
    assert found.separated and np.isnan(found.bse.iloc[-1])
    assert_allclose([found.params[:-1], found.bse[:-1]], [expected.params[:-1], expected.bse[:-1]], rtol=1e-9)


def test_a_maximum_on_the_boundary(stream):
    rng = np.random.default_rng(2)
    x = rng.uniform(size=1000)
    table = pd.DataFrame({"x": x, "y": rng.random(1000) < 0.2 + 1.2 * x})
    with pytest.warns(gf.BoundaryWarning):
        found, expected = (gf.glm("y ~ x", each, gf.Binomial(link="log")) for each in (stream(table), table))
    assert found.on_boundary
    assert_allclose(found.params, expected.params, rtol=1e-9)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("count", -1, "y is -1"), ("age", 0, r"log\(age\)"), ("years", 0, "exposure"), ("weight", -1, "weights")],
)
@pytest.mark.parametrize(
    ("kind", "place"),
    [("parquet", r"row 1213 of \S*part-4"), ("polars", "row 2900 of the query"), ("dask", "row 1213 of partition 4")],
)
def test_a_bad_value_names_its_place(kind, place, column, value, message, tmp_path):
    table = claims(gaps=True)
    table.loc[2900, ["age", "region", "weight"]] = 40, "east", 1
    table.loc[2900, column] = value
    with pytest.raises(ValueError, match=f"{message}.*{place}"):
        gf.glm(FORMULA, lazy(kind, table, tmp_path), gf.Poisson(), weights="weight", exposure="years")


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("bs(age, knots=np.quantile(age, [0.5]))", "depends on the other rows"),
        ("I(age - age.mean())", "depends on the other rows"),
        ("np.cumsum(age)", "depends on the other rows"),
        ("poly(power, 8)", "distinct values, which is 8"),
        ("agee", "Did you mean 'age'"),
    ],
)
def test_what_cannot_be_learnt_exactly_is_refused(stream, term, message):
    with pytest.raises(ValueError, match=message):
        gf.glm(f"count ~ {term}", stream(claims()), gf.Poisson())


def test_the_callers_function_of_single_rows(stream):
    def capped(values):
        return values.clip(upper=limit)

    table, limit = claims(), 60
    data = stream(table)
    assert_same_fit(
        gf.glm("count ~ capped(age)", data, gf.Poisson()), gf.glm("count ~ capped(age)", table, gf.Poisson())
    )


def test_a_table_with_no_complete_row(stream):
    with pytest.raises(ValueError, match="no rows to fit"):
        gf.glm("count ~ scale(age)", stream(claims().assign(age=np.nan)), gf.Poisson())


def test_numbers_held_as_text_are_refused(stream):
    with pytest.raises(ValueError, match="numbers as text"):
        gf.glm("count ~ power", stream(claims().astype({"power": str})), gf.Poisson())


def test_a_declared_order_of_levels_is_kept(tmp_path):
    table = claims().astype({"region": pd.CategoricalDtype(["south", "unused", "west", "north", "east"])})
    for kind in ("parquet", "filtered", "dask"):
        assert_same_fit(*(gf.glm(FORMULA, each, gf.Poisson()) for each in (lazy(kind, table, tmp_path), table)))


def test_progress_shows_the_pass_and_the_deviance(stream, capsys):
    data = stream(claims())
    gf.glm("count ~ age", data, gf.Poisson())
    assert capsys.readouterr().err == ""
    fit = gf.glm("count ~ age", data, gf.Poisson(), progress=True)
    shown = capsys.readouterr().err
    assert "pass" in shown and f"deviance={int(fit.deviance)}" in shown


@pytest.mark.parametrize("kind", KINDS)
def test_untidy_labels_and_frequencies_mean_what_they_do_in_memory(kind, tmp_path):
    table = claims()
    untidy = table.assign(
        **{name: table[name].mask(table.index % 3 == 0, table[name] + " ") for name in ("region", "broker")}
    )
    formula = "count ~ region + scale(power) + poly(cost, 2) + bs(age, knots=[40])"
    found = gf.glm(formula, lazy(kind, untidy, tmp_path), gf.Poisson(), freq_weights="weight")
    expected = gf.glm(formula, table, gf.Poisson(), freq_weights="weight")
    assert_same_fit(found, expected)
    assert_allclose(found.robust(cluster="broker").bse, expected.robust(cluster="broker").bse, rtol=1e-8)
