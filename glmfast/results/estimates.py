"""The figures of a fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from math import inf, log, nan
from typing import Any, Self

import numpy as np

from glmfast._native import rows
from glmfast._native.enums import RowFigure
from glmfast.base.errors import AliasedWarning, choose, warn
from glmfast.data.basis import Basis, plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.encoder import Encoded, Encoder
from glmfast.data.source import Source
from glmfast.data.tally import tally
from glmfast.data.training import Training
from glmfast.engine import tasks
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.null import null_deviance
from glmfast.engine.sums import Request, sweep
from glmfast.families.base import Family
from glmfast.families.compiled import ShapedFamily
from glmfast.results.fingerprint import checksum, fingerprints
from glmfast.results.labels import by_coefficient, by_row, frozen
from glmfast.results.model import Model, new_source
from glmfast.results.record import Record, described
from glmfast.results.reference import Reference, critical_value, two_sided

_NO_ROWS = "This fit was saved or pickled, which leaves out its training rows. Fit again, or use predict(new)."
# A robust variance under this share of the model's own is rounding. What the last step left undone grows with the rows.
_ROUNDING, _ROUNDING_PER_ROW = 1e-10, 1e-14


class DataChanged(ValueError):
    """The rows that a fit refers to are no longer those that it was fitted to."""

    def __str__(self) -> str:
        return (
            "The data have changed since the fit, which refers to them and keeps no copy. Fit again, or fit a copy of "
            "data that you mean to change."
        )


RowTask = Callable[[Chunk], tuple[np.ndarray, float]]  # gives figures of a chunk's rows, and its deviance


def _noting_deviance(task: RowTask, deviances: list[float], chunk: Chunk) -> np.ndarray:
    values, deviance = task(chunk)
    deviances.append(deviance)
    return values


def _fitted(basis: Basis, family: Family, coef: np.ndarray, figure: int, chunk: Chunk) -> tuple[np.ndarray, float]:
    values, deviance = tasks.figures(basis, family, coef, figure, figure + 1, chunk)
    return values[0], deviance


def _deviance(basis: Basis, family: Family, coef: np.ndarray, chunk: Chunk) -> float:
    return tasks.figures(basis, family, coef, 0, 0, chunk)[1]


def breaks(probe: np.ndarray, chunk: Chunk) -> np.ndarray:
    """Which rows a probe from the engine picks out."""
    return np.abs(rows.Rows(chunk.design, plain_basis(len(probe))).predict(probe)) > 1


class Estimates(Model):
    """A model with the figures that fitting gave. `Fit` adds the inference built on them."""

    _estimate: Estimate
    _record: Record
    _rows: Training | None
    _robust: Covariance | None = None  # scaled, in place of the model's own
    _clusters: tuple[np.ndarray, ...] = ()  # each row's code, for each way; they go when the rows go
    _checksum: float = 0.0  # of the weights and exposures

    def __init__(
        self, family: Family, encoder: Encoder, estimate: Estimate, record: Record, training: Training | None
    ) -> None:
        own = self.__dict__
        if training is not None:
            source, sample = training.source, training.source.sample
            weighted = sample.weights is not None or sample.freq_weights is not None
            if weighted or estimate.probe is not None:
                record = described(record, family, source)
            if weighted or sample.exposure is not None:
                own["_checksum"] = checksum(source)
        own["family"], own["_encoder"], own["_params"] = family, encoder, estimate.params
        own["_estimate"], own["_record"], own["_rows"] = estimate, record, training

    def _with_covariance(self, covariance: Covariance, record: Record, clusters: tuple[np.ndarray, ...] = ()) -> Self:
        """The same fit, with tests and intervals from another covariance."""
        other = type(self)(self.family, self._encoder, self._estimate, record, None)
        other.__dict__.update(_rows=self._rows, _checksum=self._checksum, _later=self._later)
        other.__dict__.update(_robust=covariance, _clusters=clusters)
        return other

    # The rows

    @property
    def _training(self) -> Training:
        if self._rows is None:
            raise ValueError(_NO_ROWS)
        return self._rows

    def _check_deviance(self, deviance: float) -> None:
        """Raise unless a later pass over the rows gave the fit's deviance, and the checksum is as it was."""
        figures = self._estimate.figures
        if not abs(deviance - figures.deviance) <= 10 * figures.noise + 1e-12 * abs(figures.deviance):
            raise DataChanged
        if checksum(self._training.source) != self._checksum:
            raise DataChanged

    def _own_rows(self) -> Source:
        """The training rows, once a pass has shown that they are unchanged."""
        source, estimate = self._training.source, self._estimate
        self._check_deviance(source.reduce(partial(_deviance, estimate.basis, self.family, estimate.coef)))
        return source

    def _for_own_rows(self, task: RowTask) -> Any:
        """Rows in memory show in the same pass that they are unchanged. Others may be worked on later, elsewhere."""
        training = self._training
        deviances: list[float] = []
        if (whole := training.source.whole) is not None:
            values, deviance = task(whole)
            self._check_deviance(deviance)
        elif training.source.lazy:
            values = self._own_rows().map_rows(partial(_noting_deviance, task, deviances))
        else:
            values = training.source.map_rows(partial(_noting_deviance, task, deviances))
            self._check_deviance(sum(deviances))
        return by_row(self._encoder, values, training.index)

    @property
    def _probe(self) -> np.ndarray | None:
        return self._estimate.probe

    def _encode(self, new: Any, offset: Any, exposure: Any, options: Mapping[str, Any]) -> Encoded:
        encoded = super()._encode(new, offset, exposure, options)
        probe = self._probe
        if probe is not None and (found := new_source(encoded).map_rows(partial(breaks, probe))).any():
            row = new_source(encoded).sample.origin.describe([int(found.argmax())])[0]
            warn(
                f"The fit cannot determine the prediction for {found.sum():,} of these rows (the first is row {row}): "
                "they break a dependency between columns that held in the training rows. The aliased coefficients "
                "are taken as zero.",
                AliasedWarning,
            )
        return encoded

    @property
    def fittedvalues(self) -> Any:
        """The mean of each training row. A row of weight zero gets NaN if it has no valid mean."""
        return self._fitted(RowFigure.MEAN)

    @property
    def linear_predictor(self) -> Any:
        """The linear predictor of each training row, with its offset."""
        return self._fitted(RowFigure.ETA)

    def _fitted(self, figure: int) -> Any:
        return self._for_own_rows(partial(_fitted, self._estimate.basis, self.family, self._estimate.coef, figure))

    # What became of the fit

    @property
    def converged(self) -> bool:
        """Whether the deviance reached its minimum, or under separation its limit."""
        return self._estimate.failure is None

    @property
    def n_iter(self) -> int:
        """The number of steps taken on all the rows."""
        return self._estimate.figures.n_iter

    @property
    def on_boundary(self) -> bool:
        """Whether the maximum is on the edge of the valid range."""
        return self._estimate.edge is not None

    @property
    def separated(self) -> bool:
        """Whether some coefficients have no finite estimate."""
        return self._estimate.separation is not None

    @property
    def aliased(self) -> tuple[str, ...]:
        """The names of the columns dropped as combinations of earlier ones."""
        return tuple(name for name, gone in zip(self.names, self._dropped, strict=True) if gone)

    @property
    def _dropped(self) -> np.ndarray:
        dropped = np.ones(len(self._params), bool)
        dropped[self._estimate.basis.columns] = False
        return dropped

    # Coefficients

    @property
    def _reported(self) -> np.ndarray:
        complete = len(self._estimate.coef) == len(self._params)
        return self._params if complete else np.where(self._dropped, nan, self._params)

    @property
    def params(self) -> Any:
        """The coefficients, the intercept first. An aliased column has NaN."""
        return by_coefficient(self._encoder, frozen(self._reported))

    @property
    def _covariance(self) -> Covariance:
        """Scaled by the dispersion."""
        own = self._estimate.covariance
        basis, matrix = self._robust or (
            own if self.family.fixed_dispersion else (own.basis, own.matrix * self.dispersion)
        )
        if (estimated := self.family.estimated) and estimated.drift:  # the coefficients share its uncertainty
            drift = basis.from_user(np.array(estimated.drift))
            matrix = matrix + np.outer(drift, drift)
        return Covariance(basis, matrix)

    @property
    def _no_wald(self) -> np.ndarray | None:
        """A mask of the coefficients for which Wald tests do not hold, or None if they hold for all."""
        estimate = self._estimate
        if estimate.edge is not None or self._record.no_inference:
            return np.ones(len(self._params), bool)
        if estimate.separation is not None:
            return self._dropped | estimate.separation.unbounded
        return None if len(estimate.coef) == len(self._params) else self._dropped

    @property
    def _bse(self) -> np.ndarray:
        if (errors := self.__dict__.get("_errors")) is None:  # cached_property's lock costs 4% of a small fit
            errors = self.__dict__["_errors"] = self._standard_errors()
        return errors

    def _standard_errors(self) -> np.ndarray:
        if self._robust:
            errors = self._errors_and_df(self._robust.basis.matrix())[0]
        elif self.family.estimated:
            basis, matrix = self._covariance
            errors = basis.standard_errors(matrix)
        else:  # spares a copy of the matrix
            basis, matrix = self._estimate.covariance
            errors = basis.standard_errors(matrix, self.dispersion)
        if (mask := self._no_wald) is not None:
            errors[mask] = nan
        return errors

    @property
    def _least_dispersion(self) -> float:
        """The dispersion at which the model's own variances would be rounding to a sandwich."""
        scatter = self.pearson_chi2 / self.nobs
        share = max(_ROUNDING, _ROUNDING_PER_ROW * self.nobs)
        return share * (min(scatter, 1) if self.family.fixed_dispersion else scatter)

    @property
    def _least_variance(self) -> np.ndarray:
        return self._estimate.covariance.matrix * self._least_dispersion

    def _errors_and_df(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For rows of multipliers of the covariance's working coefficients; NaN where it shows no variance."""
        variances, df = (contrasts @ self._covariance.matrix * contrasts).sum(axis=1), self._reference().each(contrasts)
        least = (contrasts @ self._least_variance * contrasts).sum(axis=1) if self._robust else 0
        return np.sqrt(np.where((variances < least) | np.isnan(df), nan, variances)), df

    @property
    def bse(self) -> Any:
        """Standard errors, from the expected information. They are NaN where Wald tests do not hold."""
        return by_coefficient(self._encoder, frozen(self._bse))

    @property
    def _tvalues(self) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._reported / self._bse

    @property
    def tvalues(self) -> Any:
        """Each coefficient over its standard error."""
        return by_coefficient(self._encoder, self._tvalues)

    @property
    def _uses_t(self) -> bool:
        return not self.family.fixed_dispersion or bool(self._record.n_clusters)

    def _reference(self, method: str | None = None) -> Reference:
        """The degrees of freedom for intervals by this method. The default is that of the tests."""
        if method is not None:
            choose("method", method, ("z", "t"))
        record = self._record
        if method == "z" or (method is None and not self._uses_t):
            return Reference(inf)
        if record.cluster_roots:  # a second way with too many clusters for CR2 has more degrees of freedom anyway
            return Reference(inf, record.cluster_whitening, record.cluster_roots, record.cluster_unseen)
        if record.n_clusters:
            return Reference(min(record.n_clusters) - 1.0, unseen=record.cluster_unseen)
        return Reference(float(self.df_resid))

    def _df(self, method: str | None = None) -> np.ndarray | float:
        """Of each coefficient, or one number for them all."""
        reference = self._reference(method)
        return reference.each(self._covariance.basis.matrix()) if reference.varies else reference.df

    @property
    def df_tests(self) -> Any:
        """The degrees of freedom of each coefficient's t test and interval. They are infinite for a z test."""
        return by_coefficient(self._encoder, np.where(np.isnan(self._bse), nan, self._df()))

    @property
    def _pvalues(self) -> np.ndarray:
        return two_sided(self._tvalues, self._df())

    @property
    def pvalues(self) -> Any:
        """Two-sided Wald tests: t where the dispersion is estimated or the errors are clustered, else z."""
        return by_coefficient(self._encoder, self._pvalues)

    def cov_params(self) -> Any:
        """The covariance matrix of the coefficients, with NaN where `bse` has it."""
        basis, matrix = self._covariance
        covariance = basis.covariance_to_user(matrix)
        if (mask := np.isnan(self._bse) if self._robust else self._no_wald) is not None:
            covariance[mask] = covariance[:, mask] = nan
        return by_coefficient(self._encoder, covariance)

    def _critical_value(self, alpha: float, method: str | None) -> np.ndarray | float:
        return critical_value(alpha, self._df(method))

    def _wald_limits(self, alpha: float, method: str | None) -> np.ndarray:
        half = self._critical_value(alpha, method) * self._bse
        return np.column_stack([self._reported - half, self._reported + half])

    # Goodness of fit

    @property
    def nobs(self) -> float:
        """The number of rows of positive weight, counted with their frequencies."""
        nobs = self._estimate.nobs
        return int(nobs) if nobs == int(nobs) else nobs

    @property
    def df_resid(self) -> float:
        """`nobs` less the number of coefficients that are not aliased."""
        return self.nobs - len(self._estimate.coef)

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood lost against a perfect fit, at a dispersion of 1."""
        return inf if self._at_a_pole else self._estimate.figures.deviance

    @property
    def _at_a_pole(self) -> bool:
        """Whether some response has an infinite deviance, for which the estimate's figure holds a stand-in."""
        if self.family.poles and "at_a_pole" not in self._later:
            totals = tally(self._own_rows())
            self._later["at_a_pole"] = float(totals.y_min in self.family.poles or totals.y_max in self.family.poles)
        return bool(self._later.get("at_a_pole"))

    @property
    def pearson_chi2(self) -> float:
        """The sum of ``weights * (y - mu)**2 / V(mu)``."""
        return self._estimate.figures.pearson

    @property
    def dispersion(self) -> float:
        """1 where the family fixes it, else `pearson_chi2` over `df_resid`."""
        if self.family.fixed_dispersion:
            return 1.0
        df_resid = self._estimate.nobs - len(self._estimate.coef)
        return self._estimate.figures.pearson / df_resid if df_resid > 0 else nan

    @property
    def distribution_dispersion(self) -> float:
        """The dispersion that fits the response's distribution: the likeliest one, times ``nobs / df_resid``.

        Draws, quantile residuals and intervals for an observation use it. `dispersion` matches the variance alone,
        and a few large responses can inflate it. The two are the same for a Gaussian fit, and with no likelihood.
        """
        if self.family.fixed_dispersion or self.family.no_likelihood or not self.dispersion > 0:
            return self.dispersion
        if "distribution_dispersion" not in self._later and self._rows is not None:
            source, deviance = self._own_rows(), self.deviance
            if deviance > self._estimate.figures.noise:
                likeliest = self.family.best_dispersion(source, deviance, self.nobs)
                self._later["distribution_dispersion"] = likeliest * self.nobs / self.df_resid
        return self._later.get("distribution_dispersion", self.dispersion)

    def _checked_dispersion(self, given: float | None) -> float:
        """A `dispersion` argument, whose default is `distribution_dispersion`."""
        if given is None:
            return self.distribution_dispersion
        if not 0 < given < inf or (self.family.fixed_dispersion and given != 1):
            allowed = "1" if self.family.fixed_dispersion else "positive"
            raise ValueError(f"dispersion must be {allowed} for the {self.family.name} family, not {given}.")
        return float(given)

    @cached_property
    def _later(self) -> dict[str, float]:
        """Figures that take another pass over the rows, kept once they are known."""
        return {}

    @property
    def null_deviance(self) -> float:
        """The deviance with the intercept alone (nothing, if the model has none), and the same weights and offset.

        It is NaN where that model gives no valid mean.
        """
        if "null_deviance" not in self._later:
            self._later["null_deviance"] = inf if self._at_a_pole else null_deviance(self._own_rows(), self.family)
        return self._later["null_deviance"]

    def _require_likelihood(self) -> None:
        if reason := self.family.no_likelihood:
            raise ValueError(f"{self.family.name} has no llf, aic or bic. {reason}")

    def loglike(self, dispersion: float | None = None) -> float:
        """The log-likelihood at the fitted means.

        Parameters
        ----------
        dispersion : float, optional
            The default is the one that maximises it, which gives `llf`.
        """
        self._require_likelihood()
        if dispersion is None:
            return self.llf
        dispersion = self._checked_dispersion(dispersion)
        source, family, estimate, deviance = self._own_rows(), self.family, self._estimate, self.deviance
        if isinstance(family, ShapedFamily) and family.dispersion_in_deviance:
            deviance = sweep(source, estimate.basis, family.at(dispersion), Request(estimate.coef)).deviance
        return float(family.total_loglike(source, deviance, dispersion))

    @property
    def llf(self) -> float:
        """The maximised log-likelihood, over the dispersion too, with all its constants."""
        self._require_likelihood()
        if "llf" not in self._later:
            exact = abs(self.deviance) <= self._estimate.figures.noise  # all that is left is rounding
            self._later["llf"] = self.family.max_loglike(self._own_rows(), 0.0 if exact else self.deviance, self.nobs)
        return self._later["llf"]

    @property
    def _n_parameters(self) -> int:
        if self._record.no_inference:
            raise ValueError(f"This fit has no aic or bic. {self._record.no_inference}")
        return len(self._estimate.coef) + (not self.family.fixed_dispersion) + self.family.n_estimated

    @property
    def aic(self) -> float:
        """``-2 llf + 2 k``, where k counts the coefficients and any estimated dispersion or shape."""
        return 2 * self._n_parameters - 2 * self.llf

    @property
    def bic(self) -> float:
        """``-2 llf + k log(nobs)``."""
        return log(self.nobs) * self._n_parameters - 2 * self.llf

    @property
    def _fingerprints(self) -> tuple[float, float]:
        """Checksums of the responses and of the weights."""
        if "responses" not in self._later:
            self._later["responses"], self._later["weights"] = fingerprints(self._own_rows())
        return self._later["responses"], self._later["weights"]

    def _finished(self) -> dict[str, float]:
        """Work out all that a summary or a comparison needs from the rows, before parting with them."""
        self.null_deviance, self._fingerprints  # noqa: B018
        if not self.family.no_likelihood:
            self.llf, self.distribution_dispersion  # noqa: B018
        return self._later

    def __getstate__(self) -> dict[str, Any]:
        if self._rows is not None:
            with suppress(DataChanged):  # the model is still worth keeping; the figures that it lacks will say so
                self._finished()
        return {**self.__dict__, "_rows": None, "_clusters": (), "_checksum": 0.0}

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
