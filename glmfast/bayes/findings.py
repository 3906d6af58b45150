"""What a user must be told about a posterior: once as warnings, and again in its summary."""

from __future__ import annotations

from math import exp

import numpy as np

from glmfast.base.errors import (
    AliasedWarning,
    ConvergenceWarning,
    ImproperPosteriorWarning,
    PriorWarning,
    SeparationWarning,
    listing,
)
from glmfast.bayes.conditional import AUTO, LAPLACE_LIMIT, SIMPLIFIED
from glmfast.bayes.grid import COSTLY
from glmfast.bayes.nested import Nest
from glmfast.bayes.plateau import has_long_tail
from glmfast.bayes.priors import GammaPrior, Hyperprior, NormalPriors
from glmfast.data.source import Source
from glmfast.engine.driver import estimate
from glmfast.engine.options import Options
from glmfast.fitted.record import Fitted

_SWAMPED = 3.0  # times the deviance, which doubles every standard deviation
_NEGLIGIBLE = -18.0  # the log of a plateau's height over the peak's

Finding = tuple[type[Warning] | None, str]  # None for a note that is no cause for a warning


def _named(pilot: Fitted, mask: np.ndarray) -> str:
    return listing(pilot.names[j] for j in np.flatnonzero(mask))


def refuse_improper(source: Source, pilot: Fitted, priors: NormalPriors) -> None:
    """Raise if the posterior has no peak: if the data leave open some direction in which the prior is flat."""
    found, flat = pilot.estimate, priors.precision == 0
    if not (found.separation or found.failure or pilot.aliased) or not flat.any():
        return
    columns = np.flatnonzero(flat).astype(np.int32)
    if not flat.all():
        try:
            found = estimate(source, pilot.family, Options(columns=columns))
        except ValueError:  # those columns alone give no valid mean, so they cannot run off alone either
            return
    if len(found.coef) < len(columns):
        flat[found.basis.columns], reason = False, "the columns are linear combinations of others with flat priors"
    elif found.separation:
        flat &= found.separation.unbounded
        reason = "the likelihood keeps rising as they run off to infinity, as when every response is zero"
    elif found.failure:
        reason = "the likelihood has no maximum"
    else:
        return
    name = pilot.names[flat.argmax()]
    raise ValueError(
        f"The posterior is improper: the prior is flat for {_named(pilot, flat)}, and {reason}. "
        f"Give a proper prior, such as prior_precision={{{name!r}: 0.01}}."
    )


def _of_the_priors(pilot: Fitted, priors: NormalPriors) -> list[Finding]:
    found: list[Finding] = []
    separation, aliased = pilot.estimate.separation, pilot.dropped & priors.default
    unbounded = separation.unbounded if separation else np.zeros(len(aliased), bool)
    if (unbounded & priors.default & (priors.precision > 0)).any():
        text = (
            f"The data are separated, so only the prior keeps {_named(pilot, unbounded)} finite, and the default is "
            "very wide. Choose one with prior_precision, such as 0.16 for a standard deviation of 2.5."
        )
        found.append((SeparationWarning, text))
    if aliased.any():
        text = (
            f"These are linear combinations of earlier columns, so only the prior tells them apart: "
            f"{_named(pilot, aliased)}. Drop them, or choose a prior with prior_precision."
        )
        found.append((AliasedWarning, text))
    return found


def _of_the_precision(pilot: Fitted, prior: Hyperprior | None) -> list[Finding]:
    """A gamma prior adds twice its rate to the deviance. An exact fit has no scale to which to widen it."""
    deviance = pilot.estimate.figures.deviance
    if not isinstance(prior, GammaPrior) or pilot.df_resid < 1 or 2 * prior.rate < _SWAMPED * deviance:
        return []
    text = (
        f"The fit is exact, so the default prior of the precision, {prior}, sets the width of every interval. "
        "Choose one with hyperprior=(shape, rate)."
    )
    return [(PriorWarning, text)]


def findings(
    pilot: Fitted, priors: NormalPriors, default_precision: Hyperprior | None, nest: Nest, strategy: str
) -> list[Finding]:
    """Each thing that is amiss. `default_precision` is the precision's prior, if the user left it alone."""
    found, part = _of_the_priors(pilot, priors), nest.central
    found += _of_the_precision(pilot, default_precision)
    if (plateau := part.plateau).log_height > _NEGLIGIBLE:
        name = pilot.names[plateau.column]
        level = "above" if plateau.log_height > 0 else f"at {exp(plateau.log_height):.1g} of"
        text = (
            f"The posterior is improper: the prior of {name} is flat, and as it runs off its density levels out "
            f"{level} the peak's. These results describe only the mass around the peak. Give a proper prior, such as "
            f"prior_precision={{{name!r}: 0.1}}, or use another link."
        )
        found.append((ImproperPosteriorWarning, text))
    elif (part.expansion.roughness.max() > LAPLACE_LIMIT or pilot.df_resid < 1) and has_long_tail(part.mode):
        text = (
            f"The posterior is improper, or has no variance: the prior of {pilot.names[0]} is flat, and its density "
            "falls too slowly as it runs off. These results describe only the mass around the peak. Give a proper "
            f"prior, such as prior_precision={{{pilot.names[0]!r}: 0.01}}, or use another link."
        )
        found.append((ImproperPosteriorWarning, text))
    if nest.valley > 1 - COSTLY.fall:
        text = (
            f"The posterior may be improper: as the {nest.outer} falls, its density sinks to {exp(nest.valley):.1g} of "
            "the peak's and rises again. These results describe only the mass around the peak. Give the intercept a "
            "proper prior with prior_precision, tighten hyperprior, or use the log link."
        )
        found.append((ImproperPosteriorWarning, text))
    if not part.mode.converged:
        text = "The search for the posterior's peak did not converge. Rescale the data, or try another link or prior."
        found.append((ConvergenceWarning, text))
    elif part.doubtful.any() and not any(category is ImproperPosteriorWarning for category, _ in found):
        advice = "Tighter priors or fewer coefficients would help." if strategy == AUTO else "See strategy='auto'."
        text = (
            f"The posterior of {_named(pilot, part.doubtful)} is far from normal, and may be off by more than 0.02 of "
            f"its standard deviation. {advice}"
        )
        found.append((ConvergenceWarning if part.expansion.near_edge or strategy == SIMPLIFIED else None, text))
    return found
