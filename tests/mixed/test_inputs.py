"""The same fit from other forms of the same data, and the reason where there is no fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from glmfast.mixed.batch import Batch
from glmfast.mixed.kernel import kernel
from glmfast.mixed.quadrature import Rule, Slab
from tests.mixed.cases import GAUSSIAN, POISSON, one_way, table

GAMMA = gf.Gamma("log")


def figures(fit):
    return np.r_[
        fit.params, fit.bse, fit.llf, fit.dispersion, *(each.to_numpy().ravel() for each in fit.variances.values())
    ]


@pytest.mark.parametrize("family", [POISSON, GAUSSIAN], ids=repr)
def test_the_units_and_the_centre_of_a_covariate_change_nothing(family):
    rows = table(family, 0, 25, slope=0.4, centre=1.0)
    fit, moved = (gf.glm("y ~ x + (x | g)", rows.assign(x=x), family) for x in (rows.x, 3e9 + 1e5 * rows.x))
    assert_allclose(moved.fittedvalues, fit.fittedvalues, rtol=1e-6)
    assert_allclose(
        [moved.bse["x"] * 1e5, moved.variances["g"].x["x"] * 1e10], [fit.bse["x"], fit.variances["g"].x["x"]], rtol=1e-5
    )


@pytest.mark.parametrize("spread", [30.0, 1e4])
def test_effects_may_dwarf_the_scatter_within_levels(spread):
    rows = one_way(spread=spread)
    fit, levels = gf.glm("y ~ 1 + (1 | g)", rows, GAUSSIAN), rows.groupby("g").y
    within = levels.var().mean()
    assert_allclose(
        [fit.dispersion, fit.variances["g"].iloc[0, 0]], [within, levels.mean().var() - within / 5], rtol=1e-4
    )


@pytest.mark.parametrize(
    ("family", "terms"), [(GAMMA, "(1 | g)"), (GAMMA, "(1 | g) + (1 | h)"), (GAUSSIAN, "(1 | g)")], ids=str
)
def test_frequencies_repeat_rows_and_a_weight_of_zero_removes_them(family, terms):
    rows = table(family, crossed=0.5).assign(w=lambda rows: (rows.w - 1) * (rows.g != 2))
    weighted = gf.glm(f"y ~ x + {terms}", rows.assign(y=rows.y.where(rows.w > 0, -1)), family, freq_weights="w")
    repeated = gf.glm(f"y ~ x + {terms}", rows.loc[rows.index.repeat(rows.w)], family)
    assert_allclose(figures(weighted), figures(repeated), rtol=1e-4)


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g) + (1 | h)"])
def test_threads_change_nothing(terms):
    rows = table(POISSON, 0, 3000, 14, crossed=0.3)
    assert_array_equal(*(figures(gf.glm(f"y ~ x + {terms}", rows, POISSON, threads=threads)) for threads in (1, 3)))


@pytest.mark.parametrize(("family", "terms"), [(POISSON, "(1 | g)"), (GAUSSIAN, "(x | g)")], ids=str)
@pytest.mark.parametrize("kind", ["parquet", "dask"])
def test_one_factor_is_fitted_from_a_table_in_parts(kind, family, terms, tmp_path):
    rows = table(family, 0, 25, slope=0.4).assign(g=lambda rows: "g" + rows.g.astype(str))
    if kind == "dask":
        lazy = pytest.importorskip("dask.dataframe").from_pandas(rows, 2)
    else:
        rows.to_parquet(tmp_path / "rows.parquet", row_group_size=70)
        lazy = pytest.importorskip("pyarrow.dataset").dataset(tmp_path)
    streamed, held = (gf.glm(f"y ~ x + {terms}", data, family, nodes=1) for data in (lazy, rows))
    assert_allclose(figures(streamed), figures(held), rtol=1e-6)
    pd.testing.assert_frame_equal(streamed.effects["g"], held.effects["g"], atol=1e-6, check_index_type=False)
    with pytest.raises(ValueError, match="one factor"):
        gf.glm("y ~ x + (1 | g) + (1 | h)", lazy, family)


@pytest.mark.parametrize(
    ("family", "terms", "options"),
    [
        (gf.Binomial(), "(1 | g)", {}),
        (GAMMA, "(0 + x | g)", {"weights": "w"}),
        (POISSON, "(1 | g)", {"freq_weights": "w"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("order", ["x", "g"])
def test_a_table_in_parts_gets_the_same_quadrature(family, terms, options, order):
    rows = table(family, 1, 60, 4, spread=1.0, slope=0.5).assign(w=lambda rows: rows.w - 1).sort_values(order)
    lazy = pytest.importorskip("dask.dataframe").from_pandas(rows.reset_index(drop=True), 3)
    streamed, held = (gf.glm(f"y ~ x + {terms}", data, family, **options) for data in (lazy, rows))
    assert streamed.record.random.n_nodes == held.record.random.n_nodes > 1
    assert_allclose(figures(streamed), figures(held), rtol=1e-5)  # the errors come from differences


def test_a_table_in_parts_says_when_an_edge_leaves_it_a_doubtful_approximation():
    family, in_parts = gf.Poisson("identity"), pytest.importorskip("dask.dataframe").from_pandas
    thin = in_parts(table(family, 1, 100, 4, spread=0.7, centre=1.7), 2)
    with pytest.warns(UserWarning, match="fitted by Laplace's method"):
        gf.glm("y ~ x + (1 | g)", thin, family)
    gf.glm("y ~ x + (1 | g)", thin, family, nodes=1)
    with pytest.raises(ValueError, match="a link with no edge"):
        gf.glm("y ~ x + (1 | g)", thin, family, nodes=9)
    rich = table(family, spread=5.0, centre=60.0)
    streamed, held = (gf.glm("y ~ x + (1 | g)", data, family) for data in (in_parts(rich, 2), rich))
    assert_allclose(figures(streamed), figures(held), rtol=1e-3)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("x + w + (1 | g) - w", "x + (1 | g)"),
        ("0 + x + w + (1 | g) - w", "0 + x + (1 | g)"),
        ("x * w + (1 | g) - x:w - 1", "0 + x + w + (1 | g)"),
        ("(1 | g) - 1 + x", "0 + x + (1 | g)"),
    ],
)
def test_terms_may_be_removed_after_a_random_one(written, meant):
    assert_array_equal(*(figures(gf.glm(f"y ~ {terms}", table(POISSON), POISSON)) for terms in (written, meant)))


def test_update_removes_part_of_a_product():
    fit, meant = (gf.glm(f"y ~ {terms} + (1 | g)", table(POISSON), POISSON) for terms in ("x * w", "x + w"))
    assert_array_equal(figures(fit.update("- x:w")), figures(meant))


@pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning")
@pytest.mark.parametrize(
    ("terms", "family", "names"),
    [
        ("(1 | g) + (1 | same) + (1 | h)", POISSON, "g, same"),
        ("(odd | g)", GAUSSIAN, "g"),
        ("(second | pair)", GAUSSIAN, "pair"),
    ],
    ids=str,
)
def test_variances_that_cannot_be_told_apart_are_reported(terms, family, names, tmp_path):
    rows = table(family, crossed=0.5).eval("same = g + 1").eval("odd = g % 2")
    rows["pair"], rows["second"] = np.divmod(np.arange(len(rows)), 2)
    with pytest.warns(gf.AliasedWarning, match=f"variances of {names} cannot"):
        fit = gf.glm(f"y ~ x + {terms}", rows, family)
    fit.save(tmp_path / "fit.json")
    assert "told apart" in " ".join(str(gf.load(tmp_path / "fit.json").summary()).split())


def test_known_weights_can_tell_an_effect_for_each_row_from_the_dispersion():
    rng, weights = np.random.default_rng(0), np.tile([0.2, 5.0], 200)
    rows = pd.DataFrame({"y": rng.normal(0, np.sqrt(1 + 1 / weights)), "g": range(400), "w": weights})
    gf.glm("y ~ (1 | g)", rows, GAUSSIAN, weights="w")
    with pytest.warns(gf.AliasedWarning, match="told apart"):
        gf.glm("y ~ (1 | g)", rows.assign(w=2.0), GAUSSIAN, weights="w")


def test_aliased_and_separated_columns_are_treated_as_in_a_plain_fit():
    rows = table(POISSON).assign(twice=lambda rows: 2 * rows.x, rare=lambda rows: (rows.y == 0) & (rows.h == 0))
    with pytest.warns(gf.AliasedWarning), pytest.warns(gf.SeparationWarning):
        fit = gf.glm("y ~ x + twice + rare + (1 | g)", rows, POISSON)
    rest = gf.glm("y ~ x + (1 | g)", rows[~rows.rare], POISSON)
    assert_allclose([fit.params[:2], fit.bse[:2]], [rest.params, rest.bse], rtol=1e-4)
    assert fit.bse[2:].isna().all()


def test_counts_that_are_poisson_given_the_effects_have_an_infinite_theta():
    rows = table(POISSON, centre=2.0).assign(y=lambda rows: rows.groupby("g").y.transform("mean").round())
    with pytest.warns(gf.BoundaryWarning, match="not overdispersed"):
        fit = gf.glm("y ~ x + (1 | g)", rows, gf.NegativeBinomial())
    assert fit.family.theta == np.inf
    assert_allclose(figures(fit), figures(gf.glm("y ~ x + (1 | g)", rows, POISSON)), rtol=1e-5)


@pytest.mark.parametrize("family", [POISSON, GAUSSIAN], ids=repr)
def test_a_model_may_have_no_coefficients(family):
    assert gf.glm("y ~ 0 + (1 | g)", table(family), family).converged


def test_a_fit_shows_its_progress_and_stops_when_interrupted(capsys, monkeypatch):
    rows = table(POISSON)
    gf.glm("y ~ x + (1 | g)", rows, POISSON, progress=True)
    assert "pass" in capsys.readouterr().err

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    sweep = Batch.sweep
    monkeypatch.setattr(
        Batch, "sweep", lambda self, point, request: (interrupt if point.effects.any() else sweep)(self, point, request)
    )
    with pytest.raises(KeyboardInterrupt):
        gf.glm("y ~ x + (1 | g)", rows, POISSON)


def test_too_few_iterations_are_reported():
    with pytest.warns(gf.ConvergenceWarning, match="max_iter=1"):
        assert not gf.glm("y ~ x + (1 | g)", table(POISSON), POISSON, max_iter=1).converged


def test_responses_that_leave_no_scatter_are_reported():
    rows = table(GAUSSIAN)
    with pytest.warns(gf.ConvergenceWarning, match="hardly vary within levels"):
        assert not gf.glm("y ~ x + (1 | g)", rows.assign(y=rows.g * 1.0), GAUSSIAN).converged
    with pytest.raises(ValueError, match="fits every row exactly"):
        gf.glm("y ~ x + (1 | g)", rows.assign(y=0), POISSON)


@pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning")
@pytest.mark.parametrize("terms", ["(1 | g)", "(x | g)", "(1 | g) + (1 | h)"])
def test_outcomes_that_never_vary_within_levels_have_no_finite_variance(terms):
    with pytest.warns(gf.ConvergenceWarning, match="runs off towards infinity"):
        assert not gf.glm(f"y ~ x + {terms}", table(POISSON, 0, 30).eval("y = g % 2"), gf.Binomial()).converged


@pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning")
@pytest.mark.parametrize("family", [POISSON, GAUSSIAN], ids=repr)
@pytest.mark.parametrize("seed", range(3))
def test_an_independent_slope_on_a_year_is_as_likely_as_either_effect_alone(family, seed):
    rows = table(family, seed, 30, slope=0.3).eval("x = x + 2000")
    both, *alone = (
        gf.glm(f"y ~ x + {terms}", rows, family, nodes=1) for terms in ("(x || g)", "(1 | g)", "(0 + x | g)")
    )
    assert both.converged
    assert_allclose(both.llf, max(fit.llf for fit in alone), atol=1e-6, rtol=0)


def test_too_many_crossed_levels_are_refused():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, 6000, (40_000, 3)), columns=["y", "g", "h"])
    with pytest.raises(ValueError, match="the limit is 5,000"):
        gf.glm("y ~ (1 | g) + (1 | h)", rows, POISSON)


@pytest.mark.parametrize(
    ("terms", "family", "options", "message"),
    [
        ("(1 | g)", gf.QuasiPoisson(), {}, "need a likelihood"),
        ("(1 | g)", POISSON, {"nodes": 0}, "nodes must be"),
        ("(1 | g)", POISSON, {"nodes": 2.5}, "nodes must be"),
        ("(x | g)", POISSON, {"nodes": 5}, "single random effect"),
        ("(1 | g)", POISSON, {"reml": True}, "Gaussian family"),
        ("(1 | g)", POISSON, {"penalty": gf.Firth()}, "no penalty"),
        ("h", POISSON, {"nodes": 1}, "for random effects"),
        ("(1 | one)", POISSON, {}, "only one level"),
        ("(1 | row)", GAUSSIAN, {}, "a level for each row"),
        ("C(h) + (1 | h)", GAUSSIAN, {}, "already give each level of h its own Intercept"),
        ("(one | g)", POISSON, {}, "cannot be told apart"),
        ("(1 | g) + (x | g)", POISSON, {}, "more than one random effect of Intercept"),
        ("(1 | g) | h", POISSON, {}, "absorbed"),
    ],
)
def test_a_model_that_cannot_be_fitted_says_why(terms, family, options, message):
    with pytest.raises(ValueError, match=message):
        gf.glm(f"y ~ x + {terms}", table(POISSON).assign(one=1.0, row=range(96)), family, **options)


def test_nodes_so_far_out_that_their_scores_overflow_have_no_weight():
    slab, nodes = Slab(np.array([0, 2]), np.zeros(2), None, None, None), np.array([[0.0, *np.linspace(3.5, 3.545, 7)]])
    rule = Rule(nodes, np.zeros((1, 8)), np.zeros(1), np.ones(1), 200.0, 1.0)
    moments, scores, _ = kernel.integrate(gf.Binomial("cloglog").kernel_model, slab, np.zeros(2), rule)
    assert_allclose(moments[0], [-2, -400, 0, 0, 4])
    assert_allclose(scores, -1)
