"""The delta method: smooth functions of the coefficients, their differences and ratios, and their intervals."""

from __future__ import annotations

from collections.abc import Collection
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from glmfast.base.errors import choose, warn
from glmfast.data.design import Design
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import critical_value, two_sided, wald_ratios
from glmfast.fitted.wald import reference_of
from glmfast.inference.combinations import Label, WaldFigures, named, wald_figures

EffectScale = Literal["difference", "ratio", "odds_ratio"]
_CANCELLED = 1e-9  # a difference under this share of its parts is rounding


class Flaw(IntEnum):
    """Why a quantity has no value."""

    NONE = 0
    INVALID = 1
    ALIASED = 2
    ROUGH = 3
    NOT_POSITIVE = 4


_REASONS = {
    Flaw.INVALID: "some rows have no valid mean at that value. See valid_interval()",
    Flaw.ALIASED: (
        "the data cannot tell it, as the change leads to combinations or classes that the fit does not determine"
    ),
    Flaw.ROUGH: "the model jumps or is infinitely steep at the values of some rows, so it has no slope there",
    Flaw.NOT_POSITIVE: "a ratio needs two positive means",
}


class Quantities(NamedTuple):
    """Functions of the coefficients, at their estimates. Each field has an entry for each function."""

    sizes: np.ndarray
    gradients: np.ndarray  # in the user's coefficients, along the last axis
    drifts: np.ndarray  # the slopes along `absorbed_direction`
    flaws: np.ndarray
    unbounded: np.ndarray  # whether it rests on a coefficient with no finite estimate

    def take(self, index: Any) -> Quantities:
        return Quantities(*(field[index] for field in self))

    def flat(self) -> Quantities:
        """Along one axis."""
        return Quantities(*(field.reshape(self.sizes.size, *field.shape[self.sizes.ndim :]) for field in self))


def absorbed_direction(fit: Fitted, design: Design) -> np.ndarray | None:
    """How each row's eta moves under one arbitrary change of the absorbed effects, if there are any.

    They have no covariance, so only a quantity that this leaves alone has a standard error.
    """
    absorbed = [own for own, grouping in zip(design.groups, fit.encoder.groupings, strict=True) if not grouping.random]
    return np.sum([2 + np.sin(own.codes + 1.0) for own in absorbed], axis=0) if absorbed else None


def aliasing_probe(fit: Fitted) -> np.ndarray | None:
    """Coefficients whose product with a row moves by over 1 under any change of it that the fit cannot determine.

    With absorbed effects there is no test of estimability, so any move of an aliased column counts.
    """
    if fit.complete or fit.estimability is not None or not fit.encoder.absorbs:
        return fit.estimability
    return fit.dropped * (2 + np.sin(np.arange(len(fit.params)))) / _CANCELLED


def category_column(fit: Fitted, others: Collection[str]) -> list[str]:
    """The title of a table's first column, if its figures are the probabilities of each category."""
    return ["category_" if "category" in others else "category"] * bool(fit.levels)


def check_request(fit: Fitted, scale: str, alpha: float, method: str | None) -> None:
    """Refuse bad arguments before any pass over the rows."""
    choose("scale", scale, ("difference", "ratio", "odds_ratio"))
    critical_value(alpha, reference_of(fit, method).df)
    if scale == "odds_ratio" and tuple(fit.family.mean_domain) != (0, 1):
        raise ValueError(f"Odds need means that are probabilities, unlike a {fit.family.name}'s. Use scale='ratio'.")


def _logged(means: Quantities, scale: str) -> Quantities:
    if scale == "difference":
        return means
    rest = 1 - means.sizes if scale == "odds_ratio" else 1.0
    positive = (means.sizes > 0) & (rest > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes, slopes = np.where(positive, (np.log(means.sizes / rest), 1 / (means.sizes * rest)), 0.0)
    flaws = np.where(positive | (means.flaws > 0), means.flaws, Flaw.NOT_POSITIVE)
    return Quantities(sizes, means.gradients * slopes[..., None], means.drifts * slopes, flaws, means.unbounded)


def compared(means: Quantities, references: Quantities, scale: str) -> Quantities:
    """The differences of means, or the logarithms of their ratios or odds ratios. The two broadcast."""
    first, second = _logged(means, scale), _logged(references, scale)
    drifts = first.drifts - second.drifts
    return Quantities(
        first.sizes - second.sizes,
        first.gradients - second.gradients,
        np.where(np.abs(drifts) > _CANCELLED * np.abs(first.drifts), drifts, 0.0),
        np.where(first.flaws, first.flaws, second.flaws),
        first.unbounded | second.unbounded,
    )


def figures_of(
    fit: Fitted, quantities: Quantities, noun: str, label: Label, alpha: float, method: str | None
) -> tuple[np.ndarray, WaldFigures]:
    """The sizes with their Wald figures. A warning says why any is NaN, and calls each the `noun` of its label."""
    sizes, gradients, drifts, flaws, unbounded = quantities
    flawed = flaws > 0
    for flaw in dict.fromkeys(flaws[flawed].tolist()):
        warn(f"The {noun} of {named(flaws == flaw, label)} is NaN: {_REASONS[flaw]}.")
    if (drifting := (drifts != 0) & ~flawed).any():
        warn(
            f"The {noun} of {named(drifting, label)} has no interval: it depends on the absorbed effects, which have "
            "no covariance. Ratios under the log link and differences under the identity do not. Otherwise write the "
            "factors as ordinary terms, with C()."
        )
    lost = drifting | flawed | unbounded
    fixed = ~gradients.any(axis=1) & ~lost  # as for a row against itself
    figures = wald_figures(fit, gradients, lost | fixed, alpha, method, label)
    figures.errors[fixed] = figures.half_widths[fixed] = 0
    return np.where(flawed, np.nan, sizes), figures


def effect_columns(sizes: np.ndarray, figures: WaldFigures, scale: str) -> dict[str, np.ndarray]:
    """The columns of a table of `compared` means, with ratios taken back from their logarithms."""
    errors, df, half = figures
    columns = {"effect": sizes, "se": errors, "lower": sizes - half, "upper": sizes + half}
    if scale != "difference":
        with np.errstate(over="ignore"):
            columns = {key: np.exp(values) for key, values in columns.items()} | {"se": np.exp(sizes) * errors}
    return columns | {"pvalue": two_sided(wald_ratios(sizes, errors), df)}


def comparison_label(level: object, reference: object, scale: str) -> str:
    """Such as "b - a" or "b / a"."""
    return f"{level} {'-' if scale == 'difference' else '/'} {reference}"
