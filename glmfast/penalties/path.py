"""Elastic-net fits over a range of strengths, with cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol

import numpy as np

from glmfast.base.errors import ConvergenceWarning, listing, warn
from glmfast.data.arguments import Arguments
from glmfast.data.inputs import as_numbers
from glmfast.data.source import Source
from glmfast.data.training import Training
from glmfast.engine.estimate import Estimate
from glmfast.engine.options import default_tol
from glmfast.engine.problem import Problem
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


class Solver(Protocol):
    """What a path asks of a `Net`."""

    @property
    def whole(self) -> Problem: ...
    def largest_alpha(self, l1_ratio: float) -> float: ...
    def solve(self, alpha: float) -> Estimate: ...


class Nets(NamedTuple):
    """How one kind of model is fitted along a path."""

    on: Callable[[Source], Solver]  # some rows
    record: Callable[[Estimate, float], Fitted]  # at an alpha
    tested: Callable[[np.ndarray, Fold], tuple[float, np.ndarray]]  # as `folds.tested_deviances`


def _alphas(net: Solver, l1_ratio: float, alphas: Any, min_ratio: float | None) -> np.ndarray:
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
    source: Source, nets: Nets, alphas: np.ndarray, folds: Sequence[Fold]
) -> tuple[np.ndarray, np.ndarray]:
    results, n_failed = [], 0
    for fold in folds:
        net = nets.on(training_rows(source, fold))
        estimates = [net.solve(alpha) for alpha in alphas]
        n_failed += sum(estimate.failure is not None for estimate in estimates)
        params = np.array([estimate.params for estimate in estimates])
        results.append(nets.tested(params, fold))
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


def warned(path: FittedPath) -> FittedPath:
    """The path, after one warning for each kind of thing that is amiss along it."""
    amiss: dict[type[Warning], list[tuple[float, str]]] = {}
    for alpha, fit in zip(path.alphas, path.fits, strict=True):
        for category, text in findings(fit):
            amiss.setdefault(category, []).append((alpha, text))
    for category, cases in amiss.items():
        warn(f"At alpha = {listing((f'{alpha:.3g}' for alpha, _ in cases), 3)}: {cases[0][1]}", category)
    return path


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
    with fitting(training, family, for_a_path(arguments, training)) as options:
        family, options = known_family(family, training), with_bounds(options, bounds, training)
        nets = Nets(
            lambda source: Net(source, family, penalty, training.encoder, options),
            lambda estimate, alpha: net_fit(training, family, estimate, alpha, penalty.l1_ratio, options),
            partial(tested_deviances, training.source, family),
        )
        path = follow(training.source, nets, penalty.l1_ratio, alphas, min_ratio, folds)
    return warned(path)


def for_a_path(arguments: Arguments, training: Training) -> Arguments:
    """With no standard errors to keep fresh, a looser `tol` will do: the step after it is all that matters."""
    return arguments._replace(tol=10 * default_tol(training.source.n_rows)) if arguments.tol is None else arguments


def follow(
    source: Source, nets: Nets, l1_ratio: float, alphas: Any, min_ratio: float | None, folds: Sequence[Fold] | None
) -> FittedPath:
    """The fit at each strength, and any cross-validation."""
    net = nets.on(source)
    strengths = frozen(_alphas(net, l1_ratio, alphas, min_ratio))
    fits = tuple(nets.record(net.solve(alpha), alpha) for alpha in strengths)
    return FittedPath(strengths, fits, *(() if folds is None else _cross_validate(source, nets, strengths, folds)))
