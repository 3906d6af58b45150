"""Between a fit's records in memory and the schema. No other part of saving knows those records."""

from __future__ import annotations

from math import nan
from typing import TYPE_CHECKING, Any, TypeVar, cast

from glmfast.data.basis import Basis
from glmfast.engine.edge import EdgeRows
from glmfast.engine.estimate import Covariance, Estimate, Separation
from glmfast.engine.records import Figures
from glmfast.results.estimates import Estimates
from glmfast.results.record import Record

if TYPE_CHECKING:
    from glmfast.data.encoder import Encoder
    from glmfast.families.base import Family
    from glmfast.saving.schema import SavedBasis, SavedCovariance, SavedFit

AnyFit = TypeVar("AnyFit", bound=Estimates)


def describe_fit(fit: Estimates) -> SavedFit:
    """What a file holds of a fit."""
    estimate, record, figures = fit._estimate, fit._record, fit._estimate.figures
    later = fit._later if fit._rows is None else fit._finished()
    saved: SavedFit = {
        "basis": _describe_basis(estimate.basis),
        "coef": estimate.coef,
        "covariance": {"basis": _describe_basis(estimate.covariance.basis), "matrix": estimate.covariance.matrix},
        "robust": None,
        "data": {
            "response": record.response,
            "nobs": estimate.nobs,
            "n_dropped": record.n_dropped,
            "weightings": cast(Any, record.weightings),
            "fractional_trials": bool(record.fractional_trials),
            "response_checksum": later.get("responses"),
            "weights_checksum": later.get("weights"),
        },
        "figures": {
            "deviance": figures.deviance,
            "deviance_rounding": figures.noise,
            "at_a_pole": bool(later["at_a_pole"]) if "at_a_pole" in later else None,
            "pearson_chi2": figures.pearson,
            "null_deviance": later.get("null_deviance"),
            "llf": later.get("llf"),
            "distribution_dispersion": later.get("distribution_dispersion"),
            "eta_min": figures.eta_min,
            "eta_max": figures.eta_max,
            "n_iter": figures.n_iter,
        },
        "method": record.method,
        "no_inference": record.no_inference,
        "failure": estimate.failure,
        "aliasing": None if estimate.probe is None else {"probe": estimate.probe, "dependent": estimate.dependent},
        "boundary": None,
        "separation": None,
    }
    if robust := fit._robust:
        saved["robust"] = {
            "basis": _describe_basis(robust.basis),
            "matrix": robust.matrix,
            "name": record.robust or "",
            "n_clusters": record.n_clusters,
            "whitening": record.cluster_whitening,
            "roots": record.cluster_roots,
        }
    if edge := estimate.edge:
        saved["boundary"] = {"n_rows": edge.n_rows, "first_rows": edge.first}
    if found := estimate.separation:
        saved["separation"] = {"n_rows": found.n_rows, "unbounded": found.unbounded, "probe": found.probe}
    return saved


def restore_fit(kind: type[AnyFit], saved: SavedFit, family: Family, encoder: Encoder) -> AnyFit:
    """The fit that a valid file describes, without rows."""
    n_columns, data, figures, robust = len(encoder.names), saved["data"], saved["figures"], saved["robust"]
    aliasing, edge, found = saved["aliasing"], saved["boundary"], saved["separation"]
    estimate = Estimate(
        basis=_restore_basis(saved["basis"], n_columns),
        coef=saved["coef"],
        covariance=_restore_covariance(saved["covariance"], n_columns),
        figures=Figures(
            deviance=figures["deviance"],
            pearson=figures["pearson_chi2"],
            eta_min=figures["eta_min"],
            eta_max=figures["eta_max"],
            noise=figures["deviance_rounding"],
            n_iter=figures["n_iter"],
            # These only steer the solver.
            objective=nan,
            least_ratio=nan,
            movement=nan,
            n_sweeps=0,
        ),
        nobs=data["nobs"],
        failure=saved["failure"],
        probe=aliasing["probe"] if aliasing else None,
        dependent=aliasing["dependent"] if aliasing else (),
        edge=EdgeRows(edge["n_rows"], edge["first_rows"]) if edge else None,
        separation=Separation(found["n_rows"], found["unbounded"], found["probe"]) if found else None,
    )
    record = Record(
        response=data["response"],
        n_dropped=data["n_dropped"],
        no_inference=saved["no_inference"],
        method=saved["method"],
        weightings=data["weightings"],
        fractional_trials=data["fractional_trials"],
    )
    if robust:
        record = record._replace(
            robust=robust["name"],
            n_clusters=robust["n_clusters"],
            cluster_whitening=robust["whitening"],
            cluster_roots=robust["roots"],
        )
    later = {
        "responses": data["response_checksum"],
        "weights": data["weights_checksum"],
        "at_a_pole": figures["at_a_pole"],
        "null_deviance": figures["null_deviance"],
        "llf": figures["llf"],
        "distribution_dispersion": figures["distribution_dispersion"],
    }
    fit = kind(family, encoder, estimate, record, None)
    fit.__dict__["_robust"] = _restore_covariance(robust, n_columns) if robust else None
    fit.__dict__["_later"] = {key: float(value) for key, value in later.items() if value is not None}
    return fit


def _describe_basis(basis: Basis) -> SavedBasis:
    return {
        "columns": basis.columns,
        "shift": basis.shift,
        "replaced": basis.replaced,
        "combinations": basis.combinations,
    }


def _restore_basis(saved: SavedBasis, n_columns: int) -> Basis:
    return Basis(n_columns, saved["columns"], saved["shift"], saved["replaced"], saved["combinations"])


def _restore_covariance(saved: SavedCovariance, n_columns: int) -> Covariance:
    return Covariance(_restore_basis(saved["basis"], n_columns), saved["matrix"])
