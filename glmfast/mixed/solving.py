"""Choose the likelihood of a model with random effects, check that it can be had, and maximise it."""

from __future__ import annotations

from math import exp, isfinite, sqrt
from numbers import Integral
from typing import NamedTuple

import numpy as np

from glmfast._native.enums import Curvature
from glmfast.data.training import Training
from glmfast.engine.estimate import Estimate
from glmfast.engine.options import Options
from glmfast.engine.outer import declaration
from glmfast.engine.records import DEFAULT_MAX_ITER
from glmfast.engine.shape import estimate_with_family
from glmfast.families.base import Family
from glmfast.families.checks import checked_tally
from glmfast.families.compiled import ShapedFamily
from glmfast.families.continuous import Gaussian
from glmfast.families.discrete import Binomial
from glmfast.families.parameters import Estimated, Parameter
from glmfast.mixed.batches import Batches
from glmfast.mixed.criterion import Criterion, State
from glmfast.mixed.crossing import Crossing
from glmfast.mixed.layout import Layout, lay_out
from glmfast.mixed.linear import LinearCriterion
from glmfast.mixed.marginal import MarginalCriterion
from glmfast.mixed.quadrature import MOST_NODES, WHOLE_VECTORS
from glmfast.mixed.search import Optimum, maximise

_SAME_HEIGHT = 1e-6  # of two log-likelihoods
_DECISIVE = 20.0  # a standard deviation of eta, at which a typical probability is within 1e-8 of 0 or 1

_DECIDED = (
    "a variance runs off towards infinity, where Laplace's method does not hold, because the random effects all but "
    "decide the responses. Use fewer random effects, or one row for each level"
)


class Integration(NamedTuple):
    """How the effects are to be integrated out. None leaves the choice to the model."""

    nodes: int | None = None
    reml: bool | None = None


class Solution(NamedTuple):
    """A criterion with its peak, and the family there."""

    criterion: Criterion
    optimum: Optimum
    family: Family


def is_linear(family: Family) -> bool:
    return isinstance(family, Gaussian) and family.curvature == Curvature.CONSTANT


def _has_quadrature(training: Training, family: Family, layout: Layout) -> bool:
    """Nodes that keep inside a link's edge need each level's rows together."""
    return layout.scalar and not (training.source.lazy and family.valid.predictors.restricted)


def _check_model(training: Training, family: Family, layout: Layout, how: Integration) -> None:
    nodes, reml = how
    if reason := family.no_likelihood:
        raise ValueError(
            f"Random effects need a likelihood, and {family.name} has none. {reason} A random effect for each row is "
            "another way to allow for overdispersion."
        )
    if nodes is not None and not (isinstance(nodes, Integral) and nodes is not True and 1 <= nodes <= MOST_NODES):
        raise ValueError(f"nodes must be a whole number from 1, for Laplace's method, to {MOST_NODES}; not {nodes!r}.")
    if reml is not None and not isinstance(reml, bool | np.bool_):
        raise TypeError(f"reml must be True or False, not {reml!r}.")
    if reml and not is_linear(family):
        raise ValueError("reml=True is for the Gaussian family with the identity link. Leave it out for this model.")
    if nodes is not None and nodes > 1 and not is_linear(family) and not _has_quadrature(training, family, layout):
        needs = (
            "a table in memory, or a link with no edge" if layout.scalar else "a single random effect, as in (1 | g)"
        )
        raise ValueError(f"nodes={nodes} asks for quadrature, which needs {needs}. Leave it out, for Laplace's method.")
    unweighted = training.source.sample.weights is None and training.source.sample.freq_weights is None
    for factor in layout.factors:
        if factor.n_levels < 2:
            raise ValueError(f"{factor.name} has only one level, which cannot show a variance. Leave out its term.")
        if is_linear(family) and unweighted and factor.n_levels == training.source.n_rows:
            raise ValueError(
                f"{factor.name} has a level for each row, so its variance cannot be told from the dispersion. Leave "
                "out its term."
            )


def _shape_error(criterion: MarginalCriterion, optimum: Optimum) -> float:
    """The standard error of the last parameter, which is searched for on the log scale."""
    return exp(optimum.found.position[-1]) * sqrt(optimum.covariance[-1, -1])


