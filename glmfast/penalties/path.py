"""Elastic-net fits over a range of strengths, with cross-validation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmfast.base.errors import ConvergenceWarning, listing, require, warn
from glmfast.data.inputs import as_numbers
from glmfast.data.training import Training
from glmfast.engine.options import Options, default_tol
from glmfast.families.base import Family, as_family
from glmfast.fitting import FitScope, prepare_arrays
from glmfast.penalties.fits import known_family, net_fit, with_bounds
from glmfast.penalties.folds import make_folds, tested_deviances, training_rows
from glmfast.penalties.kinds import ElasticNet
from glmfast.penalties.net import Net
from glmfast.result import Fit
from glmfast.results.findings import findings
from glmfast.results.labels import frozen


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """The result of `fit_path`. ``path[k]`` is the `Fit` at ``alphas[k]``.

    Attributes
    ----------
    alphas : ndarray
        From the largest down.
    cv_deviance, cv_se : ndarray or None
        The mean deviance of the held-out rows at each alpha, and its standard error across folds.
    """

    alphas: np.ndarray
    cv_deviance: np.ndarray | None
    cv_se: np.ndarray | None
    _fits: tuple[Fit, ...] = field(repr=False)

    def __len__(self) -> int:
        return len(self._fits)

    def __getitem__(self, step: int) -> Fit:
        return self._fits[step]

    def __repr__(self) -> str:
        chosen = "" if self.cv_deviance is None else f", best at {self.alphas[self._choices[0]]:.4g}"
        return f"<Path: {len(self)} alphas from {self.alphas[0]:.4g} to {self.alphas[-1]:.4g}{chosen}>"

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self[0].names

    @property
    def params(self) -> Any:
        """One row of coefficients per alpha."""
        params = np.array([fit._params for fit in self._fits])
        if not self[0]._encoder.labelled:
            return params
        pandas = require("pandas", "formula")
        return pandas.DataFrame(params, pandas.Index(self.alphas, name="alpha"), list(self.names))

    @property
    def deviance(self) -> np.ndarray:
        """On the training rows, at each alpha."""
        return np.array([fit.deviance for fit in self._fits])

    @property
    def n_nonzero(self) -> np.ndarray:
        """How many coefficients, other than the intercept, are not zero at each alpha."""
        return np.array([np.count_nonzero(fit._params[fit._encoder.intercept :]) for fit in self._fits])

    @property
    def _choices(self) -> tuple[int, int]:
        if self.cv_deviance is None or self.cv_se is None:
            raise ValueError("This path was not cross-validated. Pass cv=5, say, to fit_path.")
        best = int(self.cv_deviance.argmin())
        return best, int(np.argmax(self.cv_deviance <= self.cv_deviance[best] + np.nan_to_num(self.cv_se[best])))

    @property
    def best_alpha(self) -> float:
        """The alpha with the least cross-validated deviance."""
        return float(self.alphas[self._choices[0]])

    @property
    def one_se_alpha(self) -> float:
        """The largest alpha whose cross-validated deviance is within one standard error of the least."""
        return float(self.alphas[self._choices[1]])

    @property
    def best(self) -> Fit:
        """The fit to all rows at `best_alpha`."""
        return self[self._choices[0]]

    @property
    def one_se(self) -> Fit:
        """The fit to all rows at `one_se_alpha`."""
        return self[self._choices[1]]

    def plot(self, ax: Any = None) -> Any:
        """Draw each coefficient against alpha, on `ax` or new axes, and return the axes."""
        from glmfast.plots.paths import plot_coefficients

        first = int(self[0]._encoder.intercept)
        chosen = () if self.cv_deviance is None else (self.best_alpha, self.one_se_alpha)
        return plot_coefficients(ax, self.alphas, np.asarray(self.params)[:, first:], self.names[first:], chosen)

    def plot_cv(self, ax: Any = None) -> Any:
        """Draw the cross-validated deviance against alpha, on `ax` or new axes, and return the axes."""
        from glmfast.plots.paths import plot_validation

        return plot_validation(ax, self.alphas, self.cv_deviance, self.cv_se, (self.best_alpha, self.one_se_alpha))


def _alphas(net: Net, l1_ratio: float, alphas: Any, min_ratio: float | None) -> np.ndarray:
    if not isinstance(alphas, Integral):
        given = np.array(as_numbers(alphas, "alphas"), float, ndmin=1)
        if given.ndim != 1 or not len(given) or not ((given > 0) & (given < np.inf)).all():
            raise ValueError(f"alphas must be a count, or a list of positive numbers; not {alphas!r:.80}.")
        if min_ratio is not None:
            raise ValueError("min_ratio has no effect when alphas is a list. Give one or the other.")
        return np.unique(given)[::-1].copy()
    if min_ratio is None:
        min_ratio = 1e-2 if net.whole.n_coef > net.whole.tally.n_present else 1e-4
    if not (isinstance(min_ratio, Real) and 0 < min_ratio < 1 and 0 < int(alphas) <= 10_000):
        raise ValueError(f"A path needs 1 to 10,000 alphas and 0 < min_ratio < 1, not {alphas} and {min_ratio}.")
    if (largest := net.largest_alpha(l1_ratio)) == 0:
        raise ValueError("No penalised column is related to the residuals, so every alpha gives the same fit.")
    return largest * (1 + 1e-9) * np.geomspace(1, min_ratio, int(alphas))


def _cross_validate(
    training: Training, family: Family, penalty: ElasticNet, options: Options, alphas: np.ndarray, folds: Sequence[Any]
) -> tuple[np.ndarray, np.ndarray]:
    results, n_failed = [], 0
    for fold in folds:
        net = Net(training_rows(training.source, fold), family, penalty, training.encoder, options)
        estimates = [net.solve(alpha) for alpha in alphas]
        n_failed += sum(estimate.failure is not None for estimate in estimates)
        params = np.array([estimate.params for estimate in estimates])
        results.append(tested_deviances(training.source, family, params, fold))
    if n_failed:
        warn(
            f"{n_failed:,} of the cross-validation's fits did not converge. Raise max_iter or min_ratio.",
            ConvergenceWarning,
        )
    weights, deviances = map(np.array, zip(*results, strict=True))
    with np.errstate(invalid="ignore"):
        mean = np.average(deviances, 0, weights)
        error = np.sqrt(np.average((deviances - mean) ** 2, 0, weights) / (len(folds) - 1 or np.nan))
    if not np.isfinite(mean).any():
        raise ValueError(
            "At every alpha, some held-out row has no valid mean. Use a link with no edge, such as the log."
        )
    return frozen(mean), frozen(error)


def _warn_by_kind(alphas: np.ndarray, fits: Sequence[Fit]) -> None:
    amiss: dict[type[Warning], list[tuple[float, str]]] = {}
    for alpha, fit in zip(alphas, fits, strict=True):
        for category, text in findings(fit):
            amiss.setdefault(category, []).append((alpha, text))
    for category, cases in amiss.items():
        warn(f"At alpha = {listing((f'{alpha:.3g}' for alpha, _ in cases), 3)}: {cases[0][1]}", category)


def fit_path(
    X: Any,
    y: Any,
    family: Family,
    *,
    l1_ratio: float = 1.0,
    alphas: int | ArrayLike = 100,
    min_ratio: float | None = None,
    cv: Any = None,
    seed: int = 0,
    factors: Any = None,
    ridge: Any = None,
    standardize: bool = False,
    bounds: Any = None,
    intercept: bool = True,
    names: Sequence[str] | None = None,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    context: Mapping[str, Any] | None = None,
) -> Path:
    """Fit an elastic net at each of many strengths, each starting from the last.

    Parameters
    ----------
    X, y
        A matrix and a response, as for `fit`; or a formula and a table, as for `glm`.
    family : Family
    l1_ratio, factors, ridge, standardize
        As for `ElasticNet`.
    alphas : int or array_like
        The strengths, or how many: they then fall evenly on a log scale from the least that zeroes every coefficient.
    min_ratio : float, optional
        The last alpha over the first. The default is 1e-4, or 1e-2 with more columns than rows.
    cv : optional
        A number of random folds; a fold label for each row, or the name of such a column; or (train, test) pairs
        of row positions.
    seed : int
        For random folds.
    bounds, intercept, names, weights, freq_weights, offset, exposure, tol, max_iter, threads, progress, context
        As for `fit` and `glm`.

    Returns
    -------
    Path

    Examples
    --------
    >>> from glmfast import Gaussian
    >>> fit_path([[-1, 0], [1, 0], [0, -1], [0, 1]], [0, 8, 4, 5], Gaussian(), alphas=[3, 1, 0.1]).n_nonzero
    array([0, 1, 2])
    """
    penalty = ElasticNet(1.0, l1_ratio, factors=factors, ridge=ridge, standardize=standardize)
    per_row = {"weights": weights, "freq_weights": freq_weights, "offset": offset, "exposure": exposure}
    if isinstance(X, str):
        if not intercept or names is not None:
            raise ValueError("A formula gives its own names and intercept; write 0 + ... to leave the intercept out.")
        from glmfast.formula.api import prepare

        training = prepare(X, y, **per_row, threads=threads, context=context, all_levels=True)
    elif context is not None:
        raise ValueError("context goes with a formula, and X is not one.")
    else:
        training = prepare_arrays(X, y, intercept, names, per_row, threads, all_levels=True)
    folds = None if cv is None else make_folds(cv, seed, training)
    if tol is None:  # with no standard errors to keep fresh, the step after this one is all that matters
        tol = 10 * default_tol(training.source.n_rows)
    with FitScope(training, as_family(family), None, tol, max_iter, progress) as options:
        family, options = known_family(family, training), with_bounds(options, bounds, training)
        net = Net(training.source, family, penalty, training.encoder, options)
        strengths = frozen(_alphas(net, l1_ratio, alphas, min_ratio))
        fits = tuple(net_fit(training, family, net.solve(alpha), alpha, l1_ratio, options) for alpha in strengths)
        cv_deviance = cv_se = None
        if folds is not None:
            cv_deviance, cv_se = _cross_validate(training, family, penalty, options, strengths, folds)
    _warn_by_kind(strengths, fits)
    return Path(strengths, cv_deviance, cv_se, fits)
