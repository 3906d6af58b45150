"""From training rows with absorbed factors to the record of a fit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmfast.absorbed.estimation import Finish, Fitter, Solution, solve
from glmfast.absorbed.freedom import connections
from glmfast.absorbed.pruning import Pruned
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.memory import changed_whole
from glmfast.data.tally import tally
from glmfast.data.training import Training
from glmfast.effects.record import given_effects
from glmfast.engine.edge import rows_on_edge
from glmfast.engine.estimate import Absorption, Estimate
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem
from glmfast.engine.rank import find_rank
from glmfast.families.base import Family
from glmfast.fitted.abilities import Ability, Method
from glmfast.fitted.fitting import record_of, weightings_of
from glmfast.fitted.record import Fitted

_REFITTING = Ability.REFITS, Ability.LIKELIHOOD_RATIO, Ability.PROFILE, Ability.BOOTSTRAP
_NO_REFITS = (
    "A refit would have to find the absorbed effects again. Use wald_test(), robust() or compare(), or write the "
    "factors as ordinary terms, with C()."
)
_METHOD = Method(lacks=dict.fromkeys(_REFITTING, _NO_REFITS))


def _no_rows(rows: Pruned) -> ValueError:
    return ValueError(
        f"No rows are left to fit: {rows.n_singletons:,.13g} are alone in a level of an absorbed factor, and "
        f"{rows.n_separated:,.13g} are separated, so all are fitted exactly whatever the coefficients. Absorb a "
        "coarser factor, or leave out a regressor that predicts the response perfectly."
    )


def _normalised(effects: list[np.ndarray]) -> list[np.ndarray]:
    """A column for each factor. The first carries the intercept, and the levels of each other average zero."""
    means = [np.nanmean(own) for own in effects[1:]]
    return [(own - mean)[:, None] for own, mean in zip(effects, [-sum(means), *means], strict=True)]


def _blank_dropped(chunk: Chunk) -> Chunk:
    """A dropped row has no fitted value, even if all its levels have effects."""
    if chunk.freq_weights is not None and chunk.offset is not None:
        chunk.offset[chunk.freq_weights == 0] = np.nan  # the array is our own, as it holds the effects
    return chunk


def with_fitted_effects(training: Training, effects: list[np.ndarray]) -> Training:
    """As `given_effects`, for rows of which some have been dropped."""
    training = given_effects(training, effects)
    return training._replace(source=changed_whole(training.source, _blank_dropped))


def absorption_of(found: Solution) -> Absorption:
    """What a fit keeps of the factors."""
    rows, panel = found.rows, found.panel
    lone = len(panel.levels) == 1
    return Absorption(
        rows.n_singletons,
        rows.n_separated,
        found.tally.weight / panel.n_lead,
        tuple(panel.by_factor(found.projections, missing=0.0)),
        1 / panel.by_factor(found.level_weights)[0] if lone else None,
    )


def _estimate(found: Solution, rank: int) -> Estimate:
    estimate = found.estimate
    # Later passes add up the user's columns and the effects, which may cancel where the working ones did not.
    sizes = np.abs(estimate.coef) @ np.abs(found.projections).max(axis=1)
    cancellation = sizes / max(-estimate.figures.eta_min, estimate.figures.eta_max, np.finfo(float).tiny)
    figures = estimate.figures._replace(noise=estimate.figures.noise * max(1.0, float(cancellation)))
    return estimate._replace(figures=figures, df_effects=rank, absorption=absorption_of(found))


def fit_absorbed(
    training: Training, family: Family, options: Options, finish: Finish = Fitter.solve, method: Method = _METHOD
) -> Fitted:
    """A fit by maximum likelihood, or by another `method` that `finish` carries out. It gives no warnings."""
    names = [grouping.name for grouping in training.encoder.groupings]
    if random := [grouping.name for grouping in training.encoder.groupings if grouping.random]:
        raise ValueError(
            f"Absorbed effects cannot be fitted beside random ones, such as those of {random[0]}. Write the absorbed "
            "factors as ordinary terms, with C(), or absorb them all."
        )
    if training.source.lazy and len(names) > 1:
        raise ValueError(
            f"Rows that are read in parts can have one absorbed factor, not {len(names)}: each step would take dozens "
            "of passes over them. Keep the largest after the '|' and write the others as terms, with C(), "
            "or read the columns into memory."
        )
    found = solve(Pruned(training.source, training.threads), family, options, finish=finish)
    if isinstance(found, Pruned):
        raise _no_rows(found)
    rows, family, effects, width = found.rows, found.family, _normalised(found.linear.effects), found.edge_width
    rank, probe = connections(found.panel)
    estimate, probes = _estimate(found, rank), None if probe is None else found.panel.by_factor(probe)
    del found  # and with it the sorted copy of the rows
    if len(estimate.coef) < estimate.basis.n_columns and not training.encoder.smooths:
        # A regressor may depend on the others alone, as when it is zero in the rows that stay. New rows can differ.
        regressors = Problem(rows.source, family, plain_basis(estimate.basis.n_columns), tally(rows.source))
        estimate = estimate._replace(probe=find_rank(regressors).probe())
    fitted = with_fitted_effects(training._replace(source=rows.source), effects)
    if probes is not None:
        each = zip(fitted.encoder.groupings, probes, strict=True)
        fitted.encoder.groupings = tuple(grouping._replace(probe=own) for grouping, own in each)
    if width:
        estimate = estimate._replace(
            edge=rows_on_edge(fitted.source, estimate.basis, family.valid, estimate.coef, width)
        )
    record = record_of(fitted, family, estimate, method)
    # Dropped rows have a frequency of zero, which is not one that the caller gave.
    return replace(record, data=record.data._replace(weightings=weightings_of(training.source)))
