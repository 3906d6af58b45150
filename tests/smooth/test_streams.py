"""Rows that are read in parts get the knots, and so the fit, that they get in memory."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmfast as gf
from glmfast.formula import quantiles
from tests.smooth.tables import TABLE
from tests.streams.tables import KINDS, lazy

SHARES = np.linspace(0, 1, 8)


def in_parts(which, x, frequencies, n_parts):
    learner = quantiles.quantiles(which, lambda _: SHARES)
    summarise, merge = next(learner)
    while True:
        parts = np.array_split(np.arange(len(x)), n_parts)
        found = (summarise(x[part], None if frequencies is None else frequencies[part]) for part in parts)
        try:
            summarise, merge = learner.send(reduce(merge, found))
        except StopIteration as done:
            return done.value


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(0, 5), st.booleans(), st.booleans(), st.integers(1, 9), st.booleans())
def test_quantiles_are_numpys_however_little_a_pass_may_hold(seed, digits, distinct, counted, n_parts, ordered):
    rng = np.random.default_rng(seed)
    x, frequencies = rng.lognormal(size=500).round(digits), rng.integers(1, 4, 500) if counted else np.ones(500, int)
    x = np.sort(x) if ordered else x
    rows = np.repeat(x, frequencies)
    rows = rows[rows <= 4]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantiles, "MOST_HELD", 40)
        patch.setattr(quantiles, "_GROUP", 7)
        found = in_parts(quantiles.Values(distinct, upper=4), x, frequencies * 1.0 if counted else None, n_parts)
    assert_allclose(found, np.quantile(np.unique(rows) if distinct else rows, SHARES), rtol=1e-13)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("wide ~ g + s(x, by=g, k=5) + te(z, site, k=4)", gf.NegativeBinomial()),
        ("count ~ s(log(z), shape='increasing') + s(x, bs='cc') + (1 | site)", gf.Poisson()),
        ("count ~ s(x) | site", gf.Poisson()),
    ],
)
def test_a_stream_gives_the_fit_that_memory_gives(kind, formula, family, tmp_path, monkeypatch):
    monkeypatch.setattr(quantiles, "MOST_HELD", 60)
    found, expected = (gf.glm(formula, data, family) for data in (lazy(kind, TABLE, tmp_path), TABLE))
    assert_allclose(found.params, expected.params, atol=1e-6)
    assert_allclose(found.smooths, expected.smooths, rtol=1e-4, atol=1e-9)
