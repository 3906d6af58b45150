"""Wald tests of terms and of linear constraints."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from math import nan
from typing import Any, NamedTuple

import numpy as np

from glmfast._native import solver
from glmfast.base.errors import choose, listing, require
from glmfast.data.design import check_square
from glmfast.data.inputs import as_numbers
from glmfast.fitted.abilities import Ability
from glmfast.fitted.covariance import as_contrasts
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import NO_VARIANCE
from glmfast.fitted.wald import (
    covariance_of,
    errors_and_df,
    least_covariance,
    n_clusters,
    reference_of,
    untestable,
    uses_t,
    warn_of_least_df,
)
from glmfast.inference.combinations import wald_figures

_MOST_SHOWN = 6  # estimates in the repr of a test; more are those of a whole term, which mean little one by one


class HypothesisTest(NamedTuple):
    """The outcome of a test.

    Attributes
    ----------
    statistic : float
        F if there is a `df_resid`, else chi-squared.
    df : int
        The number of independent constraints.
    df_resid : float or None
        The denominator's degrees of freedom.
    pvalue : float
    """

    statistic: float
    df: float
    df_resid: float | None
    pvalue: float

    def __repr__(self) -> str:
        name = f"chi2({self.df})" if self.df_resid is None else f"F({self.df}, {self.df_resid:.10g})"
        return f"{name} = {self.statistic:.5g}, p = {self.pvalue:.4g}"


class WaldTest(HypothesisTest):
    """A `HypothesisTest` with what was tested. Each attribute is a number for one constraint, and else an array.

    Attributes
    ----------
    estimate, se, lower, upper
        The combination of the coefficients, before any value is subtracted, with its standard error and interval.
    """

    estimate: Any
    se: Any
    lower: Any
    upper: Any
    alpha: float

    def __repr__(self) -> str:
        figures = np.column_stack([self.estimate, self.se, self.lower, self.upper])
        line = "estimate = {:.5g}, se = {:.4g}, " + f"{100 * (1 - self.alpha):g}% interval " + "[{:.5g}, {:.5g}]"
        return "\n".join([super().__repr__(), *(line.format(*row) for row in figures if len(figures) <= _MOST_SHOWN)])


def chosen_test(fit: Fitted, test: str | None) -> str:
    if test is None:
        return "F" if uses_t(fit) else "chi2"
    choose("test", test, ("chi2", "F"))
    return test


def refer(fit: Fitted, chi2: float, df: float, test: str, df_covariance: float | None = None) -> HypothesisTest:
    """Find the p-value of a statistic that is already divided by the dispersion.

    `df_covariance` is that of a clustered or a mixed model's covariance, where it depends on the constraints.
    """
    from scipy.special import chdtrc, fdtrc

    chi2 = float(chi2) if df else nan
    if test == "chi2":
        return HypothesisTest(chi2, df, None, float(chdtrc(df, chi2)))
    ratio, df_resid = chi2 / max(df, 1), fit.df_resid
    if n_clusters(fit):  # the whole matrix is estimated, not just its scale, so this is Hotelling's T-squared
        wishart = min(n_clusters(fit)) - 1.0 if df_covariance is None else df_covariance
        df_resid = wishart - (df - 1)
        ratio *= df_resid / wishart if df_resid > 0 else nan
    elif df_covariance is not None:
        df_resid = df_covariance
    return HypothesisTest(ratio, df, df_resid, float(fdtrc(df, df_resid, ratio)))


def selecting(fit: Fitted, columns: Sequence[int]) -> np.ndarray:
    """The constraints that pick out these coefficients."""
    check_square(len(columns))
    matrix = np.zeros((len(columns), len(fit.names)))
    matrix[np.arange(len(columns)), np.array(columns, int)] = 1
    return matrix


def _equations(fit: Fitted, text: str) -> tuple[np.ndarray, np.ndarray]:
    """Read constraints such as ``a = 2 * b``. Names may hold any symbols, so they are swapped for plain ones."""
    constraints = require("formulaic.utils.constraints", "formula")
    used = [k for k, name in enumerate(fit.names) if name in text] or [0]  # formulaic's cost is the square of these
    plain = {name: f"_b{k}_" for k in used for name in fit.names[k : k + 1]}
    names = "|".join(map(re.escape, sorted(plain, key=len, reverse=True)))
    swapped = re.sub(rf"(?<![\w.])`?({names})`?(?![\w\[(])", lambda found: plain[found[1]], text)
    try:
        parsed = constraints.LinearConstraints.from_spec(swapped, list(plain.values()))
    except Exception as error:
        raise ValueError(
            f"{text!r} is not a term, a coefficient or a linear equation in the coefficients. The terms are "
            f"{listing(fit.encoder.terms)}; the coefficients are {listing(fit.names)}."
        ) from error
    return np.array(parsed.constraint_matrix, float) @ selecting(fit, used), np.array(parsed.constraint_values, float)


def _estimated(fit: Fitted, columns: Sequence[int]) -> np.ndarray:
    """The constraints that pick out those of these coefficients that are not aliased."""
    return selecting(fit, np.compress(~fit.dropped[list(columns)], columns).tolist() or columns)


def _named(fit: Fitted, item: str | Mapping[str, float]) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(item, Mapping):
        if unknown := [name for name in item if name not in fit.names]:
            raise ValueError(f"The model has no coefficient {unknown[0]!r}; it has {listing(fit.names)}.")
        matrix = np.array([[item.get(name, 0.0) for name in fit.names]], float)
    elif (columns := fit.encoder.terms.get(item)) is not None:
        matrix = _estimated(fit, columns)
    elif item in fit.names:
        matrix = selecting(fit, [fit.names.index(item)])
    elif columns := fit.encoder.columns_reading(item):
        matrix = _estimated(fit, columns)
    else:
        return _equations(fit, item)
    return matrix, np.zeros(len(matrix))


def _constraints(fit: Fitted, hypothesis: Any, value: Any) -> tuple[np.ndarray, np.ndarray]:
    """R and q of ``R @ params = q``."""
    if hasattr(hypothesis, "to_dict") and any(isinstance(key, str) for key in hypothesis.keys()):  # noqa: SIM118
        hypothesis = hypothesis.to_dict("records") if hypothesis.ndim == 2 else hypothesis.to_dict()
    items = [hypothesis] if isinstance(hypothesis, str | Mapping) else hypothesis
    if isinstance(items, list | tuple) and items and all(isinstance(item, str | Mapping) for item in items):
        matrix, values = map(np.concatenate, zip(*(_named(fit, item) for item in items), strict=True))
    else:
        matrix = np.array(as_numbers(hypothesis, "hypothesis"), float, ndmin=2)
        values = np.zeros(len(matrix))
    if matrix.shape[1:] != (len(fit.names),) or not np.isfinite(matrix).all():
        raise ValueError(
            f"hypothesis must have {len(fit.names)} finite numbers in each row, one for each coefficient with any "
            f"intercept first; its shape is {matrix.shape}."
        )
    given = np.array(as_numbers(value, "value"), float)
    if given.shape not in ((), values.shape) or not np.isfinite(given).all():
        raise ValueError(f"value must be a finite number, or one for each of the {len(values)} constraints.")
    if given.any() and values.any():
        raise ValueError("The equations have their own right-hand sides, so leave value out.")
    return matrix, values + given


def _independent(matrix: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Leave out the constraints that others imply."""
    used = matrix != 0
    if used.any(axis=1).all() and used.sum(axis=0).max() == 1:  # no two share a coefficient, as for a term
        return matrix, values
    from scipy.linalg import qr

    sizes = np.abs(matrix).max(axis=0)
    unit = matrix / np.where(sizes > 0, sizes, 1)
    lengths = np.linalg.norm(unit, axis=1)
    lengths[lengths == 0] = 1
    unit /= lengths[:, None]
    triangle, order = qr(unit.T, mode="r", pivoting=True)
    kept = order[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-10)]
    if not len(kept):
        raise ValueError("hypothesis constrains no coefficient.")
    if len(kept) < len(matrix):
        wanted = values / lengths
        if np.abs(unit @ np.linalg.lstsq(unit[kept], wanted[kept])[0] - wanted).max() > 1e-8 * np.abs(wanted).max():
            raise ValueError("The constraints of hypothesis contradict one another.")
    return matrix[kept], values[kept]


