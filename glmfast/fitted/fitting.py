"""From encoded rows to a record: the steps that every way of fitting shares."""

from __future__ import annotations

from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from glmfast.data.arguments import Arguments
from glmfast.data.design import check_square
from glmfast.data.encoder import Encoder
from glmfast.data.inputs import as_numbers
from glmfast.data.source import Source
from glmfast.data.tally import NonFiniteDesign
from glmfast.data.training import Training
from glmfast.engine.estimate import Estimate
from glmfast.engine.options import Options, default_tol
from glmfast.engine.records import DEFAULT_MAX_ITER, DEFAULT_TOL
from glmfast.engine.shape import estimate_with_family
from glmfast.engine.wide import Picked, is_wide
from glmfast.families.base import Family
from glmfast.families.discrete import Binomial, has_fractional_weights
from glmfast.fitted.abilities import Ability, Method
from glmfast.fitted.fingerprint import checksum
from glmfast.fitted.prediction import check_exposure_link
from glmfast.fitted.record import Description, Fitted, Weighting

if TYPE_CHECKING:
    from glmfast.base.progress import Progress

_PLAIN = Method()
_MOST_ITERATIONS = 10**8  # the loop counts them in a C int


def _checked_start(start: Any, names: tuple[str, ...]) -> np.ndarray:
    if hasattr(start, "keys") and set(start.keys()) == set(names):
        start = [start[name] for name in names]
    elif hasattr(start, "keys") and any(isinstance(key, str) for key in start.keys()):  # noqa: SIM118
        raise ValueError(f"start must name exactly the model's coefficients: {', '.join(names)}.")
    start = np.array(as_numbers(start, "start"), float, ndmin=1)
    if start.shape != (len(names),) or np.isinf(start).any():
        raise ValueError(f"start must hold {len(names)} finite coefficients, any intercept first; not {start}.")
    return np.nan_to_num(start)  # as another fit reports its aliased columns


@cache
def _default_options(tol: float) -> Options:
    return Options(tol=tol)


def _checked_options(training: Training, arguments: Arguments) -> Options:
    tol, max_iter = arguments.tol, arguments.max_iter
    if tol is max_iter is arguments.start is None:
        return _default_options(default_tol(training.source.n_rows))
    if tol is not None and not (isinstance(tol, float | Real) and 0 < tol < 1):
        raise ValueError(f"tol must be between 0 and 1, such as {DEFAULT_TOL}; not {tol!r}.")
    if max_iter is not None and not (isinstance(max_iter, Integral) and max_iter >= 0):
        raise ValueError(f"max_iter must be a whole number, such as {DEFAULT_MAX_ITER}; not {max_iter!r}.")
    return Options(
        None if arguments.start is None else _checked_start(arguments.start, training.encoder.names),
        tol or default_tol(training.source.n_rows),
        DEFAULT_MAX_ITER if max_iter is None else min(max_iter, _MOST_ITERATIONS),
    )


class Fitting(NamedTuple):
    """A fit's scope. It gives the options, then closes their progress bar and names a non-finite value's column."""

    options: Options
    encoder: Encoder
    bar: Progress | None

    def __enter__(self) -> Options:
        return self.options._replace(report=self.bar) if self.bar else self.options

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.bar:
            self.bar.close()
        if isinstance(error, NonFiniteDesign):
            encoder, name = self.encoder, self.encoder.names[error.fault.column]
            place = name if encoder.labelled else f"X[:, {error.fault.column - encoder.intercept}] ({name})"
            raise ValueError(
                f"Covariates must be finite, but {error.fault.describe(place)}. Drop such rows, or fill them in."
            ) from None


def fitting(
    training: Training,
    family: Family,
    arguments: Arguments,
    grouped: bool = False,
    smooth: bool = False,
    eliminating: bool = False,
) -> Fitting:
    """Check the arguments of a fit, and open its scope.

    Only a `grouped` way of fitting takes absorbed or random effects, and only a `smooth` one takes smooths.
    One that is `eliminating` a large factor may have any number of coefficients.
    """
    source, encoder, progress = training.source, training.encoder, arguments.progress
    options, bar = _checked_options(training, arguments), None
    if source.sample.exposure is not None:
        check_exposure_link(family)
    if encoder.smooths and not smooth:
        raise ValueError(
            f"A smooth, such as {encoder.smooths[0].name}, cannot be fitted this way. Use glmfast.glm with no penalty "
            "or bounds, or a spline of fixed size, such as cr(x, df=5, constraints='center')."
        )
    if encoder.groupings and not grouped:
        raise ValueError(
            f"Absorbed and random effects, such as those of {encoder.groupings[0].name}, cannot be fitted this way. "
            "Use glmfast.glm with no penalty or bounds, or write the factor as an ordinary term, with C()."
        )
    if not eliminating:
        check_square(source.sample.design.n_columns)
    if source.sample.design.n_columns == 0 and not encoder.groupings:
        raise ValueError("The model has no coefficients. Give it a column or an intercept.")
    if progress or (progress is None and source.brief is None):
        from glmfast.base.progress import Progress, watched

        bar = Progress(bool(progress)) if progress or watched() else None
    return Fitting(options, encoder, bar)


def weightings_of(source: Source) -> tuple[Weighting, ...]:
    """The kinds of weights that some rows have."""
    sample = source.sample
    weightings: tuple[Weighting, ...] = () if sample.freq_weights is None else ("freq_weights",)
    return weightings if sample.weights is None else ("trials" if sample.origin.counted else "weights", *weightings)


def record_of(training: Training, family: Family, estimate: Estimate, method: Method) -> Fitted:
    """The record of an estimate, with what must be noted while the rows are at hand."""
    source, weightings, fractional = training.source, weightings_of(training.source), False
    if source.sample.weights is not None:
        tested = isinstance(family, Binomial) and family.fixed_dispersion and Ability.WALD not in method.lacks
        fractional = tested and has_fractional_weights(source)
    if family.observed_information:
        method = method._replace(observed_information=True)
    data = Description(training.response, training.n_dropped, weightings, fractional)
    return Fitted(family, training.encoder, estimate.params, estimate, method, data, training, checksum(source))


def maximum_likelihood(training: Training, family: Family, options: Options) -> Fitted:
    """A plain fit. It gives no warnings."""
    picked = Picked(training.source) if is_wide(training.source) and options.start is None else None
    options = options._replace(columns=picked.columns) if picked else options
    family, estimate = estimate_with_family(training.source, family, options)
    return record_of(training, family, picked.noted_on(estimate) if picked else estimate, _PLAIN)


def too_few_rows(nobs: float, df_resid: float) -> ValueError:
    """The refusal of frequencies that leave negative degrees of freedom, as shares that add up to 1 do."""
    return ValueError(
        f"freq_weights add up to {nobs:g}, which is fewer rows than the {nobs - df_resid:g} coefficients. They count "
        "how often each row occurs. Pass shares or relative weights as weights= instead."
    )
