"""The results of many models, as arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from glmfast.base.errors import AliasedWarning, BoundaryWarning, ConvergenceWarning, SeparationWarning, listing
from glmfast.families.base import Family
from glmfast.fitted.labels import frozen
from glmfast.fitted.reference import two_sided, wald_ratios


@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """Models of one design, from `glmfast.fit_many`. Each figure means what it does on a `Fit`.

    Attributes
    ----------
    params, bse, tvalues, pvalues : ndarray
        Models by coefficients, the intercept first.
    deviance, pearson_chi2, dispersion, nobs, df_resid, n_iter : ndarray
        One for each model.
    converged, on_boundary, separated, failed : ndarray of bool
        One for each model. A failed model could not be fitted at all, and its figures are NaN.
    aliased : ndarray of bool
        Models by coefficients.
    errors : dict
        The reason for each failure, by the model's position.
    names : tuple of str
        Of the coefficients.
    family : Family
    """

    family: Family
    names: tuple[str, ...]
    errors: Mapping[int, str]
    params: np.ndarray
    bse: np.ndarray
    deviance: np.ndarray
    pearson_chi2: np.ndarray
    dispersion: np.ndarray
    nobs: np.ndarray
    df_resid: np.ndarray
    n_iter: np.ndarray
    converged: np.ndarray
    on_boundary: np.ndarray
    separated: np.ndarray
    aliased: np.ndarray

    @classmethod
    def from_table(
        cls, family: Family, names: tuple[str, ...], table: np.ndarray, errors: Mapping[int, Exception]
    ) -> Fits:
        """Split records that have a field for each array."""
        arrays = (frozen(table[field.name].copy()) for field in fields(cls)[3:])
        return cls(family, names, {k: str(error) for k, error in errors.items()}, *arrays)

    def __len__(self) -> int:
        return len(self.params)

    def __repr__(self) -> str:
        return f"<Fits: {len(self):,} models of {self.family!r}, {self.converged.sum():,} converged>"

    @property
    def failed(self) -> np.ndarray:
        """Which models could not be fitted."""
        return np.isnan(self.deviance)

    @cached_property
    def tvalues(self) -> np.ndarray:
        """Each coefficient over its standard error."""
        return frozen(wald_ratios(self.params, self.bse))

    @cached_property
    def pvalues(self) -> np.ndarray:
        """Two-sided Wald tests, as models x coefficients."""
        return frozen(two_sided(self.tvalues, np.inf if self.family.fixed_dispersion else self.df_resid[:, None]))


def findings(fits: Fits, noun: str) -> Iterator[tuple[type[Warning], str]]:
    """One warning for each kind of trouble, however many of the models have it."""
    first_error = next(iter(fits.errors.values()), "")
    lost = listing(fits.names[j] for j in np.flatnonzero(fits.aliased.any(axis=0)))
    troubles = [
        (UserWarning, fits.failed, f"could not be fitted, and have NaN; see .errors. The first: {first_error}"),
        (ConvergenceWarning, ~fits.converged & ~fits.failed, "did not converge; see .converged."),
        (AliasedWarning, fits.aliased.any(axis=1), f"have NaN for dependent columns, among {lost}; see .aliased."),
        (SeparationWarning, fits.separated, "are separated, with no finite estimate of some coefficients."),
        (BoundaryWarning, fits.on_boundary, "have their maximum on the edge of the valid range; see .on_boundary."),
    ]
    for category, mask, text in troubles:
        if count := int(mask.sum()):
            which = listing(np.flatnonzero(mask)[:5], 5, count)
            yield category, f"{count:,} of {len(fits):,} {noun} (at {which}) {text}"