def wald_statistic(fit: Fitted, matrix: np.ndarray, values: np.ndarray | float = 0.0) -> float:
    """Chi-squared for independent constraints, or NaN if their covariance is not positive definite."""
    whole = covariance_of(fit)
    covariance, working, gap = whole.matrix, as_contrasts(whole, matrix), matrix @ fit.params - values
    factor = solver.Factorisation(working @ covariance @ working.T, 1e-5)
    if factor.kept.all() and not fit.sandwich:
        return float(gap @ factor.solve(gap))
    from scipy.linalg import solve_triangular

    scale = np.sqrt(fit.estimate.covariance.matrix.diagonal())
    # Orthonormal in the working basis: R V R' itself is as ill conditioned as the user's columns.
    axes, triangle = np.linalg.qr((working * scale).T)
    gap = solve_triangular(triangle, gap, trans="T", check_finite=False)
    if not np.isfinite(covariance).all():
        return nan
    variances, vectors = np.linalg.eigh(axes.T @ (covariance / scale / scale[:, None]) @ axes)
    if not variances[0] > 1e-11 * variances[-1]:
        return nan
    if least := least_covariance(fit):
        clearance = axes.T @ ((covariance - least.matrix) / scale / scale[:, None]) @ axes
        if np.linalg.eigvalsh(clearance)[0] <= 0:
            return nan
    return float(((gap @ vectors) ** 2 / variances).sum())


