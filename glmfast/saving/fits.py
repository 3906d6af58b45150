"""Between a fit's records in memory and the schema. No other part of saving knows those records."""

from __future__ import annotations

from math import nan
from typing import Any, cast

import numpy as np

from glmfast.data.basis import Basis
from glmfast.engine.compact import Compact
from glmfast.engine.edge import EdgeRows
from glmfast.engine.estimate import Absorption, Covariance, Estimate, Separation, Smoothing
from glmfast.engine.records import Figures
from glmfast.fitted.abilities import Ability, Method
from glmfast.fitted.absorption import without_projections
from glmfast.fitted.covariance import Sandwich, as_contrasts
from glmfast.fitted.cr2 import KeptFreedom
from glmfast.fitted.figures import fill_totals
from glmfast.fitted.fingerprint import Fingerprints
from glmfast.fitted.prediction import Predictor
from glmfast.fitted.random import RandomPart
from glmfast.fitted.record import Description, Fitted, Totals
from glmfast.fitted.smooths import SMOOTHED
from glmfast.saving.schema import SavedBasis, SavedCompact, SavedCovariance, SavedFit, SavedRandom, SavedSmoothing
from glmfast.saving.validation import expect


def describe_fit(fit: Fitted) -> SavedFit:
    """What a file holds of a fit."""
    fill_totals(fit)
    fit = without_projections(fit)
    estimate, data, figures, totals = fit.estimate, fit.data, fit.estimate.figures, fit.totals
    saved: SavedFit = {
        "basis": _describe_basis(estimate.basis),
        "coef": estimate.coef,
        "df_effects": estimate.df_effects,
        "absorption": cast(Any, estimate.absorption and estimate.absorption._asdict()),
        "smoothing": None if estimate.smoothing is None else cast(SavedSmoothing, estimate.smoothing._asdict()),
        "n_equations": estimate.n_equations,
        "pinned": estimate.pinned,
        "covariance": {
            "basis": _describe_basis(estimate.covariance.basis),
            "matrix": _describe_matrix(estimate.covariance.matrix),
        },
        "robust": None,
        "random": cast("SavedRandom", fit.random._asdict()) if fit.random else None,
        "data": {
            "response": data.response,
            "nobs": estimate.nobs,
            "n_dropped": data.n_dropped,
            "weightings": data.weightings,
            "fractional_trials": bool(data.fractional_trials),
            "response_checksum": totals.fingerprints.responses if totals.fingerprints else None,
            "weights_checksum": totals.fingerprints.weights if totals.fingerprints else None,
        },
        "figures": {
            "deviance": figures.deviance,
            "deviance_rounding": figures.noise,
            "at_a_pole": totals.at_a_pole,
            "pearson_chi2": figures.pearson,
            "null_deviance": totals.null_deviance,
            "llf": totals.llf,
            "distribution_dispersion": totals.distribution_dispersion,
            "eta_min": figures.eta_min,
            "eta_max": figures.eta_max,
            "n_iter": figures.n_iter,
        },
        "method": fit.method.label,
        "observed_information": fit.method.observed_information,
        "no_inference": fit.method.lacks.get(Ability.DEGREES_OF_FREEDOM),
        "failure": estimate.failure,
        "aliasing": None if estimate.probe is None else {"probe": estimate.probe, "dependent": estimate.dependent},
        "boundary": None,
        "separation": None,
    }
    if robust := fit.sandwich:
        cr2 = robust.kept_cr2
        saved["robust"] = {
            "basis": _describe_basis(robust.covariance.basis),
            "matrix": robust.covariance.matrix,
            "name": robust.label,
            "n_clusters": robust.n_clusters,
            "cr2": {"whitening": cr2.whitening, "df": cr2.df, "least_df": cr2.least} if cr2 else None,
            "unseen": robust.unseen,
        }
    if edge := estimate.edge:
        saved["boundary"] = {"n_rows": edge.n_rows, "first_rows": edge.first}
    if found := estimate.separation:
        saved["separation"] = {"n_rows": found.n_rows, "unbounded": found.unbounded, "probe": found.probe}
    return saved


