"""Bring a file of format 1 to format 2. The result is validated like any other file."""

from __future__ import annotations

from typing import Any

# Format 1 gave each of its records a "type".
RECORDS = frozenset(
    {"estimate", "basis", "covariance", "figures", "edge", "separation", "record"}
    | {"estimated", "coding", "columns", "variable"}
)


def migrate(old: dict[str, Any]) -> dict[str, Any]:
    """What format 1 did not hold gets the value under which the model behaves as it did."""
    design = _table(old["design"]) if old["design"]["kind"] == "table" else old["design"]
    fit = None if old["fit"] is None else _fit(old["fit"])
    return old | {"version": 2, "design": design, "groupings": (), "several": None, "fit": fit}


def _table(old: dict[str, Any]) -> dict[str, Any]:
    atoms = {
        group: tuple(dict(zip(("text", "is_name", "inputs"), atom, strict=True)) for atom in old[group])
        for group in ("response", "atoms", "offsets")
    }
    variables = tuple(variable | {"unit": None} for variable in old["variables"])
    # Its conditions compared text exactly; None leaves open whether that made any difference.
    return old | atoms | {"variables": variables, "groups": (), "parts": (), "all_levels": False, "exact_text": None}


def _basis(old: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in old.items() if key != "n_columns"}


def _covariance(old: dict[str, Any]) -> dict[str, Any]:
    return old | {"basis": _basis(old["basis"])}


def _fit(old: dict[str, Any]) -> dict[str, Any]:
    estimate, record, later = old["estimate"], old["record"], old["figures"]
    figures, edge, probe = estimate["figures"], estimate["edge"], estimate["probe"]
    unclustered = {"name": record["robust"], "n_clusters": (), "cr2": None, "unseen": ()}
    return {
        "basis": _basis(estimate["basis"]),
        "coef": estimate["coef"],
        "df_effects": 0,
        "absorption": None,
        "smoothing": None,
        "n_equations": 0,
        "pinned": (),
        "random": None,
        "covariance": _covariance(estimate["covariance"]),
        "robust": None if old["robust"] is None else _covariance(old["robust"]) | unclustered,
        "data": {
            "response": record["response"],
            "nobs": estimate["nobs"],
            "n_dropped": record["n_dropped"],
            "weightings": (),
            "fractional_trials": False,
            "response_checksum": later.get("responses"),
            "weights_checksum": later.get("weights"),
        },
        "figures": {
            "deviance": figures["deviance"],
            "deviance_rounding": figures["noise"],
            "at_a_pole": bool(later["at_a_pole"]) if "at_a_pole" in later else None,
            "pearson_chi2": figures["pearson"],
            "null_deviance": later.get("null_deviance"),
            "llf": later.get("llf"),
            "distribution_dispersion": None,
            "eta_min": figures["eta_min"],
            "eta_max": figures["eta_max"],
            "n_iter": figures["n_iter"],
        },
        "method": record["method"],
        "observed_information": False,
        "no_inference": record["no_inference"],
        "failure": estimate["failure"],
        "aliasing": None if probe is None else {"probe": probe, "dependent": ()},
        "boundary": None if edge is None else {"n_rows": edge["n_rows"], "first_rows": edge["first"]},
        "separation": estimate["separation"],
    }
