"""The penalties that users pass."""

from dataclasses import KW_ONLY, dataclass
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from glmfast.base.errors import listing
from glmfast.data.encoder import Encoder
from glmfast.data.inputs import as_numbers
from glmfast.penalties.naming import by_column, is_named


class Strengths(NamedTuple):
    """An elastic net at alpha = 1, over all the design's columns."""

    lasso: np.ndarray
    ridge: np.ndarray  # a diagonal, or a whole matrix

    def ridge_on(self, columns: np.ndarray) -> np.ndarray:
        return np.diag(self.ridge[columns]) if self.ridge.ndim == 1 else self.ridge[np.ix_(columns, columns)]

    def ridge_times(self, params: np.ndarray) -> np.ndarray:
        return self.ridge * params if self.ridge.ndim == 1 else self.ridge @ params

    @property
    def ridge_diagonal(self) -> np.ndarray:
        return self.ridge if self.ridge.ndim == 1 else self.ridge.diagonal()

    @property
    def penalised(self) -> np.ndarray:
        return (self.lasso > 0) | (self.ridge_diagonal > 0)


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """A lasso, a ridge, or a mix of the two. The fit minimises::

        deviance / (2 * sum(weights)) + alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) / 2 * |b|^2)

    as glum and scikit-learn do. The intercept is free. A factor keeps all its levels, unless the formula picks a base.

    Parameters
    ----------
    alpha : float
        The strength. At 0 the fit is an ordinary one.
    l1_ratio : float
        1 for the lasso, 0 for the ridge.
    factors : array_like or dict, optional
        Multiplies each coefficient's penalty; 0 leaves it free. Give one per coefficient other than the intercept,
        or a dict of coefficient or term names, in which the others have 1.
    ridge : array_like, optional
        A positive semidefinite matrix P, without the intercept, to use ``b' P b`` for ``|b|^2``.
    standardize : bool
        Penalise each coefficient as if its column had standard deviation 1, as glmnet does. The coefficients are
        still reported in the columns' own units.

    Examples
    --------
    >>> from glmfast import Gaussian, fit
    >>> fit([[-1, 0], [1, 0], [0, -1], [0, 1]], [0, 8, 4, 5], Gaussian(), penalty=ElasticNet(0.5, 1)).params
    array([4.25, 3.  , 0.  ])
    """

    alpha: float
    l1_ratio: float = 1.0
    _: KW_ONLY
    factors: Any = None
    ridge: Any = None
    standardize: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, Real) and 0 <= self.alpha < inf):
            raise ValueError(f"alpha must be one number, 0 or more, not {self.alpha!r}. For several, use fit_path.")
        if not (isinstance(self.l1_ratio, Real) and 0 <= self.l1_ratio <= 1):
            raise ValueError(f"l1_ratio must be from 0 (ridge) to 1 (lasso), not {self.l1_ratio!r}.")
        if not isinstance(self.standardize, bool | np.bool_ | int):
            raise TypeError(f"standardize must be True or False, not {self.standardize!r}.")
        if self.ridge is not None and self.l1_ratio == 1:
            raise ValueError("ridge has no effect with l1_ratio=1. Pass l1_ratio=0, or a value between for a mix.")

    @property
    def keeps_all_levels(self) -> bool:
        """Whether factors are coded with no base level."""
        return self.alpha > 0

    def _factors(self, encoder: Encoder) -> np.ndarray:
        factors, first = np.ones(len(encoder.names)), int(encoder.intercept)
        if is_named(self.factors):
            named = by_column(encoder, self.factors, "factors")
            factors[list(named)] = list(named.values())
            if first and named.get(0):
                raise ValueError("factors cannot penalise the intercept. Replace it with a column of ones.")
        elif self.factors is not None:
            given = as_numbers(self.factors, "factors")
            if given.shape != factors[first:].shape:
                raise ValueError(
                    f"factors needs {len(factors) - first} values, one per coefficient other than the intercept, "
                    f"but its shape is {given.shape}."
                )
            factors[first:] = given
        if not (sound := (factors >= 0) & (factors < inf)).all():
            name, factor = encoder.names[sound.argmin()], factors[sound.argmin()]
            raise ValueError(f"factors must be finite and not negative, but {name} has {factor:g}. 0 leaves one free.")
        factors[:first] = 0
        return factors

    def _matrix(self, encoder: Encoder) -> np.ndarray:
        first, matrix = int(encoder.intercept), np.asarray(as_numbers(self.ridge, "ridge"), float)
        size = len(encoder.names) - first
        if matrix.shape != (size, size):
            raise ValueError(f"ridge must be {size} x {size}, leaving out the intercept, not {matrix.shape}.")
        if is_named(self.ridge) and not set(self.ridge.keys()).isdisjoint(names := list(encoder.names[first:])):
            if set(self.ridge.keys()) != set(names):
                raise ValueError(f"The columns of ridge must be {listing(names, 12)}. Or pass ridge.to_numpy().")
            order = self.ridge.columns.get_indexer(names)
            rows = self.ridge.index.get_indexer(names) if set(self.ridge.index) == set(names) else order
            matrix = matrix[np.ix_(rows, order)]
        noise = 1e-10 * np.abs(matrix).max(initial=0)
        if not np.abs(matrix - matrix.T).max(initial=0) <= noise or np.linalg.eigvalsh(matrix).min(initial=0) < -noise:
            raise ValueError("ridge must be finite, symmetric and positive semidefinite.")
        return np.pad((matrix + matrix.T) / 2, (first, 0))

    def strengths(self, encoder: Encoder, scales: np.ndarray | float) -> Strengths:
        """`scales` holds the columns' standard deviations, or is 1."""
        factors = self._factors(encoder)
        root = np.sqrt(factors * (1 - self.l1_ratio)) * scales
        ridge = root**2 if self.ridge is None else self._matrix(encoder) * root * root[:, None]
        return Strengths(self.l1_ratio * factors * scales, ridge)


@dataclass(frozen=True)
class Firth:
    """Firth's penalty for binomial and Poisson models: half the log determinant of the information.

    The estimates are finite even when the data are separated, and under the logit and log links they lose their
    first-order bias. Wald tests are poor near separation, so prefer ``conf_int(method="profile")``.

    Examples
    --------
    >>> from glmfast import Binomial, fit
    >>> fit([0, 0, 1, 1], [0, 0, 1, 1], Binomial(), penalty=Firth()).params.round(4)
    array([-1.6094,  3.2189])
    """
