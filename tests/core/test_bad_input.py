import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import glmfast as gf

X = np.c_[np.arange(6.0), [1, 0, 0, 1, 1, 0]]
Y = np.array([1.0, 2, 2, 5, 4, 8])


def changed(array, place, value):
    array = np.array(array, float)
    array[place] = value
    return array


ONES = np.ones(6)
CASES = [
    ({"X": changed(X, (3, 1), np.nan)}, ValueError, r"X\[:, 1\] \(x2\) is NaN in row 3"),
    ({"X": changed(X, (2, 0), -np.inf), "intercept": False}, ValueError, r"X\[:, 0\] \(x1\) is -inf in row 2"),
    ({"X": sparse.csr_array(changed(X, (4, 1), np.inf))}, ValueError, "x2. is inf in row 4"),
    ({"X": np.ma.masked_equal(X, 4)}, ValueError, "NaN in row 4"),
    ({"X": [[1, None]] * 6}, ValueError, "NaN in row 0 .the first of 6"),
    ({"X": X[:5]}, ValueError, r"y must have one value for each of the 5 rows.*\(6,\)"),
    ({"X": X[:0], "y": []}, ValueError, "no rows"),
    ({"X": X[:, :0], "intercept": False}, ValueError, "no coefficients"),
    ({"X": np.ones((6, 2, 2))}, ValueError, "rows and columns"),
    ({"X": [[1, 2]] * 5 + [[1]]}, ValueError, "rectangular"),
    ({"X": [["a", "1"]] * 6}, TypeError, "not text"),
    ({"X": np.array([[1, "1,5"]] * 6, object)}, TypeError, r"X\[0, 1\] is '1,5'"),
    ({"X": X + 1j}, TypeError, "real numbers"),
    ({"X": X * 1e200}, ValueError, "Rescale"),
    ({"X": sparse.csr_array((6, 30_000))}, ValueError, "limit is 20,000"),
    ({"y": changed(Y, 4, np.nan)}, ValueError, "y is NaN in row 4"),
    ({"y": changed(Y, 1, np.inf)}, ValueError, "y is inf in row 1"),
    ({"y": changed(Y, 2, -1)}, gf.DomainError, "y is -1 in row 2"),
    ({"y": changed(Y, 5, 0), "family": gf.Gamma()}, gf.DomainError, "positive.*row 5.*Tweedie"),
    ({"family": gf.Binomial()}, gf.DomainError, "y is 2 in row 1.*two columns"),
    ({"y": np.c_[Y, Y]}, ValueError, "only a binomial"),
    ({"y": np.c_[Y, 3 - Y], "family": gf.Binomial()}, gf.DomainError, "row 3 has 5 and -2"),
    ({"weights": changed(ONES, 2, -1)}, ValueError, "weights is -1 in row 2"),
    ({"weights": changed(ONES, 2, np.nan)}, ValueError, "weights is NaN in row 2"),
    ({"weights": -ONES, "freq_weights": -ONES}, ValueError, "weights is -1 in row 0"),
    ({"freq_weights": changed(ONES, 5, np.inf)}, ValueError, "freq_weights is inf in row 5"),
    ({"weights": 0 * ONES}, ValueError, "Every row has a weight of zero"),
    ({"weights": ONES[:4]}, ValueError, "weights must have one value"),
    ({"weights": "w"}, TypeError, "glmfast.glm"),
    ({"offset": changed(ONES, 3, np.nan)}, ValueError, "offset is NaN in row 3"),
    ({"offset": changed(ONES, 3, 1e4)}, gf.DomainError, "belongs in exposure"),
    ({"exposure": changed(ONES, 1, 0)}, gf.DomainError, "exposure must be positive.*row 1"),
    ({"exposure": ONES, "family": gf.Gamma()}, ValueError, "only under the log"),
    ({"start": [0, 0]}, ValueError, "3 finite coefficients"),
    ({"start": [1, -1, 0], "family": gf.Gamma()}, gf.DomainError, "start is not valid: eta is 0 in row 1"),
    ({"names": ["a"]}, ValueError, "1 entries for 2 columns"),
    ({"names": ["a", "a"]}, ValueError, "'a' repeats"),
    ({"family": gf.Poisson}, TypeError, "parentheses"),
    ({"family": 3}, TypeError, r"glmfast.Poisson\(\)"),
    ({"tol": 0}, ValueError, "tol"),
    ({"max_iter": 2.5}, ValueError, "max_iter"),
    ({"threads": 0}, ValueError, "threads"),
    ({"intercept": "no"}, TypeError, "intercept"),
]


@pytest.mark.parametrize(("arguments", "error", "message"), CASES, ids=[case[2][:30] for case in CASES])
def test_the_error_names_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        gf.fit(**({"X": X, "y": Y, "family": gf.Poisson()} | arguments))


@pytest.mark.parametrize("row", [0, 300, 199_999])
def test_a_bad_value_is_found_in_any_chunk(row):
    x = np.linspace(0, 1, 200_000)
    with pytest.raises(ValueError, match=f"NaN in row {row}\\."):
        gf.fit(changed(x, row, np.nan), 1 + x, gf.Gamma())
    with pytest.raises(ValueError, match=f"NaN in row {row}\\."):
        gf.fit(x, changed(1 + x, row, np.nan), gf.Gamma())


def test_a_row_of_weight_zero_may_hold_anything():
    weights = changed(ONES, 2, 0)
    junk = {"offset": changed(0 * ONES, 2, np.inf), "exposure": changed(ONES, 2, 0)}
    fit = gf.fit(changed(X, (2, 0), 1e300), changed(Y, 2, np.nan), gf.Gamma("log"), weights=weights, **junk)
    clean = gf.fit(X[weights > 0], Y[weights > 0], gf.Gamma("log"))
    assert_allclose([fit.params, fit.bse], [clean.params, clean.bse])
    assert_allclose([fit.llf, fit.null_deviance, fit.df_resid], [clean.llf, clean.null_deviance, clean.df_resid])
