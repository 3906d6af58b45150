"""Fit batches of models in the compiled loop, and give the few that it hands back to the ordinary engine."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from glmfast._native import load, rows, solver
from glmfast.base.threads import reduce_in_order
from glmfast.data.chunk import Chunk
from glmfast.data.cost import sweep_cost
from glmfast.data.encoder import Encoder
from glmfast.data.inputs import add_exposure
from glmfast.data.memory import MemorySource
from glmfast.data.source import add_fields
from glmfast.data.tally import Tally, tally
from glmfast.data.training import Training
from glmfast.engine import tasks
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem, centred_basis
from glmfast.engine.rank import SOUND_RATIO, find_rank
from glmfast.engine.records import for_estimate
from glmfast.families.base import Family
from glmfast.fitted.figures import deviance
from glmfast.fitted.fitting import maximum_likelihood
from glmfast.fitted.wald import standard_errors

if TYPE_CHECKING:
    from glmfast._native import many as kernel
else:
    kernel = load("many")

# Nanoseconds for one sweep. Past the first, thinning saves the engine more than its Python costs.
_LONG_SWEEP, _BATCH_SWEEP, _SHORT_SWEEP = 2e6, 5e5, 5e4
_PATIENCE = 10  # slow steps before a model is handed back as possibly separated


class Batch(NamedTuple):
    """Contiguous float64 values: one row per model, or a vector that all the models share."""

    y: np.ndarray
    weights: np.ndarray | None = None
    freq_weights: np.ndarray | None = None
    offset: np.ndarray | None = None  # with log(exposure) added in
    exposure: np.ndarray | None = None

    def chunk(self, shared: Chunk, k: int) -> Chunk:
        """The rows of model `k`."""
        own: Any = (values if values is None or values.ndim == 1 else values[k] for values in self)
        chunk = Chunk(shared.design, *own)._replace(origin=shared.origin)
        add_exposure(None, chunk.exposure, chunk.total_weights == 0, chunk.origin)  # for its error
        return chunk


def new_table(n_models: int, n_columns: int) -> np.ndarray:
    """One record per model, as for a model that could not be fitted."""
    numbers: list[Any] = [(name, float, (n_columns,)) for name in ("params", "bse")]
    numbers += [(name, float, ()) for name in ("deviance", "pearson_chi2", "dispersion", "nobs", "df_resid")]
    flags: list[Any] = [(name, bool, ()) for name in ("converged", "on_boundary", "separated")]
    flags += [(name, bool, (n_columns,)) for name in ("aliased", "unbounded", "unknown")]
    table = np.zeros(n_models, np.dtype([*numbers, ("n_iter", int, ()), *flags], align=True))
    for name, *_ in numbers:
        table[name] = np.nan
    return table


class BatchFitter:
    """A design and a family, prepared once for any number of responses and weights.

    `shared` holds the design, with any weights that all the models have in common.
    """

    def __init__(self, shared: Chunk, encoder: Encoder, family: Family, options: Options, threads: int | None) -> None:
        self.shared, self.encoder, self.family, self.options, self.threads = shared, encoder, family, options, threads
        source = MemorySource(shared, threads)
        problem = Problem(source, family, centred_basis(source), tally(source))
        # Columns that are dependent in every model are found here, not once for each.
        self.problem = problem = problem.with_basis(find_rank(problem).basis)
        self.to_user = np.ascontiguousarray(problem.basis.matrix())
        self.dropped = ~np.isin(np.arange(shared.design.n_columns), problem.basis.columns)
        moments, gram = source.reduce(partial(tasks.gram, problem.basis), add_fields)
        factor = solver.Factorisation(gram)
        self.constant = factor.solve(moments)  # the coefficients that bring eta nearest to 1
        cost = sweep_cost(shared.design)
        sweep = source.n_rows * cost.information + cost.matrix + 200
        self.batch_size = int(_BATCH_SWEEP / sweep) + 1
        plain = family.compiled and not (family.free or family.estimated or family.observed_information or family.poles)
        self.compiled = plain and sweep < _LONG_SWEEP and problem.n_coef > 0
        self.regression = None  # takes a response to its least-squares coefficients
        if self.compiled and problem.intercept and sweep < _SHORT_SWEEP and not family.predictor_domain.restricted:
            X = rows.Rows(shared.design, problem.basis).take(np.arange(source.n_rows, dtype=np.int64))
            self.regression, self.extents = X * shared.total_weights[:, None] @ factor.inverse(), np.abs(X).max(axis=0)

    def fit(
        self, n_models: int, load: Callable[[int, int], Batch], report: Callable[[int], None]
    ) -> tuple[np.ndarray, dict[int, Exception]]:
        """The table of results, and why each failed model failed. `load(start, stop)` gives a batch's values."""
        table, errors = new_table(n_models, len(self.dropped)), {}
        spans = [(start, min(start + self.batch_size, n_models)) for start in range(0, n_models, self.batch_size)]
        threads = self.threads if len(spans) == 1 else 1

        def fit_span(span: tuple[int, int]) -> int:
            batch, part = load(*span), table[slice(*span)]
            if self.compiled:
                self._fit_together(batch, part)
            for k in np.flatnonzero(~part["converged"]).tolist():
                try:
                    self._fit_alone(batch.chunk(self.shared, k), part[k], threads)
                except ValueError as error:
                    errors[span[0] + k] = error.with_traceback(None)
            report(len(part))
            return 0

        reduce_in_order(fit_span, spans, max, self.threads)
        return table, dict(sorted(errors.items()))

    def _starts(self, batch: Batch, totals: Tally) -> tuple[np.ndarray, np.ndarray]:
        """From a tally of arrays: each model's start, and a mask of the models with nothing plainly amiss."""
        family = self.family
        with np.errstate(all="ignore"):
            mean, offset = totals.y_sum / totals.weight, totals.offset_sum / totals.weight
            sound = np.isfinite(totals.weight + totals.y_size + offset) & (totals.least_weight >= 0)
        sound &= family.support.contains(totals.y_min) & family.support.contains(totals.y_max)
        if not family.fixed_dispersion:  # a constant response is fitted exactly, and rounding would pass for an effect
            sound &= totals.y_min < totals.y_max
        if self.options.start is not None:
            return np.tile(self.problem.basis.from_user(self.options.start), (len(sound), 1)), sound
        sound &= family.valid.means.contains(mean)
        eta = np.zeros(len(sound))
        eta[sound] = family.link(np.compress(sound, mean)) - np.compress(sound, offset)
        starts = eta[:, None] * self.constant
        common = all(weights is None or weights.ndim == 1 for weights in (batch.weights, batch.freq_weights))
        if self.regression is not None and common and batch.offset is None:
            starts += self._first_steps(batch.y, mean, eta)
        return starts, sound

    def _first_steps(self, y: np.ndarray, mean: Any, eta: np.ndarray) -> np.ndarray:
        """From a constant mean, every first step is the same regression, so one product saves a sweep of each."""
        with np.errstate(all="ignore"):
            slopes = self.family.link.inverse_derivative(eta)
            steps = (y @ self.regression - mean[:, None] * self.constant) / slopes[:, None]
            length = np.abs(steps) @ self.extents * self.family.valid.unit
            # There is no line search here, so move no eta by more than 5.
            return np.where(np.isfinite(length)[:, None], steps / np.maximum(length / 5, 1)[:, None], 0.0)

    def _fit_together(self, batch: Batch, table: np.ndarray) -> None:
        shared, family, problem, width = self.shared, self.family, self.problem, len(self.dropped)
        totals = Tally(*kernel.tallies(batch, len(table), shared.design.n_rows).T)
        goal = for_estimate(self.options.tol, self.options.max_iter)
        goal = problem.fitted_to(goal._replace(patience=_PATIENCE if family.valid.separable else goal.max_iter + 1))
        sweep, shift = rows.Rows(shared.design, problem.basis, shared, family.kernel_model), problem.basis.shift
        starts, sound = self._starts(batch, totals)
        found = kernel.fit_models(
            sweep.sweeper_capsule(), batch, starts, sound, problem.traits, goal, shift, self.to_user, SOUND_RATIO
        )
        deviances, pearson, n_iter, settled = found[:, 2 * width :].T
        df_resid = np.asarray(totals.nobs) - problem.n_coef
        dispersion = 1.0 if family.fixed_dispersion else pearson / np.where(df_resid > 0, df_resid, np.nan)
        found[:, np.flatnonzero(np.tile(self.dropped, 2))] = np.nan
        table["params"], table["bse"] = found[:, :width], np.sqrt(found[:, width : 2 * width].T * dispersion).T
        table["deviance"], table["pearson_chi2"], table["dispersion"] = deviances, pearson, dispersion
        table["nobs"], table["df_resid"], table["n_iter"] = totals.nobs, df_resid, n_iter
        table["converged"], table["aliased"] = settled, self.dropped
        if not settled.all():
            table[settled == 0] = new_table(1, width)

    def _fit_alone(self, chunk: Chunk, record: np.void, threads: int | None) -> None:
        source = MemorySource(chunk, threads)
        fit = maximum_likelihood(Training(source, self.encoder), self.family, self.options)
        family, estimate = fit.family, fit.estimate
        record["params"], record["bse"], record["aliased"] = fit.reported, standard_errors(fit), fit.dropped
        record["deviance"], record["pearson_chi2"], record["dispersion"] = (
            deviance(fit),
            fit.pearson_chi2,
            fit.dispersion,
        )
        record["nobs"], record["df_resid"], record["n_iter"] = fit.nobs, fit.df_resid, fit.n_iter
        record["converged"], record["on_boundary"], record["separated"] = fit.converged, fit.on_boundary, fit.separated
        if estimate.separation is not None:
            record["unbounded"] = estimate.separation.unbounded
        if len(estimate.coef) < self.problem.n_coef:
            # Where a level has no rows, the other coefficients of its factor can change their meaning.
            own = Problem(source, family, self.problem.basis, tally(source))
            record["unknown"] = find_rank(own).involved()
