"""Elastic-net fits over a range of strengths, with cross-validation."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from glmfast.base.errors import ConvergenceWarning, listing, warn
from glmfast.data.arguments import Arguments
from glmfast.data.inputs import as_numbers
from glmfast.data.training import Training
from glmfast.engine.options import Options, default_tol
from glmfast.families.base import Family
from glmfast.fitted.findings import findings
from glmfast.fitted.fitting import fitting
from glmfast.fitted.labels import frozen
from glmfast.fitted.record import Fitted
from glmfast.penalties.fits import known_family, net_fit, with_bounds
from glmfast.penalties.folds import Fold, tested_deviances, training_rows
from glmfast.penalties.kinds import ElasticNet
from glmfast.penalties.net import Net


class FittedPath(NamedTuple):
    """The record of a path. `Path` says what its arrays mean."""

    alphas: np.ndarray
    fits: tuple[Fitted, ...]
    cv_deviance: np.ndarray | None = None
    cv_se: np.ndarray | None = None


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
    training: Training, family: Family, penalty: ElasticNet, options: Options, alphas: np.ndarray, folds: Sequence[Fold]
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


def _warn_by_kind(alphas: np.ndarray, fits: Sequence[Fitted]) -> None:
    amiss: dict[type[Warning], list[tuple[float, str]]] = {}
    for alpha, fit in zip(alphas, fits, strict=True):
        for category, text in findings(fit):
            amiss.setdefault(category, []).append((alpha, text))
    for category, cases in amiss.items():
        warn(f"At alpha = {listing((f'{alpha:.3g}' for alpha, _ in cases), 3)}: {cases[0][1]}", category)


def trace_path(
    training: Training,
    family: Family,
    arguments: Arguments,
    penalty: ElasticNet,
    bounds: Any,
    alphas: Any,
    min_ratio: float | None,
    folds: Sequence[Fold] | None,
) -> FittedPath:
    """Fit `penalty` at each strength, and warn of anything amiss. The other arguments are those of `fit_path`."""
    if arguments.tol is None:  # with no standard errors to keep fresh, the step after this one is all that matters
        arguments = arguments._replace(tol=10 * default_tol(training.source.n_rows))
    with fitting(training, family, arguments) as options:
        family, options = known_family(family, training), with_bounds(options, bounds, training)
        net, l1_ratio = Net(training.source, family, penalty, training.encoder, options), penalty.l1_ratio
        strengths = frozen(_alphas(net, l1_ratio, alphas, min_ratio))
        fits = tuple(net_fit(training, family, net.solve(alpha), alpha, l1_ratio, options) for alpha in strengths)
        validation = () if folds is None else _cross_validate(training, family, penalty, options, strengths, folds)
    _warn_by_kind(strengths, fits)
    return FittedPath(strengths, fits, *validation)
