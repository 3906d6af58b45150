"""What is built on a fit with several predictors."""

import pickle

import matplotlib.pyplot as plt
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import glmfast as gf
from tests.several.reference import MODELS, fitted, jacobian, predictor, responses, row_loglikes, table

plt.switch_backend("Agg")
DATA = table()
FITS = {name: fitted(name, DATA) for name in MODELS}
every_model = pytest.mark.parametrize("name", MODELS)


def delta_errors(fit, function):
    gradient = jacobian(function, fit.params.to_dict())
    return np.sqrt((gradient @ fit.cov_params().to_numpy() * gradient).sum(axis=-1))


@every_model
def test_predictions_and_their_errors(name):
    fit, new = FITS[name], DATA.head(5)
    wanted = responses(name, fit.params.to_dict(), new)
    band = fit.predict_interval(new)
    assert_allclose(np.c_[fit.predict(new)], wanted, rtol=1e-10)
    assert_allclose(np.c_[fit.fittedvalues][:5], wanted, rtol=1e-10)
    assert ((np.c_[band.lower] < wanted) & (wanted < np.c_[band.upper])).all()
    bounded = wanted.shape[1] > 1 or "beta" in name
    scale = np.asarray if name == "gaussian" else special.logit if bounded else np.log
    assert_allclose(np.c_[band.eta_se], delta_errors(fit, lambda at: scale(responses(name, at, new))), rtol=1e-6)
    assert np.isnan(np.c_[fit.predict(new.assign(x=[np.nan, 1, 1, 1, 1]))]).any(axis=1).tolist() == [1, 0, 0, 0, 0]
    assert len(fit.predict(new[:0])) == 0


def test_each_part_can_be_predicted():
    fit = FITS["inflated negative binomial"]
    for part, prefix, inverse in (
        ("mean", "", np.exp),
        ("zero", "zero~", special.expit),
        ("dispersion", "dispersion~", np.exp),
    ):
        eta = predictor(fit.params.to_dict(), DATA, prefix)
        assert_allclose(fit.predict(DATA, part=part, scale="link"), eta)
        assert_allclose(fit.predict_interval(DATA, part=part).mean, inverse(eta))
    assert fit.dispersion == pytest.approx(np.exp(fit.params["dispersion~Intercept"]))
    assert_array_equal(FITS["multinomial"].predict(DATA, part="car"), FITS["multinomial"].predict(DATA)["car"])
    with pytest.raises(ValueError, match="part must be one of 'mean', 'zero', 'dispersion'"):
        fit.predict(DATA, part="count")


@pytest.mark.parametrize("x", [-300.0, 300.0])
def test_probabilities_keep_their_digits_in_the_tails_and_sum_to_one(x):
    fit, new = FITS["ordinal"], pd.DataFrame({"x": [x], "g": "a"})
    with mpmath.workdps(200):
        eta = mpmath.mpf(fit.params["x"]) * x
        wanted = np.diff([0, *(1 / (1 + mpmath.exp(eta - cut)) for cut in fit.params.iloc[3:]), 1]).astype(float)
    assert_allclose(fit.predict(new).iloc[0], wanted, rtol=1e-12)
    for name in ("ordinal", "ordinal cloglog", "multinomial"):
        assert_allclose(FITS[name].predict(new.assign(x=x * 1e4)).sum(axis=1, skipna=False), 1, rtol=1e-15)


@every_model
def test_sandwiches_are_those_of_the_rows_scores(name):
    fit = FITS[name]
    scores, bread = jacobian(lambda at: row_loglikes(name, at, DATA), fit.params.to_dict(), 1e-6), fit.cov_params()
    sums = pd.DataFrame(scores).groupby(DATA.id).sum().to_numpy()
    for robust, meat in (fit.robust(), scores.T @ scores), (fit.robust(cluster="id"), sums.T @ sums * 60 / 59):
        assert_allclose(robust.bse, np.sqrt(np.diag(bread.to_numpy() @ meat @ bread.to_numpy())), rtol=1e-5)


@every_model
def test_margins_are_those_of_the_mean_or_of_each_probability(name):
    fit = FITS[name]
    changes = [({"x": DATA.x + 1e-4}, {"x": DATA.x - 1e-4}, 2e-4), *(({"g": g}, {"g": "a"}, 1) for g in "bc")]
    if "z" in "".join(fit.names):
        changes.append(({"z": DATA.z + 1e-4}, {"z": DATA.z - 1e-4}, 2e-4))
    pairs = [(DATA.assign(**up), DATA.assign(**down), width) for up, down, width in changes]

    def effects(at):
        return np.ravel([(responses(name, at, up) - responses(name, at, down)).mean(0) / h for up, down, h in pairs])

    found = fit.margins()
    assert_allclose(found.effect, effects(fit.params.to_dict()), rtol=1e-5, atol=1e-9)
    assert_allclose(found.se, delta_errors(fit, effects), rtol=1e-4, atol=1e-7)
    assert ("category" in found) == (name.split()[0] in ("multinomial", "ordinal"))


@pytest.mark.parametrize("name", ["ordinal", "hurdle negative binomial"])
def test_contrasts_between_rows(name):
    fit, new = FITS[name], DATA.head(3)

    def differences(at):
        return (responses(name, at, new) - responses(name, at, new.assign(x=0))).ravel()

    found = fit.contrast(new, {"x": 0})
    assert_allclose(found.effect, differences(fit.params.to_dict()))
    assert_allclose(found.se, delta_errors(fit, differences), rtol=1e-6)


