"""From encoded rows to the record of a fit with several predictors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from glmfast.data.arguments import Arguments
from glmfast.data.source import Source
from glmfast.data.tally import tally
from glmfast.data.training import Training
from glmfast.engine.estimate import Estimate
from glmfast.families.base import Family
from glmfast.fitted.fitting import fitting, record_of
from glmfast.fitted.record import Fitted
from glmfast.fitted.smooths import SMOOTHED
from glmfast.penalties.fits import bounded_fit, net_fit, with_bounds
from glmfast.penalties.folds import Fold
from glmfast.penalties.kinds import ElasticNet, Firth
from glmfast.penalties.path import FittedPath, Nets, follow, for_a_path, warned
from glmfast.several.encoder import StackedEncoder
from glmfast.several.families import Categorical, Dispersed, Hurdle, Multinomial, Ordinal, SeveralFamily, ZeroInflated
from glmfast.several.limits import limits_by_part
from glmfast.several.net import SeveralNet, tested_deviances
from glmfast.several.record import SeveralFitted
from glmfast.several.responses import categorised, checked_amounts
from glmfast.several.search import Responses, Search


def _checked(training: Training, family: SeveralFamily) -> tuple[Responses, SeveralFamily]:
    encoder, sample = training.encoder, training.source.sample
    if encoder.groupings:
        grouping = encoder.groupings[0]
        cause = "dispersion=" if isinstance(family, Dispersed) else family.label
        meant_zero = isinstance(family, ZeroInflated | Hurdle) and not grouping.random
        raise ValueError(
            f"Absorbed and random effects, such as those of {grouping.name}, are for models with one linear predictor. "
            f"With {cause}, write the factor as an ordinary term, with C()."
            + f" For the covariates of the zeros, pass zero='~ {grouping.name}'."
            * meant_zero
        )
    if sample.origin.counted:
        raise ValueError(
            f"y has two columns, and {family.label} needs one. For counts of categories, give a row to each category "
            "and pass the counts as freq_weights."
        )
    if not isinstance(family, Categorical):
        return checked_amounts(training.source, family), family
    if sample.exposure is not None or (sample.offset is not None and isinstance(family, Multinomial)):
        given = "offset" if sample.exposure is None else "exposure"
        raise ValueError(f"{family.name} takes no {given}, which would have no one meaning. Make it a covariate.")
    if isinstance(family, Ordinal) and family.levels is None and encoder.outcomes and not encoder.ordered:
        raise ValueError(
            f"Ordinal needs the order of the categories, but {training.response} holds text. List them from the "
            f"lowest, as in Ordinal(levels={list(encoder.outcomes[:8])}), or make the column an ordered categorical."
        )
    return categorised(training.source, family, encoder.outcomes)


def _stacked(
    training: Training, family: SeveralFamily, shrunk: bool
) -> tuple[Training, StackedEncoder, Responses, SeveralFamily]:
    """The training data with checked responses and all their coefficients named, and the family with its levels."""
    rows, family = _checked(training, family)
    encoder = StackedEncoder(training.encoder, family, symmetric=shrunk and isinstance(family, Multinomial))
    return training._replace(source=rows.source, encoder=encoder), encoder, rows, family


def _as_several(fit: Fitted, search: Search, estimate: Estimate) -> SeveralFitted:
    return SeveralFitted.of(fit, limits_by_part(search.problem, estimate), search.problem.stack)


def fit_several(
    training: Training, family: Family, arguments: Arguments, penalty: ElasticNet | Firth | None, bounds: Any
) -> SeveralFitted:
    """Fit by maximum likelihood, or under an elastic net."""
    assert isinstance(family, SeveralFamily)
    if not isinstance(penalty, ElasticNet | None):
        raise TypeError(f"With {family.label}, penalty must be glmfast.ElasticNet(alpha, l1_ratio), not {penalty!r}.")
    net = penalty if penalty is not None and penalty.alpha > 0 else None
    training, encoder, rows, family = _stacked(training, family, net is not None)
    with fitting(training, family, arguments, smooth=penalty is None and bounds is None) as options:
        options = with_bounds(options, bounds, training)
        search = Search(rows, family, encoder.parts, options)
        if encoder.smooths:
            from glmfast.several.smooths import estimate_smooths

            search, estimate = estimate_smooths(search, encoder.smooths)
            return _as_several(
                record_of(training, family, search.without_padding(estimate), SMOOTHED), search, estimate
            )
        if net is None:
            estimate = search.without_padding(search.estimate())
            return _as_several(bounded_fit(training, family, estimate, options), search, estimate)
        estimate = SeveralNet(search, encoder, net).solve(net.alpha)
        return _as_several(net_fit(training, family, estimate, net.alpha, net.l1_ratio, options), search, estimate)


def trace_several(
    training: Training,
    family: Family,
    arguments: Arguments,
    penalty: ElasticNet,
    bounds: Any,
    alphas: Any,
    min_ratio: float | None,
    folds: Sequence[Fold] | None,
) -> FittedPath:
    """As `penalties.path.trace_path`."""
    assert isinstance(family, SeveralFamily)
    training, encoder, rows, model = _stacked(training, family, True)
    with fitting(training, model, for_a_path(arguments, training)) as options:
        options = with_bounds(options, bounds, training)
        search = Search(rows, model, encoder.parts, options)

        def on(source: Source) -> SeveralNet:
            some = rows._replace(source=source, tally=tally(source))
            return SeveralNet(
                search if source is rows.source else Search(some, model, encoder.parts, options), encoder, penalty
            )

        def record(estimate: Estimate, alpha: float) -> SeveralFitted:
            return _as_several(net_fit(training, model, estimate, alpha, penalty.l1_ratio, options), search, estimate)

        nets = Nets(on, record, partial(tested_deviances, rows.source, model, encoder.parts))
        path = follow(rows.source, nets, penalty.l1_ratio, alphas, min_ratio, folds)
    return warned(path)
