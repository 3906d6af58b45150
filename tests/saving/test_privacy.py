"""Nothing that is saved, pickled or exported holds a row of the training data."""

import json
import pickle
import pickletools
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from glmfast.fitted.wald import reference_of
from tests.test_every_kind import KINDS, TABLE


def stored(fit, folder):
    fit.save(folder / "fit.json")
    return gf.load(folder / "fit.json"), pickle.loads(pickle.dumps(fit))


def arrays_in(value):
    if isinstance(value, dict) and value.get("type") == "array":
        yield np.array(value["values"], float).reshape(value["shape"], order=value["order"])
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(each)


def sizes(fit, path):
    """How many numbers are in the arrays of a fit's file, and how many bytes in those of its pickle."""
    fit.save(path)
    buffers = [arg for _, arg, _ in pickletools.genops(pickle.dumps(fit)) if isinstance(arg, bytes | bytearray)]
    return sum(each.size for each in arrays_in(json.loads(path.read_text()))), sum(map(len, buffers))


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_stored_grows_with_neither_the_rows_nor_the_clusters(kind, tmp_path):
    response, terms, family, options = KINDS[kind]
    found = []
    for copies, n_clusters in (1, 10), (2, 20):
        table = pd.concat([TABLE] * copies, ignore_index=True)
        with warnings.catch_warnings(action="ignore"):
            fit = gf.glm(f"{response} ~ x + z + f {terms}", table, family, **options)
            with suppress(ValueError):  # a kind that has no robust errors
                fit = fit.robust(cluster=table["g"] % n_clusters)
        found.append(sizes(fit, tmp_path / "fit.json"))
    assert found[0] == found[1]
    texts = [(tmp_path / "fit.json").read_text()]
    for export in fit.to_sql, lambda: fit.rating_table().to_frame().to_csv():
        with suppress(ValueError):
            texts.append(export())
    pickled = pickle.dumps(fit)
    for column in "x", "z", "size":
        for value in np.sort(TABLE[column])[1:-1]:  # the range is kept
            assert value.tobytes() not in pickled and value.byteswap().tobytes() not in pickled
            assert not any(str(value) in text for text in texts)


def test_a_cluster_of_one_row_cannot_be_read_back(tmp_path):
    fit = gf.glm("count ~ x + z + size", TABLE, gf.Poisson()).robust(cluster=np.r_[99, TABLE["g"][1:]])
    fit.save(tmp_path / "fit.json")
    saved = json.loads((tmp_path / "fit.json").read_text())["fit"]
    row = np.r_[1, TABLE.loc[0, ["x", "z", "size"]]].astype(float) - next(arrays_in(saved["robust"]["basis"]["shift"]))
    whitening = next(arrays_in(saved["robust"]["cr2"]["whitening"]))
    vectors = np.vstack([each.reshape(-1, 4) for each in arrays_in(saved) if each.shape[-1] == 4])
    for form in row, row @ whitening:
        assert ((vectors @ form) ** 2 <= 0.9999 * (vectors**2).sum(axis=1) * (form @ form)).all()
    means = fit.means("x")
    assert b"Clusters" not in pickle.dumps((fit, means))


def test_the_means_of_covariates_by_level_are_not_stored_where_nothing_needs_them(tmp_path):
    fit = gf.glm("count ~ x | g + h", TABLE, gf.Poisson())
    for copy in stored(fit, tmp_path):
        assert copy.record.estimate.absorption.projections == ()
        assert_array_equal(copy.predict(TABLE), fit.predict(TABLE))


def test_a_few_names_are_not_stored_either(tmp_path):
    table = TABLE.head(18).assign(name=[f"person {row}" for row in range(18)])
    fit = gf.glm("count ~ I(name < 'person 3')", table, gf.Poisson())
    assert len(fit.rating_table()["name"]) == 18
    for copy in stored(fit, tmp_path):
        assert_array_equal(copy.predict(table), fit.predict(table))
    assert b"person 17" not in pickle.dumps(fit) + (tmp_path / "fit.json").read_bytes()


def test_a_stored_cr2_fit_is_exact_for_coefficients_and_says_where_it_is_conservative(tmp_path):
    fit, new = gf.glm("count ~ x + f", TABLE, gf.Poisson()).robust(cluster="g"), TABLE.head()
    for copy in (*stored(fit, tmp_path), *stored(stored(fit, tmp_path)[0], tmp_path)):
        assert_allclose(copy.df_tests, fit.df_tests)
        assert_allclose(copy.wald_test("2 * x = 1").pvalue, fit.wald_test("2 * x = 1").pvalue)
        assert_allclose(copy.predict_interval(new, method="z"), fit.predict_interval(new, method="z"))
        with pytest.warns(UserWarning, match="conservative"):
            band = copy.predict_interval(new)
        exact = fit.predict_interval(new)
        assert_allclose(band.eta_se, exact.eta_se)
        assert (band.upper > exact.upper).all() and (band.lower < exact.lower).all()
        for hypothesis in "f", "x + Intercept = 1":
            with pytest.warns(UserWarning, match="conservative"):
                assert copy.wald_test(hypothesis).pvalue > fit.wald_test(hypothesis).pvalue


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(3, 30), st.booleans())
def test_no_contrast_has_fewer_degrees_of_freedom_than_the_stored_bound(seed, n_clusters, with_own):
    rng = np.random.default_rng(seed)
    ids = np.r_[np.arange(n_clusters), rng.choice(n_clusters, 200, p=rng.dirichlet(np.full(n_clusters, 2)))]
    X = np.c_[rng.standard_t(4, (len(ids), 2)), ids == 0 if with_own else rng.normal(size=n_clusters)[ids]]
    with warnings.catch_warnings(action="ignore"):
        fit = gf.fit(X, rng.normal(size=len(ids)), gf.Gaussian()).robust("CR2", cluster=ids)
    reference = reference_of(fit.record)
    contrasts = rng.normal(size=(500, 4)) @ np.linalg.inv(reference.cr2.whitening)
    found = [*reference.each(contrasts), *(reference.joint(contrasts[k : k + 2]) for k in range(20))]
    assert np.nanmin(found) >= fit.record.sandwich.kept_cr2.least * (1 - 1e-9)


def test_sql_does_not_name_the_levels_that_were_dropped():
    table = TABLE.assign(person=["alone", *(f"person {level}" for level in TABLE["g"][1:])])
    sql = gf.glm("count ~ x | person", table, gf.Poisson()).to_sql()
    assert "person 3" in sql and "alone" not in sql