def test_means_by_subgroup_and_margins_of_a_matrix():
    fit = FITS["multinomial"]
    means = fit.means("g", by="w")
    wanted = fit.predict(DATA[DATA.w == 2].assign(g="b"))["car"].mean()
    assert means.query("category == 'car' and w == 2")["mean"]["b"] == pytest.approx(wanted)
    assert len(means.pairwise()) == 3 * 3 * 3
    of_matrix = gf.fit(DATA[["x"]].to_numpy(), DATA["mode"], gf.Multinomial()).margins()
    assert_allclose(of_matrix[["effect", "se"]], fitted("multinomial", DATA, "x").margins()[["effect", "se"]], 1e-6)


@every_model
def test_tests_of_terms_compare_refits(name):
    fit, smaller = FITS[name], fitted(name, DATA, "x")
    fall, df = 2 * (fit.llf - smaller.llf), len(fit.names) - len(smaller.names)
    assert fit.lr_test(smaller).pvalue == pytest.approx(stats.chi2.sf(fall, df))
    assert fit.drop1().loc["g", ["df", "chi2"]].tolist() == pytest.approx([df, fall])
    assert smaller.add1("g").chi2["g"] == pytest.approx(fall)
    assert fit.wald_test("g").df == df
    null = fitted(name, DATA, "1", **dict.fromkeys(MODELS[name][2], "~ 1"))
    assert fit.null_deviance == pytest.approx(-2 * null.llf)
    assert fit.anova().deviance.sum() == pytest.approx(2 * (fit.llf - null.llf))


@every_model
def test_draws_follow_the_model_and_their_quantile_residuals_are_normal(name):
    data, response = pd.concat([DATA] * 10, ignore_index=True), MODELS[name][0]
    fit = fitted(name, data, weights=None if response in ("mode", "grade", "count") else "w")
    draws = fit.simulate(seed=1)
    again = fitted(name, data.assign(**{response: draws}), weights=fit.record.encoder.arguments.get("weights"))
    assert np.abs((again.params - fit.params) / again.bse).max() < 4
    assert stats.kstest(again.residuals(), "norm").pvalue > 1e-3
    assert again.residuals().equals(again.residuals("quantile"))
    assert again.pearson_chi2 / len(data) == pytest.approx(draws.nunique() - 1 if draws.dtype == "category" else 1, 0.2)
    assert fit.simulate(2, seed=1).shape == (len(data), 2)


@every_model
def test_held_out_rows_are_judged_by_their_likelihood(name):
    fit, test = FITS[name], table(9)
    found, at = fit.validate(test.assign(x=test.x.mask(test.index == 3)), weights="w"), fit.params.to_dict()
    test = test.drop(3)
    assert found.deviance == pytest.approx(-2 * row_loglikes(name, at, test, test.w.to_numpy()).sum())
    assert found.by("g").expected.sum() == pytest.approx(test.w @ responses(name, at, test)[:, -1])
    if MODELS[name][0] in ("mode", "grade", "count"):
        assert found.null_deviance == pytest.approx(fitted(name, test, weights="w").null_deviance)
    else:
        assert np.isnan(found.deviance_explained)


def test_a_category_of_held_out_arrays_is_totalled():
    X, y = DATA[["x"]].to_numpy(), DATA["mode"].to_numpy()
    fit = gf.fit(X, y, gf.Multinomial())
    assert fit.validate(X, y).deviance == pytest.approx(fit.deviance)
    assert fit.validate(X[y != "bus"], y[y != "bus"], part="car").actual == (y == "car").sum()


@every_model
def test_a_fit_is_saved_and_pickled_whole(name, tmp_path):
    fit = FITS[name].robust()
    fit.save(tmp_path / "fit.json")
    for copy in gf.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit)):
        assert copy.family == fit.family
        assert str(copy.summary()) == str(fit.summary())
        assert_array_equal(copy.predict_interval(DATA).upper, fit.predict_interval(DATA).upper)


def test_matrices_limits_and_penalties_are_saved(tmp_path):
    X, Z = DATA[["x"]].to_numpy(), DATA[["z"]].to_numpy()
    with pytest.warns(gf.SeparationWarning):
        separated = gf.fit(X, DATA["count"] + 1, gf.Hurdle(gf.NegativeBinomial(2)), zero=Z)
    penalised = gf.fit(X, DATA["mode"], gf.Multinomial(), penalty=gf.ElasticNet(0.01))
    for fit, options in (separated, {"zero": Z}), (penalised, {}):
        fit.save(tmp_path / "fit.json")
        copy = gf.load(tmp_path / "fit.json")
        assert str(copy.summary()) == str(fit.summary())
        assert_array_equal(copy.predict(X, **options), fit.predict(X, **options))


def test_the_summary_has_a_section_for_each_part_and_fits_compare():
    text = str(FITS["inflated negative binomial"].summary())
    assert text.index("Mean (log):") < text.index("Structural zero (logit):") < text.index("Dispersion (log):")
    assert list(FITS["ordinal"].summary().to_frame().index) == list(FITS["ordinal"].names)
    fits = gf.glm("count ~ x + g", DATA, gf.Poisson()), FITS["inflated poisson"], FITS["hurdle negative binomial"]
    assert gf.compare(*fits).df.tolist() == [4, 6, 7]


@pytest.mark.parametrize("name", ["multinomial", "beta", "hurdle negative binomial"])
def test_plots_show_the_predictions(name):
    fit = FITS[name]
    assert len(fit.plot().axes) == 4
    x, y = fit.plot_effect("x", at={"g": "b"}).lines[-1].get_data()
    assert_allclose(y, np.c_[fit.predict(pd.DataFrame({"x": x, "g": "b", "z": DATA.z.median()}))][:, -1])
    assert fit.plot_effect("g", by="x").get_legend()
    plt.close("all")