def restore_fit(saved: SavedFit, model: Predictor) -> Fitted:
    """The fit that a valid file describes, without rows."""
    n_columns, data, figures, robust = len(model.params), saved["data"], saved["figures"], saved["robust"]
    aliasing, edge, found = saved["aliasing"], saved["boundary"], saved["separation"]
    estimate = Estimate(
        basis=_restore_basis(saved["basis"], n_columns),
        coef=saved["coef"],
        df_effects=saved["df_effects"],
        absorption=Absorption(**saved["absorption"]) if saved["absorption"] else None,
        smoothing=_restore_smoothing(saved["smoothing"], model),
        n_equations=saved["n_equations"],
        pinned=saved["pinned"],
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
    # What a method rules out beyond this needs the rows anyway.
    label, reason = saved["method"], saved["no_inference"]
    method = Method(label) if reason is None else Method.without_inference(label, reason)
    method = SMOOTHED if estimate.smoothing else method
    if isinstance(estimate.covariance.matrix, Compact):  # which a ridge has too
        method = method.keeping(Ability.WALD, Ability.BANDS)
    method = method._replace(observed_information=saved["observed_information"])
    random = RandomPart(**saved["random"]) if saved["random"] else None
    method = random.method if random else method
    description = Description(data["response"], data["n_dropped"], data["weightings"], data["fractional_trials"])
    sandwich = None
    if robust:
        covariance, cr2 = _restore_covariance(robust, n_columns), robust["cr2"]
        kept = KeptFreedom(cr2["whitening"], as_contrasts(covariance), cr2["df"], cr2["least_df"]) if cr2 else None
        sandwich = Sandwich(covariance, robust["name"], robust["n_clusters"], kept, robust["unseen"])
    responses, weights = data["response_checksum"], data["weights_checksum"]
    totals = Totals(
        at_a_pole=figures["at_a_pole"],
        null_deviance=figures["null_deviance"],
        llf=figures["llf"],
        distribution_dispersion=figures["distribution_dispersion"],
        fingerprints=None if responses is None or weights is None else Fingerprints(responses, weights),
    )
    return Fitted(
        model.family,
        model.encoder,
        model.params,
        estimate,
        method,
        description,
        sandwich=sandwich,
        totals=totals,
        random=random,
    )


def _restore_smoothing(saved: SavedSmoothing | None, model: Predictor) -> Smoothing | None:
    terms = model.encoder.smooths
    expect((saved is None) == (not terms), "fit.smoothing")
    if saved is None:
        return None
    shapes = [(len(term.columns),) * 2 for term in terms if not term.random]
    expect(saved["ridge"].shape == saved["edf"].shape == model.params.shape, "fit.smoothing")
    expect([each.shape for each in saved["metrics"]] == shapes and len(saved["ranks"]) == len(shapes), "fit.smoothing")
    return Smoothing(**saved)


def _describe_basis(basis: Basis) -> SavedBasis:
    return {
        "columns": basis.columns,
        "shift": basis.shift,
        "replaced": basis.replaced,
        "combinations": basis.combinations,
    }


def _restore_basis(saved: SavedBasis, n_columns: int) -> Basis:
    return Basis(n_columns, saved["columns"], saved["shift"], saved["replaced"], saved["combinations"])


def _describe_matrix(matrix: np.ndarray | Compact) -> np.ndarray | SavedCompact:
    return {"own": matrix.own, "loadings": matrix.loadings} if isinstance(matrix, Compact) else matrix


def _restore_covariance(saved: SavedCovariance, n_columns: int) -> Covariance:
    matrix = cast(np.ndarray, Compact(**given)) if isinstance(given := saved["matrix"], dict) else given
    return Covariance(_restore_basis(saved["basis"], n_columns), matrix)
