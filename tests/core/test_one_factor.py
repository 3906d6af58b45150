"""With one factor, each level's fitted mean has a closed form, however small or rare the level is."""

import warnings

import numpy as np
import pandas as pd
import pyarrow.dataset
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmfast as gf
from tests.core import reference

SPAN = 1e8  # of the levels' means


def uneven_table(family, seed, n_rows):
    """Levels of very unequal size, whose means span eight orders of magnitude in any order."""
    rng = np.random.default_rng(seed)
    n_levels = int(rng.integers(2, min(n_rows // 2, 12) + 1))
    shares = np.exp(3 * rng.normal(size=n_levels))
    group = rng.choice(n_levels, n_rows, p=shares / shares.sum())
    group[rng.choice(n_rows, 2 * n_levels, replace=False)] = np.arange(2 * n_levels) % n_levels
    bounded = family.valid.means.upper == 1
    top = 0.5 if bounded else 10 ** rng.uniform(0, 8)
    wanted = top / SPAN ** rng.permutation(np.r_[0, 1, rng.random(n_levels - 2)])
    y = rng.lognormal(0, rng.choice([0.1, 1, 2]), n_rows)
    if family.support.upper == 1:
        y = rng.uniform(0.55, 1, n_rows) if family.poles else rng.uniform(0.51, 1, n_rows)
    if family.support.contains(0.0) and family.support.upper != 1 and rng.random() < 0.5:
        lost = rng.random(n_rows) < 0.6
        lost[np.unique(group, return_index=True)[1]] = False
        y[lost] = 0
    y *= (wanted / reference.level_means(family, y, group))[group]
    return group, y


def is_expressible(family, means):
    """Whether rounding the intercept and a level's coefficient leaves that level's mean within 1e-8."""
    eta = family.link(means)
    rounding = 2 * np.finfo(float).eps * (abs(eta[0]) + np.abs(eta - eta[0]))
    return (rounding * np.abs(reference.INVERSES[family.link.name](eta)[2]) < 1e-8 * means).all()


def check_levels(family, fit_to, group, y):
    means = reference.level_means(family, y, group)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit, levels = fit_to(group, y)
    fitted = np.asarray(fit.predict(levels))
    assert family.valid.means.contains(fitted).all()
    if is_expressible(family, means):
        assert fit.converged and not caught, [str(each.message) for each in caught]
        assert_allclose(fitted, means, rtol=1e-6)
    elif fit.converged and not fit.on_boundary:
        assert_allclose(fitted, means, rtol=1e-3)
    else:
        assert caught
    return fit


def as_columns(family):
    def fit_to(group, y):
        columns = np.eye(group.max() + 1)[:, 1:]
        return gf.fit(columns[group], y, family), columns

    return fit_to


def as_factor(family, folder=None):
    def fit_to(group, y):
        table = pd.DataFrame({"y": y, "g": pd.Categorical(group)})
        if folder is not None:
            table.assign(g=group).to_parquet(folder / "rows.parquet", row_group_size=1 + len(y) // 3)
            table = pyarrow.dataset.dataset(folder)
        return gf.glm("y ~ C(g)", table, family), {"g": np.arange(group.max() + 1)}

    return fit_to


@pytest.mark.parametrize("link", reference.LINKS, ids=lambda link: link.name)
@pytest.mark.parametrize("name", reference.FAMILIES)
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), n_rows=st.sampled_from([6, 9, 30, 300, 3000]), dense=st.booleans())
def test_each_level_gets_its_own_mean(name, link, seed, n_rows, dense):
    family = reference.make_family(name, link)
    check_levels(family, (as_columns if dense else as_factor)(family), *uneven_table(family, seed, n_rows))


@pytest.mark.parametrize("link", reference.LINKS, ids=lambda link: link.name)
@pytest.mark.parametrize("name", reference.FAMILIES)
def test_many_rows_and_streams_do_too(name, link, tmp_path):
    family = reference.make_family(name, link)
    seed = list(reference.FAMILIES).index(name) + 7 * reference.LINKS.index(link)
    check_levels(family, as_factor(family), *uneven_table(family, seed, 200_000))
    n_rows = 200_000 if seed % 12 == 0 else [6, 300, 20_000][seed % 3]
    check_levels(family, as_factor(family, tmp_path), *uneven_table(family, seed + 1, n_rows))
