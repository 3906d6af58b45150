"""The delta method: smooth functions of the coefficients, their differences and ratios, and their intervals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from glmfast.base.errors import choose, listing, warn
from glmfast.data.design import Design
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import critical_value, two_sided, wald_ratios
from glmfast.fitted.wald import reference_of
from glmfast.inference.combinations import WaldFigures, wald_figures

EffectScale = Literal["difference", "ratio", "odds_ratio"]
ALIASED = "the data cannot tell it, as the change leads to combinations or classes that the fit does not determine"
_NOT_POSITIVE = "a ratio needs two positive means"
_CANCELLED = 1e-9  # a difference under this share of its parts is rounding


class Quantity(NamedTuple):
    """A function of the coefficients, at their estimates."""

    size: float
    gradient: np.ndarray  # in the user's coefficients
    drift: float = 0.0  # its slope along `absorbed_direction`
    flaw: str = ""  # why it has no value
    unbounded: bool = False  # whether it rests on a coefficient with no finite estimate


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


def check_request(fit: Fitted, scale: str, alpha: float, method: str | None) -> None:
    """Refuse bad arguments before any pass over the rows."""
    choose("scale", scale, ("difference", "ratio", "odds_ratio"))
    critical_value(alpha, reference_of(fit, method).df)
    if scale == "odds_ratio" and tuple(fit.family.mean_domain) != (0, 1):
        raise ValueError(f"Odds need means that are probabilities, unlike a {fit.family.name}'s. Use scale='ratio'.")


def transformed(quantity: Quantity, size: float, slope: float) -> Quantity:
    """A function of a quantity, from that function's value and derivative."""
    return quantity._replace(size=size, gradient=quantity.gradient * slope, drift=quantity.drift * slope)


def _logged(mean: Quantity, scale: str) -> Quantity:
    if scale == "difference" or mean.flaw:
        return mean
    rest = 1 - mean.size if scale == "odds_ratio" else 1.0
    if not (mean.size > 0 and rest > 0):
        return mean._replace(flaw=_NOT_POSITIVE)
    return transformed(mean, np.log(mean.size / rest), 1 / (mean.size * rest))


def compared(mean: Quantity, reference: Quantity, scale: str) -> Quantity:
    """The difference of two means, or the logarithm of their ratio or odds ratio."""
    first, second = _logged(mean, scale), _logged(reference, scale)
    drift = first.drift - second.drift
    return Quantity(
        first.size - second.size,
        first.gradient - second.gradient,
        drift if abs(drift) > _CANCELLED * abs(first.drift) else 0.0,
        first.flaw or second.flaw,
        first.unbounded or second.unbounded,
    )


def figures_of(
    fit: Fitted, quantities: Sequence[Quantity], noun: str, labels: Sequence[str], alpha: float, method: str | None
) -> tuple[np.ndarray, WaldFigures]:
    """The sizes with their Wald figures. A warning says why any is NaN, and calls each the `noun` of its label."""
    flaws = np.array([each.flaw for each in quantities], object)
    for flaw in filter(None, dict.fromkeys(flaws)):
        warn(f"The {noun} of {listing(dict.fromkeys(np.compress(flaws == flaw, labels)))} is NaN: {flaw}.")
    if (drifting := np.array([each.drift != 0 and not each.flaw for each in quantities], bool)).any():
        warn(
            f"The {noun} of {listing(dict.fromkeys(np.compress(drifting, labels)))} has no interval: it depends on the "
            "absorbed effects, which have no covariance. Ratios under the log link and differences under the identity "
            "do not. Otherwise write the factors as ordinary terms, with C()."
        )
    sizes = np.array([np.nan if each.flaw else each.size for each in quantities])
    lost = drifting | np.array([bool(each.flaw or each.unbounded) for each in quantities], bool)
    gradients = np.reshape([each.gradient for each in quantities], (len(quantities), len(fit.params)))
    fixed = ~gradients.any(axis=1) & ~lost  # as for a row against itself
    figures = wald_figures(fit, gradients, lost | fixed, alpha, method, labels)
    figures.errors[fixed] = figures.half_widths[fixed] = 0
    return sizes, figures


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
