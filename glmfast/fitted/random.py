"""What a fit with random effects holds beyond the effects themselves, which are in its encoder's groupings."""

from typing import NamedTuple

import numpy as np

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

    @property
    def method(self) -> Method:
        if not self.n_nodes:
            return Method("restricted maximum likelihood (REML)" if self.reml else "maximum likelihood", _LACKS)
        way = "Laplace's approximation" if self.n_nodes == 1 else f"adaptive quadrature with {self.n_nodes} nodes"
        return Method(f"maximum likelihood, by {way}", _LACKS)
