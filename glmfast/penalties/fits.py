"""From ``penalty=`` and ``bounds=`` to an estimate, and to what may be said of it."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmfast.base.errors import listing
from glmfast.data.basis import Basis
from glmfast.data.training import Training
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import Options
from glmfast.engine.records import Constraints
from glmfast.engine.shape import estimate_with_family
from glmfast.families.base import Family
from glmfast.families.compiled import ShapedFamily
from glmfast.fitted.abilities import Ability, Method
from glmfast.fitted.fitting import record_of
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import covariance_root
from glmfast.penalties.bounds import binding, onto_bounds, parse_bounds
from glmfast.penalties.firth.peaks import estimate_firth
from glmfast.penalties.kinds import ElasticNet, Firth
from glmfast.penalties.net import Net

_SHRUNKEN = (
    "Elastic-net coefficients are shrunk and selected, so ordinary standard errors, p-values and AIC do not hold. "
    "Judge the model by cross-validation, with fit_path."
)


def with_bounds(options: Options, bounds: Any, training: Training) -> Options:
    constraints = parse_bounds(bounds, training.encoder)
    if constraints is not None and options.start is not None and not constraints.admit(options.start):
        raise ValueError("start does not satisfy bounds. Leave start out, and one that does will be found.")
    return options._replace(constraints=constraints)


def known_family(family: Family, training: Training) -> Family:
    family = family.vetted(training.source)
    if family.free:
        fixed = "().at(value)" if family.dispersion_in_deviance else f"({family.free}=value)"
        raise ValueError(f"A penalised fit cannot estimate {family.free}. Fix it, as {family.name}{fixed}.")
    return family.at(family.parameter) if family.estimated and isinstance(family, ShapedFamily) else family


def _settle_on_bounds(estimate: Estimate, constraints: Constraints | None) -> tuple[Estimate, np.ndarray]:
    """The estimate with its coefficients exactly on their bounds, and a mask of those that an inequality holds."""
    params = estimate.params
    if constraints is None:
        return estimate, np.zeros(len(params), bool)
    basis, covariance = estimate.covariance
    if len(covariance):
        errors = np.nan_to_num(basis.standard_errors(covariance))
    else:  # an elastic net has none
        errors = np.full(len(params), 1e-6 * np.median(np.abs(params)))
    held = binding(constraints, params, errors)
    if held.any():
        plain = Basis(len(params), estimate.basis.columns)
        estimate = estimate._replace(basis=plain, coef=plain.from_user(onto_bounds(constraints, params, held)))
    held[: constraints.n_equal] = False
    return estimate, constraints.rows[held].any(axis=0)


def _given_equations(estimate: Estimate, equations: np.ndarray) -> Estimate:
    """The estimate with the covariance of the model that satisfies these equations, which has fewer parameters."""
    from scipy.linalg import null_space, orth

    basis, matrix = estimate.covariance
    if not np.isfinite(matrix).all():
        return estimate
    # In units of their own standard errors the coefficients are independent, and an equation removes one direction.
    root = covariance_root(matrix)
    whitened = equations @ basis.matrix() @ root
    free = root @ null_space(whitened / np.linalg.norm(whitened, axis=1, keepdims=True))
    pinned = np.flatnonzero(np.isclose(np.square(orth(equations.T)).sum(axis=1), 1, rtol=1e-12, atol=0))
    return estimate._replace(
        covariance=Covariance(basis, free @ free.T),
        n_equations=root.shape[1] - free.shape[1],
        pinned=tuple(pinned.tolist()),
    )


def net_fit(
    training: Training, family: Family, estimate: Estimate, alpha: float, l1_ratio: float, options: Options
) -> Fitted:
    label = f"elastic net (alpha = {alpha:.4g}, l1_ratio = {l1_ratio:g})" + " with bounds" * bool(options.constraints)
    estimate = _settle_on_bounds(estimate, options.constraints)[0]
    return record_of(training, family, estimate, Method.without_inference(label, _SHRUNKEN))


def _method(firth: bool, bounded: bool) -> Method:
    """Firth's penalty, and bounds that hold nothing in place, leave Wald tests as they are but rule out refits."""
    if not (firth or bounded):
        return Method()
    label = ("Firth" if firth else "maximum likelihood") + " with bounds" * bounded
    needs_refits = Ability.REFITS, Ability.LIKELIHOOD_RATIO, *[Ability.PROFILE] * bounded
    lacks = dict.fromkeys(needs_refits, f"Its method ({label}) would not carry over to a refit. Use wald_test().")
    lacks[Ability.BOOTSTRAP] = "That refits by plain maximum likelihood. Fit without the penalty or bounds to use it."
    return Method(label, lacks, firth)


def fit_penalised(
    training: Training, family: Family, options: Options, penalty: ElasticNet | Firth | None, bounds: Any
) -> Fitted:
    options = with_bounds(options, bounds, training)
    if isinstance(penalty, ElasticNet) and penalty.alpha > 0:
        family = known_family(family, training)
        estimate = Net(training.source, family, penalty, training.encoder, options).solve(penalty.alpha)
        return net_fit(training, family, estimate, penalty.alpha, penalty.l1_ratio, options)
    if isinstance(penalty, Firth):
        family = known_family(family, training)
        estimate = estimate_firth(training.source, family, options)
    elif penalty is None or isinstance(penalty, ElasticNet):
        family, estimate = estimate_with_family(training.source, family, options)
    else:
        raise TypeError(f"penalty must be glmfast.ElasticNet(alpha, l1_ratio) or glmfast.Firth(), not {penalty!r}.")
    return bounded_fit(training, family, estimate, options, isinstance(penalty, Firth))


def bounded_fit(
    training: Training, family: Family, estimate: Estimate, options: Options, firth: bool = False
) -> Fitted:
    """The record of an estimate that any bounds may hold in place."""
    estimate, held = _settle_on_bounds(estimate, options.constraints)
    if (constraints := options.constraints) and constraints.n_equal:
        estimate = _given_equations(estimate, constraints.rows[: constraints.n_equal])
    method = _method(firth, options.constraints is not None)
    if held.any():
        reason = (
            f"The bounds hold {listing(np.compress(held, training.encoder.names))} in place, so ordinary standard "
            "errors, p-values and AIC do not apply. For those, fit the model with such coefficients fixed through the "
            "offset."
        )
        method = Method.without_inference(method.label, reason)
    return record_of(training, family, estimate, method)
