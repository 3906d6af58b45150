"""Every fit is a constrained maximum or carries the right flag, by a calculation that shares nothing with ours."""

import warnings

import numpy as np
import pytest
from scipy import optimize

import glmfast as gf
from tests.core import reference


def awkward_problem(family, seed, n_rows=None):
    """Few rows, strong signals, rare indicators, offsets and missing intercepts: edges and separation are common."""
    rng = np.random.default_rng(seed)
    n_rows, n_columns = n_rows or int(rng.choice([8, 15, 40, 120])), int(rng.integers(1, 5))
    X, y = reference.simulate(rng, family, n_rows, n_columns, rng.choice([0.3, 0.9, 0.999]))
    if rng.random() < 0.4:
        level = rng.random(n_rows) < 0.15
        X = np.c_[X, level]
        if family.support.lower == 0 and family.support.closed and rng.random() < 0.5:
            y[level] = 0
    if rng.random() < 0.15:
        X = np.c_[X, X[:, 0] - 2 * X[:, -1]]
    weights = rng.choice([0, 0.5, 1, 7], n_rows, p=[0.1, 0.3, 0.3, 0.3]) if rng.random() < 0.3 else np.ones(n_rows)
    offset = rng.normal(0, 0.1, n_rows) if rng.random() < 0.25 else np.zeros(n_rows)
    return X, y, weights, offset, bool(rng.random() < 0.9)


def independent_columns(design):
    kept = []
    for j in range(design.shape[1]):
        if np.linalg.matrix_rank(design[:, [*kept, j]], rtol=1e-10) > len(kept):
            kept.append(j)
    return kept


def check_fit(family, X, y, weights, offset, intercept):
    """Returns the outcome, having checked it."""
    present, domain = weights > 0, family.predictor_domain
    design = (np.c_[np.ones(len(y)), X] if intercept else X)[present]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "A binomial fit takes its weights")
        try:
            fit = gf.fit(X, y, family, weights=weights, offset=offset, intercept=intercept)
        except gf.DomainError:
            assert not reference.has_valid_coefficients(design, offset[present], domain)
            return "no valid coefficients"
    flags = (not fit.converged, fit.aliased, fit.separated, fit.on_boundary)
    classes = (gf.ConvergenceWarning, gf.AliasedWarning, gf.SeparationWarning, gf.BoundaryWarning)
    assert [w.category for w in caught] == [kind for kind, flag in zip(classes, flags, strict=True) if flag]

    kept = independent_columns(design)
    assert np.flatnonzero(~np.isnan(fit.params)).tolist() == kept
    design, y, weights = design[:, kept], y[present], weights[present]
    eta = design @ fit.params[kept] + offset[present]
    assert domain.contains(eta).all()
    assert np.isfinite(fit.predict(X[present], offset=offset[present])).all()

    if not fit.converged:  # a link that narrows the family's means bounds the deviance, so its infimum may be far out
        unbounded = np.isin(y, family.poles).any()  # such a row's quasi-likelihood has no maximum
        assert unbounded or (family.valid.separable and family.valid.means != family.mean_domain)
        return "runs off"
    moved = reference.separated_rows(design, reference.pulls(family, y))
    assert fit.separated == moved.any()
    score, working, pearson = (weights * term for term in reference.row_terms(family, y, eta, weights))
    typical = family.valid.distance(family.link(min(np.abs(y).mean(), 0.9) or 0.5)) if domain.restricted else 1
    on_edge = family.valid.distance(eta) < 1e-7 * typical
    assert fit.on_boundary == on_edge.any()

    # The score must be a combination of the outward normals of the rows on the edge, with no negative multiplier.
    # Measured against the information, what is left over is the gain that is still to be had.
    usual = weights * reference.row_terms(family, y[:1], np.array([family.link(0.4)]))[1][0]
    metric = np.where(on_edge | moved, 0, working) + usual
    whitened = design @ np.linalg.inv(np.linalg.qr(design * np.sqrt(metric)[:, None])[1])
    gradient = whitened.T @ np.where(moved, 0, score)  # in the limit, separated rows have none
    outward = np.where(eta - domain.lower < domain.upper - eta, -1, 1)[on_edge, None] * whitened[on_edge]
    lost = (1e-13 * np.linalg.norm(gradient)) ** 2 if family.poles else 0  # on the edge their scores are about 1e10
    if on_edge.any():
        gradient = optimize.lsq_linear(outward.T, gradient, (0, np.inf), "bvls", tol=1e-15).fun
    left = np.linalg.norm(gradient)
    rounding = np.finfo(float).eps * np.abs(design) @ np.abs(fit.params[kept])  # of eta, with huge coefficients
    assert left**2 <= 1e-10 * (1 + pearson.sum()) + 100 * np.where(on_edge, 0, working) @ rounding**2 + lost
    return "separated" if fit.separated else "boundary" if fit.on_boundary else "interior"


@pytest.mark.parametrize("link", reference.LINKS, ids=lambda link: link.name)
@pytest.mark.parametrize("name", reference.FAMILIES)
def test_fit_is_optimal_or_flagged(name, link):
    family = reference.make_family(name, link)
    for seed in range(30):
        check_fit(family, *awkward_problem(family, seed))


@pytest.mark.parametrize(
    ("family", "seed", "outcome"),
    [
        (gf.Binomial("log"), 340, "separated"),  # in two layers, with the other rows on the edge
        (gf.Poisson("identity"), 291, "boundary"),  # at the end of a slope with no bend
        (gf.Tweedie(1.5, "identity"), 43, "boundary"),  # with concave rows
        (gf.Poisson("inverse"), 1013, "separated"),  # so far out that the direction's rounding moves the other rows
        (gf.Binomial("inverse"), 117, "separated"),  # or takes them over the edge
        (gf.InverseGaussian("loglog"), 495, "interior"),  # with a response of 1e-22
    ],
)
def test_rare_shapes_of_likelihood(family, seed, outcome):
    assert check_fit(family, *awkward_problem(family, seed)) == outcome


@pytest.mark.parametrize("tiny", [1e-18, 1e-300])
@pytest.mark.parametrize("link", ["inverse_squared", "inverse", "log", "sqrt"])
def test_a_response_that_swamps_the_deviance_does_not_stop_the_search(link, tiny):
    rng = np.random.default_rng(0)
    group = np.arange(90) % 3
    y = np.r_[tiny, rng.wald(1.0 + 2 * group[1:], 5)]
    fit = gf.fit(np.eye(3)[group, 1:], y, gf.InverseGaussian(link))
    assert fit.fittedvalues[:3] == pytest.approx(y.reshape(30, 3).mean(axis=0), rel=1e-9)
    with pytest.raises(ValueError, match="rounding hides"):
        fit.drop1()
