"""A saved model opens whole, holds no rows and runs no code."""

import json
import os
import pickle
import stat
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from glmfast.saving.values import from_json, to_json
from tests import clotting
from tests.formula.tables import sample

TABLE = sample().assign(positive=lambda table: table["y"] + table["w"], year=lambda table: 2000 + 5 * table["x"])
X = TABLE[["x", "z"]].to_numpy()
FAMILIES = {
    "NegativeBinomial": ("y", {}),
    "Tweedie": ("y", {"power": 1.4}),
    "Weibull": ("positive", {"shape": 1.5}),
    "Binomial": ("flag", {"link": "cloglog"}),
    "QuasiBinomial": ("flag", {}),
    "Quasi": ("positive", {"variance": "mu^2", "link": "log"}),
    "Gamma": ("positive", {"link": gf.links.Power(1 / 3)}),
}


def squash(values):
    return values / (1 + values)


class OwnLog(gf.Link):
    mean_domain, predictor_domain = gf.links.Log.mean_domain, gf.links.Log.predictor_domain
    __call__, inverse, inverse_derivative = staticmethod(np.log), staticmethod(np.exp), staticmethod(np.exp)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def poisson(terms, table=TABLE, **options):
    return gf.glm(f"y ~ {terms}", table, gf.Poisson(), context=globals(), **options)


def assert_round_trip(fit, path, new=TABLE, arguments=None, **options):
    fit.save(path)
    first = path.read_text()
    loaded = gf.load(path, **options)
    assert str(loaded.summary()) == str(fit.summary())
    assert_array_equal(loaded.cov_params(), fit.cov_params())
    assert_array_equal(loaded.conf_int(), fit.conf_int())
    assert_array_equal(loaded.distribution_dispersion, fit.distribution_dispersion)
    assert_array_equal(loaded.predict(new, **arguments or {}), fit.predict(new, **arguments or {}))
    if not fit.on_boundary:  # where there are no such intervals
        assert_array_equal(
            loaded.predict_interval(new, **arguments or {}), fit.predict_interval(new, **arguments or {})
        )
    loaded.save(path)
    assert path.read_text() == first
    return loaded


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "0 + a * log(x) + flag + offset(z / 10)",
        "poly(x, 3) + bs(z, df=5) + cr(w, df=3, constraints='center') + scale(k)",
        "C(a, base='north') * C(c, Helmert) + C(k, {'one': [1, 0, -1]}) + C(x > 3)",
        "I(x - x.mean()) + bs(z, knots=np.quantile(z, [0.5])) + np.where(a == 'east', w^2, np.pi)",
        "year + I(year^2) + I(year^3)",
        "cr(x, df=3, constraints=[1, 1, 1, 1]) + scale(z, center=1, scale=2) + poly(k, 2, True)",
        ". - positive - year",
    ],
)
def test_formula_models_come_back_identical(terms, path):
    table = TABLE.assign(w=TABLE["w"].mask(TABLE.index == 3))
    assert_round_trip(poisson(terms, table, exposure="w"), path, table)


@pytest.mark.parametrize("name", [name for name in gf.families.__all__ if name != "Family"])
def test_every_family_comes_back(name, path):
    response, arguments = FAMILIES.get(name, ("y" if "Poisson" in name else "positive", {"link": "log"}))
    table = TABLE.assign(y=TABLE["y"] * TABLE["k"])
    fit = gf.glm(f"{response} ~ x + a", table, getattr(gf, name)(**arguments))
    assert assert_round_trip(fit, path).family == fit.family


@pytest.mark.parametrize(
    ("formula", "family", "flag"),
    [
        ("y ~ x + I(2 * x)", gf.Poisson(), "aliased"),
        ("I(x > 3) ~ x + a", gf.Binomial(), "separated"),
        ("I(y * (x > 2)) ~ x", gf.Poisson(link="identity"), "on_boundary"),
    ],
)
def test_flags_and_notes_come_back(formula, family, flag, path):
    with warnings.catch_warnings(action="ignore"):
        assert getattr(assert_round_trip(gf.glm(formula, TABLE, family), path), flag)