def _decides_outcomes(state: State) -> bool:
    """Whether the effects all but fix binomial responses. Laplace's method then finds a peak where there is none."""
    return isinstance(state.family, Binomial) and max(np.abs(root).max() for root in state.system.roots) > _DECISIVE


class _Model(NamedTuple):
    """What stays the same when a shape is fixed at the end of its range."""

    training: Training
    batches: Batches
    crossing: Crossing | None
    plain: Estimate
    options: Options
    nodes: int | None

    def solve(self, family: Family, shape: Parameter | None) -> Solution:
        source = self.training.source
        criterion = MarginalCriterion(
            self.batches, self.crossing, family, self.plain, checked_tally(source, family), shape
        )
        by_quadrature = _has_quadrature(self.training, family, criterion.layout) and self.nodes != 1
        if by_quadrature:
            criterion.use_nodes(self.nodes or WHOLE_VECTORS)
        # Near an edge the gradient is that of the integral itself, so the rule must be close to that.
        add_nodes = by_quadrature and (self.nodes is None or family.valid.predictors.restricted)
        optimum = maximise(criterion, self.options, add_nodes)
        if self.nodes is None and not by_quadrature and not optimum.failure and _decides_outcomes(optimum.found.state):
            optimum = optimum._replace(failure=_DECIDED)
        family = optimum.found.state.family
        if isinstance(family, ShapedFamily) and (shape or family.dispersion_in_deviance):
            family = family.with_estimate(Estimated(family.parameter, _shape_error(criterion, optimum)))
        return Solution(criterion, optimum, family)

    def solve_with_shape(self, family: ShapedFamily) -> Solution:
        """The likelihood may rise all the way to an end of the shape's range, where it is too flat to climb."""
        shape = declaration(family, checked_tally(self.training.source, family), self.plain)
        if isinstance(shape, Estimated):
            return self.solve(family, None)
        found = self.solve(family.at(family.parameter if isfinite(family.parameter) else shape.scan[-2]), shape)
        optimum, limits = found.optimum, found.criterion.limits
        if optimum.free[-1] and optimum.covariance[-1, -1] < 1:
            return found
        end = shape.lower if (optimum.found.position == limits.lower)[-1] else shape.upper
        if end.result is None:
            return found if optimum.free[-1] else found._replace(optimum=optimum._replace(failure=end.failure))
        at_end = self.solve(family.with_estimate(end.result), None)
        return at_end if at_end.optimum.found.value > optimum.found.value - _SAME_HEIGHT else found


def solve(training: Training, family: Family, options: Options, how: Integration, profiled: bool = True) -> Solution:
    """Maximise the likelihood of a model with random effects.

    A linear model has its coefficients and dispersion `profiled` out, or else is treated as any other.
    """
    source = training.source
    if absorbed := [grouping.name for grouping in training.encoder.groupings if not grouping.random]:
        raise ValueError(
            f"A model cannot have both random and absorbed effects. Write (1 | {absorbed[0]}) to make that one random "
            "too, or make it an ordinary term, with C()."
        )
    layout = lay_out(source, training.encoder.groupings)
    _check_model(training, family, layout, how)
    crossing = Crossing(layout) if layout.meetings else None
    family, plain = estimate_with_family(source, family, options._replace(max_iter=DEFAULT_MAX_ITER))
    exact = plain.figures.deviance <= plain.figures.noise or plain.nobs <= len(plain.coef)
    if (exact and not family.fixed_dispersion) or (plain.separation and not len(plain.covariance.matrix)):
        raise ValueError(
            "The model fits every row exactly without its random effects, which leaves nothing to estimate their "
            "variances from. Use fewer coefficients or more rows."
        )
    batches = Batches(source, layout, plain.basis, training.threads, options.report, not is_linear(family))
    if is_linear(family) and profiled:
        criterion = LinearCriterion(batches, crossing, family, plain, how.reml is None or bool(how.reml))
        return Solution(criterion, maximise(criterion, options), family)
    model = _Model(training, batches, crossing, plain, options, 1 if is_linear(family) else how.nodes)
    if isinstance(family, ShapedFamily) and family.n_estimated:
        return model.solve_with_shape(family)
    return model.solve(family, None)
