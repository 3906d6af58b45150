"""Elastic-net fits over a range of strengths, with cross-validation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from glmfast.api.fit import Fit
from glmfast.api.inputs import prepare_arrays, prepare_table
from glmfast.api.names import family_of
from glmfast.base.errors import require
from glmfast.data.arguments import Arguments
from glmfast.families.base import Family
from glmfast.penalties.kinds import ElasticNet
from glmfast.several.families import with_parts

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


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
        params = np.array([fit.record.params for fit in self._fits])
        if not self[0].record.encoder.labelled:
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
        return np.array([np.count_nonzero(fit.record.params[~fit.record.encoder.constants]) for fit in self._fits])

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

        shown = ~self[0].record.encoder.constants
        chosen = () if self.cv_deviance is None else (self.best_alpha, self.one_se_alpha)
        return plot_coefficients(
            ax, self.alphas, np.asarray(self.params)[:, shown], np.compress(shown, self.names).tolist(), chosen
        )

    def plot_cv(self, ax: Any = None) -> Any:
        """Draw the cross-validated deviance against alpha, on `ax` or new axes, and return the axes."""
        from glmfast.plots.paths import plot_validation

        return plot_validation(ax, self.alphas, self.cv_deviance, self.cv_se, (self.best_alpha, self.one_se_alpha))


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
    from glmfast.penalties.folds import make_folds
    from glmfast.penalties.path import trace_path

    penalty = ElasticNet(1.0, l1_ratio, factors=factors, ridge=ridge, standardize=standardize)
    arguments = Arguments(weights, freq_weights, offset, exposure, threads, progress, tol, max_iter, all_levels=True)
    if isinstance(X, str) and (not intercept or names is not None):
        raise ValueError("A formula gives its own names and intercept; write 0 + ... to leave the intercept out.")
    family, arguments = with_parts(family_of(family), arguments._replace(intercept=intercept, names=names))
    prepare, trace = prepare_arrays, trace_path
    if family.several:
        from glmfast.several.arrays import prepare_several
        from glmfast.several.fitting import trace_several

        prepare, trace = partial(prepare_several, prepare=prepare_arrays), trace_several
    if isinstance(X, str):
        training = prepare_table(X, y, arguments._replace(context=context))
    elif context is not None:
        raise ValueError("context goes with a formula, and X is not one.")
    else:
        training = prepare(X, y, arguments)
    folds = None if cv is None else make_folds(cv, seed, training)
    path = trace(training, family, arguments, penalty, bounds, alphas, min_ratio, folds)
    return Path(path.alphas, path.cv_deviance, path.cv_se, tuple(map(Fit, path.fits)))