@pytest.mark.parametrize(
    "options", [{"penalty": gf.ElasticNet(0.01, 0.5)}, {"penalty": gf.Firth()}, {"bounds": {"x": (0, 0.1)}}], ids=str
)
def test_penalised_and_bounded_fits_come_back(options, path):
    with warnings.catch_warnings(action="ignore"):
        fit = poisson("x + a", **options)
    fit.save(path)
    assert str(gf.load(path).summary()) == str(fit.summary())
    assert_array_equal(gf.load(path).predict(TABLE), fit.predict(TABLE))


def test_a_robust_covariance_comes_back(path):
    assert_round_trip(poisson("x + a").robust("HC0", cluster="c"), path)
    assert_round_trip(poisson("x + a").robust("HC1", cluster=("c", "y")), path)


def test_array_fits_frames_and_known_coefficients_come_back(path):
    fit = gf.fit(X, TABLE["y"].to_numpy(), gf.Poisson(), names=["u", "v"], exposure=TABLE["w"].to_numpy())
    with pytest.raises(ValueError, match="exposure"):
        assert_round_trip(fit, path, X, {"exposure": 2.0}).predict(X)
    assert_round_trip(gf.fit(TABLE[["x", "a"]], TABLE["y"], gf.Poisson(), names=["u", "v"]), path)
    gf.Model([0.30, -0.04], gf.Gamma(), names=["z"]).save(str(path))
    assert type(gf.load(path)) is gf.Model
    assert gf.load(path).valid_interval("z").upper == 7.5


