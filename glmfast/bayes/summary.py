"""The summary of a posterior."""

from __future__ import annotations

from collections import Counter
from math import floor, log10
from typing import TYPE_CHECKING

import numpy as np

from glmfast.base.errors import listing
from glmfast.bayes.marginal import COLUMNS, summarise
from glmfast.results.summary import Summary, figure_text

if TYPE_CHECKING:
    from glmfast.bayes.posterior import Posterior


_KEPT, _WIDENED = " (default)", " (default, widened to the data's scale)"


def _prior_lines(posterior: Posterior) -> list[str]:
    groups: dict[str, list[str]] = {}
    priors = posterior._priors
    for name, mean, precision, default, widened in zip(posterior.names, *priors, priors.widened, strict=True):
        origin = _WIDENED if widened else _KEPT if default else ""
        groups.setdefault(f"Normal({mean:g}, precision {precision:g}){origin}" if precision else "flat", []).append(
            name
        )
    lines = [f"{listing(names, 4)}: {prior}" for prior, names in groups.items()]
    origins = {name: _KEPT if kept else _WIDENED for name, kept in posterior._defaults_kept.items()}
    return lines + [f"{name}: {prior}{origins.get(name, '')}" for name, prior in posterior._hyperpriors.items()]


def _cells(row: np.ndarray) -> list[str]:
    """Each parameter has its own units, and is shown to three digits of its standard deviation."""
    decimals, size = 2 - floor(log10(row[1])), floor(log10(np.abs(row).max()))
    layout = f".{max(decimals, 0)}f" if decimals <= 8 and size < 11 else f".{size + decimals}e"
    return [format(value, layout) for value in row]


class PosteriorSummary(Summary):
    """A posterior's priors, marginals and criteria. Print it, show it in a notebook, or convert it."""

    def __init__(self, posterior: Posterior) -> None:
        family, formula, dropped = posterior.family, posterior._encoder.formula, posterior._record.n_dropped
        methods = ", ".join(f"{method} for {count}" for method, count in Counter(posterior.methods).items())
        self._names, self._notes = tuple(posterior._labels), list(posterior.notes)
        self._heading = [
            ("Family", f"{family.label}, {family.link.name} link"),
            *([("Formula", formula)] if formula else []),
            ("Rows", f"{posterior.nobs:,}" + f" ({dropped:,} more dropped for missing values)" * bool(dropped)),
            *(("Prior", line) for line in _prior_lines(posterior)),
            ("Marginals", f"{methods} of {len(posterior.names)} coefficients"),
        ]
        self._figures = [
            ("Log marginal likelihood", figure_text(posterior.log_marginal_likelihood)),
            ("DIC", f"{figure_text(posterior.dic)}, with {posterior.p_dic:.2f} effective parameters"),
            ("WAIC", f"{figure_text(posterior.waic)}, with {posterior.p_waic:.2f} effective parameters"),
        ]
        table = summarise([*posterior._fixed, *posterior._hyper.values()])
        self._values = dict(zip(COLUMNS, table.T, strict=True))
        cells = map(_cells, table)
        self._cells = {title: list(column) for title, column in zip(COLUMNS, zip(*cells, strict=True), strict=True)}
