"""What a fit with random effects holds beyond the effects themselves, which are in its encoder's groupings."""

from typing import NamedTuple

import numpy as np

from glmfast.base.errors import AliasedWarning, BoundaryWarning, listing
from glmfast.fitted.abilities import Ability, Method

_LACKS = {
    Ability.BOOTSTRAP: "Its rows are not independent. Use conf_int(), or refit to the responses that simulate() draws.",
    Ability.INDEPENDENT_ROWS: (
        "Its own errors allow for the rows of a level sharing their effects. For a sandwich, fit without the random "
        "effects and use robust(cluster=...)."
    ),
    Ability.LEVERAGE: "A row moves its level's effects and their variance too. Use residuals() of another kind.",
}


class RandomPart(NamedTuple):
    """The estimates for the random effects, and the likelihood that has them integrated out."""

    variances: tuple[np.ndarray, ...]  # the covariance matrix of each grouping's effects
    errors: tuple[np.ndarray, ...]  # their conditional standard deviations, as levels x columns
    singular: tuple[str, ...]  # the factors with a variance of zero, or a correlation of one
    n_variances: int  # how many variances and covariances were estimated
    dispersion: float
    llf: float
    n_nodes: int  # of quadrature: 1 for Laplace's method, and 0 for a linear model, whose likelihood is exact
    reml: bool
    changes: np.ndarray | None  # for a linear model, as in `Reference`
    confounded: tuple[str, ...] = ()  # the factors with variances that the design cannot tell apart
    doubtful: bool = False  # whether Laplace's method had to stand in for quadrature, and may be well off

    @property
    def method(self) -> Method:
        if not self.n_nodes:
            return Method("restricted maximum likelihood (REML)" if self.reml else "maximum likelihood", _LACKS)
        way = "Laplace's approximation" if self.n_nodes == 1 else f"adaptive quadrature with {self.n_nodes} nodes"
        return Method(f"maximum likelihood, by {way}", _LACKS)

    @property
    def findings(self) -> list[tuple[type[Warning], str]]:
        found: list[tuple[type[Warning], str]] = []
        if self.confounded:
            text = (
                f"The variances of {listing(self.confounded)} cannot all be told apart, from each other or from the "
                "dispersion, so other values fit equally well. This happens when two factors group the rows alike, a "
                "slope's covariate never varies within levels, or levels have no more rows than effects. Use fewer "
                "random effects."
            )
            found.append((AliasedWarning, text))
        if self.singular:
            text = (
                f"The random effects of {listing(self.singular)} are on the boundary: the likelihood is highest at a "
                "variance of zero, or a correlation of 1 or -1. That is the estimate, and a model with fewer effects "
                "fits as well. See variance_intervals() for how large they could be."
            )
            found.append((BoundaryWarning, text))
        if self.doubtful:
            text = (
                "Under a link with an edge, a table that is read in parts is fitted by Laplace's method, which may be "
                "biased for levels with so little information. For quadrature, load the table into memory or use a "
                "link with no edge. To accept this fit, pass nodes=1."
            )
            found.append((UserWarning, text))
        return found
