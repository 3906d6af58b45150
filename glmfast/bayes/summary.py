"""The summary of a posterior."""

from __future__ import annotations

from collections import Counter
from math import floor, log10

import numpy as np

from glmfast.base.errors import listing
from glmfast.bayes.marginal import COLUMNS, summarise
from glmfast.bayes.posterior import FittedPosterior
from glmfast.fitted.summary import Column, Summary, data_lines, figure_text

_KEPT, _WIDENED = " (default)", " (default, widened to the data's scale)"


def _prior_lines(posterior: FittedPosterior) -> list[str]:
    groups: dict[str, list[str]] = {}
    priors = posterior.priors
    for name, mean, precision, default, widened in zip(posterior.names, *priors, priors.widened, strict=True):
        origin = _WIDENED if widened else _KEPT if default else ""
        groups.setdefault(f"Normal({mean:g}, precision {precision:g}){origin}" if precision else "flat", []).append(
            name
        )
    lines = [f"{listing(names, 4)}: {prior}" for prior, names in groups.items()]
    origins = {name: _KEPT if kept else _WIDENED for name, kept in posterior.defaults_kept.items()}
    return lines + [f"{name}: {prior}{origins.get(name, '')}" for name, prior in posterior.hyperpriors.items()]


def _cells(row: np.ndarray) -> list[str]:
    """Each parameter has its own units, and is shown to three digits of its standard deviation."""
    decimals, size = 2 - floor(log10(row[1])), floor(log10(np.abs(row).max()))
    layout = f".{max(decimals, 0)}f" if decimals <= 8 and size < 11 else f".{size + decimals}e"
    return [format(value, layout) for value in row]


def posterior_summary(posterior: FittedPosterior) -> Summary:
    """As `Posterior.summary`."""
    methods = ", ".join(f"{method} for {count}" for method, count in Counter(posterior.methods).items())
    heading = [
        *data_lines(posterior.family, posterior.pilot),
        *(("Prior", line) for line in _prior_lines(posterior)),
        ("Marginals", f"{methods} of {len(posterior.names)} coefficients"),
    ]
    criteria = posterior.criteria
    figures = [
        ("Log marginal likelihood", figure_text(posterior.log_marginal_likelihood)),
        ("DIC", f"{figure_text(criteria.dic)}, with {criteria.p_dic:.2f} effective parameters"),
        ("WAIC", f"{figure_text(criteria.waic)}, with {criteria.p_waic:.2f} effective parameters"),
    ]
    table = summarise([*posterior.fixed, *posterior.hyper.values()])
    columns = map(Column, zip(*map(_cells, table), strict=True), table.T)
    return Summary(heading, posterior.labels, dict(zip(COLUMNS, columns, strict=True)), figures, posterior.notes)