def tested(fit: Fitted, matrix: np.ndarray, test: str, values: np.ndarray | float = 0.0) -> HypothesisTest:
    """The Wald test of independent constraints, with NaN where the covariance cannot support one."""
    chi2 = wald_statistic(fit, matrix, values)
    if np.isnan(chi2) or not (n_clusters(fit) or reference_of(fit).varies):
        return refer(fit, chi2, len(matrix), test)
    contrasts = as_contrasts(covariance_of(fit), matrix)
    warn_of_least_df(fit, contrasts if len(contrasts) == 1 else None)
    df_covariance = reference_of(fit).joint(contrasts)
    return refer(fit, nan if np.isnan(df_covariance) else chi2, len(matrix), test, df_covariance)


def _with_estimates(fit: Fitted, test: HypothesisTest, matrix: np.ndarray, alpha: float) -> WaldTest:
    estimates = matrix @ fit.params
    errors, _, half = wald_figures(
        fit, matrix, np.count_nonzero(matrix, axis=1) == 0, alpha, None, lambda _: "a constraint"
    )
    result, figures = WaldTest(*test), np.array([estimates, errors, estimates - half, estimates + half])
    result.estimate, result.se, result.lower, result.upper = figures[:, 0].tolist() if len(matrix) == 1 else figures
    result.alpha = alpha
    return result


def wald_test(
    fit: Fitted, hypothesis: Any, value: Any, variable: str | None, test: str | None, alpha: float
) -> WaldTest:
    test = chosen_test(fit, test)
    fit.require(Ability.WALD, "Wald tests")
    if (hypothesis is None) == (variable is None):
        raise TypeError("wald_test needs either a hypothesis or variable=, and not both.")
    if variable is not None:
        if not (columns := fit.encoder.columns_reading(variable)):
            raise ValueError(f"No term reads a variable {variable!r}. The terms are {listing(fit.encoder.terms)}.")
        hypothesis = _estimated(fit, columns)
    matrix, values = _constraints(fit, hypothesis, value)
    if (mask := untestable(fit)) is not None and (lost := mask & matrix.any(axis=0)).any():
        column = int(lost.argmax())
        cause = "is aliased. Leave it out" if fit.dropped[column] else "has no finite estimate. Use drop1()"
        if column in fit.estimate.pinned:
            cause = "the bounds fix. Leave it out"
        raise ValueError(f"There is no Wald test of {fit.names[column]}, which {cause}.")
    asked, (matrix, values) = matrix, _independent(matrix, values)
    fit.require(Ability.DISPERSION, "Wald tests")
    result = tested(fit, matrix, test, values)
    if np.isnan(result.statistic):
        if np.isnan(errors_and_df(fit, as_contrasts(covariance_of(fit), matrix))[0]).any():
            raise ValueError(f"There is no Wald test of this hypothesis: {NO_VARIANCE}. Test it without robust().")
        raise ValueError(
            f"The covariance of these {len(matrix)} constraints is not positive definite, or has too few degrees of "
            "freedom, as happens with too few clusters. Test fewer constraints at once."
        )
    return _with_estimates(fit, result, asked, alpha)