def test_an_array_model_is_saved_and_loaded_without_pandas(path):
    code = f"""
import sys; sys.modules["pandas"] = None
import glmfast as gf
gf.fit([0, 0, 1, 1], [1, 3, 6, 10], gf.Poisson()).save({str(path)!r})
assert abs(gf.load({str(path)!r}).predict([1])[0] - 8) < 1e-6
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_neither_a_file_nor_a_pickle_grows_with_the_rows(path):
    sizes = []
    for n_rows in (2000, 20_000):
        table = sample(n_rows).assign(x=lambda table: table["x"].mask(table["z"] > 1))
        fit = poisson("bs(x, df=4) + a + I(z - z[z > 0].mean())", table, weights=table["w"].to_numpy())
        assert len(fit.residuals()) == fit.nobs
        fit.save(path)
        sizes.append([path.stat().st_size, len(pickle.dumps(fit))])
    assert_allclose(*sizes, atol=100)
    with pytest.raises(ValueError, match="training rows"):
        gf.load(path).residuals()


def test_own_functions_and_families_have_to_be_passed(path):
    assert_round_trip(
        poisson("squash(x) + pd.cut(z, [-9, 0, 9])"), path, functions={"squash": squash, "pd.cut": pd.cut}
    )
    with pytest.raises(ValueError, match=r"functions=\{'squash': \.\.\.\}"):
        gf.load(path, functions={"pd.cut": pd.cut})
    assert_round_trip(gf.glm("y ~ x", TABLE, gf.Poisson(link=OwnLog())), path, family=gf.Poisson(link=OwnLog()))
    with pytest.raises(ValueError, match="family="):
        gf.load(path)
    with pytest.raises(ValueError, match="was fitted with Poisson"):
        gf.load(path, family=gf.Gamma())


@pytest.mark.parametrize(("term", "message"), [("x.clip(upper=3)", r"has x\.clip"), ("x.rank()", "other rows")])
def test_what_could_not_be_loaded_is_not_saved(term, message, path):
    with pytest.raises(ValueError, match=message):
        poisson(term).save(path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    "code",
    [
        "open('{}', 'w')",
        "I(__import__('os').mkdir('{}'))",
        "np.save('{}', x)",
        "x.to_csv('{}')",
        "I(x.__class__)",
        "I([x for x in x])",
    ],
)
@pytest.mark.parametrize("places", [1, -1], ids=["formula", "everywhere"])
def test_code_in_a_file_is_refused_and_not_run(code, places, path):
    poisson("log(x)").save(path)
    text = path.read_text()
    code = code.format((path.parent / "ran").as_posix())
    path.write_text(text.replace("~ log(x)", f"~ {code}") if places == 1 else text.replace("log(x)", code))
    with pytest.raises(ValueError, match="was not run"):
        gf.load(path)
    assert os.listdir(path.parent) == [path.name]


def test_truncated_newer_and_foreign_files_are_explained(path):
    poisson("x + a").save(path)
    text = path.read_text()
    for content, message in [
        (text[: len(text) // 2], "truncated"),
        ("", "truncated"),
        (text.replace('"version": 2', '"version": 3'), "version 3.*Upgrade"),
        ('{"coef": [1, 2]}', "not a saved glmfast model"),
        (text.replace('"codings"', '"codes"'), "damaged"),
        (text.replace("[0, 1, 2, 3]", "[0, 1, 2, 30000000]"), "damaged"),
    ]:
        path.write_text(content)
        with pytest.raises(ValueError, match=message):
            gf.load(path)
    path.write_bytes(pickle.dumps([1.5]))
    with pytest.raises(ValueError, match="not a saved model"):
        gf.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    poisson("x").save(path)
    before = path.read_text()

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        poisson("z").save(path)
    assert path.read_text() == before
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX pipes")
def test_a_pipe_is_written_to_and_stays_a_pipe(path):
    os.mkfifo(path)
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    poisson("x").save(path)
    with open(reader) as pipe:
        assert json.load(pipe)["names"] == ["Intercept", "x"]
    assert path.is_fifo()


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX owners")
def test_a_file_keeps_its_owner_its_permissions_and_links_to_it(path):
    poisson("x").save(path)
    path.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(path, 1234, 4321)
    os.utime(path, (0, 0))
    before, link = path.stat(), path.with_name("link.json")
    link.symlink_to(path)
    poisson("z").save(link)
    after = path.stat()
    assert (after.st_uid, after.st_gid, stat.S_IMODE(after.st_mode)) == (before.st_uid, before.st_gid, 0o640)
    assert link.is_symlink() and after.st_mtime > 0 and gf.load(path).names == ("Intercept", "z")


def test_a_file_that_cannot_be_replaced_by_its_like_is_written_in_place(path, monkeypatch):
    poisson("x").save(path)
    before = path.stat().st_ino

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr("shutil.copystat", refuse)
    poisson("z").save(path)
    assert path.stat().st_ino == before and os.listdir(path.parent) == [path.name]
    assert gf.load(path).names == ("Intercept", "z")


@pytest.mark.parametrize("streamed", [False, True], ids=["in memory", "streamed"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(x - train.x.mean())",
        "y ~ I(x / train['x'].std())",
        "y ~ bs(x, knots=np.quantile(reference, [0.5]))",
        "y ~ x + C(k, levels=np.unique(train.k.to_numpy()))",
        "I(y / train.x.max()) ~ x",
    ],
)
def test_the_callers_data_stay_out_of_files_and_pickles(formula, streamed, path):
    table = pl.DataFrame(TABLE[["y", "x", "k"]].to_dict("list"))
    context = {"train": TABLE, "reference": TABLE["x"].to_numpy()[1:]}
    fit = gf.glm(formula, table.lazy() if streamed else table, gf.QuasiPoisson(), context=context)
    fit.save(path)
    pickled, text = pickle.dumps(fit), path.read_text()
    assert sum(x.tobytes() in pickled or x.byteswap().tobytes() in pickled for x in TABLE["x"].to_numpy()) <= 3
    assert sum(repr(x) in text for x in TABLE["x"].tolist()) <= 3  # the least, the greatest and a knot
    for copy in (pickle.loads(pickled), gf.load(path)):
        assert_array_equal(copy.predict(TABLE), fit.predict(TABLE))


def test_a_column_of_names_is_not_kept():
    table = TABLE.assign(name=[f"person {row}" for row in range(len(TABLE))])
    assert b"person 17" not in pickle.dumps(poisson("I(name < 'person 3')", table))


def test_a_file_keeps_what_new_rows_need(path):
    table = TABLE.assign(day=pd.date_range("2020-01-01", periods=len(TABLE), unit="ms"))
    new = table.assign(a="unknown", day=table["day"].dt.as_unit("s"))
    functions = {"years": lambda day: day.astype("int64") / 3e10}
    fit = gf.glm("y ~ a + years(day)", table, gf.Poisson(), penalty=gf.ElasticNet(0.01, 0), context=functions)
    fit.save(path)
    expected = fit.params["Intercept"] + fit.params["years(day)"] * functions["years"](table["day"])
    assert_allclose(gf.load(path, functions=functions).predict(new, unseen="base", scale="link"), expected)


@pytest.mark.parametrize("family", [gf.NegativeBinomial(), gf.LogNormal(), gf.Tweedie()])
def test_known_coefficients_come_back_with_any_family(family, path):
    gf.Model([0.3], family).save(path)
    assert gf.load(path).family == family


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
ARRAYS = npst.arrays(
    st.sampled_from([np.float64, np.int32, np.int64, np.bool_]), npst.array_shapes(min_side=0, max_dims=2)
)


@given(
    st.recursive(
        SCALARS | ARRAYS | ARRAYS.map(np.transpose),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers() | st.text(), inner),
        max_leaves=8,
    )
)
def test_values_survive_strict_json(value):
    with np.printoptions(floatmode="unique"):
        assert repr(from_json(json.loads(json.dumps(to_json(value), allow_nan=False)))) == repr(value)


def test_a_version_1_file_still_opens():
    """The file is never written again: it stands for those that users hold."""
    loaded = gf.load(Path(__file__).with_name("clotting_v1.json"))
    assert_allclose(loaded.params, [-0.01655, -0.00735, 0.01534, 0.00826], atol=5e-6)  # McCullagh and Nelder
    assert_allclose([loaded.dispersion, loaded.aic], [0.00213, 63.2], rtol=1e-3)
    fit = gf.glm("time ~ lot * log(conc)", clotting.TABLE, gf.Gamma())
    assert_allclose(loaded.predict_interval(clotting.TABLE), fit.predict_interval(clotting.TABLE), rtol=1e-6)
    assert "Gamma" in str(loaded.summary())


def test_a_version_1_file_with_each_kind_of_state_still_opens():
    loaded = gf.load(Path(__file__).with_name("transforms_v1.json"))
    saved = json.loads(Path(__file__).with_name("transforms_v1_rows.json").read_text())
    assert_allclose(loaded.predict_interval(saved["rows"]), saved["band"], rtol=1e-10)
    assert "more dropped" in str(loaded.summary())


def test_a_loaded_fit_still_has_no_error_for_an_effect_that_rests_on_one_of_many_clusters(tmp_path):
    rng = np.random.default_rng(0)
    ids = np.arange(600) % 60
    X = np.column_stack([rng.normal(size=600), ids == 0])
    with pytest.warns(UserWarning, match="standard error of x2 is NaN"):
        fit = gf.fit(X, rng.normal(size=600), gf.Gaussian()).robust(cluster=ids)
    fit.save(tmp_path / "fit.json")
    loaded = gf.load(tmp_path / "fit.json")
    assert np.isnan(loaded.bse).tolist() == [False, False, True]
    assert str(loaded.summary()) == str(fit.summary())
